//! The agent's requests: books each reply, holds requests back at a limit, and decides how long a
//! provider may fail before the retries become ours.

use std::time::Duration;

use super::{Call, Process};
use crate::agent::harness::log::{Line, System};
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::agent::harness::outside::meter::{Meter, booked_line};
use crate::agent::harness::{Assignment, Report};
use crate::model::gateway::{Gateway, Query, Receipt};
use crate::model::llm::StopReason;
use crate::protocol::{Fault, FaultKind, Tokens};
use crate::support::clock::Instant;

/// How many failures in a row an agent may try again by itself. Some would never give up.
const AGENTS_OWN_RETRIES: u32 = 2;
const HELPERS_RETRIES: u32 = 20;
/// A longer wait is ours, where it is seen and counted.
const AGENTS_LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long a message or a stop waits for the result of the tool before a request. It is bounded,
/// because a tool can itself be waiting for the request.
const RESULT_WAIT: Duration = Duration::from_secs(2);

pub struct Metering {
    meter: Meter,
    /// A request has come through the gateway, so its count is the only one.
    is_metered: bool,
    counts_itself: bool,
    /// A tool's result is the last thing that has happened, as far as a reply can be seen.
    follows_tool: bool,
    /// Held until the `init` line is written.
    unlogged: Vec<Line>,
    last_request: Instant,
    /// From then on, a request for another model is a helper's, which the agent can do without.
    has_seen_own_model: bool,
    failures: u32,
    helpers_failures: u32,
    /// These two are of the last request that was not a helper's.
    fault: Option<Fault>,
    pub last_stop: Option<StopReason>,
}

impl Metering {
    pub fn new(job: &Assignment, counts_itself: bool) -> Self {
        Self {
            meter: Meter::new(job.headroom),
            is_metered: false,
            counts_itself,
            follows_tool: false,
            unlogged: Vec::new(),
            last_request: Instant::now(),
            has_seen_own_model: false,
            failures: 0,
            helpers_failures: 0,
            last_stop: None,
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
        match self.is_metered {
            true => self.is_held_back(),
            false => self.follows_tool,
        }
    }

    pub fn note_reply(&mut self) {
        self.follows_tool = false;
    }

    pub fn awaits_reply(&self) -> bool {
        self.meter.awaits_reply()
    }

    pub fn unrecovered_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    fn is_held_back(&self) -> bool {
        self.meter.is_holding() && !self.meter.awaits_reply()
    }
}

impl<'a> Call<'a> {
    pub(super) async fn answer_gateway(&mut self, query: Query) {
        let metering = &mut self.metering;
        if !std::mem::replace(&mut metering.is_metered, true) {
            metering.unlogged.push(Line::System(System::Gateway));
        }
        match query {
            Query::Admit { pending, go } => {
                metering.last_request = Instant::now();
                metering.meter.hold(&pending, self.recorder.translator.model(&pending.model), go);
            }
            Query::Book { receipt, done } => {
                metering.meter.forget(&receipt.pending);
                let Receipt { pending, reply_id, tokens, stop, fault } = receipt;
                let is_own = pending.model == self.job.model.id;
                metering.has_seen_own_model |= is_own;
                let is_helper = metering.has_seen_own_model && !is_own;
                match fault {
                    Some(fault) if is_helper => self.note_helpers_failure(fault),
                    Some(fault) => self.note_failure(fault).await,
                    None if is_helper || tokens.total() == 0 => {}
                    None => {
                        (metering.failures, metering.helpers_failures) = (0, 0);
                        (metering.fault, metering.last_stop) = (None, stop);
                    }
                }
                self.metering.unlogged.extend(booked_line(reply_id, pending.model, tokens));
                self.record_unlogged().await;
                self.reporter.flush().await;
                drop(done);
            }
        }
    }

    fn note_helpers_failure(&mut self, fault: Fault) {
        tracing::warn!("a side request of {} failed: {fault}", self.job.codon);
        self.metering.helpers_failures += 1;
        if self.metering.helpers_failures > HELPERS_RETRIES {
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
            for line in std::mem::take(&mut self.metering.unlogged) {
                self.recorder.line(line).await;
            }
        }
    }

    /// Books usage on the agent's own word.
    pub(super) async fn book_reported(&mut self, tokens: Tokens) {
        if !self.metering.is_metered {
            self.metering.unlogged.extend(booked_line(None, self.job.model.id.clone(), tokens));
            self.record_unlogged().await;
            self.reporter.flush().await;
        }
    }

    /// Call it when the model answers. An agent may ignore the gateway and use a login of its own.
    pub(super) async fn check_metering(&mut self) {
        if self.metering.is_metered || self.metering.counts_itself {
            return;
        }
        let headroom = self.job.headroom;
        if headroom.dollars.is_some() || headroom.output_tokens.is_some() {
            let text = "The agent's requests do not pass Hankweave's gateway, so no limit on \
                dollars or tokens can stop it. Give it ${baseUrl} and ${apiKey} in its entry of agents";
            self.fail(Fault::new(FaultKind::Local, text));
        } else if !self.job.model.is_on_login {
            let text = "The agent does not use Hankweave's gateway, so its cost is what it reports";
            self.reporter.send(Report::Notice(text.into())).await;
        }
    }

    /// Lets held requests go, or stops the agent once the work that is paid for is done.
    pub(super) async fn control_spending(&mut self, process: &mut Process<'a>) {
        let is_early = self.metering.last_request.elapsed() < RESULT_WAIT;
        if self.ending.is_some() || is_early && self.has_message_for(process) {
            return;
        }
        if self.metering.meter.is_holding() {
            self.reporter.flush().await;
        }
        let metering = &mut self.metering;
        if !self.stop.spending.is_cancelled() {
            let translator = &self.recorder.translator;
            return metering.meter.release(translator.cost(), translator.tokens());
        }
        // Without the gateway, only an end prevents the next request.
        if !metering.is_metered
            || metering.is_held_back() && !(is_early && process.has_open_calls())
        {
            self.end(KillReason::Stopped);
        }
    }

    /// Closes the gateway and books the replies that the agent did not wait for, which are billed too.
    pub(super) async fn book_remaining_replies(&mut self, mut gateway: Gateway) {
        gateway.close();
        while let Some(query) = gateway.next().await {
            self.answer_gateway(query).await;
        }
        for line in std::mem::take(&mut self.metering.unlogged) {
            self.recorder.line(line).await;
        }
    }
}
