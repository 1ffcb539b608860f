//! Takes the place of `cluster/` in a build without that feature.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::messages::Order;
use super::order::Step;
use super::process::Channel;
use crate::engine::BranchNumber;
use crate::hank::config::{Machine, Queue};
use crate::runtime::job_runner::JobRunner;
use crate::store::Layout;
use crate::support::process::Environment;

pub fn require_feature() -> Result<()> {
    bail!(
        "Workers need the cargo feature \"cluster\", which this build lacks. Take a release binary, or build with --features cluster"
    )
}

pub fn check(_: &Queue, _: Machine<'_>) -> Result<()> {
    require_feature()
}

pub fn note_store(_: &Queue, _: &Layout) -> Result<()> {
    require_feature()
}

pub fn close_dispatches(_: &Layout, _: &Environment) -> Result<bool> {
    require_feature().map(|()| false)
}

pub fn clear_stores(_: &Layout, _: &Environment) -> Result<()> {
    require_feature()
}

pub(super) async fn recall(runner: &JobRunner, _: Option<&Path>, _: Option<&Queue>) -> Result<()> {
    let mut left = runner.context.layout.top().dispatches().read_dir()?;
    left.next().map_or(Ok(()), |_| require_feature())
}

pub(super) enum Fleet {}

impl Fleet {
    pub fn new(_: &JobRunner, _: &Arc<Step>, _: &Queue) -> Option<Arc<Self>> {
        None
    }

    pub fn has(&self, _: BranchNumber) -> bool {
        match *self {}
    }

    pub async fn run(self: Arc<Self>, _: BranchNumber, _: Order, _: Channel) -> Result<String> {
        match *self {}
    }
}
