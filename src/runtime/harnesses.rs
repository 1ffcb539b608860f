//! The harnesses that a run has opened, and which of them takes a job.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Context;

use super::recording::RecordedChanges;
use crate::agent::harness::{Assignment, Builtin, Harness, Replay};
use crate::hank::harnesses::HarnessKind;

pub enum Harnesses {
    Live { by_kind: BTreeMap<HarnessKind, Box<dyn Harness>>, proxy: Option<Reroute> },
    Scripted(Box<Builtin>),
    Replay(Replay, RecordedChanges),
}

impl Harnesses {
    pub fn choose(
        &self,
        kind: HarnessKind,
        assignment: &mut Assignment,
    ) -> anyhow::Result<&dyn Harness> {
        let (by_kind, proxy) = match self {
            Self::Live { by_kind, proxy } => (by_kind, proxy),
            Self::Scripted(scripted) => return Ok(&**scripted),
            Self::Replay(replay, _) => return Ok(replay),
        };
        proxy.iter().for_each(|proxy| proxy.apply(assignment));
        by_kind.get(&kind).map(Box::as_ref).with_context(|| {
            let (title, cure) = (kind.title(), kind.how_to_restore());
            format!(
                "The conversation to continue ran on {title}, which this run does not use. {cure}"
            )
        })
    }
}

/// Requests for `from` go to `to` instead.
pub struct Reroute {
    pub from: String,
    pub to: String,
}

impl Reroute {
    fn apply(&self, assignment: &mut Assignment) {
        if assignment.model.provider.base_url == self.from {
            Arc::make_mut(&mut assignment.model).provider.base_url = self.to.clone();
        }
    }
}
