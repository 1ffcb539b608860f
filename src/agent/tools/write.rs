//! `Write`: a whole file, without losing what `Read` did not show of the old one.

use std::io;

use serde::Deserialize;
use serde_json::json;

use super::files::{Writable, name_in_state, refuse_new_masks, start_of_file};
use super::output::Output;
use super::rewrite::with_format_of;
use super::scope::Scope;
use super::state::{ALL_LINES, Change, State};
use super::tool::{Context, Definition, Tool};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    file_path: String,
    content: String,
}

impl Tool for Write {
    const NAME: &'static str = "Write";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Create or replace a file, with its parent folders.",
            &["file_path", "content"],
            json!({"file_path": "string", "content": "string"}),
        )
    }

    fn action(&self) -> String {
        format!("write {}", self.file_path)
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let state = context.state.clone();
        context.blocking(move |scope| write(scope, &self, &state)).await
    }
}

fn write(scope: &Scope, call: &Write, state: &State) -> io::Result<Output> {
    if call.file_path.ends_with('/') {
        return Err(io::Error::other("the path names a folder, not a file"));
    }
    let target = Writable::resolve(scope, &call.file_path)?;
    let file = name_in_state(scope, target.path())?;
    // A file that cannot be opened counts as empty, since `Read` cannot have shown part of it.
    let old = start_of_file(scope, &target).unwrap_or_default();
    if let Some(line) = state.first_unseen_line(&file).filter(|_| !old.is_empty()) {
        return Err(io::Error::other(format!(
            "Read has shown you only part of it, not line {line}, and the rest would be lost. Use \
             Edit, read the rest, or remove the file in Bash first"
        )));
    }
    refuse_new_masks(&old, call.content.as_bytes())?;
    let new = with_format_of(&old, &call.content)?;
    target.replace(new.as_bytes())?;
    let kept =
        if new == call.content { "" } else { ", keeping the file's CRLF line endings or BOM" };
    let text = format!("Wrote {} bytes{kept}.", new.len());
    Ok(Output {
        changes: vec![Change::Shown { file, bytes: new.len() as u64, lines: ALL_LINES }],
        ..Output::text(text)
    })
}
