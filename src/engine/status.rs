//! What only the running engine knows: snapshots, the answer to `plan.status`, and the live part
//! of a view.

use std::collections::HashMap;
use std::time::Duration;

use super::active_attempt::Stage;
use super::attempt::Attempt;
use super::{Activity, Effect, Engine, projection};
use crate::hank::plan::{Codon, Item, Loop, Pool, Termination};
use crate::protocol::{
    CodonId, CodonState, Consumption, EventBody, ItemId, Live, Phase, PlanRow, PlanStatus, Request,
};

/// Each codon's newest attempt; in a loop, only those of the loop's newest iteration.
type Newest<'a> = HashMap<&'a ItemId, &'a Attempt>;
/// The newest iteration of each loop that has begun.
type Iterations<'a> = HashMap<&'a ItemId, u32>;

impl Engine {
    pub fn live(&self) -> Live {
        let waits_until = match &self.activity {
            Activity::RetryWait { until, .. } => Some(*until),
            Activity::Attempt(active) if matches!(active.stage, Stage::AwaitingQuota) => {
                self.history[active.id].progress.quota_wait.as_ref().map(|wait| wait.until)
            }
            _ => None,
        };
        Live {
            phase: self.phase(),
            wait_seconds: waits_until.map(|until| until.since(self.now).as_secs_f64()),
            targets: self.targets(),
            items: self.plan_rows(),
        }
    }

    fn plan_rows(&self) -> Vec<PlanRow> {
        let (mut newest, mut iterations) = (Newest::new(), HashMap::new());
        for attempt in self.history.line() {
            let slot = attempt.slot();
            if slot
                .loops()
                .all(|it| *iterations.entry(&it.loop_id).or_insert(it.iteration) == it.iteration)
            {
                newest.entry(&slot.codon).or_insert(attempt);
            }
        }
        self.route.plan.items.iter().map(|item| self.row(item, &[], &iterations, &newest)).collect()
    }

    pub(super) fn report_status(&mut self, request: &Request) {
        let (dollars, time) = (self.history.ledger.total(), self.history.run_time(self.now));
        let only_clients_are_left =
            self.shutdown.as_ref().filter(|shutdown| shutdown.only_clients_are_left);
        let status = PlanStatus {
            phase: self.phase(),
            outcome: only_clients_are_left
                .map(|shutdown| Box::new(self.outcome_for(&shutdown.exit))),
            usage: against(Some(&self.route.plan.budget), dollars, time),
            items: self.plan_rows(),
            command_id: request.id.clone(),
        };
        self.effects.push(Effect::Reply(request.client.clone(), EventBody::PlanStatus(status)));
    }

    pub(super) fn emit_snapshot(&mut self) {
        const JOURNALED_RECORDS: usize = 50;
        let snapshot = |limit| {
            let running = self.now.since(self.started);
            Box::new(projection::snapshot(&self.history, limit, running, self.recent_file.clone()))
        };
        let recent = snapshot(JOURNALED_RECORDS);
        let is_cut = recent.completed_codons.len() == JOURNALED_RECORDS;
        let whole = (is_cut && !self.clients.is_empty()).then(|| snapshot(usize::MAX));
        self.effects.push(Effect::EmitSnapshot { recent, whole });
    }

    pub fn phase(&self) -> Phase {
        match (&self.shutdown, &self.activity) {
            (Some(shutdown), _) if shutdown.only_clients_are_left => Phase::Finished,
            (Some(_), _) | (_, Activity::Exited) => Phase::Stopping,
            (_, Activity::Idle { .. }) => Phase::Idle,
            (_, Activity::AwaitingApproval { .. }) => Phase::AwaitingApproval,
            (_, Activity::RetryWait { .. }) => Phase::RetryWait,
            (_, Activity::RollingBack(_)) => Phase::RollingBack,
            _ => Phase::Working,
        }
    }

