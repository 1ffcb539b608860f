//! `Read`: a window of a text file, an image, or pages of a PDF.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read as _, Seek};
use std::ops::Range;

use serde::Deserialize;
use serde_json::json;

use super::call::{count, word};
use super::excerpt::{Excerpt, MAX_LINES, add_note, without_line_end};
use super::files::{name_in_state, open_regular};
use super::format::{MAX_IMAGE_BYTES, PDF_START, image_type, is_binary, is_utf16};
use super::output::{Image, Output};
use super::pdf;
use super::scope::Scope;
use super::state::Change;
use super::tool::{Context, Definition, Tool};
use crate::support::secrets::masked_start;

const BOM: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    file_path: String,
    #[serde(default, deserialize_with = "count")]
    offset: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    limit: Option<u64>,
    /// Some models fill in every argument, so the empty text names no pages.
    #[serde(default, deserialize_with = "word")]
    pages: String,
}

impl Tool for Read {
    const NAME: &'static str = "Read";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Read a text file, an image or a PDF. offset is the first line (from 1), limit the \
             number of lines, pages a PDF's range such as 1-5.",
            &["file_path"],
            json!({"file_path": "string", "offset": "integer", "limit": "integer", "pages": "string"}),
        )
    }

    fn action(&self) -> String {
        format!("read {}", self.file_path)
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let pages = self.pages.clone();
        match context.until_stopped(context.blocking(move |scope| read(scope, &self))).await? {
            Opened::Shown(output) => Ok(output),
            Opened::Pdf(bytes) => {
                context.until_stopped(pdf::read(context.scope, bytes, &pages)).await
            }
        }
    }
}

enum Opened {
    Shown(Output),
    /// Its bytes, which are yet to be parsed.
    Pdf(Vec<u8>),
}

fn read(scope: &Scope, call: &Read) -> io::Result<Opened> {
    let path = scope.layout.workspace().join(&call.file_path);
    let mut file = BufReader::new(open_regular(&scope.sandbox.files(), &path)?);
    let start = file.fill_buf()?;
    if start.starts_with(PDF_START) {
        let skips_lines = call.offset > Some(1) || call.limit > Some(0);
        if skips_lines && call.pages.is_empty() {
            return Err(io::Error::other("a PDF is read by pages, not by offset and limit"));
        }
        return pdf::load(file).map(Opened::Pdf);
    }
    if !call.pages.is_empty() {
        return Err(io::Error::other("pages is only for a PDF; leave it out"));
    }
    if let Some(media_type) = image_type(start) {
        return image(scope, file, media_type).map(Opened::Shown);
    }
    if is_utf16(start) {
        return Err(io::Error::other("it is UTF-16 text; convert it with iconv in Bash"));
    }
    if is_binary(start) {
        return Err(io::Error::other("it is a binary file; inspect or convert it with Bash"));
    }
    if start.starts_with(BOM) {
        file.consume(BOM.len());
    }
    let bytes = file.get_ref().metadata()?.len();
    let (text, lines) = lines(file, call, scope.max_bytes)?;
    let shown = Change::Shown { file: name_in_state(scope, &path)?, bytes, lines };
    Ok(Opened::Shown(Output { changes: vec![shown], ..Output::text(text) }))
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

/// The text, and which lines it shows whole.
fn lines(
    mut file: BufReader<File>,
    call: &Read,
    max_bytes: usize,
) -> io::Result<(String, Range<u64>)> {
    let first = call.offset.unwrap_or(1).max(1);
    let mut skipped = 0;
    while skipped + 1 < first && file.skip_until(b'\n')? > 0 {
        skipped += 1;
    }
    let position = file.stream_position()?;
    if file.fill_buf()?.is_empty() {
        let text = match skipped {
            0 => "[The file is empty.]".into(),
            _ => format!("[The file ends at line {skipped}.]"),
        };
        return Ok((text, skipped + 1..u64::MAX));
    }

    let limit = call.limit.filter(|limit| *limit > 0).unwrap_or(u64::MAX).min(MAX_LINES as u64);
    let mut shown = Excerpt::new(limit as usize, max_bytes);
    let mut line = Vec::new();
    loop {
        let is_ended = line.ends_with(b"\n");
        line.clear();
        if file.by_ref().take(max_bytes as u64).read_until(b'\n', &mut line)? == 0 {
            let mut text = shown.into_text();
            // Drop the added final newline, or a copy of the text would gain one that the file
            // lacks.
            text.truncate(text.len().saturating_sub(usize::from(!is_ended)));
            return Ok((text, first..u64::MAX));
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
        (masked_start(&String::from_utf8_lossy(&line), max_bytes / 2), note)
    } else {
        (shown.into_text(), format!("Lines {first}-{}. Continue with offset={next}.", next - 1))
    };
    add_note(&mut text, &note);
    Ok((text, first..next))
}
