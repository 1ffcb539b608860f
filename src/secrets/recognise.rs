//! Which values count as secrets.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use crate::text::is_listed;

const SHORTEST_KEY: usize = 8;
const SHORTEST_GUESS: usize = 16;

const SECRET_WORDS: &str = "KEY KEYS APIKEY TOKEN TOKENS SECRET SECRETS PASSWORD PGPASSWORD PASSWD \
    PASS PASSPHRASE CREDENTIAL CREDENTIALS PAT AUTHORIZATION BEARER COOKIE";
/// As in `BASIC_AUTH`, but not `AUTH_URL`.
const SECRET_ENDINGS: &str = "AUTH";
/// These name something that is no secret, or say where one lies.
const HARMLESS_WORDS: &str = "PUBLIC PUBLISHABLE";
const HARMLESS_ENDINGS: &str = "FILE PATH DIR";

#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// What its mask shows.
    pub(super) name: String,
    pub(super) value: String,
}

impl Secret {
    /// A value that is known to be a key. A short one or a plain word is a placeholder for a server
    /// that needs none, and masking it would garble ordinary text.
    pub fn key(name: &str, value: &str) -> Option<Self> {
        let value = value.trim();
        let value = value.strip_prefix("Bearer ").unwrap_or(value);
        let is_word = value.len() < SHORTEST_GUESS && value.chars().all(|c| c.is_ascii_lowercase());
        // A name comes from the user, and goes into JSON and terminals.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        (value.len() >= SHORTEST_KEY && !is_word).then(|| Self { name, value: value.into() })
    }

    /// The value of a variable or a header if its name suggests a secret, or else the password of a URL.
    pub fn guess(name: &str, value: &str) -> Option<Self> {
        let value = value.trim();
        let is_secret = names_a_secret(name)
            && value.chars().count() >= SHORTEST_GUESS
            && !value.chars().all(|c| c.is_ascii_digit() || ".-+".contains(c))
            && !(value.starts_with('/') && Path::new(value).exists());
        Self::key(name, if is_secret { value } else { password_in(value)? })
    }

    /// Those in `env`. A variable of `key_variables` holds a key, also behind a `HANKWEAVE_` prefix.
    pub fn all_in(
        env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        key_variables: &[String],
    ) -> Vec<Self> {
        let secret = |name: &str, value: &str| {
            let name = name.trim_start_matches("HANKWEAVE_");
            let bare = name.trim_start_matches("SENTINEL_");
            match key_variables.iter().any(|key| key == bare) {
                true => Self::key(name, value),
                false => Self::guess(name, value),
            }
        };
        env.into_iter()
            .filter_map(|(name, value)| secret(name.as_ref().to_str()?, value.as_ref().to_str()?))
            .collect()
    }
}

pub(super) fn names_a_secret(name: &str) -> bool {
    let mut spaced = String::new();
    for (previous, letter) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if previous.is_ascii_lowercase() && letter.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_uppercase());
    }
    let words: Vec<_> = spaced.split(|c: char| !c.is_ascii_alphabetic()).collect();
    let has = |list: &str| words.iter().any(|word| is_listed(list, word));
    let ends_in = |list: &str| words.last().is_some_and(|word| is_listed(list, word));
    (has(SECRET_WORDS) || ends_in(SECRET_ENDINGS))
        && !has(HARMLESS_WORDS)
        && !ends_in(HARMLESS_ENDINGS)
}

/// As it is written in `scheme://user:password@host`. One that repeats the user's or the
/// database's name is a stand-in, and masking it would garble that name everywhere.
pub(super) fn password_in(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split(['/', '?', '#']).next()?;
    let (_, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    (url.split([':', '/', '@', '?']).filter(|part| *part == password).count() < 2)
        .then_some(password)
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
