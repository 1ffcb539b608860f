//! Sizes in tokens, guessed from bytes. They are never mixed with a provider's counts.

use std::path::Path;

const CODE: f64 = 3.5;
const PROSE: f64 = 4.0;

pub fn tokens(bytes: usize) -> usize {
    (bytes as f64 / CODE).ceil() as usize
}

pub fn bytes(tokens: usize) -> usize {
    (tokens as f64 * CODE) as usize
}

pub fn file_tokens(path: &Path, bytes: usize) -> usize {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("md" | "txt" | "rst" | "adoc") => (bytes as f64 / PROSE).ceil() as usize,
        _ => tokens(bytes),
    }
}
