//! Answers the gateway for one call: records each reply's cost, and holds requests back at a budget
//! limit.

use serde_json::json;

use super::Call;
use crate::agent::harness::Stop;
use crate::agent::harness::outside::kill_reason::KillReason;
use crate::model::gateway::{Gateway, Query};
use crate::support::text::is_listed;

/// Tools that cannot finish without another model request.
const TOOLS_THAT_CALL_A_MODEL: &str = "Agent Task TaskOutput WebFetch WebSearch";

impl Call<'_> {
    pub(super) async fn answer(&mut self, query: Query) {
        let done = self.meter.answer(query, &mut self.translator);
        if self.translator.session().is_some() {
            self.record_unlogged().await;
        }
        self.reporter.flush().await;
        drop(done);
    }

    pub(super) async fn record_unlogged(&mut self) {
        for line in self.unlogged_prompt.take().into_iter().chain(self.meter.take_lines()) {
            self.record(&json!(line), line).await;
        }
    }

    /// Call this after [`Self::answer`], when `stop` reflects all recorded spend.
    pub(super) fn release_requests(&mut self, stop: &Stop) {
        if self.kill_reason.is_none() && !stop.spending.is_cancelled() {
            self.meter.release(&self.translator);
        }
    }

    /// Called when the budget is spent: stops the process once its running tools are done. Without
    /// the gateway it stops at once, since nothing else can prevent the next request.
    pub(super) fn stop_once_paid_work_is_done(&mut self) {
        let has_work =
            self.running_tools.values().any(|tool| !is_listed(TOOLS_THAT_CALL_A_MODEL, tool));
        if !self.meter.is_in_use() {
            self.kill_reason = Some(KillReason::Stopped);
        } else if self.meter.is_held_back()
            && !has_work
            && (!self.concluded || self.has_background_tasks)
        {
            // The result was not final, because a background subagent still has requests to make.
            self.concluded = false;
            self.kill_reason = Some(KillReason::Stopped);
        }
    }

    /// Closes the gateway and records the replies that Claude Code did not wait for, which are
    /// billed too.
    pub(super) async fn book_remaining_replies(&mut self, mut gateway: Gateway) {
        gateway.close();
        while let Some(query) = gateway.next().await {
            self.answer(query).await;
        }
        self.record_unlogged().await;
    }
}
