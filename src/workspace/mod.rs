//! The files that agents work on: selection, rigs, watching, outputs and the archive.

mod archive;
pub mod checkpoint;
mod checks;
pub mod clones;
mod command_output;
mod disk_space;
pub mod files;
#[cfg(any(test, fuzzing))]
mod fuzzed;
pub mod items;
mod occupancy;
mod outputs;
mod patch;
mod relocation;
pub mod repository;
mod rig;
mod root;
pub mod sandbox;
mod scan;
mod select;
mod set_aside;
mod shell;
#[cfg(test)]
pub mod testing;
mod unsynced;
mod watch;

pub use crate::store::{Kind, Stamp, parallel_map};
pub use archive::{Archive, Owner};
pub use checks::{AfterFailure, Checked, run_checks, run_command};
pub use occupancy::occupancy_of;
pub use outputs::{
    AttemptFiles, Author, CollectMode, Delivered, Destination, Outputs, PathFilter, Results,
    Unpack, collected_outputs, missing_outputs,
};
pub use relocation::Relocation;
pub use rig::{Rig, RigOutcome, run_rig};
pub use root::Root;
pub use select::{Found, Scope, Selection, is_reserved};
pub use set_aside::SetAside;
pub use shell::CommandContext;
pub use unsynced::UnsyncedChanges;
pub use watch::{Change, Watcher};
