//! Identifiers.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Time;

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

text_id! {
    /// The id of a codon or a loop, as written in the hank.
    ItemId
}
text_id! {
    /// A codon as it runs: its id, followed by `#<iteration>` for each loop around it.
    CodonId
}
text_id! { RunId }
text_id! { EventId }
text_id! { ClientId }
text_id! { SessionId }
text_id! {
    /// A git commit id in hex.
    Sha
}

impl CodonId {
    /// `iterations` are those of the loops around it, outermost first.
    pub fn in_loops(id: &str, iterations: impl IntoIterator<Item = u32>) -> Self {
        iterations
            .into_iter()
            .fold(id.to_owned(), |id, iteration| format!("{id}#{iteration}"))
            .into()
    }

    /// The id without its last `#<iteration>`, and that iteration.
    pub fn split(id: &str) -> Option<(&str, u32)> {
        let (codon, iteration) = id.rsplit_once('#')?;
        Some((codon, iteration.parse().ok()?))
    }

    /// What [`CodonId::in_loops`] could have made the id from.
    pub fn parts(mut id: &str) -> (&str, Vec<u32>) {
        let mut iterations = Vec::new();
        while let Some((rest, iteration)) = Self::split(id) {
            iterations.insert(0, iteration);
            id = rest;
        }
        (id, iterations)
    }

    pub fn without_iteration(id: &str) -> &str {
        Self::parts(id).0
    }
}

impl RunId {
    pub fn branch(&self) -> String {
        format!("run-{self}")
    }

    /// The run's folder, relative to the execution directory.
    pub fn folder(&self) -> PathBuf {
        PathBuf::from(".hankweave/runs").join(file_name(self))
    }
}

impl EventId {
    pub fn new(now: Time) -> Self {
        timed_id(now, 9, &mut fastrand::Rng::new()).into()
    }
}

/// `<epoch ms>-<random base 36>`, the form of run, event and client ids.
pub fn timed_id(now: Time, random_digits: usize, rng: &mut fastrand::Rng) -> String {
    let tail: String = (0..random_digits).map(|_| rng.digit(36)).collect();
    format!("{}-{tail}", now.millis())
}

/// An id as one short path component, since ids may hold any character. `a#1` and `a-1` give the
/// same name, so callers that need distinct names must check.
pub fn file_name(id: &str) -> String {
    const MAX_BYTES: usize = 160;
    let name = id[..id.floor_char_boundary(MAX_BYTES)]
        .replace(|c: char| matches!(c, '#' | '/' | '\\') || c.is_control(), "-");
    match name.as_str() {
        "." | ".." => name.replace('.', "-"),
        _ => name,
    }
}
