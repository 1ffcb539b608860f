//! Finds secrets, however they are spelled, and puts their masks in their place.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Bound;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::recognise::Form;
use super::{MASK_START, Secret};

const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const SHORTEST_LINE: usize = 16;

#[derive(Default)]
pub struct Masker {
    /// Each spelling of each secret, and what takes its place.
    masks: BTreeMap<Vec<u8>, String>,
    longest: usize,
    /// `None` while no secret is known.
    finder: Option<AhoCorasick>,
}

impl Masker {
    pub fn with(&self, secrets: impl IntoIterator<Item = Secret>) -> Self {
        let mut masks = self.masks.clone();
        for Secret { name, forms } in secrets {
            let mask = format!("{MASK_START}{}]", name.replace(['[', ']'], ""));
            for (spelling, masked) in forms.iter().flat_map(|form| replacements(form, &mask)) {
                masks.entry(spelling.into_bytes()).or_insert(masked);
            }
        }
        let finder = (!masks.is_empty()).then(|| {
            let built =
                AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(masks.keys());
            built.expect("an environment or a hank is far too small to reach the limits")
        });
        Self { longest: masks.keys().map(Vec::len).max().unwrap_or(0), masks, finder }
    }

    pub fn is_in(&self, bytes: &[u8]) -> bool {
        self.finder.as_ref().is_some_and(|finder| finder.is_match(bytes))
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let (mut masked, mut copied) = (Vec::new(), 0);
        for found in self.find(bytes) {
            self.replace(bytes, copied, found, &mut masked);
            copied = found.end();
        }
        if copied == 0 {
            return bytes.into();
        }
        masked.extend_from_slice(&bytes[copied..]);
        masked.into()
    }

    /// Masks without moving a byte, for a format that records lengths and places. Returns whether
    /// there was a secret.
    pub fn overwrite(&self, bytes: &mut [u8]) -> bool {
        let matches: Vec<_> = self.find(bytes).collect();
        for found in &matches {
            let spelling = &mut bytes[found.range()];
            let (before, rest) = self.masks[&*spelling].split_once(MASK_START).unwrap_or_default();
            let (name, after) = rest.split_once(']').unwrap_or_default();
            let value = before.len()..spelling.len() - after.len();
            let mask = match value.len().checked_sub(MASK_START.len() + 1) {
                Some(room) => format!("{MASK_START}{name:room$.room$}]"),
                None => "*".repeat(value.len()),
            };
            spelling[value].copy_from_slice(mask.as_bytes());
        }
        !matches.is_empty()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(masked) => String::from_utf8_lossy(&masked).into_owned().into(),
        }
    }

    pub fn json(&self, json: String) -> String {
        self.json_except(json, |_| false)
    }

    pub fn request(&self, json: String) -> String {
        self.json_except(json, is_signed_or_encoded)
    }

    /// Replacing bytes could cut an escape or a number in two, so a text with a match is parsed.
    fn json_except(&self, json: String, is_skipped: fn(&Value) -> bool) -> String {
        if !self.is_in(json.as_bytes()) {
            return json;
        }
        let Ok(mut value) = serde_json::from_str(&json) else { return self.text(&json).into() };
        self.value_except(&mut value, is_skipped);
        if json.trim_end().contains('\n') { format!("{value:#}") } else { value.to_string() }
    }

    pub fn value(&self, value: &mut Value) {
        self.value_except(value, |_| false);
    }

    fn value_except(&self, value: &mut Value, is_skipped: fn(&Value) -> bool) {
        match value {
            _ if is_skipped(value) => {}
            Value::String(text) => {
                if let Cow::Owned(masked) = self.text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => {
                items.iter_mut().for_each(|it| self.value_except(it, is_skipped))
            }
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| self.value_except(field, is_skipped));
                if fields.keys().any(|key| self.is_in(key.as_bytes())) {
                    let taken = std::mem::take(fields).into_iter();
                    *fields = taken.map(|(key, field)| (self.text(&key).into(), field)).collect();
                }
            }
            _ => {}
        }
    }

    fn find(&self, bytes: &[u8]) -> impl Iterator<Item = Match> {
        self.finder.iter().flat_map(move |finder| finder.find_iter(bytes))
    }

    /// Adds `bytes` from `copied` up to `found`, and then its mask.
    fn replace(&self, bytes: &[u8], copied: usize, found: Match, masked: &mut Vec<u8>) {
        masked.extend_from_slice(&bytes[copied..found.start()]);
        masked.extend_from_slice(self.masks[&bytes[found.range()]].as_bytes());
    }

    /// The first place at or after `from` at which a secret may begin that later bytes complete.
    fn first_partial_match(&self, bytes: &[u8], from: usize) -> usize {
        let is_open = |&start: &usize| {
            let begun = &bytes[start..];
            let mut later = self.masks.range::<[u8], _>((Bound::Excluded(begun), Bound::Unbounded));
            later.next().is_some_and(|(spelling, _)| spelling.starts_with(begun))
        };
        let earliest = from.max(bytes.len().saturating_sub(self.longest));
        (earliest..bytes.len()).find(is_open).unwrap_or(bytes.len())
    }
}

