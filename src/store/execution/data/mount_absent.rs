//! Only Linux lets a process have mounts of its own.

use std::io;

use super::inventory::Inventory;
use super::view::View;

pub fn separate_mounts() {}

pub enum Mount {}

impl Mount {
    pub fn make(_: &Inventory, _: &View) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
