//! The two keys that end each record: `{…,"n":12,"crc":"0a1b2c3d"}`. The checksum is the CRC-32 of the
//! bytes before `,"crc"`. This is a released format.

use memchr::memmem;

use crate::store::damage::checksum;

const NUMBER: &[u8] = br#","n":"#;
const ENDING_BYTES: usize = r#","crc":"0a1b2c3d"}"#.len() + 1;

pub struct FramedRecord<'a> {
    pub number: u64,
    pub checksum: u32,
    /// The object as it was given, less its closing brace.
    pub content: &'a [u8],
}

/// `object` is compact JSON with at least one key.
pub fn line(object: &[u8], number: u64) -> Vec<u8> {
    let content = object.strip_suffix(b"}").expect("a record is a JSON object");
    let mut line = [content, NUMBER, number.to_string().as_bytes()].concat();
    line.extend(ending(checksum(&line)).bytes());
    line
}

/// `None` unless `line` is whole, with its newline.
pub fn open(line: &[u8]) -> Option<FramedRecord<'_>> {
    let (summed, end) = line.split_at(line.len().checked_sub(ENDING_BYTES)?);
    let checksum = Some(checksum(summed)).filter(|sum| ending(*sum).as_bytes() == end)?;
    let (content, number) = summed.split_at(memmem::rfind(summed, NUMBER)?);
    let number = str::from_utf8(&number[NUMBER.len()..]).ok()?.parse().ok()?;
    Some(FramedRecord { number, checksum, content })
}

fn ending(checksum: u32) -> String {
    format!(",\"crc\":\"{checksum:08x}\"}}\n")
}

/// The mirror's first line. It is overwritten in place, so its length is fixed.
pub fn count_line(synced: u64) -> Vec<u8> {
    let mut line = format!("{{\"synced\":\"{synced:020}\"").into_bytes();
    line.extend(ending(checksum(&line)).bytes());
    line
}

pub fn count_in(line: &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(br#"{"synced":""#)?.get(..20)?;
    str::from_utf8(digits).ok()?.parse().ok().filter(|synced| count_line(*synced) == line)
}
