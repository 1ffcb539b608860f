//! `Write` and `Edit`. They work on bytes, so text in any encoding survives around a change.

use std::io::{self, Read};
use std::ops::Range;

use memchr::memmem;

use super::call::{Edit, Write};
use super::files::{Writable, open_regular};
use super::{Output, Scope};
use crate::secrets::MASK_START;

const MAX_EDITED_BYTES: usize = 64 << 20;

pub fn write(scope: &Scope, call: &Write) -> io::Result<Output> {
    if call.file_path.ends_with('/') {
        return Err(io::Error::other("the path names a folder, not a file"));
    }
    let target = Writable::resolve(scope, &call.file_path)?;
    if call.content.contains(MASK_START) {
        refuse_new_masks(&contents(scope, &target).unwrap_or_default(), call.content.as_bytes())?;
    }
    target.replace(call.content.as_bytes())?;
    Ok(Output::text(format!("Wrote {} bytes.", call.content.len())))
}

pub fn edit(scope: &Scope, call: &Edit) -> io::Result<Output> {
    if call.old_string.is_empty() {
        return Err(io::Error::other("old_string is empty; Write creates a file"));
    }
    if call.old_string == call.new_string {
        return Err(io::Error::other("old_string and new_string are the same"));
    }
    let target = Writable::resolve(scope, &call.file_path)?;
    let bytes = contents(scope, &target)?;
    let (edited, count) = replace(&bytes, call)?;
    refuse_new_masks(&bytes, &edited)?;
    target.replace(&edited)?;
    Ok(Output::text(match count {
        1 => "Replaced 1 match.".into(),
        _ => format!("Replaced {count} matches."),
    }))
}

fn contents(scope: &Scope, target: &Writable) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(&scope.sandbox.files(), target.path())?
        .take(MAX_EDITED_BYTES as u64 + 1)
        .read_to_end(&mut bytes)?;
    within_limit(&bytes)?;
    Ok(bytes)
}

/// A model that copies what it read would replace a real secret with its mask.
fn refuse_new_masks(old: &[u8], new: &[u8]) -> io::Result<()> {
    let masks = |bytes| memmem::find_iter(bytes, MASK_START).count();
    if masks(new) > masks(old) {
        return Err(io::Error::other(format!(
            "{MASK_START}…] only stands for a value that you are not shown. Edit the text around \
             it, or write the value from its variable in Bash"
        )));
    }
    Ok(())
}

fn within_limit(bytes: &[u8]) -> io::Result<()> {
    if bytes.len() > MAX_EDITED_BYTES {
        return Err(io::Error::other("Edit handles files of up to 64 MiB; use Bash"));
    }
    Ok(())
}

fn replace(original: &[u8], call: &Edit) -> io::Result<(Vec<u8>, usize)> {
    let (old, new) = (call.old_string.as_bytes(), call.new_string.as_bytes());
    // A model that writes a carriage return means exactly the bytes that it wrote.
    let view = View::new(original, !old.contains(&b'\r') && !new.contains(&b'\r'));
    let Some(first) = memmem::find(&view.text, old) else {
        return Err(io::Error::other(if call.old_string.contains(char::REPLACEMENT_CHARACTER) {
            "old_string was not found; \u{FFFD} stands for bytes that are not UTF-8, so leave it \
             out of old_string"
        } else if call.old_string.contains(MASK_START) {
            "old_string was not found; the file holds a secret where you are shown its mask, so \
             leave that out of old_string"
        } else {
            "old_string was not found; read the file again and copy the text exactly"
        }));
    };
    if !call.replace_all && memmem::find(&view.text[first + 1..], old).is_some() {
        return Err(io::Error::other(
            "old_string matches more than once; add lines around it, or set replace_all",
        ));
    }

    // What the two strings share is only there to find the place, so its bytes are left alone.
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
    Ok((edited, count))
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

    /// A last line with no ending goes by the line before it.
    fn line_is_crlf(&self, at: usize) -> bool {
        let own = || memchr::memchr(b'\n', &self.text[at..]).map(|ahead| at + ahead);
        let earlier = || memchr::memrchr(b'\n', &self.text[..at]);
        !self.shortened.is_empty()
            && own().or_else(earlier).is_some_and(|end| self.shortened.binary_search(&end).is_ok())
    }
}
