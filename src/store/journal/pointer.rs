//! Old journals hold whole file bodies in two kinds of event. A diet stores each large body once,
//! under its hash, and leaves a pointer in its place.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::support::digest::sha256;
use crate::support::durable::{create_folders, replace_file};
use crate::support::paths::folder_of;

const BODY_KEY: &str = r#""content":"#;
const POINTER_KEY: &str = r#""contentRef":"#;
const BODY_COMPRESSION_LEVEL: i32 = 19;

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    #[serde(borrow)]
    data: BodyFields<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BodyFields<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    content_ref: Option<&'a RawValue>,
    #[serde(borrow)]
    recent_file_access: Option<Box<BodyFields<'a>>>,
}

#[derive(Deserialize)]
struct Pointer {
    sha256: String,
    r#ref: String,
}

/// A body that was taken out of its line.
pub struct Extracted {
    pub line: Vec<u8>,
    pub hash: String,
    body: String,
}

/// Replaces the line's body with a pointer, if it has `threshold` bytes and can be put back exactly.
pub fn extract(line: &[u8], threshold: usize) -> Option<Extracted> {
    if line.len() < threshold || memchr::memmem::find(line, BODY_KEY.as_bytes()).is_none() {
        return None;
    }
    let body_fields = body_fields(line).filter(|body_fields| body_fields.content_ref.is_none())?;
    let written = body_fields.content?;
    let body: String = serde_json::from_str(written.get()).ok()?;
    if body.len() < threshold || serde_json::to_string(&body).ok()? != written.get() {
        return None;
    }
    let hash = sha256(&body);
    let pointer = json!({"sha256": hash, "bytes": body.len(), "encoding": "utf-8", "ref": "cas"});
    let line = splice(line, member(line, BODY_KEY, written)?, POINTER_KEY, &pointer.to_string());
    find_pointer(&line).map(|_| Extracted { line, hash, body })
}

impl Extracted {
    pub fn store(&self, bodies: &Path) -> io::Result<()> {
        let path = body_path(bodies, &self.hash);
        if read_body(&path, &self.hash).is_ok() {
            return Ok(());
        }
        create_folders(folder_of(&path))?;
        replace_file(&path, &zstd::bulk::compress(self.body.as_bytes(), BODY_COMPRESSION_LEVEL)?)
    }
}

/// As [`expand`], for many lines. Nearly all have no pointer, and a search is far cheaper than
/// parsing them.
pub fn expand_all(lines: Vec<u8>, bodies: &Path) -> anyhow::Result<Vec<u8>> {
    if memchr::memmem::find(&lines, POINTER_KEY.as_bytes()).is_none() {
        return Ok(lines);
    }
    let expanded = lines.split_inclusive(|byte| *byte == b'\n').map(|line| expand(line, bodies));
    Ok(expanded.collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// The line as it was before [`extract`].
pub fn expand<'a>(line: &'a [u8], bodies: &Path) -> anyhow::Result<Cow<'a, [u8]>> {
    let Some((place, hash)) = find_pointer(line) else { return Ok(line.into()) };
    let path = body_path(bodies, &hash);
    let body = read_body(&path, &hash)
        .with_context(|| format!("The stored body {} is missing or damaged", path.display()))?;
    Ok(splice(line, place, BODY_KEY, &serde_json::to_string(&body)?).into())
}

fn find_pointer(line: &[u8]) -> Option<(Range<usize>, String)> {
    let written = body_fields(line)?.content_ref?;
    let pointer: Pointer = serde_json::from_str(written.get()).ok()?;
    let is_hash = hex::decode(&pointer.sha256).is_ok_and(|bytes| bytes.len() == 32);
    let place = member(line, POINTER_KEY, written)?;
    (pointer.r#ref == "cas" && is_hash).then_some((place, pointer.sha256))
}

fn body_fields(line: &[u8]) -> Option<BodyFields<'_>> {
    let event: Envelope = serde_json::from_slice(line).ok()?;
    match &*event.r#type {
        "file.updated" => Some(event.data),
        "state.snapshot" => event.data.recent_file_access.map(|body_fields| *body_fields),
        _ => None,
    }
}

/// Where `key` and `value`, which borrows from `line`, lie in it.
fn member(line: &[u8], key: &str, value: &RawValue) -> Option<Range<usize>> {
    let start = value.get().as_ptr().addr() - line.as_ptr().addr();
    line[..start].ends_with(key.as_bytes()).then(|| start - key.len()..start + value.get().len())
}

fn splice(line: &[u8], place: Range<usize>, key: &str, value: &str) -> Vec<u8> {
    [&line[..place.start], key.as_bytes(), value.as_bytes(), &line[place.end..]].concat()
}

fn body_path(bodies: &Path, hash: &str) -> PathBuf {
    bodies.join(&hash[..2]).join(format!("{hash}.zst"))
}

fn read_body(path: &Path, hash: &str) -> anyhow::Result<String> {
    let body = zstd::decode_all(File::open(path)?)?;
    ensure!(sha256(&body) == hash, "its hash does not match its name");
    Ok(String::from_utf8(body)?)
}
