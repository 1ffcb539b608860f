//! A read-only view of an execution that may be running. Nothing here locks or writes.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::Deserialize;

use super::lock::{HEARTBEAT_LIFE, is_alive};
use super::{Meta, find, meta, server_files};
use crate::protocol::{CodonId, Process, Time};
use crate::store::Layout;

pub struct Observed {
    pub layout: Layout,
    /// Empty if it cannot be read.
    pub meta: Meta,
}

/// A codon of the plan. A loop's codons are listed once for each iteration reached.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Planned {
    pub codon_id: CodonId,
    pub codon: Named,
}

#[derive(Debug, Deserialize)]
pub struct Named {
    /// As the hank has them.
    #[serde(default, rename = "outputFiles")]
    pub output_files: serde_json::Value,
    #[serde(default)]
    pub name: String,
}

impl Observed {
    pub fn at(directory: &Path) -> Result<Self> {
        find(directory).map(Self::of)
    }

    pub fn of(layout: Layout) -> Self {
        Self { meta: Meta::read(layout.root()).ok().flatten().unwrap_or_default(), layout }
    }

    /// The managed executions, the one that was used last first.
    pub fn managed(root: &Path) -> Vec<Self> {
        let found = meta::managed(root).map(|(at, meta)| Self { layout: Layout::new(at), meta });
        let mut all: Vec<_> = found.collect();
        all.sort_by_key(|it| std::cmp::Reverse(it.meta.last_used));
        all
    }

    /// Judged by `runtime.lock`, since even trying the real lock could make a start fail.
    pub fn owner(&self) -> Option<Process> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Lock {
            #[serde(flatten)]
            owner: Process,
            last_heartbeat: Option<Time>,
        }
        let Lock { owner, last_heartbeat } =
            serde_json::from_slice(&fs::read(server_files::path(&self.layout)).ok()?).ok()?;
        let is_fresh = last_heartbeat.is_none_or(|at| Time::now().since(at) <= HEARTBEAT_LIFE);
        let port = owner.port.or(self.meta.runtime.map(|listening| listening.port));
        (is_fresh && is_alive(owner.pid)).then_some(Process { port, ..owner })
    }

    /// As the newest run wrote it to `state.json`. `None` if that cannot be read.
    pub fn plan(&self) -> Option<Vec<Planned>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct StateFile {
            execution_plan: Vec<Planned>,
        }
        let state: StateFile = serde_json::from_slice(&fs::read(self.layout.state()).ok()?).ok()?;
        Some(state.execution_plan)
    }
}
