//! Which values count as secrets.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use percent_encoding::percent_decode_str;

use super::embedded::{Embedded, embedded};
use super::names::{Named, named};
use crate::support::text::is_listed;

const SHORTEST_PASSWORD: usize = 4;
/// Anything shorter turns up in other text by chance.
const SHORTEST_DISTINCT: usize = 6;
const SHORTEST_KEY: usize = 8;
/// Anything shorter turns up by chance in hashes and ids, which a resume depends on.
const SHORTEST_HEX: usize = 10;
/// Words and numbers of this length are rare enough to be masked wherever they stand.
const SHORTEST_RARE_WORD: usize = 12;
const SHORTEST_GUESS: usize = 16;

/// Switches, and passwords that everyone knows.
const NO_PASSWORDS: &str = "true false none null password passwd pass secret changeme example test \
    admin root guest postgres mysql";

/// How `env`, a shell, YAML, JSON and Python put a value after its name.
const AFTER_NAME: [&str; 7] = ["=", "=\"", "='", ": ", "\": \"", "\":\"", "': '"];

/// Variables whose values are no secret, and stand all over a project.
const IDENTITIES: [&str; 6] = ["USER", "USERNAME", "_DB", "DATABASE", "_NAME", "HOME"];

#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// What its mask shows.
    pub(super) name: String,
    pub(super) forms: Vec<Form>,
}

/// One way that a secret appears. `value` is masked only between `before` and `after`, which are
/// empty unless the value could be ordinary text.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Form {
    pub before: String,
    pub value: String,
    pub after: String,
}

impl Secret {
    fn new(name: &str, mut forms: Vec<Form>) -> Option<Self> {
        // The mask shows the name, so a value that occurs in the name would be masked again and
        // again.
        forms.retain(|form| !name.contains(&form.value));
        // A name comes from the user, and goes into JSON and terminals.
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_");
        (!forms.is_empty()).then_some(Self { name, forms })
    }

    /// A value that is known to be a key. A short one or a plain word is a placeholder for a server
    /// that needs none, and masking it would garble ordinary text.
    pub fn key(name: &str, value: &str) -> Option<Self> {
        let value = without_scheme(value);
        let is_word = value.len() < SHORTEST_GUESS && value.chars().all(|c| c.is_ascii_lowercase());
        let counts = value.len() >= SHORTEST_KEY && !is_word;
        Self::new(name, counts.then(|| Form::anywhere(value)).into_iter().collect())
    }

    /// The value of a variable or a header if its name suggests a secret, and any credentials in it.
    pub fn guess(name: &str, value: &str) -> Option<Self> {
        Self::guess_among(name, value, &[])
    }

    /// A password that is one of `identities` counts as an ordinary word.
    fn guess_among(name: &str, value: &str, identities: &[&str]) -> Option<Self> {
        let value = without_scheme(value);
        let mut forms = Vec::new();
        // A working directory may be gone by now.
        let is_path = value.starts_with('/') && value[1..].contains('/');
        let is_folder = name == "PWD" || name.ends_with("PWD") && is_path;
        match named(name).filter(|_| !is_folder).map(|named| mask_scope(named, value, identities)) {
            Some(MaskScope::Anywhere) => forms.push(Form::anywhere(value)),
            Some(MaskScope::WhereNamed) => {
                forms.extend(AFTER_NAME.map(|sign| Form::new(&format!("{name}{sign}"), value, "")));
            }
            Some(MaskScope::Nowhere) | None => {}
        }
        for Embedded { named, before, value: inner, after } in embedded(value) {
            // It may repeat the user's or the database's name.
            let parts = value.split(|c: char| ":/@?=;&, ".contains(c));
            let repeated = parts.filter(|part| *part == inner).skip(1);
            match mask_scope(named, inner, &repeated.chain(identities.to_vec()).collect::<Vec<_>>())
            {
                MaskScope::Anywhere => forms.push(Form::anywhere(inner)),
                MaskScope::WhereNamed => forms.push(Form::new(before, inner, after)),
                MaskScope::Nowhere => {}
            }
            let decoded = percent_decode_str(inner).decode_utf8().unwrap_or_default();
            if decoded != inner && mask_scope(named, &decoded, identities) == MaskScope::Anywhere {
                forms.push(Form::anywhere(&decoded));
            }
        }
        Self::new(name, forms)
    }

    /// Those in `env`. A variable of `key_variables` holds a key, also behind a `HANKWEAVE_` prefix.
    pub fn all_in(
        env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        key_variables: &[String],
    ) -> Vec<Self> {
        let env: Vec<_> = env.into_iter().collect();
        let texts = || {
            env.iter()
                .filter_map(|(name, value)| name.as_ref().to_str().zip(value.as_ref().to_str()))
        };
        let is_identity = |name: &str| {
            name == "PWD" || IDENTITIES.iter().any(|it| name.ends_with(it)) && named(name).is_none()
        };
        let identities = texts().filter(|(name, _)| is_identity(name));
        let identities: Vec<_> = identities.flat_map(|(_, value)| value.split('/')).collect();
        let secret = |(name, value): (&str, &str)| {
            let name = name.trim_start_matches("HANKWEAVE_");
            let bare = name.trim_start_matches("SENTINEL_");
            match key_variables.iter().any(|key| key == bare) {
                true => Self::key(name, value),
                false => Self::guess_among(name, value, &identities),
            }
        };
        texts().filter_map(secret).collect()
    }
}

impl Form {
    fn new(before: &str, value: &str, after: &str) -> Self {
        Self { before: before.into(), value: value.into(), after: after.into() }
    }

    fn anywhere(value: &str) -> Self {
        Self::new("", value, "")
    }
}

/// Where a value can be masked without garbling other text.
#[derive(PartialEq)]
enum MaskScope {
    Anywhere,
    WhereNamed,
    Nowhere,
}

fn mask_scope(named: Named, value: &str, identities: &[&str]) -> MaskScope {
    let length = value.chars().count();
    let is_number = value.chars().all(|c| c.is_ascii_digit() || ".-+".contains(c));
    let is_mixed = !is_number && value.contains(|c: char| c.is_ascii_digit());
    let fits_a_hash = length < SHORTEST_HEX && value.chars().all(|c| c.is_ascii_hexdigit());
    match named {
        _ if value.starts_with('/') && Path::new(value).exists() => MaskScope::Nowhere,
        Named::Password => {
            if length < SHORTEST_PASSWORD || is_listed(NO_PASSWORDS, &value.to_lowercase()) {
                MaskScope::Nowhere
            } else if length < SHORTEST_DISTINCT
                || fits_a_hash
                || length < SHORTEST_RARE_WORD && (is_number || is_words(value))
                || identities.contains(&value)
            {
                MaskScope::WhereNamed
            } else {
                MaskScope::Anywhere
            }
        }
        Named::Key if length >= SHORTEST_KEY && is_mixed && !fits_a_hash => MaskScope::Anywhere,
        _ if length >= SHORTEST_GUESS && !is_number => MaskScope::Anywhere,
        _ => MaskScope::Nowhere,
    }
}

/// As in `shadow`, `Sunrise`, `my_project` or `DRY-RUN`.
fn is_words(value: &str) -> bool {
    let mut later = value.chars().skip(1);
    value.chars().all(|c| c.is_alphabetic() || " -_.".contains(c))
        && (!later.clone().any(char::is_uppercase) || !later.any(char::is_lowercase))
}

fn without_scheme(value: &str) -> &str {
    let value = value.trim();
    value.strip_prefix("Bearer ").unwrap_or(value)
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
