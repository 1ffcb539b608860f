//! One version of a file as the instructions that make it from another. See "Deltified
//! representation" in `gitformat-pack(5)`.

use super::pack::push_size;

/// A shared run is found if it holds one whole block of the base.
const BLOCK_BYTES: usize = 64;
const LONGEST_COPY: usize = 0xff_ffff;
const LONGEST_INSERT: usize = 0x7f;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const MULTIPLIER_OF_OLDEST: u64 = MULTIPLIER.wrapping_pow(BLOCK_BYTES as u32);

/// A version of under 4 GiB, with its blocks indexed.
pub struct Base {
    pub bytes: Vec<u8>,
    /// By a block's hash, where it starts.
    starts: Vec<u32>,
}

impl Base {
    pub fn new(bytes: Vec<u8>) -> Self {
        let slots = (bytes.len() / BLOCK_BYTES * 2).next_power_of_two();
        let mut starts = vec![0; slots];
        // Of equal blocks the first stays, since it has the longest run after it.
        for (number, block) in bytes.chunks_exact(BLOCK_BYTES).enumerate().rev() {
            starts[slot(hash_of(block), slots)] = (number * BLOCK_BYTES) as u32;
        }
        Self { bytes, starts }
    }

    /// `None` if it would take over `most_bytes`.
    pub fn delta_to(&self, target: &[u8], most_bytes: usize) -> Option<Vec<u8>> {
        let mut delta = Vec::new();
        [self.bytes.len(), target.len()].into_iter().for_each(|size| push_size(&mut delta, size));
        let mut rest = target;
        while let Some((from, at)) = self.find_block(rest, most_bytes.checked_sub(delta.len())?) {
            let before = self.bytes[..from].iter().rev().zip(rest[..at].iter().rev());
            let back = before.take_while(|(one, other)| one == other).count();
            let (from, at) = (from - back, at - back);
            let length = shared_start(&self.bytes[from..], &rest[at..]).min(LONGEST_COPY);
            push_inserts(&mut delta, &rest[..at]);
            // Every byte of the offset and of the length is given.
            delta.push(0xff);
            delta.extend((from as u32).to_le_bytes());
            delta.extend(&(length as u32).to_le_bytes()[..3]);
            rest = &rest[at + length..];
        }
        (delta.len() + rest.len() <= most_bytes).then(|| {
            push_inserts(&mut delta, rest);
            delta
        })
    }

    /// The first block that starts within `reach` bytes of `text`: its place in the base and there.
    fn find_block(&self, text: &[u8], reach: usize) -> Option<(usize, usize)> {
        let (mut hash, mut at) = (hash_of(text.get(..BLOCK_BYTES)?), 0);
        while at <= reach {
            let from = self.starts[slot(hash, self.starts.len())] as usize;
            if self.bytes.get(from..from + BLOCK_BYTES) == Some(&text[at..at + BLOCK_BYTES]) {
                return Some((from, at));
            }
            let oldest = u64::from(text[at]).wrapping_mul(MULTIPLIER_OF_OLDEST);
            hash = hash_with(hash.wrapping_sub(oldest), *text.get(at + BLOCK_BYTES)?);
            at += 1;
        }
        None
    }
}

fn hash_of(block: &[u8]) -> u64 {
    block.iter().fold(0, |hash, byte| hash_with(hash, *byte))
}

fn hash_with(hash: u64, byte: u8) -> u64 {
    hash.wrapping_add(byte.into()).wrapping_mul(MULTIPLIER)
}

/// The high bits depend on every byte.
fn slot(hash: u64, slots: usize) -> usize {
    (hash >> 32) as usize & (slots - 1)
}

fn shared_start(one: &[u8], other: &[u8]) -> usize {
    const STRIDE: usize = 256;
    let strides = one.chunks_exact(STRIDE).zip(other.chunks_exact(STRIDE));
    let most = strides.take_while(|(one, other)| one == other).count() * STRIDE;
    most + one[most..].iter().zip(&other[most..]).take_while(|(one, other)| one == other).count()
}

fn push_inserts(delta: &mut Vec<u8>, bytes: &[u8]) {
    for piece in bytes.chunks(LONGEST_INSERT) {
        delta.push(piece.len() as u8);
        delta.extend(piece);
    }
}
