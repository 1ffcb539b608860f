//! The way to the terminal. A closed pipe is not an error, and no text can drive the terminal.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use ratatui::crossterm::style::Stylize;

pub use crate::printable::one_line;
use crate::printable::{is_command, plain};
use crate::secrets;

/// The newest lines that are printed once the terminal UI has gone.
const MOST_HELD: usize = 200;

static HELD: Mutex<Option<VecDeque<String>>> = Mutex::new(None);
static STDOUT_IS_RESERVED: AtomicBool = AtomicBool::new(false);

/// Prints `text` and a line break to stdout.
pub fn out(text: impl AsRef<str>) {
    if STDOUT_IS_RESERVED.load(Relaxed) {
        err(text);
    } else if !is_held(io::stdout(), text.as_ref()) {
        line(io::stdout().lock(), text.as_ref());
    }
}

/// Prints `text` and a line break to stderr.
pub fn err(text: impl AsRef<str>) {
    if !is_held(io::stderr(), text.as_ref()) {
        line(io::stderr().lock(), text.as_ref());
    }
}

/// As [`out`], for output without an end. Returns false once nobody reads it.
pub fn out_while_read(text: &str) -> bool {
    writeln!(io::stdout(), "{}", plain(text)).is_ok()
}

/// From here on only [`json`] writes to stdout, and [`out`] goes to stderr.
pub fn reserve_stdout() {
    STDOUT_IS_RESERVED.store(true, Relaxed);
}

/// Prints a JSON document, with JSON's own escapes for what a terminal would obey.
pub fn json(document: &str) {
    let mut escaped = String::new();
    for c in secrets::mask_json(document.into()).chars() {
        if is_command(c) { escaped += &format!("\\u{:04x}", u32::from(c)) } else { escaped.push(c) }
    }
    line(io::stdout().lock(), &escaped);
}

/// Prints one file's patch: exactly into a pipe or a file, so that it can be applied.
pub fn patch(bytes: &[u8], colour: bool) {
    if !io::stdout().is_terminal() {
        return write(io::stdout().lock(), bytes);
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
        write(io::stdout().lock(), format!("{styled}\n"));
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
        held().take().into_iter().flatten().for_each(|text| line(io::stdout().lock(), &text));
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
    write(io::stdout().lock(), &*plain(text));
}

fn line(stream: impl Write, text: &str) {
    write(stream, format!("{}\n", plain(text)));
}

/// A run outlives whoever reads its output, so a failure to write is dropped.
fn write(mut stream: impl Write, text: impl AsRef<[u8]>) {
    let _ = stream.write_all(text.as_ref()).and_then(|()| stream.flush());
}

/// The columns of stdout's terminal, or 80 in a pipe.
pub fn width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
    if columns == 0 { 80 } else { columns.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_become_text() {
        let mut shown = Vec::new();
        line(&mut shown, "é\x1b[2J\x07\u{9b}a\rb\u{202e}\r\n\tc");
        assert_eq!(shown, "é\\u{1b}[2J\\u{7}\\u{9b}a\\rb\\u{202e}\n\tc\n".as_bytes());
        assert_eq!(one_line("a\r\nb\tc"), "a b c");
    }

    #[test]
    fn a_closed_pipe_is_no_error() {
        let (reader, mut writer) = io::pipe().unwrap();
        drop(reader);
        line(&mut writer, "nobody is listening");
    }
}
