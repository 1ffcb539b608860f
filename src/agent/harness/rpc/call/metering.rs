//! The agent's requests: books each reply, holds requests back at a limit, and decides how long a
//! provider may fail before the retries become ours.

use std::time::Duration;

use super::{Call, Process};
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::agent::harness::outside::meter::Meter;
use crate::agent::harness::{Assignment, Report};
use crate::model::gateway::{Gateway, PendingRequest, Query, Receipt};
use crate::protocol::{Fault, FaultKind, Tokens};
use crate::support::clock::Instant;

/// How many failures in a row an agent may try again by itself. Some would never give up.
const AGENTS_OWN_RETRIES: u32 = 2;
const SIDE_REQUEST_RETRIES: u32 = 20;
/// A longer wait is ours, where it is seen and counted.
const AGENTS_LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long a message, a stop or a failure waits for the result of the tool before a request. It is
/// bounded, because a tool can itself be waiting for the request.
const RESULT_WAIT: Duration = Duration::from_secs(2);

pub struct Metering {
    pub meter: Meter,
    counts_itself: bool,
    /// A tool's result is the last thing that has happened, as far as a reply can be seen.
    follows_tool: bool,
    last_request: Instant,
    /// From then on, a request for another model is a side request, which the agent can do without.
    has_seen_own_model: bool,
    failures: u32,
    side_failures: u32,
    /// Of the last request that was no side request.
    fault: Option<Fault>,
}

impl Metering {
    pub fn new(job: &Assignment, counts_itself: bool) -> Self {
        Self {
            meter: Meter::new(job.headroom),
            counts_itself,
            follows_tool: false,
            last_request: Instant::now(),
            has_seen_own_model: false,
            failures: 0,
            side_failures: 0,
            fault: None,
        }
    }

    pub fn begin_process(&mut self) {
        self.meter.drop_held();
        self.follows_tool = false;
    }

    pub fn note_tool_result(&mut self) {
        self.follows_tool = true;
    }

    /// Whether the process could end now with no paid reply lost. Without the gateway that is only
    /// so just after a tool.
    pub fn is_between_requests(&self) -> bool {
        match self.meter.is_in_use() {
            true => self.meter.is_held_back(),
            false => self.follows_tool,
        }
    }

    pub fn note_reply(&mut self) {
        self.follows_tool = false;
    }

    pub fn unrecovered_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    pub fn end_of_result_wait(&self) -> Instant {
        self.last_request + RESULT_WAIT
    }

    /// The end of the [`RESULT_WAIT`] of a held request, if that is still to come.
    pub fn result_deadline(&self) -> Option<Instant> {
        Some(self.end_of_result_wait()).filter(|it| self.meter.is_holding() && Instant::now() < *it)
    }
}

impl<'a> Call<'a> {
    pub(super) async fn answer_gateway(&mut self, query: Query) {
        match &query {
            Query::Admit { pending, .. } => {
                self.metering.last_request = Instant::now();
                if !self.is_side_request(pending) {
                    self.last_reply.note_request();
                }
            }
            Query::Book { receipt, .. } => self.note_receipt(receipt).await,
        }
        if let Some(done) = self.metering.meter.answer(query, &mut self.recorder.translator) {
            self.record_unlogged().await;
            self.reporter.flush().await;
            drop(done);
        }
    }

    fn is_side_request(&self, request: &PendingRequest) -> bool {
        self.metering.has_seen_own_model && request.model != self.job.model.id
    }

    async fn note_receipt(&mut self, Receipt { pending, tokens, stop, fault, .. }: &Receipt) {
        self.metering.has_seen_own_model |= pending.model == self.job.model.id;
        let is_side_request = self.is_side_request(pending);
        match fault.clone() {
            Some(fault) if is_side_request => self.note_side_failure(fault),
            Some(fault) => self.note_failure(fault).await,
            None if is_side_request || stop.is_none() && tokens.total() == 0 => {}
            None => {
                (self.metering.failures, self.metering.side_failures) = (0, 0);
                (self.metering.fault, self.last_reply.stop) = (None, *stop);
            }
        }
    }

    fn note_side_failure(&mut self, fault: Fault) {
        tracing::warn!("a side request of {} failed: {fault}", self.job.codon);
        self.metering.side_failures += 1;
        if self.metering.side_failures > SIDE_REQUEST_RETRIES {
            self.fail(fault);
        }
    }

