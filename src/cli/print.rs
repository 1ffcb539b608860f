//! The way to the terminal. A closed pipe is not an error, and no text can drive the terminal.

use std::borrow::Cow;
use std::io::{self, Write};

/// Prints `text` and a line break to stdout.
pub fn out(text: impl AsRef<str>) {
    line(io::stdout().lock(), text.as_ref());
}

/// Prints `text` and a line break to stderr.
pub fn err(text: impl AsRef<str>) {
    line(io::stderr().lock(), text.as_ref());
}

/// Prints a question to stdout and leaves the cursor after it.
pub fn prompt(text: &str) {
    write(io::stdout().lock(), &plain(text));
}

fn line(stream: impl Write, text: &str) {
    write(stream, &format!("{}\n", plain(text)));
}

/// A run outlives whoever reads its output, so a failure to write is dropped.
fn write(mut stream: impl Write, text: &str) {
    let _ = stream.write_all(text.as_bytes()).and_then(|()| stream.flush());
}

/// The columns of stdout's terminal, or 80 in a pipe.
pub fn width() -> usize {
    let columns = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_col);
    if columns == 0 { 80 } else { columns.into() }
}

/// `text` with each character that a terminal would obey written as an escape. Line breaks and tabs
/// stay.
fn plain(text: &str) -> Cow<'_, str> {
    let is_command = |c: char| {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        reorders || (c.is_control() && c != '\n' && c != '\t')
    };
    if !text.contains(is_command) {
        return text.into();
    }
    let mut shown = String::new();
    for c in text.replace("\r\n", "\n").chars() {
        if is_command(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// For a name inside a line of ours, so that it cannot pass for a line of its own.
pub fn one_line(text: &str) -> String {
    plain(text).replace(['\n', '\t'], " ")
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
