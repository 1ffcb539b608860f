//! Takes the author's comments out of a prompt.
//!
//! A Markdown parser would not do: prompts are full of tags such as `<task>`, and it finds no code
//! in the lines that follow one.

use std::sync::LazyLock;

use regex::Regex;

/// Bounds the search for the end of a code span, which a stray backtick does not have.
const LONGEST_SPAN: usize = 4096;

/// Deletes each `<!-- -->` with one line break after it. Those in a code span or a fenced block are
/// part of an example, and stay.
pub fn strip_comments(text: &str) -> String {
    let mut kept = String::new();
    let (mut rest, mut fences_close) = (text, true);
    while let Some(line) = rest.split_inclusive('\n').next() {
        if let Some(fence) = opening_fence(line).filter(|_| fences_close) {
            match fenced_length(rest, fence) {
                Some(length) => {
                    kept += &rest[..length];
                    rest = &rest[length..];
                }
                None => fences_close = false,
            }
        } else {
            rest = strip_from_line(rest, &mut kept);
        }
    }
    kept
}

/// Keeps the first line of `text` without its comments, and returns what follows. A comment or a
/// code span may run on into later lines.
fn strip_from_line<'a>(mut text: &'a str, kept: &mut String) -> &'a str {
    loop {
        let (before, from) = text.split_at(text.find(['\n', '<', '`', '\\']).unwrap_or(text.len()));
        *kept += before;
        if let Some(comment) = from.strip_prefix("<!--") {
            let Some((_, after)) = comment.split_once("-->") else {
                *kept += from;
                return "";
            };
            match after.strip_prefix('\n').or(after.strip_prefix("\r\n")) {
                Some(next_line) => return next_line,
                None => text = after,
            }
            continue;
        }
        let length = match from.as_bytes() {
            [] => return "",
            [b'\\', b'`' | b'\\', ..] => 2,
            [b'`', ..] => span_length(from).unwrap_or_else(|| backticks(from)),
            _ => 1,
        };
        *kept += &from[..length];
        text = &from[length..];
        if from.starts_with('\n') {
            return text;
        }
    }
}

fn backticks(text: &str) -> usize {
    text.len() - text.trim_start_matches('`').len()
}

/// The length of the code span that `text` starts with. It ends with its paragraph or not at all.
fn span_length(text: &str) -> Option<usize> {
    let text = &text[..text.floor_char_boundary(LONGEST_SPAN)];
    let opening = backticks(text);
    let mut end = opening;
    loop {
        end += text[end..].find(['`', '\n'])?;
        if let Some(next) = text[end..].strip_prefix('\n') {
            let line = next.lines().next()?.trim();
            if line.is_empty() || line.starts_with("<!--") || opening_fence(line).is_some() {
                return None;
            }
            end += 1;
        } else {
            let run = backticks(&text[end..]);
            end += run;
            if run == opening {
                return Some(end);
            }
        }
    }
}

/// It may stand in a quotation, or start a list item.
fn opening_fence(line: &str) -> Option<&str> {
    static FENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:[\s>]|[-+*]\s|[0-9]+[.)]\s)*(?:(`{3,})[^`]*|(~{3,})[^~]*)$")
            .expect("the pattern is valid")
    });
    // Most prompts have no fence, and are spared compiling the pattern.
    let found = (line.contains("```") || line.contains("~~~")).then(|| FENCE.captures(line))??;
    Some(found.get(1).or(found.get(2))?.as_str())
}

/// The length of the block that `text` starts with, both fences included.
fn fenced_length(text: &str, fence: &str) -> Option<usize> {
    let is_quoted = text.trim_start().starts_with('>');
    let mut length = 0;
    text.split_inclusive('\n').enumerate().find_map(|(index, line)| {
        length += line.len();
        let line = line.trim_start_matches(|c: char| c.is_whitespace() || is_quoted && c == '>');
        let closes = line.starts_with(fence) && opening_fence(line) == Some(line.trim_end());
        (index > 0 && closes).then_some(length)
    })
}
