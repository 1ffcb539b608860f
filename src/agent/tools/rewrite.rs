//! Keeps a file's byte order mark and line endings, which `Read` does not show, when `Write`
//! replaces it.

use std::collections::{HashMap, VecDeque};
use std::io;

use super::format::{is_binary, is_utf16};

const BOM: &str = "\u{feff}";

/// `new`, with the byte order mark and the line endings of `old`.
pub fn with_format_of(old: &[u8], new: &str) -> io::Result<String> {
    let old = match std::str::from_utf8(old) {
        // The model cannot have read a binary file, so `new` has no form to preserve.
        _ if is_binary(old) && !is_utf16(old) => return Ok(new.into()),
        Ok(old) => old,
        Err(_) => {
            return Err(io::Error::other(
                "the file is not UTF-8, and what Read cannot show of it would be lost. Use Edit, \
                 or convert or remove the file in Bash first",
            ));
        }
    };
    let (mark, old, new) = match old.strip_prefix(BOM) {
        Some(old) => (BOM, old, new.strip_prefix(BOM).unwrap_or(new)),
        None => ("", old, new),
    };
    Ok([mark, &if old.contains("\r\n") { with_endings_of(old, new) } else { new.into() }].concat())
}

/// A line that stays keeps its own ending. Any other takes that of the line before it, unless the
/// model wrote a carriage return itself.
fn with_endings_of(old: &str, new: &str) -> String {
    let old: Vec<_> = old.split_inclusive('\n').filter_map(text_and_ending).collect();
    let (whole_lines, unended) = new.split_at(new.rfind('\n').map_or(0, |end| end + 1));
    let new: Vec<_> = whole_lines.split_terminator('\n').collect();

    // Equal lines are paired in order, apart from those at the end, which are paired from there.
    let ends = old.iter().rev().zip(new.iter().rev());
    let same_end = ends.take_while(|((old, _), new)| old == *new).count();
    let mut endings = HashMap::<_, VecDeque<_>>::new();
    for &(text, ending) in &old[..old.len() - same_end] {
        endings.entry(text).or_default().push_back(ending);
    }
    let mut previous = old.first().map_or("\n", |(_, ending)| ending);
    let mut written = String::new();
    for (at, line) in new.iter().enumerate() {
        let from_end = new.len() - at;
        let kept = match from_end <= same_end {
            true => Some(old[old.len() - from_end].1),
            false => endings.get_mut(line).and_then(VecDeque::pop_front),
        };
        previous = kept.unwrap_or(previous);
        let ending = kept.unwrap_or(if line.ends_with('\r') { "\n" } else { previous });
        written.extend([*line, ending]);
    }
    written + unended
}

fn text_and_ending(line: &str) -> Option<(&str, &'static str)> {
    ["\r\n", "\n"].into_iter().find_map(|ending| Some((line.strip_suffix(ending)?, ending)))
}
