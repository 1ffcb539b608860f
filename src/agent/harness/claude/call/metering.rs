//! The call's side of the gateway: it books replies, and holds requests back at a limit.

use serde_json::json;

use super::{Call, KillReason};
use crate::agent::harness::Stop;
use crate::agent::harness::log::{Line, Message, System, Turn};
use crate::agent::harness::meter::Meter;
use crate::model::gateway::{Gateway, Query, Receipt};
use crate::support::text::is_listed;

/// These cannot finish without another reply.
const TOOLS_THAT_ASK: &str = "Agent Task TaskOutput WebFetch WebSearch";

impl Call<'_> {
    pub(super) async fn answer(&mut self, query: Query) {
        let meter = self.meter.get_or_insert_with(|| {
            self.unlogged.push(Line::System(System::Gateway));
            Meter::new(self.assignment.headroom)
        });
        let mut done = None;
        match query {
            Query::Admit { order, go } => {
                meter.hold(&order, self.translator.model(&order.model), go)
            }
            Query::Book { receipt, done: booked } => {
                meter.forget(&receipt.order);
                self.unlogged.extend(line_of(receipt));
                done = Some(booked);
            }
        }
        if self.translator.session().is_some() {
            self.record_unlogged().await;
        }
        self.reporter.settle().await;
        drop(done);
    }

    pub(super) async fn record_unlogged(&mut self) {
        for line in std::mem::take(&mut self.unlogged) {
            self.record(&json!(line), line).await;
        }
    }

    /// Call it after [`Self::answer`], when `stop` reflects all that is booked.
    pub(super) fn release_requests(&mut self, stop: &Stop) {
        if let Some(meter) = &mut self.meter
            && self.cut.is_none()
            && !stop.spending.is_cancelled()
        {
            meter.release(self.translator.cost(), self.translator.tokens());
        }
    }

    /// A request waits, and no reply that is under way will make room for it.
    pub(super) fn is_held_back(&self) -> bool {
        self.meter.as_ref().is_some_and(|meter| meter.is_holding() && !meter.awaits_reply())
    }

    /// Once nothing more may be spent. Without the gateway, only an interrupt stops the next request.
    pub(super) fn stop_once_paid_work_is_done(&mut self) {
        let has_work = self.running_tools.values().any(|tool| !is_listed(TOOLS_THAT_ASK, tool));
        if self.meter.is_none() {
            self.cut = Some(KillReason::Stopped);
        } else if self.is_held_back() && !has_work && (!self.concluded || self.has_background_tasks)
        {
            // A result is not the end while a subagent in the background has more to ask.
            self.concluded = false;
            self.cut = Some(KillReason::Stopped);
        }
    }

    /// The replies that Claude Code did not wait for are paid for too.
    pub(super) async fn book_the_rest(&mut self, mut gateway: Gateway) {
        gateway.close();
        while let Some(query) = gateway.next().await {
            self.answer(query).await;
        }
        self.record_unlogged().await;
    }
}

fn line_of(Receipt { order, reply_id, tokens }: Receipt) -> Option<Line> {
    let message = Message {
        id: reply_id,
        role: "assistant".into(),
        model: Some(order.model),
        usage: Some(tokens.into()),
        ..Message::default()
    };
    (tokens.total() > 0).then(|| Line::System(System::Booked(Turn { message, ..Turn::default() })))
}
