//! All output to the terminal. A closed pipe is not an error, and control sequences in text are
//! made harmless.

mod writer;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use ratatui::crossterm::style::Stylize;
use serde::Serialize;

use crate::support::printable::{is_command, plain};
use crate::support::secrets;
use writer::Writer;

/// The version of every `--json` document. Fields are added without raising it.
const FORMAT: u32 = 1;
/// The most lines that are held while the terminal UI is up. Older ones are dropped.
const MOST_HELD: usize = 200;
/// How long the end of a run waits for a reader who takes nothing.
const READER_TIMEOUT: Duration = Duration::from_secs(5);

static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);
static STDOUT_IS_RESERVED: AtomicBool = AtomicBool::new(false);
/// A writer for each [`Stream`], once [`stop_blocking_on_readers`] has been called.
static WRITERS: OnceLock<Option<[Arc<Writer>; 2]>> = OnceLock::new();

#[derive(Clone, Copy)]
enum Stream {
    Out,
    Err,
}

/// For a run: from here on, text that the reader does not take waits in memory, until [`finish`].
pub fn stop_blocking_on_readers() {
    WRITERS.get_or_init(|| {
        let out = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
        let err = File::from(io::stderr().as_fd().try_clone_to_owned().ok()?);
        let identity = |file: &File| file.metadata().ok().map(|it| (it.dev(), it.ino()));
        // If both go to the same file, one writer keeps their lines in order.
        let is_shared = identity(&out) == identity(&err);
        let out = Writer::open(out);
        Some([out.clone(), if is_shared { out } else { Writer::open(err) }])
    });
}

/// Before the process exits: hands over what still waits, for as long as the reader takes any.
pub fn finish() {
    let Some(Some([out, err])) = WRITERS.get() else { return };
    if out.is_behind() || err.is_behind() {
        super::signals::release();
        std::thread::scope(|scope| {
            scope.spawn(|| out.drain(READER_TIMEOUT));
            err.drain(READER_TIMEOUT);
        });
    }
}

/// Prints `text` and a line break to stdout.
pub fn out(text: impl AsRef<str>) {
    if STDOUT_IS_RESERVED.load(Relaxed) {
        err(text);
    } else if !is_held(io::stdout(), text.as_ref()) {
        line(Stream::Out, text.as_ref());
    }
}

/// Prints `text` and a line break to stderr.
pub fn err(text: impl AsRef<str>) {
    if !is_held(io::stderr(), text.as_ref()) {
        line(Stream::Err, text.as_ref());
    }
}

/// As [`out`], for an endless stream. Returns false once the reader has gone.
pub fn out_while_read(text: &str) -> bool {
    writeln!(io::stdout(), "{}", plain(text)).is_ok()
}

/// From here on only [`answer`] and [`json`] write to stdout, and [`out`] goes to stderr.
pub fn reserve_stdout() {
    STDOUT_IS_RESERVED.store(true, Relaxed);
}

/// As [`out`], also when stdout is reserved.
pub fn answer(text: &str) {
    line(Stream::Out, text);
}

/// Prints the answer to `--json`.
pub fn document(fields: impl Serialize) -> anyhow::Result<()> {
    json(&json_document(fields)?);
    Ok(())
}

pub fn json_document(fields: impl Serialize) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Document<T> {
        format: u32,
        #[serde(flatten)]
        fields: T,
    }
    serde_json::to_string_pretty(&Document { format: FORMAT, fields })
}

/// Prints a JSON document, with JSON's own escapes for what a terminal would obey.
pub fn json(document: &str) {
    let mut escaped = String::new();
    for c in secrets::mask_json(document.into()).chars() {
        if is_command(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    line(Stream::Out, &escaped);
}

/// Prints one file's patch: exactly into a pipe or a file, so that it can be applied.
pub fn patch(bytes: &[u8], colour: bool) {
    if !io::stdout().is_terminal() {
        return write(Stream::Out, bytes);
    }
    let mut in_header = true;
    for row in plain(&String::from_utf8_lossy(bytes)).lines() {
        in_header &= !row.starts_with('@');
        let styled = match row.chars().next() {
            _ if !colour => row.stylize(),
            _ if in_header => row.bold(),
            Some('@') => row.dark_cyan(),
            Some('+') => row.dark_green(),
            Some('-') => row.dark_red(),
            _ => row.stylize(),
        };
        write(Stream::Out, format!("{styled}\n"));
    }
}

/// Until the result is dropped, lines for the terminal wait, so that they cannot spoil its screen.
pub fn hold() -> Hold {
    *held() = Some(VecDeque::new());
    Hold(())
}

pub struct Hold(());

impl Drop for Hold {
    fn drop(&mut self) {
        // The lock is kept, so that no newer line gets ahead of these.
        held().take().into_iter().flatten().for_each(|text| line(Stream::Out, &text));
    }
}

fn is_held(stream: impl IsTerminal, text: &str) -> bool {
    let mut held = held();
    let Some(lines) = held.as_mut().filter(|_| stream.is_terminal()) else { return false };
    if lines.len() == MOST_HELD {
        lines.pop_front();
    }
    lines.push_back(text.to_owned());
    true
}

fn held() -> MutexGuard<'static, Option<VecDeque<String>>> {
    HELD.lock()
}

/// Prints a question to stdout and leaves the cursor after it.
pub fn prompt(text: &str) {
    write(Stream::Out, &*plain(text));
}

fn line(stream: Stream, text: &str) {
    write(stream, format!("{}\n", plain(text)));
}

/// A closed pipe is no error, so a failure to write is dropped.
fn write(stream: Stream, text: impl AsRef<[u8]>) {
    let text = text.as_ref();
    let _ = match (WRITERS.get(), stream) {
        (Some(Some(writers)), _) => return writers[stream as usize].send(text.into()),
        (_, Stream::Out) => io::stdout().write_all(text).and_then(|()| io::stdout().flush()),
        (_, Stream::Err) => io::stderr().write_all(text),
    };
}

/// The columns of stdout's terminal, or 80 in a pipe.
pub fn width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
    if columns == 0 { 80 } else { columns.into() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::printable::one_line;

    #[test]
    fn control_sequences_become_text() {
        let shown = plain("é\x1b[2J\x07\u{9b}a\rb\u{202e}\r\n\tc");
        assert_eq!(shown, "é\\u{1b}[2J\\u{7}\\u{9b}a\\rb\\u{202e}\n\tc");
        assert_eq!(one_line("a\r\nb\tc"), "a b c");
    }
}
