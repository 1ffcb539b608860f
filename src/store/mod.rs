//! The execution directory: its layout, its lock, the log and the log's projections.

mod execution;
mod facts;
mod journal;
mod layout;
mod tree;

pub use execution::{
    Answer, Data, Dialog, Execution, Flags, Meta, Observed, Origin, Owner, TextOrigin, Wanted,
    executions_of,
};
pub use facts::{Entry, FactLog};
pub use journal::{Dieted, History, Journal, Restored, copy_journal, diet, event_text, restore};
pub use layout::{Layout, replace_file};
pub use tree::{claim_private, create_private, make_private, remove_tree, resolve, sync_folder};
