//! Keeps known secrets out of what is stored, printed and sent to a model.
//!
//! The set belongs to the process, as the terminal and the log do: whatever writes text can mask it
//! without being handed anything, and so cannot be wired up wrongly.

mod display;
mod dotenv;
mod embedded;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod masker;
mod names;
mod recognise;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::text::start_of;
pub use display::{looks_secret, masked, redact_json_line};
pub use dotenv::in_dotenv_files;
pub use masker::{Masker, Search, Stream};
pub use names::{Named, named};
pub use recognise::Secret;

/// A mask is this, the secret's name and `]`.
pub const MASK_START: &str = "[masked secret: ";

static KNOWN: LazyLock<RwLock<Arc<Masker>>> = LazyLock::new(RwLock::default);

/// Masks these too, from now on.
pub fn remember(secrets: impl IntoIterator<Item = Secret>) {
    let mut known = KNOWN.write();
    *known = Arc::new(known.with(secrets));
}

fn known() -> Arc<Masker> {
    KNOWN.read().clone()
}

pub fn is_in(bytes: &[u8]) -> bool {
    known().is_in(bytes)
}

pub fn mask(text: &str) -> Cow<'_, str> {
    known().text(text)
}

/// As [`start_of`], masked first: what a cut leaves of a secret is no longer recognised.
pub fn masked_start(text: &str, max_bytes: usize) -> String {
    start_of(&mask(text), max_bytes)
}

pub fn mask_bytes(bytes: &[u8]) -> Cow<'_, [u8]> {
    known().bytes(bytes)
}

/// As [`mask_bytes`], with each mask cut or padded to the length of its secret. Returns whether
/// there was one.
pub fn overwrite(bytes: &mut [u8]) -> bool {
    known().overwrite(bytes)
}

/// Masks inside the strings of a JSON text, which stays valid. One scan is all that most texts cost.
pub fn mask_json(json: String) -> String {
    known().json(json)
}

/// As [`mask_json`], for a request to a model. What the provider signed stays as it is, since it
/// refuses a conversation in which that changed.
pub fn mask_request(json: String) -> String {
    known().request(json)
}

pub fn mask_value(value: &mut Value) {
    known().value(value);
}

/// Masks every string of `data`.
pub fn mask_fields<T: Serialize + DeserializeOwned>(data: &mut T) -> serde_json::Result<()> {
    let (known, json) = (known(), serde_json::to_string(data)?);
    if known.is_in(json.as_bytes()) {
        *data = serde_json::from_str(&known.json(json))?;
    }
    Ok(())
}

/// For output that arrives in pieces.
pub fn stream() -> Stream {
    Stream::new(known())
}

/// For what cannot be masked, and so must hold no secret.
pub fn search() -> Search {
    Search::new(known())
}
