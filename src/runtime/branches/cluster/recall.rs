//! Ends the branches that are on workers while no step of the run waits for them.

use std::path::Path;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::following::{Follower, mailbox_of, open_store};
use super::records::DispatchRecord;
use crate::engine::{Input, Recalled};
use crate::hank::config::Queue;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::runtime::read_history;
use crate::store::Layout;

const AT_ONCE: usize = 16;

/// See [`JobRunner::recall_branches`].
pub async fn recall(runner: &JobRunner, step: Option<&Path>, queue: Option<&Queue>) -> Result<()> {
    let (own, top) = (&runner.context.layout, runner.context.layout.top());
    let is_left = |record: &DispatchRecord| {
        let branch = Layout::new(top.root().join(&record.directory));
        let is_in_step = step.is_some_and(|it| branch.root().starts_with(own.root().join(it)));
        let is_on_queue =
            queue.is_some_and(|it| (&it.name, &it.store) == (&record.queue, &record.store));
        // A hank that the step calls looks after its own.
        let goes_on = is_in_step && (is_on_queue || branch.parent().as_ref() != Some(own));
        branch.ancestors().any(|it| it == *own) && !goes_on
    };
    let left: Vec<_> =
        DispatchRecord::all(&top.dispatches())?.into_iter().filter(is_left).collect();
    if !left.is_empty() {
        let line = format!("Calling back {} branch(es) that were left on workers.", left.len());
        runner.send(Message::Tell(line)).await;
    }
    let recalls = stream::iter(left).map(|record| recall_one(runner, record));
    recalls.buffer_unordered(AT_ONCE).try_collect().await
}

async fn recall_one(runner: &JobRunner, record: DispatchRecord) -> Result<()> {
    let own = &runner.context.layout;
    let branch = Layout::new(own.top().root().join(&record.directory));
    let mut mailbox = mailbox_of(&record, &open_store(runner, &record.store)?)?;
    let step_folder = |branch: &Layout, parent: &Layout| {
        Some(branch.root().parent()?.strip_prefix(parent.root()).ok()?.to_owned())
    };
    let ours = [branch.clone()]
        .into_iter()
        .chain(branch.ancestors())
        .find(|it| it.parent().as_ref() == Some(own));
    if let Some((model, total)) = mailbox.close().await?
        && let Some(folder) = ours.and_then(|it| step_folder(&it, own))
        && let Some(parent) = branch.parent()
    {
        let spend = match step_folder(&branch, &parent).filter(|_| parent != *own) {
            None => Recalled::Total(record.number, total),
            Some(its_folder) => {
                let history = runner.blocking(move |_| read_history(&parent)).await?;
                let step = history.step_with_folder(&its_folder);
                let added = step.and_then(|(_, branches)| branches.added_by(record.number, total));
                Recalled::OfCalledHank(added.unwrap_or_default())
            }
        };
        runner.send(Message::Input(Input::BranchRecalled(folder, model, spend))).await;
        runner.barrier().await;
    }
    Follower::new(mailbox, branch).bring_home().await
}
