//! Text fitted to a terminal's cells.

use std::sync::LazyLock;

use regex::Regex;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::support::printable::plain;

/// The most that is kept of one event's text.
const LONGEST: usize = 4096;

static COLOUR_CODE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is valid"));

/// Colour codes, which fill the output of tools, are dropped.
pub fn drawable(text: &str) -> String {
    plain(&COLOUR_CODE.replace_all(text, "")).replace('\t', "    ")
}

/// Bounded, and safe to draw.
pub fn clean(text: &str) -> String {
    let text = text.trim_start_matches('\n').trim_end();
    let kept = &text[..text.floor_char_boundary(LONGEST)];
    let mut shown = drawable(kept);
    if kept.len() < text.len() {
        shown += &format!("… ({} more bytes in the journal)", text.len() - kept.len());
    }
    shown
}

/// Breaks at spaces where it can. Never empty.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut rows = Vec::new();
    for mut line in text.split('\n') {
        loop {
            let fits = fitting(line, width);
            if fits.len() == line.len() {
                break rows.push(line);
            }
            let at_space = if line[fits.len()..].starts_with(' ') {
                Some(fits.len())
            } else {
                fits.rfind(' ').filter(|&at| at > 0)
            };
            // A character wider than the pane still has to go somewhere.
            let end = at_space.unwrap_or(fits.len()).max(line.ceil_char_boundary(1));
            rows.push(&line[..end]);
            line = line[end..].trim_start_matches(' ');
            if line.is_empty() {
                break;
            }
        }
    }
    rows
}

/// Exactly `width` columns, ending in an ellipsis if something was left out.
pub fn fit(text: &str, width: usize) -> String {
    let shown = match text.width() > width {
        true if width > 0 => format!("{}…", fitting(text, width - 1)),
        true => String::new(),
        false => text.to_owned(),
    };
    format!("{shown}{}", " ".repeat(width.saturating_sub(shown.width())))
}

fn fitting(text: &str, width: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > width
    });
    over.map_or(text, |(at, _)| &text[..at])
}
