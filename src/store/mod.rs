//! The execution directory: its layout, its lock, the log and the log's projections.

mod damage;
mod delivered;
mod execution;
mod facts;
mod journal;
mod layout;
pub mod line_sums;
pub mod mirror;
mod parallel;
pub mod parcel;
pub mod record_log;
mod stamp;
mod stored_path;
mod tree;

pub use damage::{Damaged, Repair, RepairedFile, keep_copy, keep_copy_beside};
pub use delivered::DeliveryRecord;
#[cfg(feature = "cluster")]
pub use execution::Mount;
pub use execution::{
    Answer, Data, DataDamage, DataLink, DataWatch, Dialog, Execution, ExecutionRequest, Flags,
    Meta, Observed, Origin, RepositoryState, TextOrigin, executions_of, half_deleted,
    is_managed_folder, note_delivery, separate_mounts, size_of_execution, store_lists,
};
pub use facts::{Entry, FactLog, StoredFacts};
pub use journal::{
    CompressedPrefix, Dieted, History, Journal, JournalPart, JournalReader, JournalTransition,
    Restored, Transitions, copy_journal, diet, each_event, event_text, event_time,
    is_about_branches, journal_transitions, restore, restored_after,
};
pub use layout::Layout;
pub use parallel::parallel_map;
pub use stamp::{Kind, Stamp};
pub use stored_path::StoredPath;
pub use tree::{copy_tree, mount_in, remove_tree, resolve, size as size_of_tree};
