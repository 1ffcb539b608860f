//! The workers, as one step of a run sees them: it sends them its branches, and says when none is there.

use std::fs::File;
use std::io::Seek;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};

use super::bucket::{Bucket, Stored};
use super::following::{self, Follower};
use super::mailbox::{Dispatch, End, Mailbox};
use super::records::{DispatchRecord, folder_in_store};
use super::shipment::Shipment;
use super::temporal::{Closed, POLL_TIMEOUT, Temporal, Ticket, is_refusal};
use crate::engine::{BranchEnd, BranchNumber, Lease};
use crate::hank::config::Queue;
use crate::protocol::Sha;
use crate::runtime::branches::messages::{FromBranch, Order, Report, ToBranch};
use crate::runtime::branches::order::Step;
use crate::runtime::branches::process::Channel;
use crate::runtime::branches::scheduler::MOST_RESTARTS;
use crate::runtime::branches::seeding::parcel_files;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::message::Message;
use crate::store::Layout;
use crate::store::parcel::{Base, Changes};
use crate::support::clock::{self, Instant};
use crate::support::text::{elapsed, shell_word};
use crate::workspace::checkpoint::check_for_secrets;

/// Between two looks into the store. The end of a branch is heard from Temporal at once.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_secs(3);
const LOSES_WORKERS: &str = "It has lost one worker after another. It may use up their memory";

pub struct Fleet {
    runner: JobRunner,
    step: Arc<Step>,
    queue: Queue,
    servers: OnceCell<Servers>,
    /// For the image that was sent last, and whether it was for orders with `inputs`.
    shipment: tokio::sync::Mutex<Option<((Sha, bool), Shipment)>>,
    last_publication: Mutex<Instant>,
    /// It is told once, however many branches meet it.
    last_refusal: Mutex<Option<String>>,
    /// Why no worker can be expected any more. Each branch that is waited for has a receiver.
    desertion: watch::Sender<Option<String>>,
}

struct Servers {
    temporal: Temporal,
    store: Bucket,
    /// The run's folder in the store.
    run: String,
}

impl Fleet {
    pub fn new(runner: &JobRunner, step: &Arc<Step>, queue: &Queue) -> Option<Arc<Self>> {
        let fleet = Arc::new(Self {
            runner: runner.clone(),
            step: step.clone(),
            queue: queue.clone(),
            servers: OnceCell::new(),
            shipment: Default::default(),
            last_publication: Instant::now().into(),
            last_refusal: Mutex::default(),
            desertion: Default::default(),
        });
        tokio::spawn(watch_workers(Arc::downgrade(&fleet)));
        Some(fleet)
    }

    /// Whether an earlier start has sent the branch, and not taken it back.
    pub fn has(&self, number: BranchNumber) -> bool {
        DispatchRecord::path(&self.layout(number)).exists()
    }

    /// Stands for the branch's process. After a fault the branch stays where it is, for a resume.
    pub async fn run(
        self: Arc<Self>,
        number: BranchNumber,
        order: Order,
        mut channel: Channel,
    ) -> Result<String> {
        let kill = channel.kill.clone();
        let end =
            match kill.run_until_cancelled(self.see_through(number, order, &mut channel)).await {
                Some(Ok(End::Died(how))) => return Ok(how),
                Some(Ok(End::Reported(report))) => report,
                None | Some(Ok(End::Parked)) => Report::of(BranchEnd::Stopped),
                Some(Err(error)) => {
                    Report::of(BranchEnd::Failed { error: format!("{error:#}"), is_general: true })
                }
            };
        (channel.forward)(FromBranch::Ended(end));
        Ok("Its worker stopped it.".into())
    }

    async fn see_through(
        &self,
        number: BranchNumber,
        mut order: Order,
        channel: &mut Channel,
    ) -> Result<End> {
        let (layout, stop) = (self.layout(number), &self.runner.stop.spending);
        loop {
            let opening = async {
                let servers = self.servers().await?;
                let (mailbox, is_new) = match DispatchRecord::of(&layout)? {
                    Some(record) => (following::mailbox_of(&record, &servers.store)?, false),
                    None => (self.dispatch(servers, number, &order).await?, true),
                };
                anyhow::Ok((servers, mailbox, is_new))
            };
            let Some(opened) = stop.run_until_cancelled(opening).await else {
                return Ok(End::Parked);
            };
            let (servers, mailbox, is_new) = opened?;
            let mut follower = Follower::new(mailbox, layout.clone());
            if !is_new {
                follower.catch_up(&channel.forward).await?;
                follower.mailbox.send(&ToBranch::Lease(order.lease)).await?;
            }
            let end =
                self.follow(servers, number, &mut follower, channel, &mut order.lease).await?;
            let Some(end) = end else { return Ok(End::Parked) };
            follower.bring_home().await?;
            if !matches!(end, End::Parked) {
                return Ok(end);
            }
        }
    }

