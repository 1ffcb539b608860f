//! Reads a compressed journal back, with its bodies in their places.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::mpsc;
use std::{io, panic, thread};

use anyhow::Result;

use super::pointer;
use crate::support::digest::Sha256;

const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_AHEAD: usize = 32;

/// Gives `visit` the plain journal, some whole lines at a time, and returns `hash` with all of it
/// added. Decompressing and hashing are half of the work, so they get a thread of their own.
pub fn unpack(
    compressed: &mut (dyn Read + Send),
    bodies: &Path,
    mut hash: Sha256,
    visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> Result<Sha256> {
    let (sender, chunks) = mpsc::sync_channel(CHUNKS_AHEAD);
    let decompress = move || {
        let mut plain = BufReader::new(zstd::Decoder::new(compressed)?);
        loop {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES + CHUNK_BYTES / 8);
            plain.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk)?;
            plain.read_until(b'\n', &mut chunk)?;
            let chunk = pointer::expand_all(chunk, bodies)?;
            hash.update(&chunk);
            if chunk.is_empty() || sender.send(chunk).is_err() {
                return anyhow::Ok(hash);
            }
        }
    };
    thread::scope(|scope| {
        let decompressing = thread::Builder::new().spawn_scoped(scope, decompress)?;
        chunks.into_iter().try_for_each(|chunk| visit(&chunk))?;
        decompressing.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}
