//! Points the absolute paths of a recorded run at the new execution, so the old one is left alone.

use std::path::Path;

use serde_json::Value;

use crate::model::llm::{Arguments, ToolCall};
use crate::store::Layout;

pub struct Relocation {
    /// The old path as written, and with its spaces escaped for a shell.
    from: Vec<String>,
    to: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a recorded command names its old execution by path, and a shell would misread the new path \
     {0:?} in its place. Use -e with a path that has no spaces or punctuation."
)]
pub struct NeedsQuoting(String);

impl Relocation {
    pub fn new(recorded_workspace: &str, layout: &Layout) -> Option<Self> {
        let (old, new) = (Path::new(recorded_workspace.trim_end_matches('/')), layout.workspace());
        // Move the whole execution directory if possible, because saved output lies beside the
        // workspace.
        let root = old.parent().filter(|root| root.parent().is_some());
        let (from, to) = match root {
            Some(root) if old.file_name() == new.file_name() => (root, layout.root()),
            _ => (old, new.as_path()),
        };
        let from = from.to_str().filter(|from| from.starts_with('/'))?;
        let mut from = vec![from.to_owned(), from.replace(' ', "\\ ")];
        from.dedup();
        Some(Self { from, to: to.display().to_string() })
    }

    pub fn apply(&self, call: &mut ToolCall) -> Result<(), NeedsQuoting> {
        let Arguments::Parsed(arguments) = &mut call.arguments else { return Ok(()) };
        for (name, value) in arguments {
            let Value::String(text) = value else { continue };
            let moved = self.from.iter().fold(text.clone(), |text, from| self.replace(&text, from));
            // Whether the path needs quoting depends on where in the command it stands.
            if name == "command"
                && moved != *text
                && !self.to.chars().all(|c| c == '/' || is_in_name(c))
            {
                return Err(NeedsQuoting(self.to.clone()));
            }
            *text = moved;
        }
        Ok(())
    }

    /// Whole paths only: `/run` is not in `/run2` or `/old/run`.
    fn replace(&self, text: &str, from: &str) -> String {
        let (mut moved, mut copied) = (String::new(), 0);
        for (at, _) in text.match_indices(from) {
            let (before, after) = (&text[..at], &text[at + from.len()..]);
            // An option may be joined to its value, as in `-C/run`.
            let word = before.rsplit(|c| c != '/' && !is_in_name(c)).next().unwrap_or_default();
            let starts_path =
                !word.ends_with(is_in_name) || (word.starts_with('-') && !word.contains('/'));
            if starts_path && !after.trim_start_matches('.').starts_with(is_in_name) {
                moved.extend([&text[copied..at], &self.to]);
                copied = at + from.len();
            }
        }
        moved + &text[copied..]
    }
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '-' | '_' | '.' | '+' | '@')
}
