//! The `key: value` block that a prompt file may start with. It is not YAML: working hanks hold
//! values, such as `name: Step 1: plan`, that YAML refuses.

use std::ops::Range;

use crate::hank::config::nearest;
use crate::protocol::PromptMetadata;

const KEYS: [&str; 5] = ["name", "description", "tags", "version", "author"];

#[derive(Debug)]
pub struct Fault {
    pub span: Range<usize>,
    pub message: String,
    pub help: String,
}

/// The metadata, if there is a block, and the text to send. An error has at least one fault.
pub fn split(text: &str) -> Result<(Option<PromptMetadata>, &str), Vec<Fault>> {
    let Some((lines, body)) = block(text) else { return Ok((None, text)) };
    let (mut metadata, mut faults) = (PromptMetadata::default(), Vec::new());
    let mut in_tags = false;
    for (start, line) in lines {
        if let Some(item) = line.trim().strip_prefix("- ").filter(|_| in_tags) {
            metadata.tags.get_or_insert_default().push(unquoted(item).into());
            continue;
        }
        let Some((key, value)) = field(line) else { continue };
        in_tags = key == "tags" && value.is_empty();
        let mut refuse = |message: String, help: String| {
            let message = format!("Invalid prompt frontmatter: {message}");
            faults.push(Fault { span: start..start + line.trim_end().len(), message, help });
        };
        let list = value.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let text = Some(unquoted(value).to_owned());
        match (key, list) {
            _ if value.is_empty() => {}
            _ if !KEYS.contains(&key) => refuse(
                format!("Unknown frontmatter field(s): {key}. Allowed fields: {}", KEYS.join(", ")),
                nearest(key, KEYS)
                    .map_or("remove this line".into(), |k| format!("did you mean {k}?")),
            ),
            ("tags", Some(items)) => {
                let items = items.split(',').map(unquoted).filter(|item| !item.is_empty());
                metadata.tags = Some(items.map(String::from).collect());
            }
            ("tags", None) => {
                refuse("tags: Expected array, received string".into(), "write tags: [a, b]".into());
            }
            (_, Some(_)) => {
                refuse(
                    format!("{key}: Expected string, received array"),
                    "put it in quotes".into(),
                );
            }
            ("name", _) => metadata.name = text,
            ("description", _) => metadata.description = text,
            ("version", _) => metadata.version = text,
            _ => metadata.author = text,
        }
    }
    if faults.is_empty() { Ok((Some(metadata), body.trim())) } else { Err(faults) }
}

/// The lines between the two `---`, each with its offset, and what follows them.
fn block(text: &str) -> Option<(Vec<(usize, &str)>, &str)> {
    let is_rule = |line: &str| line.starts_with("---") && line.trim().bytes().all(|b| b == b'-');
    let mut lines = text.split_inclusive('\n');
    let mut offset = lines.next().filter(|first| is_rule(first))?.len();
    let mut inside = Vec::new();
    for line in lines {
        if is_rule(line) {
            return is_metadata(&inside).then_some((inside, &text[offset + line.len()..]));
        }
        inside.push((offset, line));
        offset += line.len();
    }
    None
}

/// Tells front matter from a section of prose between two horizontal rules.
fn is_metadata(lines: &[(usize, &str)]) -> bool {
    let lines = || lines.iter().map(|(_, line)| *line).filter(|line| !line.trim().is_empty());
    let keys = || lines().filter_map(field).map(|(key, _)| key);
    let is_field = |line: &str| field(line).is_some_and(|(key, _)| !key.contains(' '));
    let could_be_yaml = |line: &str| is_field(line) || line.starts_with([' ', '\t', '-', '#']);
    keys().any(|key| KEYS.contains(&key))
        || lines().next().is_none()
        || lines().any(is_field) && lines().all(could_be_yaml)
}

fn field(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':').filter(|_| !line.trim_start().starts_with('#'))?;
    Some((key.trim(), value.trim()))
}

fn unquoted(value: &str) -> &str {
    let value = value.trim();
    let inside = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value)
}
