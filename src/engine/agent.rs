//! An attempt while its agent works: the launch, what the agent spends, and the limits it reaches.

use std::path::PathBuf;

use super::active_attempt::{ActiveAttempt, Stage};
use super::attempt::Attempt;
use super::budget::{LimitHit, Limits};
use super::fact::{AttemptId, AttemptStep, Verdict};
use super::turns::Turn;
use super::{Activity, AgentEvent, Effect, Engine};
use crate::hank::harnesses::Session;
use crate::hank::plan::Work;
use crate::protocol::{CodonStatus, EventBody, SessionId, Spend, Tokens, Totals};

impl Engine {
    pub(super) fn launch(&mut self, mut active: Box<ActiveAttempt>) {
        let attempt = &self.history[active.id];
        let slot = attempt.slot().clone();
        let used = attempt.used(self.now);
        active.limits =
            Limits::at(&self.route.plan, self.route.place(&slot), &self.history, used, self.now);
        active.limit_hit = active.limit_hit.or_else(|| self.limit_hit(&active.limits, used, 0));
        if let Some(session) = self.history.conversation(active.id).cloned() {
            // A resumed attempt may have only checks left, so no harness would announce its
            // session.
            active.continues = Some(session.clone());
            self.record_launch(&active);
            self.session_opened(&active, session);
            return self.resume_turn(active);
        }
        let has_only_checks_left = attempt.progress.answer.is_some();
        if active.interrupt.is_some() || (active.limit_hit.is_some() && !has_only_checks_left) {
            return self.end_before_launch(active);
        }
        match &active.task.codon.clone().work {
            Work::Command(command) => return self.run_command(active, command.clone()),
            Work::Branches(_) => return self.run_branches(active),
            Work::Agent(_) => {}
        }
        if active.task.codon.continues_previous {
            let session =
                self.continued_by(active.id).and_then(|previous| previous.session.clone());
            let Some(session) = session else { return self.no_session(active) };
            self.info(format!("Continuing from previous session: {}", session.id));
            active.continues = Some(session);
        }
        self.start_turn(active, Turn::New);
    }

    pub(super) fn agent_event(&mut self, agent_event: AgentEvent) {
        let Activity::Attempt(mut active) = self.take_activity() else {
            unreachable!("{agent_event:?} arrived with no agent running")
        };
        let status = self.history[active.id].status;
        match agent_event {
            AgentEvent::Launching(metadata) if status == CodonStatus::Starting => {
                active.prompt_metadata = metadata;
                self.record_launch(&active);
            }
            AgentEvent::WroteData(path) => {
                self.record_step(active.id, AttemptStep::WroteData(path))
            }
            AgentEvent::Prompts(digest) => {
                let basis = self.history[active.id].basis.as_ref();
                if basis.is_some_and(|basis| basis.codon.prompts != digest) {
                    self.record_step(active.id, AttemptStep::PromptsSent(digest));
                }
            }
            AgentEvent::Started(session) if status == CodonStatus::Initializing => {
                self.session_opened(&active, session)
            }
            AgentEvent::Started(session)
                if self.history[active.id].session.as_ref() != Some(&session) =>
            {
                self.record_step(active.id, AttemptStep::SessionReplaced(session));
            }
            // The harness reports these again on every turn.
            AgentEvent::Launching(_) | AgentEvent::Started(_) => {}
            AgentEvent::Spent(spend) => self.spent(&mut active, spend),
            AgentEvent::Said(text) => self.record_step(active.id, AttemptStep::Said(text)),
            AgentEvent::Replied => {
                self.record_step(active.id, AttemptStep::Replied);
                self.require_known_cost(&mut active);
            }
            AgentEvent::MessageDelivered(id) => self.message_delivered(id),
            AgentEvent::Notice(message) => {
                self.notice(format!("Codon {}: {message}", active.task.id))
            }
        }
        self.activity = Activity::Attempt(active);
    }

    pub(super) fn record_launch(&mut self, active: &ActiveAttempt) {
        let previous_session = active.continues.as_ref().map(|session| session.id.clone());
        self.record_step(
            active.id,
            AttemptStep::Launched { limits: active.limits.wire(), previous_session },
        );
    }

    /// Time is the one limit that also ends a running tool or rig.
    pub(super) fn time_ran_out(&mut self) {
        let Activity::Attempt(mut active) = self.take_activity() else {
            unreachable!("only an attempt has a time limit")
        };
        let limit_hit = self.limit_hit(&active.limits, Default::default(), 0);
        self.effects.push(Effect::StopJob);
        if limit_hit.as_ref().is_some_and(|limit_hit| limit_hit.is_ceiling) {
            self.effects.push(Effect::SilenceSentinels);
        }
        active.limit_hit = active.limit_hit.or(limit_hit);
        active.limits = active.limits.without_clock();
        self.activity = Activity::Attempt(active);
    }

    /// The agent logs of the attempt's conversation, oldest first, on whichever harness.
    pub(super) fn conversation_logs(&self, attempt: &Attempt) -> Vec<PathBuf> {
        let attempts = std::iter::successors(Some(attempt), |later| match later.start.resumes {
            Some(resumed) => Some(&self.history[resumed]),
            None if self.route.find(later.slot())?.codon.continues_previous => {
                self.continued_by(later.id)
            }
            None => None,
        });
        let mut logs: Vec<_> = attempts.map(|it| it.start.log.clone()).collect();
        logs.reverse();
        logs
    }

