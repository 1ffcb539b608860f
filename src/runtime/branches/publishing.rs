//! A branch on a worker has its changes put into the store before each step that costs money or time,
//! and waits until they are there. So another worker can go on from that step, and one that has been
//! replaced gets no further.

use std::collections::VecDeque;
use std::io::{self, BufWriter};
use std::path::PathBuf;

use anyhow::Context;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::link::send;
use super::messages::FromBranch;
use crate::runtime::job_runner::JobRunner;
use crate::store::Layout;
use crate::store::parcel::{Base, Changes};
use crate::workspace::checkpoint::check_for_secrets;

const FAILURE: &str = "Cannot publish the branch";

/// The same for the branch that a worker was given, and for all branches inside it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outbox {
    /// The directory of that branch.
    pub root: PathBuf,
    /// Holds parcels until the worker has taken them.
    pub folder: PathBuf,
}

pub struct Publisher {
    pub outbox: Outbox,
    layout: Layout,
    /// Held until a parcel is announced, since each builds on the one before it.
    changes: Mutex<Changes>,
    waiting: Mutex<VecDeque<oneshot::Sender<()>>>,
}

impl Publisher {
    /// `base` is what the store has of the outermost branch. A branch inside it may have gone on since
    /// its last parcel, so its first one has all its files.
    pub fn new(outbox: Outbox, layout: &Layout, base: Base) -> io::Result<Self> {
        let base = if outbox.root == layout.root() { base } else { Base::Branches };
        let changes = Changes::since(base, layout, &outbox.root)?.into();
        Ok(Self { outbox, layout: layout.clone(), changes, waiting: Mutex::default() })
    }

    /// Announces its changes, and then `inner`, which are from its branches. It blocks.
    pub fn announce(&self, inner: Vec<PathBuf>) -> anyhow::Result<oneshot::Receiver<()>> {
        let mut changes = self.changes.lock();
        let parcels = self.pack(&mut changes)?.into_iter().chain(inner).collect();
        let (answer, published) = oneshot::channel();
        self.waiting.lock().push_back(answer);
        send(&FromBranch::Publish { parcels, is_whole: false });
        Ok(published)
    }

    /// Announces all that it has, once it has ended.
    pub fn announce_whole(&self) -> anyhow::Result<()> {
        let _in_order = self.changes.lock();
        let mut whole = Changes::since(Base::Nothing, &self.layout, &self.outbox.root)?;
        send(&FromBranch::Publish {
            parcels: Vec::from_iter(self.pack(&mut whole)?),
            is_whole: true,
        });
        Ok(())
    }

    pub fn note_published(&self) {
        self.waiting.lock().pop_front().map(|answer| answer.send(()));
    }

    /// `None` if nothing has changed.
    fn pack(&self, changes: &mut Changes) -> anyhow::Result<Option<PathBuf>> {
        let mut pack = || {
            let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(&self.outbox.folder)?);
            if !changes.write(&mut file, check_for_secrets)? {
                return Ok(None);
            }
            io::Result::Ok(Some(file.into_inner()?.keep()?.1))
        };
        pack().context(FAILURE)
    }
}

impl JobRunner {
    /// On a worker, returns once the store has all that is on disk, or the job is stopped.
    pub async fn publish(&self) {
        if self.publisher().is_none() {
            return;
        }
        match self.announce(Vec::new()).await {
            Ok(published) => _ = self.stop.now.run_until_cancelled(published).await,
            Err(error) => self.break_off(error).await,
        }
    }

    pub(super) async fn announce(
        &self,
        inner: Vec<PathBuf>,
    ) -> anyhow::Result<oneshot::Receiver<()>> {
        self.blocking(|runner| runner.publisher().context(FAILURE)?.announce(inner)).await
    }

    pub(super) fn publisher(&self) -> Option<&Publisher> {
        self.context.parent.as_ref()?.publisher.get()
    }
}
