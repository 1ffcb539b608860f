//! The files that agents work on: selection, rigs, watching, outputs and the archive.

mod archive;
mod aside;
pub mod checkpoint;
mod checks;
pub mod clones;
mod disk_space;
pub mod files;
mod holding;
mod outputs;
mod rig;
mod root;
pub mod sandbox;
mod select;
mod shell;
#[cfg(test)]
pub mod testing;
mod watch;

pub use crate::store::{Kind, Stamp, parallel_map};
pub use archive::{Archive, Owner};
pub use aside::Aside;
pub use checks::{Checked, Follows, run_checks};
pub use holding::holding_of;
pub use outputs::{
    Author, Delivered, Demand, Destination, Left, Outputs, Results, Unpack, Wanted, missing_outputs,
};
pub use rig::{Rig, RigOutcome, run_rig};
pub use root::Root;
pub use select::{Found, Scope, Selection, is_reserved};
pub use shell::Site;
pub use watch::{Change, Watcher};
