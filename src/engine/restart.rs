//! Decides which files a restarted codon begins with, and what the workspace needs before each job.
//!
//! A conversation and its files belong together. Either both go on, or both start anew.

use std::collections::HashSet;
use std::path::Path;

use super::active_attempt::{Stage, StartMode};
use super::attempt::Attempt;
use super::basis::Difference;
use super::fact::{AttemptId, Cursor, Destination, Fact, ImageCause, Service, WorkspaceFact};
use super::history::Run;
use super::images::{Images, RewindPlan};
use super::route::Order;
use super::{Activity, Engine, Job, Task};
use crate::hank::plan::RigAction;
use crate::protocol::Sha;
use crate::support::shell::launches_only;

/// What the runtime does before a job, in this order. If that fails, the run stops.
#[derive(Debug, Default)]
pub struct Preparation {
    /// An image to take, with the index that it will have.
    pub image: Option<(usize, ImageCause)>,
    pub rewind_plan: Option<RewindPlan>,
    /// Oldest first. Those that do not run are started again.
    pub services: Vec<NeededService>,
    /// The job may empty the workspace by design.
    pub archives: bool,
}

#[derive(Debug)]
pub struct NeededService {
    pub service: Service,
    /// Of the codon whose rig started it. `None` if the hank no longer has that codon.
    pub task: Option<Task>,
    pub listens: bool,
}

impl Engine {
    pub fn images(&self) -> &Images {
        &self.history.images
    }

    /// What the workspace needs before `job`, which the engine has just started.
    pub fn preparation(&self, job: &Job) -> Preparation {
        if self.options.replay {
            return Preparation::default();
        }
        let running = match job {
            Job::Agent(job) => Some(&job.task),
            Job::Branches(job) => Some(&job.task),
            Job::Decide(task, _)
            | Job::Rig(task)
            | Job::Command(task, _)
            | Job::Verify(task)
            | Job::CheckLoop(task, _) => Some(task),
            Job::Deliver(job) if self.options.has_output_directory => {
                let undelivered = job
                    .attempts
                    .iter()
                    .filter(|outputs| outputs.is_in_workspace && !outputs.was_delivered);
                undelivered
                    .map(|outputs| &outputs.task)
                    .rfind(|task| task.codon.has_output_commands())
            }
            _ => None,
        };
        let rewind_plan = self.reset_before(job);
        let services = rewind_plan.as_ref().map_or(&*self.images().services, |it| &it.services);
        let needed = |task: &Task| services.iter().map(|it| self.needed(it, &task.log)).collect();
        Preparation {
            image: self.image_before(job).map(|cause| (self.images().count(), cause)),
            services: running.map(needed).unwrap_or_default(),
            rewind_plan,
            archives: matches!(job, Job::Archive(_)),
        }
    }

    /// The image that is due because the engine waits for a command, or has ended its run in order.
    pub fn due_idle_image(&self) -> Option<ImageCause> {
        // Until the start, the open run is that of a process which was killed.
        let is_ours = |run: &Run| run.pid == self.options.pid && run.started >= self.started;
        let while_idle = match self.activity {
            Activity::Idle { .. } => {
                self.shutdown.is_none() && self.history.current_run().is_some_and(is_ours)
            }
            Activity::Exited => !self.accepts_clients(),
            _ => false,
        };
        (while_idle && !self.options.replay && self.images().idle_image().is_none())
            .then(|| ImageCause { at: self.point_of_files(), ..ImageCause::idle() })
    }

    /// The newest checkpoint, if the execution has no image. Only that can then tell whether the
    /// workspace was emptied. `None` if a rollback is about to restore files anyway.
    pub fn checkpoint_without_image(&self) -> Option<&Sha> {
        let rolls_back = self.options.rollback.is_some()
            || self.history.pending_rollback.is_some()
            || matches!(self.rerun_point(), Ok(Some(_)));
        let newest = &self.history[self.files_head().filter(|_| !rolls_back)?];
        match self.history.position.cursor {
            _ if self.images().count() > 0 => None,
            Cursor::Prepared(_) => newest.rig_checkpoint.as_ref(),
            _ => newest.tip.as_ref(),
        }
    }

