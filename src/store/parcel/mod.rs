//! A parcel carries a tree of files, or the changes to one, between machines.
//!
//! It is one zstd frame: a [`Header`], then [`Entry`]s, each a line of JSON. A file's line is followed
//! by its bytes, in blocks that each start with their length, and an empty block ends them.

mod execution;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod read;
#[cfg(test)]
mod tests;
mod write;

use std::io;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::StoredPath;
#[cfg(feature = "cluster")]
pub use execution::unpack_records;
pub use execution::{Changes, earlier_roots, unpack_execution};
pub use read::Reader;
pub use write::Writer;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub base: Base,
    /// The execution that it is of, as a path from the branch that was sent to a worker.
    pub scope: PathBuf,
    /// Where that branch lay.
    pub root: PathBuf,
}

/// What the entries are added to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Base {
    #[default]
    Nothing,
    /// The execution's branches, which have parcels of their own.
    Branches,
    /// The workspace that the branch is given by its parent.
    Seed,
    /// What the parcels before it have made.
    Previous,
}

#[derive(Debug, Serialize, Deserialize)]
enum Entry {
    Item(StoredPath, Item),
    /// Without it a parcel that was cut short could pass for a whole one.
    End,
}

#[derive(Debug, Serialize, Deserialize)]
enum Item {
    Folder {
        mode: u32,
    },
    Link(StoredPath),
    File {
        mode: u32,
        /// Build tools go by it.
        modified: SystemTime,
        /// So many bytes of the earlier version stay, and the parcel has the rest.
        keeps: u64,
    },
    Removed,
}

/// `folder` and `path` joined. It fails for a path that could lead out of the folder.
pub fn inside(folder: &Path, path: &Path) -> io::Result<PathBuf> {
    match path.components().all(|part| matches!(part, Component::Normal(_))) {
        true => Ok(folder.iter().chain(path).collect()),
        false => Err(invalid(format!("the path {path:?} leads out of its folder"))),
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
