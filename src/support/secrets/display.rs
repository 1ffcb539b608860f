//! Showing the variables that a hank sets. Hiding too much costs nothing here, so more names count
//! as secret than where values are masked in any text.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::embedded::{Embedded, embedded};
use super::names::named;

pub fn looks_secret(name: &str) -> bool {
    const ALWAYS: &str = "SECRET PRIVATE TOKEN PASSWORD PASSWD";
    const UNLESS_PUBLIC: &str = "PASSPHRASE CREDENTIAL KEY AUTH BEARER SESSION COOKIE SIGNING \
                                 SIGNATURE ACCESS CERT ENCRYPT SALT";
    let upper = name.to_uppercase();
    let has = |words: &str| words.split(' ').any(|word| upper.contains(word));
    named(name).is_some() || has(ALWAYS) || has(UNLESS_PUBLIC) && !has("PUBLIC PUBLISHABLE")
}

/// A variable's value as it may be shown.
pub fn masked(name: &str, value: &str) -> String {
    let length = value.chars().count();
    if !looks_secret(name) {
        embedded(value).iter().fold(value.into(), |shown, Embedded { before, value, after, .. }| {
            shown.replace(&format!("{before}{value}{after}"), &format!("{before}••••••{after}"))
        })
    } else if length == 0 {
        "(empty)".to_owned()
    } else {
        let tail: String =
            value.chars().skip(if length < 12 { length } else { length - 4 }).collect();
        format!("••••••{tail} ({length} chars)")
    }
}

/// A line of JSON, valid or not, with stars for its secrets and every byte offset unchanged.
pub fn redact_json_line(line: &str) -> String {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("([^"]*)"\s*:\s*")((?:[^"\\]|\\.)*)"#).expect("the pattern is valid")
    });
    let blot = |pair: &Captures<'_>| match looks_secret(&pair[2]) {
        true => format!("{}{}", &pair[1], "*".repeat(pair[3].len())),
        false => pair[0].to_owned(),
    };
    PAIR.replace_all(line, blot).into_owned()
}
