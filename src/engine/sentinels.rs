//! The steps that an attempt takes for its sentinels. They load before its agent and end with it.

use std::time::Duration;

use super::active_attempt::{ActiveAttempt, Interrupt, PendingEnd, Stage};
use super::fact::AttemptStep;
use super::{Drain, Engine, Job, SentinelsRefused};
use crate::protocol::{CodonStatus, SentinelState, UnloadReason};

impl Engine {
    pub(super) fn load_sentinels(
        &mut self,
        active: Box<ActiveAttempt>,
        rig_took: Option<Duration>,
    ) {
        self.record_step(active.id, AttemptStep::Starting);
        if !self.options.sentinels || active.task.codon.sentinels.is_empty() {
            return self.save_rig_checkpoint(active, rig_took);
        }
        self.start_job(Job::LoadSentinels(active.task.clone()));
        self.wait_in(active, Stage::LoadingSentinels { rig_took });
    }

    pub(super) fn drain_sentinels(&mut self, active: Box<ActiveAttempt>, pending_end: PendingEnd) {
        let attempt = &self.history[active.id];
        let count = attempt.sentinels.len();
        if count == 0 || attempt.status != CodonStatus::Running {
            return self.save_final_checkpoint(active, pending_end);
        }
        self.record_step(active.id, AttemptStep::DrainingSentinels);
        self.info(format!("Completing work for {count} sentinel(s)..."));
        self.start_job(Job::DrainSentinels(self.drain(&active)));
        self.wait_in(active, Stage::DrainingSentinels(pending_end));
    }

    pub(super) fn unload_sentinels(&mut self, active: Box<ActiveAttempt>, pending_end: PendingEnd) {
        if self.history[active.id].sentinels.is_empty() {
            return self.after_attempt(&active, pending_end);
        }
        let reason = if self.shutdown.is_some() {
            UnloadReason::Shutdown
        } else {
            UnloadReason::CodonComplete
        };
        self.start_job(Job::UnloadSentinels(self.drain(&active), reason));
        self.wait_in(active, Stage::UnloadingSentinels(pending_end));
    }

    pub(super) fn sentinel_job_done(
        &mut self,
        active: Box<ActiveAttempt>,
        stage: Stage,
        result: Result<Vec<SentinelState>, SentinelsRefused>,
    ) {
        let states = match result {
            Ok(states) => states,
            Err(_) if active.interrupt.is_some() => return self.end_before_launch(active),
            Err(refused) => return self.sentinels_refused(active, refused),
        };
        if let Stage::DrainingSentinels(_) = stage {
            self.info(format!("Sentinel work completed ({} sentinel(s))", states.len()));
        }
        if !states.is_empty() {
            self.record_step(active.id, AttemptStep::Sentinels(states));
        }
        match stage {
            Stage::LoadingSentinels { rig_took } => self.save_rig_checkpoint(active, rig_took),
            Stage::DrainingSentinels(pending_end) => {
                self.save_final_checkpoint(active, pending_end)
            }
            Stage::UnloadingSentinels(pending_end) => self.after_attempt(&active, pending_end),
            _ => unreachable!("no sentinel job was running"),
        }
    }

    fn drain(&self, active: &ActiveAttempt) -> Drain {
        let hurried =
            self.shutdown.is_some() || matches!(active.interrupt, Some(Interrupt::ForceStop(_)));
        if hurried { Drain::Hurried } else { Drain::Full }
    }
}