    async fn note_failure(&mut self, fault: Fault) {
        use FaultKind::{Auth, Billing, RateLimit, Setup, Timeout};
        let wait = fault.retry_after.unwrap_or_default();
        if fault.kind == RateLimit {
            self.reporter.send(Report::RateLimited(wait)).await;
        }
        self.metering.failures += 1;
        if matches!(fault.kind, Auth | Billing | Setup | Timeout)
            || self.metering.failures > AGENTS_OWN_RETRIES
            || wait > AGENTS_LONGEST_WAIT
            || self.job.waits_out(&fault)
        {
            return self.fail(fault);
        }
        self.reporter.send(Report::Notice(format!("Model request failed: {fault}"))).await;
        self.metering.fault = Some(fault);
    }

    pub(super) async fn record_unlogged(&mut self) {
        if self.recorder.translator.session().is_some() {
            for line in self.metering.meter.take_lines() {
                self.recorder.line(line).await;
            }
        }
    }

    /// Books usage on the agent's own word.
    pub(super) async fn book_reported(&mut self, tokens: Tokens) {
        if !self.metering.meter.is_in_use() {
            self.metering.meter.book(None, self.job.model.id.clone(), tokens);
            self.record_unlogged().await;
            self.reporter.flush().await;
        }
    }

    /// Call it when the model answers. An agent may ignore the gateway and use a login of its own.
    pub(super) async fn check_metering(&mut self) {
        if self.metering.meter.is_in_use() {
            return;
        }
        if let Some(fault) = refusal_without_gateway(self.job, self.metering.counts_itself) {
            self.fail(fault);
        } else if !self.metering.counts_itself && !self.job.model.is_on_login {
            let text = "The agent does not use Hankweave's gateway, so its cost is what it reports";
            self.reporter.send(Report::Notice(text.into())).await;
        }
    }

    /// Lets held requests go, or stops the agent once the work that is paid for is done. It
    /// `is_early` while a tool's result may still follow the request that is held.
    pub(super) async fn control_spending(&mut self, process: &mut Process<'a>, is_early: bool) {
        if self.ending.is_some() || is_early && self.has_message_for(process) {
            return;
        }
        if self.metering.meter.is_holding() {
            self.reporter.flush().await;
        }
        let meter = &mut self.metering.meter;
        if !self.stop.spending.is_cancelled() {
            return meter.release(&self.recorder.translator);
        }
        // Without the gateway, only an end prevents the next request.
        if !meter.is_in_use() || meter.is_held_back() && !(is_early && process.has_open_calls()) {
            self.end(KillReason::Stopped);
        }
    }

    /// Closes the gateway and books the replies that the agent did not wait for, which are billed too.
    pub(super) async fn book_remaining_replies(&mut self, mut gateway: Gateway) {
        gateway.close();
        while let Some(query) = gateway.next().await {
            self.answer_gateway(query).await;
        }
        for line in self.metering.meter.take_lines() {
            self.recorder.line(line).await;
        }
    }
}

fn refusal_without_gateway(job: &Assignment, counts_itself: bool) -> Option<Fault> {
    let has_limit = job.headroom.dollars.is_some() || job.headroom.output_tokens.is_some();
    let harm = match job.toolset.needs_gateway {
        true => "it cannot be held to one worker",
        false if has_limit && !counts_itself => "no limit on dollars or tokens can stop it",
        false => return None,
    };
    let text = format!(
        "The agent's requests do not pass Hankweave's gateway, so {harm}. Give it ${{baseUrl}} and \
         ${{apiKey}} in its entry of agents"
    );
    Some(Fault::new(FaultKind::Local, text))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::agent::harness::translate::samples::TestExecution;
    use crate::hank::plan::Toolset;

    #[test]
    fn on_a_worker_no_agent_may_go_around_the_gateway() {
        let mut job = TestExecution::new().assignment("a");
        assert!(refusal_without_gateway(&job, false).is_none());
        job.toolset = Arc::new(Toolset { needs_gateway: true, ..Toolset::default() });
        for counts_itself in [false, true] {
            let fault = refusal_without_gateway(&job, counts_itself).unwrap();
            assert!(fault.text.contains("held to one worker"));
        }
    }
}
