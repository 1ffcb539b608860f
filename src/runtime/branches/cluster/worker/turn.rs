//! One worker's turn with a branch: it claims the branch, runs its process, and stands between that and
//! the mailbox until the branch ends or goes to another.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::sync::mpsc;

use super::Worker;
use super::staging::Shared;
use crate::engine::{BranchEnd, Lease};
use crate::protocol::Time;
use crate::runtime::branches::cluster::bucket::Stored;
use crate::runtime::branches::cluster::mailbox::{
    CLAIM_CHECK_INTERVAL, Dispatch, End, Mailbox, Publication,
};
use crate::runtime::branches::cluster::temporal::Ticket;
use crate::runtime::branches::messages::{FromBranch, Report, ToBranch};
use crate::runtime::branches::process::{Heard, Process, converse};
use crate::store::{Layout, remove_tree};
use crate::support::blocking::blocking;
use crate::support::clock::{Instant, sleep_until};
use crate::support::secrets;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// While the branch waits for a lease.
const EAGER_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Within this time of a publication, looking for a successor would tell no more than that did.
const CLAIM_IS_FRESH: Duration = Duration::from_millis(100);
/// A parent that takes longer to answer may be gone, so the branch gives up its slot.
const PATIENCE_WITH_PARENT: Duration = Duration::from_secs(600);
const LONGEST_QUESTION: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Ended,
    HandedOver,
    Replaced,
}

/// Why the worker has asked the branch to stop.
#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    ForParent,
    ToDrain,
    ToPark,
}

struct Turn<'a> {
    worker: &'a Worker,
    mailbox: Mailbox,
    /// Unique, and so is each publication of this turn.
    writer: String,
    /// What is not published yet.
    next: Publication,
    /// It goes only with a parcel, so that the next worker never reports less.
    spent: Option<FromBranch>,
    report: Option<Report>,
    leaving: Option<Leaving>,
    /// Until when each question may stay open. `None` stands for a lease.
    awaited: HashMap<Option<String>, Instant>,
    next_claim_check: Instant,
    /// When the last publication was begun, by the wall clock, which also runs while it is frozen.
    published_at: Time,
}

/// Returns with none of the branch's processes or files left.
pub async fn take(worker: &Worker, ticket: Ticket) -> Result<Outcome> {
    let folder = worker.turns_folder.join(&ticket.dispatch[..12]);
    let mut turn = Turn {
        worker,
        mailbox: Mailbox::new(&worker.store, ticket),
        writer: uuid::Uuid::new_v4().to_string(),
        next: Publication::default(),
        spent: None,
        report: None,
        leaving: None,
        awaited: HashMap::new(),
        next_claim_check: Instant::now() + CLAIM_CHECK_INTERVAL,
        published_at: Time::now(),
    };
    let (notes, mut heard) = mpsc::unbounded_channel();
    let mut process = None;
    let work = turn.run(folder.clone(), notes, &mut heard, &mut process);
    let outcome = worker.abandoning.run_until_cancelled(work).await;
    process.inspect(Process::kill);
    while heard.recv().await.is_some() {}
    blocking(move || remove_tree(&folder)).await?;
    worker.cache.trim().await;
    outcome.unwrap_or(Ok(Outcome::HandedOver))
}