    /// `around` are the iterations of the loops that the item is in.
    fn row(
        &self,
        item: &Item,
        around: &[u32],
        iterations: &Iterations,
        newest: &Newest,
    ) -> PlanRow {
        match item {
            Item::Codon(codon) => self.codon_row(codon, around, newest),
            Item::Loop(repeated) => self.loop_row(repeated, around, iterations, newest),
        }
    }

    fn codon_row(&self, codon: &Codon, around: &[u32], newest: &Newest) -> PlanRow {
        let id = CodonId::in_loops(&codon.id, around.iter().copied());
        let attempt = newest.get(&codon.id);
        PlanRow {
            id: attempt.map_or_else(|| codon.id.to_string(), |it| it.codon_id().to_string()),
            name: codon.name.clone(),
            state: attempt.map_or(self.history.state_before_start(&id), |attempt| attempt.state()),
            usage: attempt.map(|attempt| self.consumption(attempt)).unwrap_or_default(),
            iteration: None,
            max_iterations: None,
            codons: Vec::new(),
        }
    }

    /// While the agent works, what counts against its limits. Otherwise the codon's total cost and
    /// time.
    fn consumption(&self, attempt: &Attempt) -> Consumption {
        let earlier = attempt.progress.used.time;
        match attempt.limits.filter(|_| attempt.ending.is_none()) {
            Some(limits) => {
                let used = attempt.used(self.now);
                Consumption {
                    dollars: used.cost,
                    seconds: used.time.as_secs_f64(),
                    max_dollars: limits.max_dollars,
                    max_seconds: limits.max_time_seconds.map(|left| left + earlier.as_secs_f64()),
                }
            }
            None => {
                let dollars = self.history.ledger.of_codon(&attempt.codon_id());
                against(None, dollars, earlier + attempt.duration(self.now))
            }
        }
    }

    fn loop_row(
        &self,
        repeated: &Loop,
        around: &[u32],
        iterations: &Iterations,
        newest: &Newest,
    ) -> PlanRow {
        let id = CodonId::in_loops(&repeated.id, around.iter().copied());
        let iteration = iterations.get(&repeated.id).copied();
        let inside = [around, &[iteration.unwrap_or(0)]].concat();
        let is_past = |last: &Attempt| {
            let next = || self.next_slot().is_none_or(|next| !next.loop_ids().contains(&id));
            !last.slot().loop_ids().contains(&id) || last.finalized && next()
        };
        let is_passed_over = |attempt: &&Attempt| {
            let loops = attempt.slot().loop_ids();
            let mut around = loops.iter().rev().skip_while(|it| **it != id);
            attempt.passed_over().is_some_and(|it| around.any(|id| *id == it.step))
        };
        let state = match (iteration, self.history.head()) {
            _ if newest.values().any(is_passed_over) => CodonState::PassedOver,
            (Some(_), Some(last)) if is_past(last) => CodonState::Completed,
            (Some(_), _) => CodonState::Running,
            (None, _) => CodonState::Pending,
        };
        let dollars = self.history.line_spend.of(&id);
        let time = self.history.loop_time(&id, self.now);
        PlanRow {
            id: repeated.id.to_string(),
            name: repeated.name.clone(),
            state,
            usage: against(repeated.budget.as_ref(), dollars, time),
            iteration,
            max_iterations: match repeated.until {
                Termination::Iterations(limit) | Termination::CommandSucceeds { limit, .. } => {
                    Some(limit)
                }
                Termination::ContextExceeded => None,
            },
            codons: repeated
                .items
                .iter()
                .map(|item| self.row(item, &inside, iterations, newest))
                .collect(),
        }
    }
}

fn against(pool: Option<&Pool>, dollars: f64, time: Duration) -> Consumption {
    Consumption {
        dollars,
        seconds: time.as_secs_f64(),
        max_dollars: pool.and_then(|pool| pool.dollars),
        max_seconds: pool.and_then(|pool| pool.time).map(|time| time.as_secs_f64()),
    }
}
