//! Credentials inside a longer value: a URL, a connection string, options, JSON or header lines.

use std::sync::LazyLock;

use regex::Regex;

use super::names::{Named, named};

/// A credential, with the text around it that shows it to be one.
pub struct Embedded<'a> {
    pub named: Named,
    pub before: &'a str,
    pub value: &'a str,
    pub after: &'a str,
}

pub fn embedded(text: &str) -> Vec<Embedded<'_>> {
    logins(text).chain(fields(text)).filter(|found| !found.value.is_empty()).collect()
}

fn logins(text: &str) -> impl Iterator<Item = Embedded<'_>> {
    static FORMS: LazyLock<[(Regex, Named); 5]> = LazyLock::new(|| {
        [
            (r"(://[^:/?#\s]*:)([^/?#\s]*)(@)", Named::Password),
            // A token in place of the user, as git hosts take it.
            (r"(://)([\w-]*[0-9][\w-]*)(@)", Named::Suspect),
            // MySQL's driver for Go.
            (r"^([^:@/\s]+:)([^/\s]\S*)(@(?:tcp[46]?\(|unix\(|/))", Named::Password),
            // Oracle's JDBC and Easy Connect forms.
            (r"(jdbc:oracle:\w+:\w+/)([^@\s]+)(@)", Named::Password),
            (r"^(\w+/)([^@/\s]+)(@(?://|[\w.-]+:[0-9]+/))", Named::Password),
        ]
        .map(|(source, named)| (Regex::new(source).expect("a fixed pattern"), named))
    });
    let forms = text.contains('@').then(|| FORMS.iter()).into_iter().flatten();
    forms.flat_map(move |(form, named)| {
        form.captures_iter(text).map(|found| {
            let (_, [before, value, after]) = found.extract();
            Embedded { named: *named, before, value, after }
        })
    })
}

/// `name=value`, `"name": "value"`, and `name: value` at the start of a line.
fn fields(text: &str) -> impl Iterator<Item = Embedded<'_>> {
    text.match_indices(['=', ':']).filter_map(|(at, sign)| {
        let quoted_name = text[..at].trim_end_matches(' ');
        let named_part = quoted_name.trim_end_matches(['"', '\'']);
        let lead = named_part.trim_end_matches(|c: char| c.is_alphanumeric() || "_.-".contains(c));
        let named = named(&named_part[lead.len()..])?;
        let is_header = sign == ":" && named_part.len() == quoted_name.len();
        if is_header && !lead.is_empty() && !lead.ends_with('\n') {
            return None;
        }

        let rest = text[at + 1..].trim_start_matches(' ');
        let end_mark = match rest.chars().next()? {
            '{' if sign == "=" => Some('}'),
            quote @ ('"' | '\'') => Some(quote),
            _ => None,
        };
        let (rest, length) = match end_mark {
            Some(end_mark) => (&rest[1..], quoted_length(&rest[1..], end_mark)),
            None if is_header => {
                let schemes = ["Bearer ", "Basic "];
                let rest = schemes.iter().find_map(|it| rest.strip_prefix(it)).unwrap_or(rest);
                (rest, rest.find(char::is_whitespace))
            }
            None if sign == "=" => (rest, rest.find([separator(lead, rest), '\n'])),
            None => return None,
        };
        let value = rest[..length.unwrap_or(rest.len())].trim_end();
        let is_reference = value.starts_with("${") || value.starts_with("$(");
        let before = &text[lead.len()..text.len() - rest.len()];
        (!is_reference).then_some(Embedded { named, before, value, after: "" })
    })
}

/// A closing mark that is doubled or follows a backslash belongs to the value.
fn quoted_length(text: &str, end_mark: char) -> Option<usize> {
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        if character == '\\' || character == end_mark && text[at + 1..].starts_with(end_mark) {
            characters.next();
        } else if character == end_mark {
            return Some(at);
        }
    }
    None
}

/// Guesses the separator between fields from the text before this one.
fn separator(lead: &str, rest: &str) -> char {
    match lead.trim_end().chars().last() {
        Some('?' | '&') => '&',
        Some(',') => ',',
        _ if lead.contains(';') || lead.is_empty() && rest.contains(';') => ';',
        _ => ' ',
    }
}
