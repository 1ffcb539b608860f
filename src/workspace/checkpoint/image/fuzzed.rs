//! A fuzz target for the trees of images.

use super::contents::decode;
use crate::support::fuzz::fuzz_target;
use crate::workspace::checkpoint::objects::take_entry;

fuzz_target!(fuzz_trees, |bytes: &[u8]| {
    let (mut rest, mut read) = (bytes, Vec::new());
    while let Some(entry) = take_entry(&mut rest) {
        read.extend([entry.mode, b" ", entry.name, b"\0", entry.id.as_bytes()].concat());
        if let Some((name, _)) = decode(&entry) {
            let name = name.as_encoded_bytes();
            assert!(!name.contains(&b'/') && !matches!(name, b"" | b"." | b".."));
        }
    }
    assert_eq!([&read[..], rest].concat(), bytes);
});
