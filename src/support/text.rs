//! Cutting, quoting and matching text, and writing times, sizes and dollars for people.

use std::ffi::OsStr;

/// At most `max_bytes` of `text`, with `…` where it was cut.
pub fn start_of(text: &str, max_bytes: usize) -> String {
    match text.floor_char_boundary(max_bytes) {
        end if end == text.len() => text.to_owned(),
        end => format!("{}…", &text[..end]),
    }
}

/// As one word of a shell command.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let text = word.as_ref().to_string_lossy();
    if !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "/._-+:@".contains(c)) {
        text.into_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// `9s`, `4m 05s`, `2h 30m`.
pub fn elapsed(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// `512 B`, `4.2 kB`, `1.3 GB`.
pub fn file_size(bytes: u64) -> String {
    let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    match units.into_iter().find(|(unit, _)| bytes as f64 >= *unit) {
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit),
        None => format!("{bytes} B"),
    }
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.01 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

/// `list` is words with spaces between them.
pub fn is_listed(list: &str, word: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// With one space for each run of white space, and none at the ends.
pub fn single_spaced(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A regular expression with `star` for each `*` of `pattern`, and the rest literal.
pub fn stars_as_regex(pattern: &str, star: &str) -> String {
    pattern.split('*').map(regex::escape).collect::<Vec<_>>().join(star)
}

#[cfg(test)]
mod tests {
    use super::shell_word;

    #[test]
    fn any_text_is_one_word_of_a_command() {
        assert_eq!(["a/b", "", "it's"].map(shell_word), ["a/b", "''", r"'it'\''s'"]);
    }
}
