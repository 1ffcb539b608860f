//! Sizes in tokens, guessed from bytes, for where no provider has counted them.

use std::path::Path;

/// Bytes to a token.
pub const CODE: f64 = 3.5;
const PROSE: f64 = 4.0;

/// Of source code or a command's output.
pub fn of_code(bytes: usize) -> usize {
    (bytes as f64 / CODE).ceil() as usize
}

/// Of text, or of a conversation.
pub fn of_prose(bytes: usize) -> usize {
    (bytes as f64 / PROSE).ceil() as usize
}

pub fn of_file(path: &Path, bytes: usize) -> usize {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("md" | "txt" | "rst" | "adoc") => of_prose(bytes),
        _ => of_code(bytes),
    }
}

/// How much code fits in `tokens`.
pub fn code_bytes(tokens: usize) -> usize {
    (tokens as f64 * CODE) as usize
}

/// How much prose fits in `tokens`.
pub fn prose_bytes(tokens: usize) -> usize {
    (tokens as f64 * PROSE) as usize
}