/// Fails as soon as a secret has been written to it, in one piece or in several.
pub struct Search {
    masker: Arc<Masker>,
    tail: Vec<u8>,
}

impl Search {
    pub(super) fn new(masker: Arc<Masker>) -> Self {
        Self { masker, tail: Vec::new() }
    }
}

impl io::Write for Search {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.tail.extend_from_slice(bytes);
        if let Some(found) = self.masker.find(&self.tail).next() {
            let mask = &self.masker.masks[&self.tail[found.range()]];
            let name = mask.split(MASK_START).nth(1).and_then(|rest| rest.split(']').next());
            let name = name.unwrap_or_default();
            let why = format!("it holds the secret {name}, and no secret leaves its machine");
            return Err(io::Error::other(why));
        }
        self.tail.drain(..self.tail.len().saturating_sub(self.masker.longest));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Signed or encrypted reasoning, and encoded files, in which a match is chance.
fn is_signed_or_encoded(block: &Value) -> bool {
    let has = |key: &str| block[key].as_str().is_some_and(|text| !text.is_empty());
    match block["type"].as_str() {
        Some("thinking") => has("signature"),
        Some("redacted_thinking" | "base64") => has("data"),
        Some("reasoning") => has("encrypted_content"),
        _ => block["reasoningText"]["signature"].is_string(),
    }
}

/// Each spelling of `form`, and what takes its place.
fn replacements(Form { before, value, after }: &Form, mask: &str) -> Vec<(String, String)> {
    if before.is_empty() {
        return spellings(value).into_iter().map(|spelling| (spelling, mask.into())).collect();
    }
    let plain = (format!("{before}{value}{after}"), format!("{before}{mask}{after}"));
    let in_json =
        |(spelling, masked): &(String, String)| Some((escaped(spelling), escaped(masked)));
    std::iter::successors(Some(plain), in_json).take(4).collect()
}

/// The value as programs print it: plain, in a URL, and inside up to three levels of JSON. Search
/// tools show a key of many lines a line at a time, so its long lines count too.
fn spellings(value: &str) -> Vec<String> {
    let lines = value.lines().map(str::trim).filter(|line| {
        line.len() >= SHORTEST_LINE && !line.contains(' ') && !line.starts_with("-----")
    });
    let mut all = Vec::new();
    for text in lines.chain([value]) {
        let in_json = escaped(text);
        all.extend([text.into(), utf8_percent_encode(text, ESCAPED_IN_URLS).to_string()]);
        for once in [in_json.replace('/', "\\/"), in_ascii(&in_json), in_json] {
            let twice = escaped(&once);
            all.extend([escaped(&twice), twice, once]);
        }
    }
    all
}

fn escaped(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

fn in_ascii(text: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(unit).collect()
}

/// Masks output that arrives in pieces. It holds back only bytes that may begin a secret, so a
/// finished line is passed on at once.
pub struct Stream {
    masker: Arc<Masker>,
    held: Vec<u8>,
}

impl Stream {
    pub(super) fn new(masker: Arc<Masker>) -> Self {
        Self { masker, held: Vec::new() }
    }

    pub fn push(&mut self, piece: Vec<u8>) -> Vec<u8> {
        let bytes = if self.held.is_empty() { piece } else { [&self.held[..], &piece].concat() };
        let mut open = self.masker.first_partial_match(&bytes, 0);
        let (mut masked, mut copied) = (Vec::new(), 0);
        for found in self.masker.find(&bytes) {
            if found.start() >= open {
                break;
            }
            self.masker.replace(&bytes, copied, found, &mut masked);
            copied = found.end();
            if copied > open {
                open = self.masker.first_partial_match(&bytes, copied);
            }
        }
        self.held = bytes[open..].to_vec();
        if copied == 0 && self.held.is_empty() {
            return bytes;
        }
        masked.extend_from_slice(&bytes[copied..open]);
        masked
    }

    pub fn has_pending(&self) -> bool {
        !self.held.is_empty()
    }

    /// What was held back, now that nothing follows it.
    pub fn finish(&mut self) -> Vec<u8> {
        self.masker.bytes(&std::mem::take(&mut self.held)).into_owned()
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}
