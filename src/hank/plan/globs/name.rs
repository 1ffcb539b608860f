//! The pattern of one path component: wildcards, classes and extglobs.

use std::collections::BTreeSet;

use regex::Regex;

/// Matching takes time that is polynomial in the name's length, with this as the degree.
const MAX_GROUP_DEPTH: usize = 3;

#[derive(Debug)]
pub struct NamePattern {
    /// A name also matches by being spelled the same, as `[id]` and `notes (old)` do.
    written: String,
    tokens: Vec<Token>,
}

#[derive(Debug)]
enum Token {
    Text(String),
    AnyChar,
    AnyText,
    Class(Regex),
    Group(Repeat, Vec<Vec<Token>>),
}

#[derive(Debug, Clone, Copy)]
enum Repeat {
    Once,
    Optional,
    Any,
    AtLeastOnce,
    Not,
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        Ok(Self { written: text.into(), tokens: tokens(text, 0)? })
    }

    pub fn is_match(&self, name: &str) -> bool {
        // Most names fail on their extension, which is cheap to see.
        let ending_fits = match self.tokens.last() {
            Some(Token::Text(ending)) => name.ends_with(ending),
            _ => true,
        };
        name == self.written
            || ending_fits && advance(&self.tokens, name, [0].into()).contains(&name.len())
    }
}

fn tokens(mut rest: &str, depth: usize) -> Result<Vec<Token>, &'static str> {
    if depth > MAX_GROUP_DEPTH {
        return Err("its groups are nested more than 3 deep");
    }
    let mut tokens = Vec::new();
    while let Some(mut first) = rest.chars().next() {
        if let Some((repeat, choices, after)) = group(rest) {
            let choices = choices.into_iter().map(|choice| self::tokens(choice, depth + 1));
            tokens.push(Token::Group(repeat, choices.collect::<Result<_, _>>()?));
            rest = after;
            continue;
        }
        if let Some((class, after)) = class(rest) {
            tokens.push(Token::Class(Regex::new(&class).map_err(|_| "a range runs backwards")?));
            rest = after;
            continue;
        }
        rest = &rest[first.len_utf8()..];
        match first {
            '*' => tokens.push(Token::AnyText),
            '?' => tokens.push(Token::AnyChar),
            _ => {
                if let ('\\', Some(escaped)) = (first, rest.chars().next()) {
                    (first, rest) = (escaped, &rest[escaped.len_utf8()..]);
                }
                match tokens.last_mut() {
                    Some(Token::Text(text)) => text.push(first),
                    _ => tokens.push(Token::Text(first.into())),
                }
            }
        }
    }
    Ok(tokens)
}

/// The group that `text` starts with: its kind, its choices and what follows it.
fn group(text: &str) -> Option<(Repeat, Vec<&str>, &str)> {
    let (repeat, inside) = match text.as_bytes() {
        [b'(', ..] => (Repeat::Once, &text[1..]),
        [b'@', b'(', ..] => (Repeat::Once, &text[2..]),
        [b'?', b'(', ..] => (Repeat::Optional, &text[2..]),
        [b'*', b'(', ..] => (Repeat::Any, &text[2..]),
        [b'+', b'(', ..] => (Repeat::AtLeastOnce, &text[2..]),
        [b'!', b'(', ..] => (Repeat::Not, &text[2..]),
        _ => return None,
    };
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    let mut bytes = inside.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'(' => depth += 1,
            b')' if depth > 0 => depth -= 1,
            b'|' if depth == 0 => {
                choices.push(&inside[start..at]);
                start = at + 1;
            }
            b')' => {
                choices.push(&inside[start..at]);
                let plain_brackets = text.starts_with('(') && choices.len() == 1;
                return (!plain_brackets).then_some((repeat, choices, &inside[at + 1..]));
            }
            _ => {}
        }
    }
    None
}

/// The class that `text` starts with, as a regular expression, and what follows it.
fn class(text: &str) -> Option<(String, &str)> {
    let inside = text.strip_prefix('[')?;
    let negated = inside.strip_prefix(['!', '^']);
    let mut class = String::from(if negated.is_some() { "^[^" } else { "^[" });
    let (mut rest, empty) = (negated.unwrap_or(inside), class.len());
    loop {
        if let Some((name, after)) = rest.strip_prefix("[:").and_then(|r| r.split_once(":]")) {
            class += &format!("[:{name}:]");
            rest = after;
            continue;
        }
        let mut chars = rest.chars();
        match chars.next()? {
            ']' if class.len() > empty => return Some((class + "]", chars.as_str())),
            '-' if class.len() > empty && !class.ends_with('-') => class.push('-'),
            '\\' => class += &regex::escape(&chars.next()?.to_string()),
            other => class += &regex::escape(&other.to_string()),
        }
        rest = chars.as_str();
    }
}

/// Byte offsets into a name.
type Offsets = BTreeSet<usize>;

/// Every offset at which `tokens` can end, having begun at one of `starts`.
fn advance(tokens: &[Token], name: &str, starts: Offsets) -> Offsets {
    let from = |start: usize| (start..=name.len()).filter(|&end| name.is_char_boundary(end));
    tokens.iter().fold(starts, |starts, token| {
        let each = |length: &dyn Fn(&str) -> Option<usize>| -> Offsets {
            starts.iter().filter_map(|&start| Some(start + length(&name[start..])?)).collect()
        };
        match token {
            Token::Text(text) => each(&|rest| rest.starts_with(text).then_some(text.len())),
            Token::AnyChar => each(&|rest| rest.chars().next().map(char::len_utf8)),
            Token::Class(class) => each(&|rest| class.find(rest).map(|found| found.end())),
            Token::AnyText => starts.first().into_iter().flat_map(|&first| from(first)).collect(),
            Token::Group(repeat, choices) => {
                let once = |starts: &Offsets| -> Offsets {
                    choices.iter().flat_map(|c| advance(c, name, starts.clone())).collect()
                };
                let again = |mut reached: Offsets| {
                    let mut new = reached.clone();
                    while !new.is_empty() {
                        new = &once(&new) - &reached;
                        reached.extend(&new);
                    }
                    reached
                };
                match repeat {
                    Repeat::Once => once(&starts),
                    Repeat::Optional => &once(&starts) | &starts,
                    Repeat::Any => again(starts),
                    Repeat::AtLeastOnce => again(once(&starts)),
                    Repeat::Not => starts
                        .iter()
                        .flat_map(|&start| {
                            &from(start).collect::<Offsets>() - &once(&[start].into())
                        })
                        .collect(),
                }
            }
        }
    })
}
