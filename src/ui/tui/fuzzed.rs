//! A fuzz target for fitting text to a terminal.

use unicode_width::UnicodeWidthChar;

use super::text::{clean, wrap};
use crate::support::fuzz::fuzz_target;
use crate::support::printable::is_command;

fuzz_target!(fuzz_wrapping, |text: &str| {
    assert!(!clean(text).contains(is_command));
    let width = text.len() % 40;
    let rows = wrap(text, width);
    assert_eq!(rows.concat().replace(' ', ""), text.replace([' ', '\n'], ""));
    for row in rows {
        let cells: usize = row.chars().filter_map(|it| it.width()).sum();
        assert!(cells <= width || row.chars().count() == 1);
    }
});
