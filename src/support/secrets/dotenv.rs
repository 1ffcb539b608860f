//! Secrets that a project keeps in `.env` files, which an agent is bound to open.

use std::fs;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::Secret;
use crate::support::text::is_listed;

const DEEPEST: usize = 3;
const MOST_ENTRIES: usize = 20_000;
const LARGEST_FILE: u64 = 256 << 10;
/// Files that end so are meant to be shared.
const TEMPLATES: &str = "example sample template dist defaults";
/// An execution may lie in the data, and what its agent wrote is no secret from it.
const OTHERS_FOLDERS: &str = "node_modules .git .venv .hankweave agentRoot";

/// Those of the `.env` and `.env.*` files near the top of `folder`.
pub fn in_dotenv_files(folder: &Path) -> Vec<Secret> {
    let entries = WalkDir::new(folder).max_depth(DEEPEST);
    // Files come first, so that a huge folder cannot hide the file beside it.
    let entries = entries.sort_by_key(|entry| entry.file_type().is_dir()).into_iter();
    let entries = entries
        .filter_entry(|entry| !is_listed(OTHERS_FOLDERS, &entry.file_name().to_string_lossy()));
    let files = entries.take(MOST_ENTRIES).flatten().filter(is_dotenv);
    let texts = files.filter_map(|file| fs::read(file.path()).ok());
    let secrets = |text: Vec<u8>| {
        Secret::all_in(String::from_utf8_lossy(&text).lines().filter_map(assignment), &[])
    };
    texts.flat_map(secrets).collect()
}

fn is_dotenv(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    (name == ".env" || name.starts_with(".env."))
        && !name.rsplit('.').next().is_some_and(|ending| is_listed(TEMPLATES, ending))
        && fs::metadata(entry.path()).is_ok_and(|it| it.is_file() && it.len() <= LARGEST_FILE)
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start_matches('\u{feff}').trim();
    let (name, value) = line.strip_prefix("export ").unwrap_or(line).split_once('=')?;
    let value = value.trim_start();
    let value = match value.chars().next()? {
        quote @ ('"' | '\'') => value[1..].rsplit_once(quote)?.0,
        _ => value.split(" #").next()?,
    };
    (!name.starts_with('#') && !value.starts_with("${")).then_some((name.trim(), value))
}
