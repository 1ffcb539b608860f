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
    let secrets = |text: Vec<u8>| Secret::all_in(assignments(&String::from_utf8_lossy(&text)), &[]);
    texts.flat_map(secrets).collect()
}

fn is_dotenv(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    (name == ".env" || name.starts_with(".env."))
        && !name.rsplit('.').next().is_some_and(|ending| is_listed(TEMPLATES, ending))
        && fs::metadata(entry.path()).is_ok_and(|it| it.is_file() && it.len() <= LARGEST_FILE)
}

/// Lines inside a quoted value are read too, so that a quote that is left open hides no secret.
pub(super) fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
    starts.filter_map(|start| assignment(&text[start..]))
}

/// The one that begins on the first line of `text`.
fn assignment(text: &str) -> Option<(&str, &str)> {
    let (name, value) = first_line(text).split_once('=')?;
    let rest = text[name.len() + 1..].trim_start_matches([' ', '\t']);
    let value = match rest.chars().next()? {
        quote @ ('"' | '\'') => quoted(&rest[1..], quote)?,
        _ => value.trim().split(" #").next()?,
    };
    let name = name.trim_start_matches('\u{feff}').trim();
    let name = name.strip_prefix("export ").unwrap_or(name).trim();
    (!name.starts_with('#') && !value.starts_with("${")).then_some((name, value))
}

/// `text` up to its closing quote. Readers of these files take `'it's'` for one value, so a quote
/// that only a comment follows is preferred to the first.
fn quoted(text: &str, quote: char) -> Option<&str> {
    let is_escaped = |at: usize| {
        quote == '"' && text[..at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
    };
    let mut ends = text.match_indices(quote).map(|(at, _)| at).filter(|at| !is_escaped(*at));
    let line = first_line(text);
    let ends_line =
        |at: &usize| line[at + 1..].trim_start().chars().next().is_none_or(|it| it == '#');
    let last = ends.clone().take_while(|at| *at < line.len()).find(ends_line);
    Some(&text[..last.or_else(|| ends.next())?])
}

fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::assignments;

    #[test]
    fn a_quoted_value_ends_at_its_own_quote() {
        for (text, expected) in [
            ("A='sk-abc123def456' # don't share", &[("A", "sk-abc123def456")][..]),
            ("\u{feff}export A = \"a\\\"b\"\r\nB=c # d\r\n#C=e", &[("A", "a\\\"b"), ("B", "c")]),
            ("A='it's'\nB=\"b\"; true", &[("A", "it's"), ("B", "b")]),
            ("A=\"one\ntwo\" # \"x\"\nB=b", &[("A", "one\ntwo"), ("B", "b")]),
            ("A='open\nB=b", &[("B", "b")]),
        ] {
            assert_eq!(Vec::from_iter(assignments(text)), expected);
        }
    }
}
