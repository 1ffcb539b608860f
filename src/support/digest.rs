//! SHA-256 in hex, the form of every hash that we store or send.

use std::io::{self, Read, Write};

use aws_lc_rs::digest::{Context, SHA256};

#[derive(Clone)]
pub struct Sha256(Context);

impl Default for Sha256 {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Sha256 {
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes.as_ref());
    }

    pub fn hex(self) -> String {
        hex::encode(self.0.finish())
    }
}

impl Write for Sha256 {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    let mut hash = Sha256::default();
    hash.update(bytes);
    hash.hex()
}

/// Enough of the hash to tell one version of something from another.
pub fn short(bytes: impl AsRef<[u8]>) -> String {
    sha256(bytes)[..16].to_owned()
}

/// The hash and length of all that `reader` yields.
pub fn sha256_of(mut reader: impl Read) -> io::Result<(String, u64)> {
    let mut hash = Sha256::default();
    let length = io::copy(&mut reader, &mut hash)?;
    Ok((hash.hex(), length))
}

/// Copies all that `reader` yields, and returns its hash and length.
pub fn copy_hashing(reader: impl Read, writer: impl Write) -> io::Result<(String, u64)> {
    struct Both<W>(Sha256, W);
    impl<W: Write> Write for Both<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1.write(bytes).inspect(|&written| self.0.update(&bytes[..written]))
        }

        fn flush(&mut self) -> io::Result<()> {
            self.1.flush()
        }
    }
    let mut both = Both(Sha256::default(), writer);
    let length = io::copy(&mut io::BufReader::with_capacity(64 << 10, reader), &mut both)?;
    Ok((both.0.hex(), length))
}
