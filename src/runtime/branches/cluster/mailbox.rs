//! One dispatch of a branch, in the store: its order, and a numbered list in each direction.
//!
//! Only one writer gets each number. A worker takes a branch over by writing the next publication, so
//! the one before it finds its next number taken, and knows that it has been replaced.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, Stored};
use super::shipment::Shipment;
use super::temporal::Ticket;
use crate::engine::{BranchEnd, Spent};
use crate::runtime::branches::messages::{FromBranch, Order, Report, ToBranch, VERSION};
use crate::support::digest::sha256;
use crate::support::secrets;

const ORDER: &str = "order";
/// A branch in a long tool call publishes nothing, so its worker looks this often whether it still has it.
pub const CLAIM_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// All that a worker needs in order to run a branch.
#[derive(Serialize, Deserialize)]
pub struct Dispatch {
    /// Makes each dispatch's id its own.
    pub nonce: String,
    pub order: Order,
    /// The branch's directory, from that of the whole run.
    pub directory: PathBuf,
    pub shipment: Shipment,
    /// Its item's file, if the shipment lacks that.
    pub item_file: Option<Stored>,
    /// What it has done so far.
    pub start: Vec<Stored>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Publication {
    /// Unique to a worker's turn with the branch, or to a parent that ends it.
    pub writer: String,
    pub messages: Vec<FromBranch>,
    pub parcels: Vec<Stored>,
    /// Its parcels take the place of all before them. With none, the branch is to start anew.
    pub is_whole: bool,
    /// Its writer leaves the branch to another, in good order.
    pub hands_over: bool,
    /// Nothing follows one that has it.
    pub end: Option<End>,
}

impl Publication {
    fn stopped() -> Self {
        let end = Some(End::Reported(Report::of(BranchEnd::Stopped)));
        Self { writer: "parent".into(), end, ..Self::default() }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub enum End {
    Reported(Report),
    /// Its process ended without a report, in this way.
    Died(String),
    /// It had waited too long for its parent, and has given up its slot.
    Parked,
}

/// How far the publications have been read.
pub struct Mailbox {
    pub ticket: Ticket,
    /// The run's folder, which has the parcels' chunks.
    pub store: Bucket,
    folder: Bucket,
    /// How many of each have been read or written.
    publications: u64,
    messages: u64,
    /// Those that the publications so far amount to.
    pub parcels: Vec<Stored>,
    /// Whether those make up all of the branch, without [`Dispatch::start`].
    pub is_whole: bool,
    pub end: Option<End>,
}

impl Mailbox {
    /// `store` is the top of the store.
    pub fn new(store: &Bucket, ticket: Ticket) -> Self {
        let store = store.below(&ticket.run);
        let folder = store.below(&ticket.dispatch);
        let (publications, messages, parcels, is_whole, end) = Default::default();
        Self { ticket, store, folder, publications, messages, parcels, is_whole, end }
    }

    /// A dispatch is named by its hash, so its ticket vouches for it, and it for all that it names.
    pub async fn create(store: &Bucket, run: &str, dispatch: &Dispatch) -> Result<Self> {
        let bytes = serde_json::to_vec(dispatch)?;
        std::io::Write::write_all(&mut secrets::search(), &bytes).context(
            "Cannot send the branch's steps and item. Give the workers the secret as a variable",
        )?;
        let ticket = Ticket { version: VERSION, run: run.into(), dispatch: id_of(&bytes) };
        let mailbox = Self::new(store, ticket);
        mailbox.folder.create(ORDER, bytes).await.map(|_| mailbox)
    }

    pub async fn dispatch(&self) -> Result<Dispatch> {
        let bytes = self.folder.get(ORDER).await?.with_context(|| {
            let store = self.store.url();
            format!("The branch is not in the store {store}. Its run has another --store, or was deleted")
        })?;
        ensure!(
            id_of(&bytes) == self.ticket.dispatch,
            "The branch's order in the store is damaged"
        );
        Ok(serde_json::from_slice(&bytes)?)
    }

    pub fn publications(&self) -> u64 {
        self.publications
    }

    pub async fn next_publication(&mut self) -> Result<Option<Publication>> {
        if self.end.is_some() {
            return Ok(None);
        }
        let found = self.read(&publication_name(self.publications)).await?;
        found.iter().for_each(|publication| self.note(publication));
        Ok(found)
    }

    /// Returns false if someone else has published since this mailbox last read or wrote.
    pub async fn publish(&mut self, publication: &Publication) -> Result<bool> {
        let name = publication_name(self.publications);
        let is_ours = self.folder.create(&name, serde_json::to_vec(publication)?).await?;
        if is_ours {
            self.note(publication);
        }
        Ok(is_ours)
    }

    /// Whether `publish` would return false.
    pub async fn is_overtaken(&self) -> Result<bool> {
        self.folder.has(&publication_name(self.publications)).await
    }

    pub async fn is_deleted(&self) -> Result<bool> {
        Ok(!self.folder.has(ORDER).await?)
    }

    /// Ends the dispatch if no worker has taken it, and returns whether it has.
    pub async fn withdraw(&mut self) -> Result<bool> {
        Ok(self.publications == 0 && self.publish(&Publication::stopped()).await?)
    }

    /// Ends the dispatch at once, whatever has become of its worker. Returns the last report of what it
    /// has spent among those that were not read before.
    pub async fn close(&mut self) -> Result<Option<(String, Spent)>> {
        let mut spent = None;
        while self.end.is_none() {
            let Some(publication) = self.next_publication().await? else {
                self.publish(&Publication::stopped()).await?;
                continue;
            };
            for message in publication.messages {
                if let FromBranch::Spent { model, total } = message {
                    spent = Some((model, total));
                }
            }
        }
        Ok(spent)
    }

    pub async fn next_message(&mut self) -> Result<Option<ToBranch>> {
        let found = self.read(&message_name(self.messages)).await?;
        self.messages += u64::from(found.is_some());
        Ok(found)
    }

    pub async fn send(&mut self, message: &ToBranch) -> Result<()> {
        let bytes = secrets::mask_json(serde_json::to_string(message)?).into_bytes();
        loop {
            let was_free = self.folder.create(&message_name(self.messages), bytes.clone()).await?;
            self.messages += 1;
            if was_free {
                return Ok(());
            }
        }
    }

    fn note(&mut self, publication: &Publication) {
        if publication.is_whole {
            (self.parcels, self.is_whole) = (Vec::new(), true);
        }
        self.parcels.extend(publication.parcels.iter().cloned());
        self.end.clone_from(&publication.end);
        self.publications += 1;
    }

    async fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.folder.get(name).await?.map(|bytes| serde_json::from_slice(&bytes));
        parsed.transpose().with_context(|| format!("The branch's {name} in the store is damaged"))
    }
}

fn id_of(dispatch: &[u8]) -> String {
    sha256(dispatch)[..32].into()
}

fn publication_name(number: u64) -> String {
    format!("publication-{number}")
}

fn message_name(number: u64) -> String {
    format!("message-{number}")
}
