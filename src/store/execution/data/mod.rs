//! The data that a hank works on: whether it has changed, and how commands are kept from changing it.

mod contents;
mod copy;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod in_use;
mod inventory;
mod link;
mod logs;
mod manifest;
#[cfg_attr(not(target_os = "linux"), path = "mount_absent.rs")]
mod mount;
mod own_output;
mod provide;
mod replaced;
mod repository;
mod signature_1;
mod source;
mod view;
mod watch;
mod write_back;

pub use contents::{Comparison, Contents, SIGNATURE_VERSION};
pub use in_use::InUse;
pub use link::{DataDamage, DataLink};
pub use logs::of_this_process as logs_of_this_process;
#[cfg(feature = "cluster")]
pub use mount::Mount;
pub use mount::separate_mounts;
pub use own_output::note_delivery;
pub use provide::{Provided, Provider, for_replay};
#[cfg(test)]
pub use source::TEXT_LIMIT;
pub use source::{Data, TextOrigin};
pub use watch::DataWatch;
