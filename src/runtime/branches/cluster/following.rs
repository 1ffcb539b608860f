//! A run's end of a mailbox: it passes on what the branch says, keeps a copy of its records for those who
//! watch, and brings it home when it has ended.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::bucket::{Bucket, Stored};
use super::mailbox::Mailbox;
use super::records::DispatchRecord;
use crate::engine::Spent;
use crate::runtime::branches::messages::{FromBranch, ToBranch, VERSION};
use crate::runtime::branches::seeding::forget_parcels;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::store::parcel::{unpack_execution, unpack_records};
use crate::store::{Layout, remove_tree};
use crate::support::blocking::blocking;
use crate::support::durable::{sync_folder, sync_names};
use crate::support::paths::create_private;

type Forward = dyn Fn(FromBranch) + Send + Sync;

pub struct Follower {
    pub mailbox: Mailbox,
    layout: Layout,
    /// How many workers have lost the branch since it last spent anything.
    pub lost_workers: u32,
    spent: Spent,
    /// The rest is of the process that published last, and ends with it.
    writer: Option<String>,
    questions: BTreeSet<String>,
    slots: usize,
}

impl Follower {
    pub fn new(mailbox: Mailbox, layout: Layout) -> Self {
        let (lost_workers, spent, writer, questions, slots) = Default::default();
        Self { mailbox, layout, lost_workers, spent, writer, questions, slots }
    }

    /// Passes on what is new, and returns whether anything was.
    pub async fn read(&mut self, forward: &Forward) -> Result<bool> {
        let (before, mut parcels) = (self.mailbox.publications(), Vec::new());
        while let Some(publication) = self.mailbox.next_publication().await? {
            parcels.extend(publication.parcels);
            if self.writer.as_ref().is_some_and(|it| *it != publication.writer) {
                self.lost_workers += 1;
                self.end_turn(forward);
            }
            self.writer = Some(publication.writer);
            for message in publication.messages {
                match &message {
                    FromBranch::Asks { question, .. } => {
                        _ = self.questions.insert(question.request_id.clone())
                    }
                    FromBranch::Withdraws { request } => _ = self.questions.remove(request),
                    FromBranch::Spent { total, .. } if *total != self.spent => {
                        (self.spent, self.lost_workers) = (*total, 0)
                    }
                    FromBranch::WantsSlot => self.slots += 1,
                    FromBranch::ReturnsSlot => self.slots = self.slots.saturating_sub(1),
                    // These are between a worker and its own processes.
                    FromBranch::Publish { .. } | FromBranch::Ended(_) => continue,
                    _ => {}
                }
                forward(message);
            }
            if publication.hands_over || publication.end.is_some() {
                self.end_turn(forward);
            }
        }
        if !self.mailbox.is_whole && !parcels.is_empty() {
            self.copy_records(parcels).await;
        }
        Ok(self.mailbox.publications() > before)
    }

    /// Reads what was published while the run was away, and passes on only what still holds.
    pub async fn catch_up(&mut self, forward: &Forward) -> Result<()> {
        let mut answered = BTreeSet::new();
        while let Some(message) = self.mailbox.next_message().await? {
            if let ToBranch::Answer { request, .. } = message {
                answered.insert(request);
            }
        }
        let (sender, receiver) = std::sync::mpsc::channel();
        self.read(&move |message| _ = sender.send(message)).await?;
        let (mut spent, mut wants_slot) = (None, false);
        for message in receiver.try_iter() {
            match &message {
                FromBranch::Spent { .. } => spent = Some(message),
                FromBranch::Asks { question: it, .. }
                    if self.questions.contains(&it.request_id)
                        && !answered.contains(&it.request_id) =>
                {
                    forward(message)
                }
                FromBranch::WantsSlot => wants_slot = true,
                _ => {}
            }
        }
        spent.into_iter().chain(wants_slot.then_some(FromBranch::WantsSlot)).for_each(forward);
        Ok(())
    }

    /// Ends the dispatch at once.
    pub async fn close(&mut self, forward: &Forward) -> Result<()> {
        if let Some((model, total)) = self.mailbox.close().await? {
            forward(FromBranch::Spent { model, total });
        }
        self.end_turn(forward);
        Ok(())
    }

    /// Puts the branch, which has ended, into its directory. If it has left only its changes, they are
    /// unpacked when it goes on.
    pub async fn bring_home(&self) -> Result<()> {
        let Mailbox { store, parcels, is_whole, .. } = &self.mailbox;
        let start = match parcels.is_empty() || *is_whole {
            true => Vec::new(),
            false => self.mailbox.dispatch().await?.start,
        };
        let parcels: Vec<_> = start.into_iter().chain(parcels.iter().cloned()).collect();
        let (store, layout, is_whole) = (store.clone(), self.layout.clone(), *is_whole);
        let fetch = move || {
            if is_whole && parcels.is_empty() {
                remove_tree(layout.root())?;
            } else if !parcels.is_empty() {
                create_private(layout.root())?;
                forget_parcels(&layout)?;
                match is_whole {
                    true => {
                        let parcels = parcels.iter().map(|it| store.download(it));
                        unpack_execution(&layout, parcels, || anyhow::bail!("it is not whole"))?
                    }
                    false => {
                        save_parcels(&store, &parcels, &layout)?
                            .iter()
                            .try_for_each(fs::File::sync_data)?;
                        [&layout.parcels(), layout.root()].into_iter().try_for_each(sync_folder)?
                    }
                }
            }
            sync_names([layout.root()])?;
            DispatchRecord::remove(&layout)
        };
        blocking(fetch).await.context("Cannot fetch the branch from the store")
    }

    fn end_turn(&mut self, forward: &Forward) {
        self.writer = None;
        let withdrawn = std::mem::take(&mut self.questions).into_iter();
        withdrawn.for_each(|request| forward(FromBranch::Withdraws { request }));
        (0..std::mem::take(&mut self.slots)).for_each(|_| forward(FromBranch::ReturnsSlot));
    }

    /// They are only for watching, so a failure is none of the branch.
    async fn copy_records(&self, parcels: Vec<Stored>) {
        let (store, layout) = (self.mailbox.store.clone(), self.layout.clone());
        let copy = move || {
            create_private(layout.root())?;
            parcels.iter().try_for_each(|parcel| unpack_records(&layout, store.download(parcel)?))
        };
        if let Err(error) = blocking(copy).await {
            tracing::warn!("Cannot copy the records of {}: {error}", self.layout.root().display());
        }
    }
}

/// Puts them where the branch's next process looks for them. It blocks.
pub fn save_parcels(
    store: &Bucket,
    parcels: &[Stored],
    branch: &Layout,
) -> std::io::Result<Vec<fs::File>> {
    fs::create_dir_all(branch.parcels())?;
    let numbered = parcels.iter().enumerate();
    numbered
        .map(|(number, parcel)| store.save(parcel, &branch.parcels().join(number.to_string())))
        .collect()
}

pub fn open_store(runner: &JobRunner, url: &str) -> Result<Bucket> {
    let (env, teller) = (&runner.context.branches.env, runner.clone());
    Bucket::open_telling(url, env, runner.settings.wait_for_outage, move |line| {
        let runner = teller.clone();
        tokio::spawn(async move { runner.send(Message::Tell(line)).await });
    })
}

pub fn mailbox_of(record: &DispatchRecord, store: &Bucket) -> Result<Mailbox> {
    ensure!(
        record.ticket.version == VERSION,
        "Another release of Hankweave has sent {} to a worker. Resume the run with that one until the step has ended",
        record.directory.display()
    );
    Ok(Mailbox::new(store, record.ticket.clone()))
}
