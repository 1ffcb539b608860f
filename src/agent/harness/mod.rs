//! Harnesses: each runs one prompt of one agent to its end.

mod acp;
mod builtin;
mod claude;
mod codex;
mod contract;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod gate;
mod inbox;
mod instructions;
pub mod log;
mod outside;
mod repetition;
mod replay;
mod retelling;
mod rpc;
mod translate;

pub use builtin::{Builtin, check_script};
pub use claude::hook_relay;
pub use contract::*;
pub use inbox::Inbox;
pub use replay::Replay;

use std::collections::BTreeMap;

use self::acp::AcpAgent;
use self::codex::Codex;
use self::rpc::RpcHarness;
use crate::hank::harnesses::{HarnessKind, Program};
use crate::support::process::Supervisor;

/// The built-in agent, and each outside agent of `programs`.
pub fn open_live(
    programs: &BTreeMap<HarnessKind, Program>,
    supervisor: &Supervisor,
) -> BTreeMap<HarnessKind, Box<dyn Harness>> {
    let open = |kind| -> Box<dyn Harness> {
        let (program, supervisor) = (|| programs[&kind].clone(), supervisor.clone());
        match kind {
            HarnessKind::Builtin => Box::new(Builtin::live(supervisor)),
            HarnessKind::Claude => Box::new(claude::Claude::new(program().path, supervisor)),
            HarnessKind::Codex => Box::new(RpcHarness::new(kind, program(), Codex, supervisor)),
            HarnessKind::Acp(name) => {
                Box::new(RpcHarness::new(kind, program(), AcpAgent::named(name), supervisor))
            }
        }
    };
    programs.keys().chain(&[HarnessKind::Builtin]).map(|&kind| (kind, open(kind))).collect()
}

/// It blocks. Puts the conversation of [`Assignment::told_from`] before the prompt, for a harness
/// that does not tell it by itself.
pub fn add_retelling(kind: HarnessKind, job: &mut Assignment) {
    if matches!(kind, HarnessKind::Builtin | HarnessKind::Claude)
        && let Some(retelling) = retelling::retell(&job.told_from, job)
    {
        job.prompt = format!("{retelling}\n\n{}", job.prompt);
    }
}

/// It blocks, starts no process and changes no file.
pub fn opening(kind: HarnessKind, job: &Assignment, data: DataAccess) -> Opening {
    match kind {
        HarnessKind::Builtin => builtin::opening(job, data),
        HarnessKind::Claude => claude::opening(job),
        HarnessKind::Codex | HarnessKind::Acp(_) => rpc::opening(kind, job),
    }
}
