//! Other people's text, made safe for a terminal.

use std::borrow::Cow;

use crate::support::secrets;

/// Whether `c` controls a terminal instead of being shown. Line breaks and tabs do not count.
pub fn is_command(c: char) -> bool {
    let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || (c.is_control() && c != '\n' && c != '\t')
}

/// `text` with control characters escaped and secrets masked.
pub fn plain(text: &str) -> Cow<'_, str> {
    let text = secrets::mask(text);
    if !text.contains(is_command) {
        return text;
    }
    let mut shown = String::new();
    for c in text.replace("\r\n", "\n").chars() {
        if is_command(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown.into()
}

/// As [`plain`], on one line, so that a name cannot forge a line of our output.
pub fn one_line(text: &str) -> String {
    plain(text).replace(['\n', '\t'], " ")
}
