//! Harnesses: each runs one prompt of one agent to its end.

mod builtin;
mod claude;
mod contract;
mod gate;
mod inbox;
mod instructions;
pub mod log;
mod meter;
mod repetition;
mod replay;
mod translate;

pub use builtin::{Builtin, check_script};
pub use claude::hook_relay;
pub use contract::*;
pub use inbox::Inbox;
pub use replay::Replay;

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::hank::harnesses::HarnessKind;
use crate::support::process::Supervisor;

/// The built-in agent, and each outside agent of `programs`.
pub fn open_live(
    programs: &BTreeMap<HarnessKind, PathBuf>,
    supervisor: &Supervisor,
) -> BTreeMap<HarnessKind, Box<dyn Harness>> {
    let open = |kind| -> Box<dyn Harness> {
        match kind {
            HarnessKind::Builtin => Box::new(Builtin::live(supervisor.clone())),
            HarnessKind::Claude => {
                Box::new(claude::Claude::new(&programs[&kind], supervisor.clone()))
            }
        }
    };
    programs.keys().chain(&[HarnessKind::Builtin]).map(|&kind| (kind, open(kind))).collect()
}

/// It blocks, starts no process and changes no file.
pub fn opening(kind: HarnessKind, job: &Assignment, data: DataAccess) -> Opening {
    match kind {
        HarnessKind::Builtin => builtin::opening(job, data),
        HarnessKind::Claude => claude::opening(job),
    }
}
