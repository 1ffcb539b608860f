//! The two things in an instruction file that are more than text: imports and front matter.

use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;

static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[\s(*])@([^\s#]*[^\s#.,;:!?)*])").expect("it is valid"));

/// The paths after each `@` that is not in code or a comment.
pub fn imports(text: &str) -> Vec<&str> {
    let quoted = Parser::new(text).into_offset_iter().filter_map(|(event, range)| match event {
        Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => Some(range),
        _ => text[range.clone()].starts_with("<!--").then_some(range),
    });
    let quoted: Vec<_> = quoted.collect();
    let paths = IMPORT.captures_iter(text).filter_map(|found| found.get(1));
    let paths = paths.filter(|path| !quoted.iter().any(|range| range.contains(&path.start())));
    paths.map(|path| path.as_str()).collect()
}

/// Read as flat keys and not as YAML, which many real files are not: `description: Use for: x`.
pub struct FrontMatter<'a> {
    head: &'a str,
    body: &'a str,
}

impl<'a> FrontMatter<'a> {
    pub fn of(text: &'a str) -> Self {
        let parts = text.strip_prefix("---").and_then(|rest| rest.split_once("\n---"));
        let (head, body) = parts.unwrap_or(("", text));
        Self { head, body }
    }

    /// The rest of the key's line, and the lines that belong under it.
    fn lines(&self, key: &str) -> Vec<&'a str> {
        let mut lines = self.head.lines();
        let first = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        let more = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '\t', '-']));
        let lines = first.into_iter().chain(more).map(str::trim);
        lines.filter(|line| !line.trim_matches(['|', '>', '-', '+']).is_empty()).collect()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        Some(unquoted(&self.lines(key).join(" ")).to_owned()).filter(|text| !text.is_empty())
    }

    /// One item a line, or items between commas. A comma in braces is part of a glob.
    pub fn list(&self, key: &str) -> Vec<String> {
        let mut items = Vec::new();
        for line in self.lines(key) {
            let bracketed = line.strip_prefix('[').and_then(|line| line.strip_suffix(']'));
            let mut depth = 0;
            let parts = bracketed.unwrap_or(line.trim_start_matches("- ")).split(|it| {
                depth += i32::from(it == '{') - i32::from(it == '}');
                it == ',' && depth == 0
            });
            items.extend(parts.map(unquoted).filter(|it| !it.is_empty()).map(String::from));
        }
        items
    }

    pub fn first_line(&self) -> &'a str {
        self.body.trim_start_matches(['#', ' ', '\n']).lines().next().unwrap_or_default()
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}