    /// The attempt whose conversation this one, of a `continue-previous` codon, goes on with.
    fn continued_by(&self, id: AttemptId) -> Option<&Attempt> {
        let counts = |attempt: &&Attempt| match attempt.verdict() {
            Some(Verdict::Completed) => true,
            Some(Verdict::Skipped) if attempt.replies > 0 => true,
            _ => self.has_no_conversation(attempt),
        };
        let mut later = &self.history[id];
        loop {
            // It lies nearer the head only if an edit has reordered the codons.
            let previous =
                [Some(later.id), self.history.position.head].into_iter().find_map(|head| {
                    self.route.predecessors(later.slot(), head, &self.history).find(counts)
                })?;
            // A codon that had no budget passes on the conversation that it would have continued.
            let passes_on = previous.was_not_run()
                && self.route.find(previous.slot())?.codon.continues_previous;
            if !passes_on && !self.has_no_conversation(previous) {
                return Some(previous);
            }
            later = previous;
        }
    }

    /// Whether `continue-previous` looks past it.
    fn has_no_conversation(&self, attempt: &Attempt) -> bool {
        let has_no_agent =
            self.route.find(attempt.slot()).is_some_and(|it| it.codon.agent().is_none());
        has_no_agent || attempt.passed_over().is_some()
    }

    fn session_opened(&mut self, active: &ActiveAttempt, session: Session) {
        let task = &active.task;
        let session_id = session.id.clone();
        self.info(format!("Started codon {} with session ID: {session_id}", task.id));
        let harness =
            if self.options.replay { "its recorded log".into() } else { session.harness.title() };
        self.effects.push(Effect::Tell(format!(
            "Codon {} started: {} on {harness}",
            task.id,
            active.model().id
        )));
        self.record_step(active.id, AttemptStep::SessionOpened(session));
        self.announce_start(active, session_id);
        if let Some(remark) = active.model().remark() {
            self.info(format!("Codon {} runs {} ({remark})", task.id, active.model().full_id()));
        }
    }

    pub(super) fn announce_start(&mut self, active: &ActiveAttempt, session_id: SessionId) {
        let (task, attempt) = (&active.task, &self.history[active.id]);
        self.emit(EventBody::CodonStarted {
            codon_id: task.id.clone(),
            codon_name: task.codon.name.clone(),
            codon_description: task.codon.keys.description.clone(),
            session_id,
            previous_session_id: attempt.previous_session.clone(),
            start_time: attempt.started,
            prompt_metadata: active.prompt_metadata.clone(),
        });
    }

    fn spent(&mut self, active: &mut ActiveAttempt, spend: Spend) {
        let Spend { model, tokens, cost, context_tokens } = spend;
        self.note_reported_cost(active.model(), tokens);
        self.announce_spend(active, &model, cost, tokens);
        self.record_step(active.id, AttemptStep::Spent { model, cost, tokens });
        let used = self.history[active.id].used(self.now);
        let limit_hit = self.limit_hit(&active.limits, used, context_tokens);
        self.stop_spending(active, limit_hit);
    }

    pub(super) fn announce_spend(
        &mut self,
        active: &ActiveAttempt,
        model: &str,
        cost: f64,
        tokens: Tokens,
    ) {
        self.emit(EventBody::TokenUsage {
            codon_id: active.task.id.clone(),
            tokens,
            total_cost: cost,
            model_id: Some(model.into()),
            model_usage: None,
            is_total: false,
        });
    }

    /// Called after any spend. Stops the agent, and at the run's ceiling the sentinels too, if
    /// `limit_hit` is set.
    pub(super) fn stop_spending(
        &mut self,
        active: &mut ActiveAttempt,
        limit_hit: Option<LimitHit>,
    ) {
        let is_at_ceiling = limit_hit.as_ref().is_some_and(|limit_hit| limit_hit.is_ceiling);
        if is_at_ceiling && !self.history[active.id].sentinels.is_empty() {
            self.effects.push(Effect::SilenceSentinels);
        }
        if active.limit_hit.is_none()
            && limit_hit.is_some()
            && matches!(active.stage, Stage::Agent | Stage::Branches)
        {
            active.limit_hit = limit_hit;
            self.effects.push(Effect::StopSpending);
        }
    }

    pub(super) fn reconcile(&mut self, active: &ActiveAttempt, totals: Totals) {
        let (cost, mut tokens) = active.before_turn;
        let cost = cost + totals.cost;
        tokens += totals.tokens;
        self.emit(EventBody::TokenUsage {
            codon_id: active.task.id.clone(),
            tokens,
            total_cost: cost,
            // After a switch, no one model stands for the total.
            model_id: (totals.by_model.is_none() && active.fallback.is_none())
                .then(|| active.model().id.clone()),
            model_usage: totals.by_model,
            is_total: true,
        });
        self.record_step(active.id, AttemptStep::Totalled { cost, tokens });
    }
}
