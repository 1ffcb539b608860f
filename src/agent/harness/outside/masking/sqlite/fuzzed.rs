//! A fuzz target for masking databases.

use super::{
    FRAME_HEADER, LOG_HEADER, apply_log, checksum, is_database, mask_long_rows, page_size,
};
use crate::support::fuzz::{fuzz_target, remember_secret};

const DATABASE_BYTES: usize = 3 * 512;

/// Gives each frame its right checksum, so that a changed one is still read.
fn seal(log: &mut [u8], page_size: usize) {
    let Some((header, frames)) = log.split_at_mut_checked(LOG_HEADER) else { return };
    let is_big_endian = header[3] & 1 == 1;
    let mut sum = checksum([0, 0], &header[..24], is_big_endian);
    for frame in frames.chunks_exact_mut(FRAME_HEADER + page_size) {
        let (head, page) = frame.split_at_mut(FRAME_HEADER);
        sum = checksum(checksum(sum, &head[..8], is_big_endian), page, is_big_endian);
        head[16..].copy_from_slice(sum.map(u32::to_be_bytes).as_flattened());
    }
}

// A database, and then its write-ahead log.
fuzz_target!(fuzz_databases, |bytes: &[u8]| {
    remember_secret();
    let (database, log) = bytes.split_at(bytes.len().min(DATABASE_BYTES));
    let (mut database, mut log) = (database.to_vec(), log.to_vec());
    if !is_database(&database) {
        return;
    }
    seal(&mut log, page_size(&database));
    apply_log(&mut database, &log);
    assert!(database.len() <= bytes.len());
    let mut masked = database.clone();
    assert!(!is_database(&masked) || mask_long_rows(&mut masked) || masked == database);
});
