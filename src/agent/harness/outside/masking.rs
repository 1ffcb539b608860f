//! Masks secrets in the files that an outside agent has written, which it does not do itself.

mod sqlite;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use walkdir::WalkDir;

use crate::agent::harness::log::Entry;
use crate::support::durable::{replace_file, replace_file_with};
use crate::support::secrets;

/// Call it while no agent works there. It follows no link, and an error spares no other file.
pub fn mask_folder(folder: &Path) -> io::Result<()> {
    // A database comes before its log, which masking it may remove.
    let entries = WalkDir::new(folder).follow_root_links(false).sort_by_file_name();
    let mut result = Ok(());
    for file in entries.into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        let path = file.path();
        let masked = match path.extension().and_then(|it| it.to_str()) {
            Some("jsonl") => mask_transcript(path),
            Some("json" | "txt" | "log" | "md") => mask_lines(path, masked_text),
            _ => mask_binary(path),
        };
        if let Some(error) = masked.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
            result = Err(io::Error::other(format!("cannot mask {}: {error}", path.display())));
        }
    }
    result
}

/// For a file with one JSON object a line.
pub fn mask_transcript(path: &Path) -> io::Result<()> {
    mask_lines(path, masked_entry)
}

fn mask_binary(path: &Path) -> io::Result<()> {
    let mut bytes = fs::read(path)?;
    if sqlite::is_database(&bytes) {
        sqlite::mask(path, bytes)
    } else if secrets::overwrite(&mut bytes) {
        replace_file(path, &bytes)
    } else {
        Ok(())
    }
}

/// Signed reasoning stays as it is, since the provider refuses a conversation in which it changed.
fn masked_entry(line: &[u8]) -> Option<Vec<u8>> {
    let Ok(entry) = secrets::is_in(line).then(|| Entry::parse(line))? else {
        return masked_text(line);
    };
    let mut blocks = entry.json["message"]["content"].as_array().into_iter().flatten();
    let is_signed = blocks.any(|block| block.get("signature").is_some());
    (!is_signed).then(|| entry.json.to_string().into_bytes())
}

fn masked_text(line: &[u8]) -> Option<Vec<u8>> {
    secrets::is_in(line).then(|| secrets::mask_bytes(line).into_owned())
}

/// `masked` gives `None` for a line that stays as it is.
fn mask_lines(path: &Path, masked: fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<()> {
    let open = || File::open(path).map(BufReader::new);
    if !open()?.split(b'\n').map_while(Result::ok).any(|line| masked(&line).is_some()) {
        return Ok(());
    }
    replace_file_with(path, |file| {
        let (mut from, mut file) = (open()?, BufWriter::new(file));
        let mut line = Vec::new();
        while from.read_until(b'\n', &mut line)? > 0 {
            // A torn line gains no end, or it would pass for damage.
            let end = line.pop_if(|last| *last == b'\n');
            file.write_all(masked(&line).as_ref().unwrap_or(&line))?;
            file.write_all(end.as_slice())?;
            line.clear();
        }
        file.flush()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::secrets::Secret;

    #[test]
    fn a_torn_line_is_masked_and_stays_torn() {
        secrets::remember(Secret::key("TORN", "made-up-key-in-a-torn-line"));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.jsonl");
        let rows = |key: &str| format!("{{\"a\":\"{key}\"}}\n{{\"b\":\"{key} and");
        fs::write(&path, rows("made-up-key-in-a-torn-line")).unwrap();
        mask_folder(folder.path()).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), rows("[masked secret: TORN]"));
    }
}
