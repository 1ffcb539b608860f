//! What kind of file some bytes are the start of.

/// Five megabytes once encoded, the least that a major provider takes.
pub const MAX_IMAGE_BYTES: u64 = 3_750_000;
pub const PDF_START: &[u8] = b"%PDF-";
const SNIFFED_BYTES: usize = 8 << 10;

pub fn is_utf16(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\xFF\xFE") || bytes.starts_with(b"\xFE\xFF")
}

pub fn is_binary(bytes: &[u8]) -> bool {
    bytes[..bytes.len().min(SNIFFED_BYTES)].contains(&0)
        || bytes.starts_with(PDF_START)
        || image_type(bytes).is_some()
}

pub fn image_type(start: &[u8]) -> Option<&'static str> {
    match start {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