impl Turn<'_> {
    async fn run(
        &mut self,
        folder: PathBuf,
        notes: mpsc::UnboundedSender<Heard>,
        heard: &mut mpsc::UnboundedReceiver<Heard>,
        process: &mut Option<Process>,
    ) -> Result<Outcome> {
        let (worker, mut dispatch) = (self.worker, self.mailbox.dispatch().await?);
        let shared = Shared::fetch(worker, &self.mailbox.store, &dispatch.shipment).await?;
        if !self.claim().await? {
            return Ok(Outcome::Ended);
        }
        let messages = self.earlier_messages(&mut dispatch).await?;
        if self.leaving.is_some() {
            return self.finish(String::new()).await;
        }
        let verb = if self.mailbox.publications() > 1 { "Taking over" } else { "Running" };
        (worker.tell)(&format!("{verb} {}", dispatch.directory.display()));

        let start = if self.mailbox.is_whole { &[][..] } else { &dispatch.start };
        let progress = [start, &self.mailbox.parcels].concat();
        let (files, store, port) = (shared.clone(), self.mailbox.store.clone(), worker.port);
        let stage = move || {
            files.stage(&folder, &dispatch, &store, &progress, port).map(|it| (it, dispatch))
        };
        let (placement, Dispatch { order, shipment, .. }) = blocking(stage).await?;
        let (supervisor, env) = (worker.supervisor.clone(), worker.env.clone());
        let shares_data = order.inputs.is_none();
        let run =
            |channel| converse(supervisor, worker.cwd.clone(), env, placement, order, channel);
        let process = &*process.insert(Process::start(notes, |heard| heard, run));
        messages.into_iter().for_each(|message| process.send(message));

        let attended = self.attend(process, heard).await;
        let changed = if shares_data { worker.cache.check(&shared.data).await } else { None };
        let Some(how) = attended? else { return Ok(Outcome::Replaced) };
        if let Some(path) = changed {
            let name = path.strip_prefix(&shipment.data_folder.0).unwrap_or(&path);
            let error = format!(
                "A branch changed {}. The data is read-only, so no branch that may have read it counts. \
                 With \"inputs\" or --sandbox, a branch cannot reach the others' data",
                Path::new(Layout::DATA_LINK).join(name).display()
            );
            self.report = Some(Report::of(BranchEnd::Failed { error, is_general: false }));
            // Its next try must start anew, and not from what it has read.
            self.next = Publication { is_whole: true, ..Publication::default() };
        }
        self.finish(how).await
    }

    /// Returns false if the branch has ended.
    async fn claim(&mut self) -> Result<bool> {
        loop {
            while self.mailbox.next_publication().await?.is_some() {}
            if self.mailbox.end.is_some() {
                return Ok(false);
            } else if self.publish().await? {
                return Ok(true);
            }
        }
    }

    /// Those that still hold. The others were for an earlier process.
    async fn earlier_messages(&mut self, dispatch: &mut Dispatch) -> Result<Vec<ToBranch>> {
        let mut messages = Vec::new();
        while let Some(message) = self.mailbox.next_message().await? {
            match message {
                ToBranch::Stop | ToBranch::Lease(Lease::Ended) => {
                    self.leaving = Some(Leaving::ForParent)
                }
                ToBranch::Lease(lease) => dispatch.order.lease = lease,
                ToBranch::Say(_) => messages.push(message),
                _ => {}
            }
        }
        Ok(messages)
    }

    /// Returns how the process has ended, or `None` if another has the branch.
    async fn attend(
        &mut self,
        process: &Process,
        heard: &mut mpsc::UnboundedReceiver<Heard>,
    ) -> Result<Option<String>> {
        let (mut last_poll, mut is_hurried) = (Instant::now(), false);
        loop {
            let interval =
                if self.awaited.contains_key(&None) { EAGER_POLL_INTERVAL } else { POLL_INTERVAL };
            let park_at = self.awaited.values().min().copied();
            let is_ours = tokio::select! {
                Some(note) = heard.recv() => match note {
                    Heard::Message(message) => self.hear(message, process).await?,
                    Heard::Exited(how) => return Ok(Some(how)),
                },
                () = sleep_until(last_poll + interval) => {
                    let is_ours = self.deliver(process).await?;
                    last_poll = Instant::now();
                    is_ours
                }
                () = self.worker.draining.cancelled(), if self.leaving.is_none() => self.leave(Leaving::ToDrain, process),
                () = sleep_until(park_at.unwrap_or(last_poll)), if park_at.is_some() && self.leaving.is_none() => {
                    self.leave(Leaving::ToPark, process)
                }
                () = self.worker.hurrying.cancelled(), if !is_hurried => {
                    is_hurried = true;
                    process.send(ToBranch::Stop);
                    true
                }
            };
            if !is_ours {
                (self.worker.tell)("A branch has been taken over or called back, and stops here.");
                return Ok(None);
            }
        }
    }

    /// With no lease it ends what is paid for, and then stops. An open question would hold that up.
    fn leave(&mut self, why: Leaving, process: &Process) -> bool {
        self.leaving = Some(why);
        let is_asking = self.awaited.keys().any(Option::is_some);
        process.send(if is_asking { ToBranch::Stop } else { ToBranch::Lease(Lease::Ended) });
        true
    }

    /// Returns false if another has the branch, as the next two do.
    async fn hear(&mut self, message: FromBranch, process: &Process) -> Result<bool> {
        let in_time =
            |limit: Duration| Instant::now() + limit.min(LONGEST_QUESTION) + PATIENCE_WITH_PARENT;
        match message {
            FromBranch::Spent { .. } => self.spent = Some(message),
            FromBranch::Ended(report) => self.report = Some(report),
            FromBranch::Publish { parcels, .. } if parcels.is_empty() => {
                let is_recent = Time::now().since(self.published_at) < CLAIM_IS_FRESH;
                let is_ours = is_recent || !self.mailbox.is_overtaken().await?;
                is_ours.then(|| process.send(ToBranch::Published));
                return Ok(is_ours);
            }
            FromBranch::Publish { parcels, is_whole } => {
                let store = self.mailbox.store.clone();
                let upload = move |path: PathBuf| {
                    let stored = store.upload(&mut File::open(&path)?, Stored::HEAD_BYTES)?;
                    std::fs::remove_file(path).map(|()| stored).map_err(anyhow::Error::from)
                };
                self.next.parcels =
                    blocking(move || parcels.into_iter().map(upload).collect::<Result<_>>())
                        .await?;
                self.next.messages.extend(self.spent.take());
                self.next.is_whole = is_whole;
                // The last one goes with the end.
                if !is_whole {
                    let is_ours = self.publish().await?;
                    is_ours.then(|| process.send(ToBranch::Published));
                    return Ok(is_ours);
                }
            }
            _ => {
                match &message {
                    FromBranch::WantsLease => {
                        _ = self.awaited.insert(None, in_time(Duration::ZERO))
                    }
                    FromBranch::Asks { question, limit, .. } => {
                        self.awaited.insert(Some(question.request_id.clone()), in_time(*limit));
                    }
                    FromBranch::Withdraws { request } => {
                        _ = self.awaited.remove(&Some(request.clone()))
                    }
                    _ => {}
                }
                self.next.messages.push(message);
                return self.publish().await;
            }
        }
        Ok(true)
    }

    /// Passes on the parent's new messages. A lease or an answer may be meant for a successor.
    async fn deliver(&mut self, process: &Process) -> Result<bool> {
        while let Some(message) = self.mailbox.next_message().await? {
            if self.mailbox.is_overtaken().await? {
                return Ok(false);
            }
            match &message {
                ToBranch::Stop | ToBranch::Lease(Lease::Ended) => {
                    self.leaving = Some(Leaving::ForParent)
                }
                ToBranch::Lease(_) => _ = self.awaited.remove(&None),
                ToBranch::Answer { request, .. } => _ = self.awaited.remove(&Some(request.clone())),
                ToBranch::Published => continue,
                _ => {}
            }
            process.send(message);
        }
        if Instant::now() < self.next_claim_check {
            return Ok(true);
        }
        self.next_claim_check = Instant::now() + CLAIM_CHECK_INTERVAL;
        if self.mailbox.is_deleted().await? {
            bail!("Its run was deleted");
        }
        Ok(!self.mailbox.is_overtaken().await?)
    }

    async fn publish(&mut self) -> Result<bool> {
        let publication =
            Publication { writer: self.writer.clone(), ..std::mem::take(&mut self.next) };
        self.published_at = Time::now();
        self.mailbox.publish(&publication).await
    }

    /// `how` is how the process has ended.
    async fn finish(&mut self, how: String) -> Result<Outcome> {
        let on_worker = |text: &str| {
            format!("On worker {}: {}", self.worker.temporal.identity(), secrets::mask(text))
        };
        let report = self.report.take().filter(|it| it.end != BranchEnd::Stopped);
        self.next.end = match (report, self.leaving) {
            (Some(mut report), _) => {
                if let BranchEnd::Failed { error, is_general: true } = &mut report.end {
                    *error = on_worker(error);
                }
                Some(End::Reported(report))
            }
            (None, Some(Leaving::ForParent)) => Some(End::Reported(Report::of(BranchEnd::Stopped))),
            (None, Some(Leaving::ToPark)) => Some(End::Parked),
            (None, Some(Leaving::ToDrain)) => None,
            (None, None) => {
                (self.worker.tell)(&format!("A branch has ended with no report. {how}"));
                Some(End::Died(on_worker(&how)))
            }
        };
        let outcome = if self.next.end.is_some() { Outcome::Ended } else { Outcome::HandedOver };
        self.next.hands_over = outcome == Outcome::HandedOver;
        self.next.messages.extend(self.spent.take());
        Ok(if self.publish().await? { outcome } else { Outcome::Replaced })
    }
}