    /// `None` if it is left to go on.
    async fn follow(
        &self,
        Servers { temporal, .. }: &Servers,
        number: BranchNumber,
        follower: &mut Follower,
        channel: &mut Channel,
        lease: &mut Lease,
    ) -> Result<Option<End>> {
        let (ticket, mut desertion) = (follower.mailbox.ticket.clone(), self.desertion.subscribe());
        let start = || Box::pin(self.keep_scheduled(temporal, &ticket));
        let (mut activity, mut refused_since) = (start(), None::<Instant>);
        loop {
            if let Some(end) = &follower.mailbox.end {
                return Ok(Some(end.clone()));
            }
            let (mut closed, mut fault) = (None, None);
            tokio::select! {
                Some(message) = channel.messages.recv() => {
                    if !self.pass_on(message, &mut follower.mailbox, lease).await? {
                        return Ok(None);
                    }
                }
                why = &mut activity => closed = Some(why),
                Ok(why) = async { desertion.wait_for(Option::is_some).await.map(|it| it.clone()) } => fault = why,
                () = clock::sleep(POLL_INTERVAL) => {}
            }
            let lost_before = follower.lost_workers;
            if follower.read(&channel.forward).await? {
                (*self.last_publication.lock(), refused_since) = (Instant::now(), None);
            }
            if follower.mailbox.end.is_some() {
                continue;
            } else if follower.lost_workers > lost_before.min(MOST_RESTARTS)
                && let Some(end) = self.worker_lost(number, follower, channel).await?
            {
                return Ok(Some(end));
            }
            if let Some(why) = closed {
                fault =
                    self.hear_refusal(why, *refused_since.get_or_insert_with(Instant::now)).await;
                activity = start();
            }
            if let Some(fault) = fault {
                if follower.mailbox.withdraw().await? {
                    follower.bring_home().await?;
                }
                bail!(fault);
            }
        }
    }

    /// Returns false if the branch is left to go on, and not told.
    async fn pass_on(
        &self,
        message: ToBranch,
        mailbox: &mut Mailbox,
        lease: &mut Lease,
    ) -> Result<bool> {
        if let ToBranch::Lease(new) = message {
            *lease = new;
        }
        let is_stop = matches!(message, ToBranch::Stop | ToBranch::Lease(Lease::Ended));
        if is_stop && self.runner.is_orphaned() {
            return Ok(false);
        } else if !(is_stop && mailbox.withdraw().await?) {
            mailbox.send(&message).await?;
        }
        Ok(true)
    }

    /// Ends the branch if it has lost too many.
    async fn worker_lost(
        &self,
        number: BranchNumber,
        follower: &mut Follower,
        channel: &mut Channel,
    ) -> Result<Option<End>> {
        if follower.lost_workers > MOST_RESTARTS {
            follower.close(&channel.forward).await?;
            let end = BranchEnd::Failed { error: LOSES_WORKERS.into(), is_general: false };
            return Ok(Some(End::Reported(Report::of(end))));
        }
        let name = self.step.name(number);
        self.tell(format!("branch {name} has lost its worker, and goes on at another")).await;
        Ok(None)
    }

    /// One worker may refuse what another will run once it has a slot. Returns `why` when that has been
    /// waited for long enough.
    async fn hear_refusal(&self, why: String, since: Instant) -> Option<String> {
        let patience = self.runner.settings.wait_for_outage;
        if self.last_refusal.lock().replace(why.clone()).as_ref() != Some(&why) {
            let limit = elapsed(patience.as_secs_f64());
            self.tell(format!("a branch is offered again for up to {limit}. {why}")).await;
        }
        (since.elapsed() >= patience).then_some(why)
    }

    /// Returns once the activity has closed, with what to say if the branch has not ended. An outage is
    /// for `watch_workers` to tell.
    async fn keep_scheduled(&self, temporal: &Temporal, ticket: &Ticket) -> String {
        loop {
            match temporal.run(ticket, self.queue.worker_timeout).await {
                Ok(Closed::Completed) => return "A worker has left no result in the store".into(),
                Ok(Closed::Failed(why)) => return why,
                Err(status) if is_refusal(&status) => {
                    clock::sleep(WATCH_INTERVAL).await;
                    return format!("Temporal refuses the branch: {}", status.message());
                }
                Ok(Closed::Expired) | Err(_) => clock::sleep(POLL_INTERVAL).await,
            }
        }
    }

    async fn dispatch(
        &self,
        servers: &Servers,
        number: BranchNumber,
        order: &Order,
    ) -> Result<Mailbox> {
        let (store, layout) = (servers.store.below(&servers.run), self.layout(number));
        let shipment = self.shipment(order, &store).await?;
        let directory = layout.root().strip_prefix(layout.top().root())?.to_owned();
        let (order, branch, path) = (order.clone(), layout.clone(), directory.clone());
        let pack = move |runner: &JobRunner| {
            let item_file = shipment.send_item_file(&runner.context.layout, &order, &store)?;
            let start =
                send_progress(&branch, &store).context("Cannot send what the branch has done")?;
            let nonce = uuid::Uuid::new_v4().to_string();
            anyhow::Ok(Dispatch { nonce, order, directory: path, shipment, item_file, start })
        };
        let mailbox =
            Mailbox::create(&servers.store, &servers.run, &self.runner.blocking(pack).await?)
                .await?;
        let (queue, store) = (self.queue.name.clone(), self.queue.store.clone());
        let record =
            DispatchRecord { queue, store, ticket: mailbox.ticket.clone(), directory, number };
        self.runner.blocking(move |_| record.write(&layout)).await.map(|()| mailbox)
    }

