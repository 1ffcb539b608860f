//! Masks secrets in the files that an outside agent has written, which it does not do itself.

mod sqlite;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::Path;

use walkdir::WalkDir;

use crate::agent::harness::log::Entry;
use crate::support::durable::{create_folders, replace_file_with};
use crate::support::paths::folder_of;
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
        replace(path, |file| file.write_all(&bytes))
    } else {
        Ok(())
    }
}

/// Signed reasoning stays as it is, since the provider refuses a conversation in which it changed.
fn masked_entry(line: &[u8]) -> Option<Vec<u8>> {
    let entry = secrets::is_in(line).then(|| Entry::parse(line).ok())??;
    let mut blocks = entry.json["message"]["content"].as_array().into_iter().flatten();
    let is_signed = blocks.any(|block| block.get("signature").is_some());
    (!is_signed).then(|| entry.json.to_string().into_bytes())
}

fn masked_text(line: &[u8]) -> Option<Vec<u8>> {
    secrets::is_in(line).then(|| secrets::mask_bytes(line).into_owned())
}

/// `masked` gives `None` for a line that stays as it is.
fn mask_lines(path: &Path, masked: fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<()> {
    let lines = || io::Result::Ok(BufReader::new(File::open(path)?).split(b'\n'));
    if !lines()?.map_while(Result::ok).any(|line| masked(&line).is_some()) {
        return Ok(());
    }
    replace(path, |file| {
        let mut file = BufWriter::new(file);
        for line in lines()? {
            let line = line?;
            file.write_all(&masked(&line).unwrap_or(line))?;
            file.write_all(b"\n")?;
        }
        file.flush()
    })
}

/// A crash leaves the old file or the whole new one.
pub fn replace(to: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    create_folders(folder_of(to))?;
    replace_file_with(to, fill)
}
