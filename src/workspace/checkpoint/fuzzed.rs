//! Fuzz targets for packs and deltas.

use super::delta::Base;
use super::encoding::uncompressed;
use super::pack::push_size;
use super::secrets::search_pack;
use crate::support::fuzz::{fuzz_target, halves, remember_secret};
use crate::support::secrets;

// It is searched as a pack, and then as one object on each line.
fuzz_target!(fuzz_packs, |bytes: &[u8]| {
    remember_secret();
    _ = search_pack(&mut &bytes[..]);
    let objects = Vec::from_iter(bytes.split(|byte| *byte == b'\n'));
    let mut pack = [*b"PACK", [0, 0, 0, 2], (objects.len() as u32).to_be_bytes()].concat();
    for object in &objects {
        push_size(&mut pack, object.len());
        pack.extend(uncompressed(object));
    }
    let has_secret = objects.into_iter().any(secrets::is_in);
    assert_eq!(search_pack(&mut &pack[..]).is_err(), has_secret);
});

fn take_byte(bytes: &mut &[u8]) -> usize {
    usize::from(*bytes.split_off_first().unwrap())
}

fn take_size(bytes: &mut &[u8]) -> usize {
    match take_byte(bytes) {
        last @ ..0x80 => last,
        more => (more & 0x7f) | (take_size(bytes) << 7),
    }
}

/// As `gitformat-pack(5)` says.
fn apply(base: &[u8], mut delta: &[u8]) -> Vec<u8> {
    assert_eq!(take_size(&mut delta), base.len());
    let (size, mut made) = (take_size(&mut delta), Vec::new());
    while !delta.is_empty() {
        let instruction = take_byte(&mut delta);
        if instruction < 0x80 {
            assert_ne!(instruction, 0);
            made.extend_from_slice(delta.split_off(..instruction).unwrap());
            continue;
        }
        // Each bit says whether one byte of the offset or of the length follows.
        let mut number = |first: usize, count: usize| -> usize {
            let given = (0..count).filter(|place| instruction & (1 << (first + place)) != 0);
            given.map(|place| take_byte(&mut delta) << (8 * place)).sum()
        };
        let (from, length) = (number(0, 4), number(4, 3));
        made.extend_from_slice(&base[from..][..if length == 0 { 0x10000 } else { length }]);
    }
    assert_eq!(made.len(), size);
    made
}

// A version, an empty line, and the next.
fuzz_target!(fuzz_deltas, |text: &str| {
    let (old, new) = halves(text);
    let delta = Base::new(old.into()).delta_to(new.as_bytes(), usize::MAX).unwrap();
    assert_eq!(apply(old.as_bytes(), &delta), new.as_bytes());
});
