//! The tar inside a bundle. A member has exactly one valid header, so the reader rebuilds what it
//! has parsed and compares: no link, device or second reading of a name can get through.

use std::io::{self, Read, Write};

use anyhow::{Context, bail, ensure};

use super::lock::Mode;
use super::names::LONGEST_PATH;
use crate::support::digest::copy_hashing;

const BLOCK: usize = 512;
const NAME_FIELD: usize = 100;
const TYPE_OFFSET: usize = 156;
const FILE: u8 = b'0';
/// A PAX entry, which holds the long path of the file that follows.
const EXTENSION: u8 = b'x';
pub const END: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

const MOST_MEMBERS: usize = 50_000;
const LARGEST_MEMBER: u64 = 1 << 30;
const LARGEST_TOTAL: u64 = 2 << 30;

#[derive(Debug, Clone)]
pub struct Header {
    pub path: String,
    pub mode: Mode,
    pub size: u64,
}

/// Counts members against the limits of the format.
#[derive(Debug, Default)]
pub struct LimitCounter {
    members: usize,
    bytes: u64,
}

impl LimitCounter {
    pub fn add(&mut self, size: u64) -> anyhow::Result<()> {
        self.members += 1;
        self.bytes = self.bytes.saturating_add(size);
        ensure!(size <= LARGEST_MEMBER, "the file is larger than the limit of 1 GiB");
        ensure!(self.bytes <= LARGEST_TOTAL, "the files pass the limit of 2 GiB in all");
        ensure!(self.members <= MOST_MEMBERS, "there are more than {MOST_MEMBERS} files");
        Ok(())
    }
}

impl Header {
    /// All that precedes the data of the member at `index`.
    pub fn encode(&self, index: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        if self.path.len() > NAME_FIELD {
            let record = path_record(&self.path);
            let size = record.len() as u64;
            bytes.extend(block(&format!("PaxHeaders/{index}"), Mode::Plain, size, EXTENSION));
            bytes.extend(record.bytes());
            bytes.extend(padding(size));
        }
        let name = &self.path[..self.path.floor_char_boundary(NAME_FIELD)];
        bytes.extend(block(name, self.mode, self.size, FILE));
        bytes
    }
}

/// What follows `size` bytes of data.
pub fn padding(size: u64) -> &'static [u8] {
    &END[..(size.next_multiple_of(BLOCK as u64) - size) as usize]
}

fn block(name: &str, mode: Mode, size: u64, kind: u8) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    let mut put =
        |at: usize, text: &str| block[at..][..text.len()].copy_from_slice(text.as_bytes());
    put(0, name);
    put(100, &format!("{:07o}", mode.bits()));
    for owner_or_device in [108, 116, 329, 337] {
        put(owner_or_device, "0000000");
    }
    put(124, &format!("{size:011o}"));
    put(136, "00000000000");
    put(148, "        ");
    put(257, "ustar\x0000");
    block[TYPE_OFFSET] = kind;
    let checksum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
    block[148..155].copy_from_slice(format!("{checksum:06o}\0").as_bytes());
    block
}

/// The length that starts a record counts its own digits.
fn path_record(path: &str) -> String {
    let rest = format!(" path={path}\n");
    let with_digits_of = |length: usize| rest.len() + length.to_string().len();
    format!("{}{rest}", with_digits_of(with_digits_of(rest.len())))
}

pub struct Reader<R> {
    input: R,
    /// The offset of the current member's first header.
    offset: u64,
    index: usize,
    header_length: u64,
    limits: LimitCounter,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input, offset: 0, index: 0, header_length: 0, limits: LimitCounter::default() }
    }

    /// The next member, whose [`Reader::data`] must be taken before the one after it.
    pub fn header(&mut self) -> anyhow::Result<Option<Header>> {
        self.parse_header().with_context(|| self.position())
    }

    /// Copies the member's contents, and returns their hash.
    pub fn data(&mut self, header: &Header, to: impl Write) -> anyhow::Result<String> {
        let padding = padding(header.size);
        let copy = || {
            let (hash, length) = copy_hashing(self.input.by_ref().take(header.size), to)?;
            ensure!(length == header.size, "the archive is cut short");
            ensure!(self.bytes(padding.len())? == padding, "the padding is not zero");
            Ok(hash)
        };
        let hash = copy().with_context(|| self.position())?;
        self.offset += self.header_length + header.size + padding.len() as u64;
        self.index += 1;
        Ok(hash)
    }

    pub fn position(&self) -> String {
        format!("tar offset {}, member {}", self.offset, self.index)
    }

    fn parse_header(&mut self) -> anyhow::Result<Option<Header>> {
        const UNKNOWN_HEADER: &str = "the header is not one that `hankweave pack` writes";
        let mut raw = self.bytes(BLOCK)?;
        if raw == END[..BLOCK] {
            let is_end = self.bytes(BLOCK)? == END[..BLOCK] && self.input.read(&mut [0])? == 0;
            ensure!(is_end, "the archive does not end in exactly two zero blocks");
            return Ok(None);
        }
        let mut path = field(&raw[..NAME_FIELD]).map(str::to_owned);
        if raw[TYPE_OFFSET] == EXTENSION {
            let size = octal(&raw[124..136]).context(UNKNOWN_HEADER)?;
            ensure!(size <= LONGEST_PATH as u64 + 16, "the path is too long");
            let rest = self.bytes(size as usize + padding(size).len() + BLOCK)?;
            path = field(&rest[..size as usize])
                .and_then(|record| record.split_once(" path=")?.1.strip_suffix('\n'))
                .map(str::to_owned);
            raw.extend(rest);
        }
        let last = &raw[raw.len() - BLOCK..];
        let (Some(path), Some(mode), Some(size)) =
            (path, octal(&last[100..108]), octal(&last[124..136]))
        else {
            bail!(UNKNOWN_HEADER)
        };
        self.limits.add(size)?;
        let header = Header { path, mode: Mode::of(mode as u32), size };
        ensure!(header.encode(self.index) == raw, UNKNOWN_HEADER);
        self.header_length = raw.len() as u64;
        Ok(Some(header))
    }

    fn bytes(&mut self, count: usize) -> anyhow::Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.input.read_exact(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                bail!("the archive is cut short")
            }
            read => Ok(read.map(|()| bytes)?),
        }
    }
}

fn field(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes.split(|&byte| byte == 0).next()?).ok()
}

fn octal(bytes: &[u8]) -> Option<u64> {
    u64::from_str_radix(field(bytes)?, 8).ok()
}
