//! The files that agents work on: selection, rigs, watching, outputs and the archive.

mod archive;
mod aside;
pub mod files;
mod parallel;
mod root;
mod select;
mod stamp;
#[cfg(test)]
pub mod testing;
mod watch;

pub use archive::{Archive, Moved, Owner};
pub use aside::Aside;
pub use parallel::parallel_map;
pub use root::Root;
pub use select::{Found, Scope, Selection, is_reserved};
pub use stamp::{Kind, Stamp};
pub use watch::{Change, Watcher};
