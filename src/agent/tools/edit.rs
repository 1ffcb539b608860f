//! `Edit`. It works on bytes, so text in any encoding survives around a change.

use std::io;
use std::ops::Range;

use memchr::memmem;
use serde::Deserialize;
use serde_json::json;

use super::call::flag;
use super::files::{MAX_EDITED_BYTES, Writable, name_in_state, refuse_new_masks, start_of_file};
use super::format::{is_binary, is_utf16};
use super::nearest::nearest_match;
use super::output::Output;
use super::scope::Scope;
use super::state::Change;
use super::tool::{Context, Definition, Tool};
use crate::support::secrets::{self, MASK_START};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    file_path: String,
    old_string: String,
    new_string: String,
    #[serde(default, deserialize_with = "flag")]
    replace_all: bool,
}

impl Tool for Edit {
    const NAME: &'static str = "Edit";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Replace old_string in a file. It must match exactly, and only once unless \
             replace_all is set.",
            &["file_path", "old_string", "new_string"],
            json!({"file_path": "string", "old_string": "string", "new_string": "string", "replace_all": "boolean"}),
        )
    }

    fn action(&self) -> String {
        format!("edit {}", self.file_path)
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        context.blocking(move |scope| edit(scope, &self)).await
    }
}

fn edit(scope: &Scope, call: &Edit) -> io::Result<Output> {
    if call.old_string.is_empty() {
        return Err(io::Error::other("old_string is empty; Write creates a file"));
    }
    if call.old_string == call.new_string {
        return Err(io::Error::other("old_string and new_string are the same"));
    }
    let target = Writable::resolve(scope, &call.file_path)?;
    let bytes = start_of_file(scope, &target)?;
    within_limit(&bytes)?;
    let (edited, count) = replace(&bytes, call)?.ok_or_else(|| not_found(scope, call, &bytes))?;
    refuse_new_masks(&bytes, &edited)?;
    target.replace(&edited)?;
    let text = match count {
        1 => "Replaced 1 match.".into(),
        _ => format!("Replaced {count} matches."),
    };
    let file = name_in_state(scope, target.path())?;
    let change =
        Change::Edited { file, bytes_before: bytes.len() as u64, bytes: edited.len() as u64 };
    Ok(Output { changes: vec![change], ..Output::text(text) })
}

fn not_found(scope: &Scope, call: &Edit, bytes: &[u8]) -> io::Error {
    let permissions = &scope.toolset.permissions;
    let path = scope.layout.workspace().join(&call.file_path);
    let may_be_shown = !scope.hides(&path) && !permissions.hides_tool("Read") && !is_binary(bytes);
    let nearest =
        || nearest_match(&secrets::mask(&String::from_utf8_lossy(bytes)), &call.old_string);
    let advice = if call.old_string.contains(char::REPLACEMENT_CHARACTER) {
        "\u{FFFD} stands for bytes that are not UTF-8, so leave it out of old_string".into()
    } else if call.old_string.contains(MASK_START) {
        "the file holds a secret where you are shown its mask, so leave that out of old_string"
            .into()
    } else if is_utf16(bytes) {
        "the file is UTF-16, so convert it with iconv in Bash".into()
    } else if let Some(nearest) = may_be_shown.then(nearest).flatten() {
        format!("the nearest match is at {nearest}")
    } else {
        "read the file again and copy the text exactly".into()
    };
    io::Error::other(format!("old_string was not found; {advice}"))
}

fn within_limit(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_EDITED_BYTES {
        return Err(io::Error::other("Edit handles files of up to 64 MiB; use Bash"));
    }
    Ok(())
}

/// The new bytes and the number of matches, if there is any.
pub(super) fn replace(original: &[u8], call: &Edit) -> io::Result<Option<(Vec<u8>, usize)>> {
    let (old, new) = (call.old_string.as_bytes(), call.new_string.as_bytes());
    // If the model wrote a carriage return, line endings are matched exactly.
    let view = View::new(original, !old.contains(&b'\r') && !new.contains(&b'\r'));
    let Some(first) = memmem::find(&view.text, old) else { return Ok(None) };
    if !call.replace_all && memmem::find(&view.text[first + 1..], old).is_some() {
        return Err(io::Error::other(
            "old_string matches more than once; add lines around it, or set replace_all",
        ));
    }

    // The common prefix and suffix only locate the change, so the file keeps its own bytes there.
    let before = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let ends = old[before..].iter().rev().zip(new[before..].iter().rev());
    let after = ends.take_while(|(a, b)| a == b).count();
    let inserted = &new[before..new.len() - after];

    let (mut edited, mut copied, mut count) = (Vec::with_capacity(original.len()), 0, 0);
    for start in memmem::find_iter(&view.text, old) {
        let changed = view.in_original(start + before..start + old.len() - after);
        edited.extend(&original[copied..changed.start]);
        for &byte in inserted {
            if byte == b'\n' && view.line_is_crlf(start + before) {
                edited.push(b'\r');
            }
            edited.push(byte);
        }
        within_limit(&edited)?;
        copied = changed.end;
        count += 1;
    }
    edited.extend(&original[copied..]);
    Ok(Some((edited, count)))
}

/// A file as `Read` shows it: with `\n` for each `\r\n`.
struct View {
    text: Vec<u8>,
    /// Where in `text` a `\n` lost its `\r`, in order.
    shortened: Vec<usize>,
}

impl View {
    fn new(original: &[u8], hide_returns: bool) -> Self {
        let (mut text, mut shortened, mut copied) = (Vec::new(), Vec::new(), 0);
        for at in memmem::find_iter(original, b"\r\n").take_while(|_| hide_returns) {
            text.extend(&original[copied..at]);
            shortened.push(text.len());
            copied = at + 1;
        }
        text.extend(&original[copied..]);
        Self { text, shortened }
    }

    fn in_original(&self, range: Range<usize>) -> Range<usize> {
        let place = |at| at + self.shortened.partition_point(|&end| end < at);
        place(range.start)..place(range.end)
    }

    /// A last line with no ending follows the line before it.
    fn line_is_crlf(&self, at: usize) -> bool {
        let own = || memchr::memchr(b'\n', &self.text[at..]).map(|ahead| at + ahead);
        let earlier = || memchr::memrchr(b'\n', &self.text[..at]);
        !self.shortened.is_empty()
            && own().or_else(earlier).is_some_and(|end| self.shortened.binary_search(&end).is_ok())
    }
}
