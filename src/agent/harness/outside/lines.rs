//! Cuts chunks of output into lines, in bounded memory.

use crate::agent::harness::log::MAX_LINE_BYTES;

#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    too_long: bool,
}

#[derive(Debug, PartialEq)]
pub struct TooLong;

impl Lines {
    /// The lines that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Result<Vec<u8>, TooLong>> {
        let mut lines = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.too_long |= self.partial.len() + piece.len() > MAX_LINE_BYTES;
            if self.too_long {
                self.partial = Vec::new();
            } else {
                self.partial.extend(piece);
            }
            if piece.ends_with(b"\n") {
                let Self { partial, too_long } = std::mem::take(self);
                lines.push(if too_long { Err(TooLong) } else { Ok(partial) });
            }
        }
        lines
    }
}
