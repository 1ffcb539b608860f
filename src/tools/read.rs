//! `Read`: a window of a text file, or an image.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _, Seek};

use super::call::Read;
use super::excerpt::{Excerpt, MAX_LINES, add_note, without_line_end};
use super::files::open_regular;
use super::{Image, Output, Scope};
use crate::secrets;
use crate::text::start_of;

/// Five megabytes once encoded, the least that a major provider takes.
pub const MAX_IMAGE_BYTES: u64 = 3_750_000;
const BOM: &[u8] = b"\xEF\xBB\xBF";

pub fn read(scope: &Scope, call: &Read) -> io::Result<Output> {
    let path = scope.layout.workspace().join(&call.file_path);
    let mut file = BufReader::new(open_regular(&scope.sandbox.files(), &path)?);
    let start = file.fill_buf()?;
    if let Some(media_type) = image_type(start) {
        return image(scope, file, media_type);
    }
    if start.starts_with(b"\xFF\xFE") || start.starts_with(b"\xFE\xFF") {
        return Err(io::Error::other("it is UTF-16 text; convert it with iconv in Bash"));
    }
    if start.contains(&0) || start.starts_with(b"%PDF-") {
        return Err(io::Error::other("it is a binary file; inspect or convert it with Bash"));
    }
    if start.starts_with(BOM) {
        file.consume(BOM.len());
    }
    lines(file, call, scope.max_bytes).map(Output::text)
}

pub fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

fn image(scope: &Scope, file: BufReader<File>, media_type: &'static str) -> io::Result<Output> {
    if !scope.sees_images {
        return Err(io::Error::other("it is an image, and this model does not take images"));
    }
    let mut bytes = Vec::new();
    if file.take(MAX_IMAGE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_IMAGE_BYTES {
        return Err(io::Error::other("the image is over 3.75 MB; make a smaller copy with Bash"));
    }
    let text = format!("[{media_type}, {} bytes]", bytes.len());
    Ok(Output { image: Some(Image { media_type, bytes }), ..Output::text(text) })
}

fn lines(mut file: BufReader<File>, call: &Read, max_bytes: usize) -> io::Result<String> {
    let first = call.offset.unwrap_or(1).max(1);
    let mut skipped = 0;
    while skipped + 1 < first && file.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    let position = file.stream_position()?;
    if file.fill_buf()?.is_empty() {
        return Ok(match skipped {
            0 => "[The file is empty.]".into(),
            _ => format!("[The file ends at line {skipped}.]"),
        });
    }

    let limit = call.limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX).min(MAX_LINES as u64);
    let mut shown = Excerpt::new(limit as usize, max_bytes);
    let mut line = Vec::new();
    loop {
        line.clear();
        if file.by_ref().take(max_bytes as u64).read_until(b'\n', &mut line)? == 0 {
            return Ok(shown.into_text());
        }
        if !shown.push(&String::from_utf8_lossy(without_line_end(&line))) {
            break;
        }
    }

    let next = first + shown.lines() as u64;
    let (mut text, note) = if next == first {
        let note = format!(
            "Line {first} is too long to show whole. It starts at byte {}: page through it in \
             Bash with `tail -c +BYTE FILE | head -c {}`. Later lines start at offset={}.",
            position + 1,
            max_bytes / 2,
            first + 1
        );
        (start_of(&secrets::mask(&String::from_utf8_lossy(&line)), max_bytes / 2), note)
    } else {
        (shown.into_text(), format!("Lines {first}-{}. Continue with offset={next}.", next - 1))
    };
    add_note(&mut text, &note);
    Ok(text)
}
