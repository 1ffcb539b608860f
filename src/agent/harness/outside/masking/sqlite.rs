//! Masks an SQLite database, such as opencode's, so that it still opens.
//!
//! A mask of its secret's length leaves every page valid. Two things need knowledge of the file
//! format: the write-ahead log has checksums, and a long row is split over pages, perhaps in the
//! middle of a secret.

#[cfg(any(test, fuzzing))]
mod fuzzed;

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::store::remove_tree;
use crate::support::durable::{replace_file, sync_names};
use crate::support::secrets;

const FILE_HEADER: usize = 100;
const LOG_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
/// The first byte of a page that holds a table's rows.
const TABLE_LEAF: u8 = 13;

pub fn is_database(bytes: &[u8]) -> bool {
    bytes.starts_with(b"SQLite format 3\0") && bytes.len() >= FILE_HEADER && page_size(bytes) >= 512
}

/// `bytes` are those of the file at `path`. Nothing is written if it has no secret.
pub fn mask(path: &Path, mut bytes: Vec<u8>) -> io::Result<()> {
    let beside = |suffix: &str| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        PathBuf::from(name)
    };
    let log = match fs::read(beside("-wal")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    // These may be in pages that the log replaces, or that were never committed.
    let has_whole_secret = secrets::is_in(&bytes) || secrets::is_in(&log);
    apply_log(&mut bytes, &log);
    let mut masked = bytes.clone();
    let has_split_secret = is_database(&masked) && mask_long_rows(&mut masked);
    if !has_whole_secret && !has_split_secret {
        return Ok(());
    }
    secrets::overwrite(&mut masked);
    // After a crash, a log that was still there would put its pages among masked ones.
    replace_file(path, &bytes)?;
    remove_tree(&beside("-wal"))?;
    remove_tree(&beside("-shm"))?;
    sync_names([beside("-wal")])?;
    replace_file(path, &masked)
}

/// Copies the pages of the log's committed transactions into the database, as a checkpoint does.
fn apply_log(database: &mut Vec<u8>, log: &[u8]) {
    let Some((header, frames)) = log.split_at_checked(LOG_HEADER) else { return };
    let (size, most_bytes) = (page_size(database), database.len() + log.len());
    let is_big_endian = header[3] & 1 == 1;
    let mut sum = checksum([0, 0], &header[..24], is_big_endian);
    let mut uncommitted = Vec::new();
    for frame in frames.chunks_exact(FRAME_HEADER + size) {
        let (head, page) = frame.split_at(FRAME_HEADER);
        sum = checksum(checksum(sum, &head[..8], is_big_endian), page, is_big_endian);
        // A frame with another salt is left from before the log was started over.
        let is_valid = head[8..16] == header[16..24]
            && head[16..] == *sum.map(u32::to_be_bytes).as_flattened();
        let bytes_after_commit = number(&head[4..8]) * size;
        if !is_valid || bytes_after_commit > most_bytes {
            return;
        }
        uncommitted.push((number(&head[..4]), page));
        if bytes_after_commit > 0 {
            database.resize(bytes_after_commit, 0);
            for (number, page) in uncommitted.drain(..) {
                let place = number.checked_sub(1).and_then(|n| database.chunks_mut(size).nth(n));
                place.into_iter().for_each(|place| place.copy_from_slice(page));
            }
        }
    }
}

fn checksum(start: [u32; 2], bytes: &[u8], is_big_endian: bool) -> [u32; 2] {
    let word = if is_big_endian { u32::from_be_bytes } else { u32::from_le_bytes };
    let (pairs, _) = bytes.as_chunks::<4>().0.as_chunks::<2>();
    pairs.iter().fold(start, |[first, second], [one, other]| {
        let first = first.wrapping_add(word(*one)).wrapping_add(second);
        [first, second.wrapping_add(word(*other)).wrapping_add(first)]
    })
}

/// Returns whether one had a secret. It looks at every page, so at freed ones too.
fn mask_long_rows(database: &mut [u8]) -> bool {
    let (size, mut has_secret) = (page_size(database), false);
    for page in (1..database.len() / size).map(|index| index * size) {
        if database[page] != TABLE_LEAF {
            continue;
        }
        let pointers = (page + 8..page + size).step_by(2).take(number(&database[page + 3..][..2]));
        for pointer in pointers {
            let cell = page + database.get(pointer..pointer + 2).map_or(0, number);
            let pieces = pieces_of_long_row(database, cell).unwrap_or_default();
            let mut row =
                pieces.iter().map(|it| &database[it.clone()]).collect::<Vec<_>>().concat();
            if secrets::overwrite(&mut row) {
                has_secret = true;
                pieces.into_iter().flatten().zip(row).for_each(|(at, byte)| database[at] = byte);
            }
        }
    }
    has_secret
}

/// Where the row of the cell at `at` lies. `None` if it fits its page, or the cell is not valid.
fn pieces_of_long_row(database: &[u8], mut at: usize) -> Option<Vec<Range<usize>>> {
    let size = page_size(database);
    let usable = size - usize::from(database[20]);
    let mut left = varint(database, &mut at)?;
    let _row_id = varint(database, &mut at)?;
    let (least, most) = ((usable - 12) * 32 / 255 - 23, usable - 35);
    if left <= most || left > database.len() {
        return None;
    }
    let filling = least + (left - least) % (usable - 4);
    let mut piece = at..at + if filling <= most { filling } else { least };
    let (mut pieces, mut link) = (Vec::new(), piece.end);
    loop {
        left -= database.get(piece.clone())?.len();
        pieces.push(piece);
        if left == 0 {
            return Some(pieces);
        }
        // An overflow page begins with the number of the next.
        link = number(database.get(link..link + 4)?).checked_sub(1)? * size;
        piece = link + 4..link + 4 + left.min(usable - 4);
    }
}

fn page_size(database: &[u8]) -> usize {
    match number(&database[16..18]) {
        1 => 1 << 16,
        size => size,
    }
}

fn number(big_endian: &[u8]) -> usize {
    big_endian.iter().fold(0, |high, byte| high << 8 | usize::from(*byte))
}

/// Seven bits a byte while the top one is set, and all eight of a ninth.
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0;
    for place in 0..9 {
        let byte = usize::from(*bytes.get(*at)?);
        *at += 1;
        value = if place == 8 { value << 8 | byte } else { value << 7 | byte & 0x7f };
        if byte < 0x80 {
            break;
        }
    }
    Some(value)
}