    async fn shipment(&self, order: &Order, store: &Bucket) -> Result<Shipment> {
        let (mut last, key) =
            (self.shipment.lock().await, (order.image.clone(), order.inputs.is_some()));
        if let Some((_, shipment)) = last.as_ref().filter(|(of, _)| *of == key) {
            return Ok(shipment.clone());
        }
        let (step, order, store) = (self.step.clone(), order.clone(), store.clone());
        let sent =
            self.runner.blocking(move |runner| Shipment::send(runner, &step, &order, &store));
        Ok(last.insert((key, sent.await?)).1.clone())
    }

    async fn servers(&self) -> Result<&Servers> {
        let began = Instant::now();
        let connect = || async {
            let (context, patience) = (&self.runner.context, self.runner.settings.wait_for_outage);
            let temporal = loop {
                match Temporal::connect(&self.queue.name, &context.branches.env).await {
                    Err(_) if began.elapsed() < patience => clock::sleep(WATCH_INTERVAL).await,
                    connected => break connected?,
                }
            };
            let run = folder_in_store(&self.queue, &context.layout.top())?;
            Ok(Servers {
                temporal,
                store: following::open_store(&self.runner, &self.queue.store)?,
                run,
            })
        };
        self.servers.get_or_try_init(connect).await
    }

    async fn tell(&self, line: String) {
        self.runner.send(Message::Tell(format!("Step {}: {line}", self.step.task.id))).await;
    }

    fn layout(&self, number: BranchNumber) -> Layout {
        self.step.layout(&self.runner.context.layout, number)
    }

    /// What keeps the waiting branches from being run, if anything does. `seen` is the newest sign of
    /// a worker by the server's clock, and when it was new by ours.
    async fn absence(&self, seen: &mut Option<(i64, Instant)>) -> Option<String> {
        let is_quiet = self.last_publication.lock().elapsed() >= WATCH_INTERVAL;
        let servers = self.servers.get().filter(|_| is_quiet && !self.desertion.is_closed())?;
        match servers.temporal.last_presence().await {
            Err(status) => {
                let address = &servers.temporal.address;
                return Some(format!(
                    "Temporal at {address} does not answer: {}.",
                    status.message()
                ));
            }
            Ok(Some(second)) if seen.is_none_or(|(last, _)| last != second) => {
                *seen = Some((second, Instant::now()))
            }
            Ok(Some(_)) => {}
            Ok(None) => *seen = None,
        }
        let (name, store) = (shell_word(&self.queue.name), shell_word(&self.queue.store));
        seen.is_none_or(|(_, at)| at.elapsed() > POLL_TIMEOUT * 3 / 2).then(|| {
            format!("No worker is on the queue {name}. Start one with: hankweave worker --queue {name} --store {store}")
        })
    }
}

/// Says when no worker can be reached, and gives up after `waitForOutageSeconds`.
async fn watch_workers(fleet: Weak<Fleet>) {
    let (mut seen, mut absent_since) = (None, None);
    loop {
        clock::sleep(WATCH_INTERVAL).await;
        let Some(fleet) = fleet.upgrade() else { return };
        let patience = fleet.runner.settings.wait_for_outage;
        match (fleet.absence(&mut seen).await, absent_since) {
            (None, _) => absent_since = None,
            (Some(why), None) => {
                fleet
                    .tell(format!("waiting for up to {}. {why}", elapsed(patience.as_secs_f64())))
                    .await;
                absent_since = Some(Instant::now());
            }
            (Some(why), Some(since)) if since.elapsed() >= patience => {
                _ = fleet.desertion.send_replace(Some(why))
            }
            (Some(_), Some(_)) => {}
        }
    }
}

/// What a branch has done in earlier runs, here or on a worker. It blocks.
fn send_progress(branch: &Layout, store: &Bucket) -> Result<Vec<Stored>> {
    let mut parcels =
        parcel_files(branch)?.iter().map(File::open).collect::<Result<Vec<_>, _>>()?;
    if parcels.is_empty() && branch.facts().exists() {
        let mut file = tempfile::tempfile_in(branch.root())?;
        Changes::since(Base::Nothing, branch, branch.root())?
            .write(&mut file, check_for_secrets)?;
        file.rewind()?;
        parcels.push(file);
    }
    parcels.iter_mut().map(|parcel| store.upload(parcel, 0)).collect()
}
