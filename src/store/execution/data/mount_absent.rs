//! Only Linux lets a process have mounts of its own.

use std::io;

use super::inventory::Inventory;
use super::view::View;

pub fn separate_mounts() {}

pub enum Mount {}

impl Mount {
    #[cfg(feature = "cluster")]
    pub fn in_place(_: &std::path::Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn make(_: &Inventory, _: &View) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