    /// Where a start must roll back to, however the newest attempt ended: its files are gone, or
    /// its rig has been edited since it ran.
    pub(super) fn forced_restart(&self) -> Result<Option<Cursor>, &'static str> {
        let (images, cursor) = (self.images(), self.history.position.cursor);
        let origin = self.files_head().map_or(cursor, |head| images.origin(head).before_rig);
        let has_stale_rig = matches!(cursor, Cursor::Prepared(id) if self.has_edited_rig(id));
        let has_image = images.rewind_plan(&Destination::Checkpoint(origin)).is_some();
        match (images.is_lost || has_stale_rig, has_image) {
            (true, true) => Ok(Some(self.after_reusable_rig(origin))),
            (_, false) if images.is_lost => {
                Err("The workspace (agentRoot) has been emptied, and no image holds its files. \
                 --rollback last-success restores the checkpointed ones; --start-new begins again")
            }
            _ => Ok(None),
        }
    }

    /// Just before the codon that follows the newest attempt that is done.
    pub(super) fn restart_point(&self) -> Cursor {
        match self.point_after_last(Attempt::is_done) {
            after @ Cursor::After(_) => self.after_reusable_rig(after),
            first => first,
        }
    }

    /// The point after the newest attempt for which `is_wanted` holds. With none, the first codon
    /// again.
    pub(super) fn point_after_last(&self, is_wanted: fn(&Attempt) -> bool) -> Cursor {
        if let Some(attempt) = self.history.line().find(|attempt| is_wanted(attempt)) {
            return Cursor::After(attempt.id);
        }
        // With no image, the rig has no fingerprint of its own.
        let is_reusable = |first: &&Attempt| {
            first.rig_checkpoint.is_some()
                && self.images().rig_of(first.id).is_none()
                && self.route.find(first.slot()).is_some_and(|place| {
                    place.order() == Order::FIRST && self.has_same_inputs(first, place.codon)
                })
        };
        let first = self.history.line().last().filter(is_reusable);
        first.map_or_else(
            || self.after_reusable_rig(Cursor::Beginning),
            |it| Cursor::Prepared(it.id),
        )
    }

    /// The point after the rig of the codon that follows `cursor`, if that rig finished there and
    /// has not been edited. Otherwise `cursor`.
    pub(super) fn after_reusable_rig(&self, cursor: Cursor) -> Cursor {
        let Some(next) = self.route.next_from(cursor, &self.history) else { return cursor };
        let later = self.history.line_from(self.files_head());
        let rigged = (later.take_while(|attempt| Some(attempt.id) != cursor.attempt()))
            .filter(|attempt| attempt.slot().is(&next) && attempt.rig_checkpoint.is_some())
            .filter(|it| self.images().origin(it.id).before_rig.attempt() == cursor.attempt())
            .find_map(|attempt| self.images().rig_of(attempt.id));
        match rigged {
            Some((ran, _)) if !self.has_edited_rig(ran) => Cursor::Prepared(ran),
            _ => cursor,
        }
    }

    /// Whether the attempt that is about to open takes over the conversation and files of `earlier`.
    pub(super) fn resumes_conversation(&self, start_mode: StartMode, earlier: AttemptId) -> bool {
        match start_mode {
            StartMode::Resuming(_) => true,
            // Only the failed branches run again, unless it was their result that failed its checks.
            StartMode::RetryOf(_) if self.history[earlier].progress.branches.is_some() => {
                let attempt = &self.history[earlier];
                attempt.progress.answer.is_none()
                    && attempt.ending().is_some_and(|ending| ending.keeps_work)
            }
            // A recording or a script has a part of its own for each try.
            StartMode::RetryOf(_) if self.options.replay || self.options.scripted => false,
            StartMode::RetryOf(_) => {
                self.history[earlier].ending().is_some_and(|ending| ending.keeps_work)
                    && self.history.conversation(earlier).is_some()
            }
            _ => false,
        }
    }

    /// Format 1 recorded no services. Its rigs are assumed to have left one for each command that
    /// has a `&` and no `wait`.
    pub(super) fn assume_services(&mut self) {
        let images = self.images();
        let has_no_image = |head: &AttemptId| {
            images.rewind_plan(&Destination::Checkpoint(images.origin(*head).before_rig)).is_none()
        };
        let line = self.history.line_from(self.files_head().filter(has_no_image));
        let (mut seen, mut services) = (HashSet::new(), Vec::new());
        for attempt in
            line.filter(|it| it.rig_checkpoint.is_some() && seen.insert(&it.slot().codon))
        {
            let rig = self.route.find(attempt.slot()).map_or(&[][..], |place| &place.codon.rig);
            for (index, step) in rig.iter().enumerate().rev() {
                if let RigAction::Command(command) = &step.action
                    && launches_only(&command.run).is_some()
                    && !command.run.split([' ', ';', '\n']).any(|word| word == "wait")
                {
                    services.push(Service::new(attempt.codon_id(), index, &command.run, 1));
                }
            }
        }
        for service in services.into_iter().rev() {
            self.record(Fact::Workspace(WorkspaceFact::ServiceStarted(service)));
        }
    }

    /// A change to the data or to a variable counts as an edit, since a rig reads both.
    fn has_edited_rig(&self, attempt: AttemptId) -> bool {
        let place = self.route.find(self.history[attempt].slot());
        self.images().rig_of(attempt).is_some_and(|(ran, fingerprint)| {
            place.is_none_or(|place| {
                let difference = self.difference(&self.history[ran], place.codon);
                place.codon.rig_fingerprint != fingerprint
                    || matches!(
                        difference,
                        Some(Difference::Data | Difference::Variable(_) | Difference::Conditions)
                    )
            })
        })
    }

    fn image_before(&self, job: &Job) -> Option<ImageCause> {
        if let Activity::Attempt(active) = &self.activity
            && let Stage::RigCheckpoint { .. } = active.stage
        {
            let rig = Some(active.task.codon.rig_fingerprint.clone());
            return Some(ImageCause {
                at: Some(Cursor::Prepared(active.id)),
                rig,
                while_idle: false,
            });
        }
        // A person who is asked for approval may edit a file first.
        let while_idle = matches!(job, Job::Approve(_));
        let is_due = while_idle
            || matches!(job, Job::SaveRecovery { .. })
            || self.images().unimaged.is_some()
            || self.images().idle_image().is_some();
        is_due.then(|| ImageCause { at: self.point_of_files(), rig: None, while_idle })
    }

    /// The point that the files in the workspace now stand for, between steps.
    fn point_of_files(&self) -> Option<Cursor> {
        let images = self.images();
        // Format 1 took no images, so there an attempt without one may still have changed files.
        let is_unimaged_idle = images.count() > 0 || matches!(self.activity, Activity::Attempt(_));
        let unimaged = images.unimaged.filter(|_| is_unimaged_idle);
        let is_in_between = images.is_lost || self.history.pending_rollback.is_some();
        (!is_in_between).then(|| unimaged.unwrap_or(self.history.position.cursor))
    }

    /// A retry or a redo goes back to the files that the first try found.
    fn reset_before(&self, job: &Job) -> Option<RewindPlan> {
        let head = self.history.position.head.filter(|_| self.images().is_dirty)?;
        let origin = self.images().origin(head);
        self.images().rewind_plan(&Destination::Checkpoint(match job {
            Job::Rig(_) => origin.before_rig,
            Job::Agent(_) | Job::Command(..) | Job::Branches(_) => origin.before_agent,
            _ => return None,
        }))
    }

    fn needed(&self, service: &Service, log: &Path) -> NeededService {
        let task = self.route.named(&service.codon).map(|slot| self.task_at(&slot, log.to_owned()));
        NeededService {
            service: service.clone(),
            task,
            listens: self.images().listening.contains(service),
        }
    }
}
