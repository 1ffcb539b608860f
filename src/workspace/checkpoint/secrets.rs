//! Searches git's objects for secrets before they go to another machine.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::ZlibDecoder;

use crate::store::Layout;
use crate::support::secrets;

/// Fails if `path` is a loose object or a pack of a checkpoint store, and holds a secret. They are
/// compressed, so a search of their bytes would find none.
pub fn check_for_secrets(path: &Path) -> io::Result<()> {
    let objects = Layout::new("").checkpoints().join("objects");
    let Some(folder) =
        path.parent().filter(|it| it.parent().is_some_and(|it| it.ends_with(&objects)))
    else {
        return Ok(());
    };
    let is_pack = path.extension().is_some_and(|it| it == "pack");
    if !is_pack && folder.file_name().is_none_or(|name| name.len() != 2) {
        return Ok(());
    }
    let mut file = BufReader::new(File::open(path)?);
    let searched = if is_pack { search_pack(&mut file) } else { search_object(&mut file) };
    searched.map_err(|error| io::Error::other(format!("a file that a step has saved: {error}")))
}

/// A branch's packs have no deltas: after the header, each object is its size and a zlib stream.
pub(super) fn search_pack(pack: &mut impl BufRead) -> io::Result<()> {
    let mut header = [[0; 4]; 3];
    pack.read_exact(header.as_flattened_mut())?;
    for _ in 0..u32::from_be_bytes(header[2]) {
        let mut byte = [0x80];
        while byte[0] & 0x80 != 0 {
            pack.read_exact(&mut byte)?;
        }
        search_object(pack)?;
    }
    Ok(())
}

fn search_object(stream: &mut impl BufRead) -> io::Result<()> {
    io::copy(&mut ZlibDecoder::new(stream).by_ref(), &mut secrets::search()).map(drop)
}
