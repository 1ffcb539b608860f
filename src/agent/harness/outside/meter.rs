//! The books of one gateway: the log's lines for each reply, and when held requests may be sent, so
//! that an outside harness exceeds a budget by at most one reply.

use std::collections::{HashMap, VecDeque};

use tokio::sync::oneshot;

use crate::agent::harness::log::{Line, Message, System, Turn};
use crate::agent::harness::translate::Translator;
use crate::model::catalog::Model;
use crate::model::gateway::{PendingRequest, Query};
use crate::protocol::{Headroom, Tokens};

pub struct Meter {
    headroom: Headroom,
    is_in_use: bool,
    held: VecDeque<(u64, Cost, oneshot::Sender<()>)>,
    /// By request number.
    in_flight: HashMap<u64, Cost>,
    unlogged: Vec<Line>,
}

/// The cost of recorded replies, or the highest possible cost of a pending one.
#[derive(Clone, Copy)]
struct Cost {
    dollars: f64,
    output_tokens: u64,
}

impl Meter {
    pub fn new(headroom: Headroom) -> Self {
        let (held, in_flight, unlogged) = Default::default();
        Self { headroom, is_in_use: false, held, in_flight, unlogged }
    }

    /// A request has come through the gateway, so its count is the only one.
    pub fn is_in_use(&self) -> bool {
        self.is_in_use
    }

    /// Holds a request back, or books its reply. The agent gets the end of that reply when what this
    /// returns is dropped, so first record [`Self::take_lines`].
    #[must_use]
    pub fn answer(&mut self, query: Query, prices: &mut Translator) -> Option<oneshot::Sender<()>> {
        if !std::mem::replace(&mut self.is_in_use, true) {
            self.unlogged.push(Line::System(System::Gateway));
        }
        match query {
            Query::Admit { pending, go } => {
                self.hold(&pending, prices.model(&pending.model), go);
                None
            }
            Query::Book { receipt, done } => {
                self.forget(&receipt.pending);
                self.book(receipt.reply_id, receipt.pending.model, receipt.tokens);
                Some(done)
            }
        }
    }

    pub fn book(&mut self, reply_id: Option<String>, model: String, tokens: Tokens) {
        if tokens.total() > 0 || tokens.billed.is_some_and(|it| it.dollars() > 0.0) {
            let message = Message {
                id: reply_id,
                role: "assistant".into(),
                model: Some(model),
                usage: Some(tokens.into()),
                ..Message::default()
            };
            self.unlogged.push(Line::System(System::Booked(Turn { message, ..Turn::default() })));
        }
    }

    /// They belong after the log's `init` line, so leave them here until that is written.
    pub fn take_lines(&mut self) -> Vec<Line> {
        std::mem::take(&mut self.unlogged)
    }

    fn hold(&mut self, pending: &PendingRequest, model: &Model, go: oneshot::Sender<()>) {
        let output_tokens = pending.max_output.unwrap_or(model.output_limit);
        let (prompt, output) = (pending.bytes, Tokens { output_tokens, ..Tokens::default() });
        let plain = model.cost(Tokens { input_tokens: prompt, ..output });
        let cached = model.cost(Tokens { cache_creation_tokens: prompt, ..output });
        self.held.push_back((
            pending.number,
            Cost { dollars: plain.max(cached), output_tokens },
            go,
        ));
    }

    /// The request has ended, whether or not it was sent.
    fn forget(&mut self, pending: &PendingRequest) {
        self.held.retain(|(number, ..)| *number != pending.number);
        self.in_flight.remove(&pending.number);
    }

    /// For the requests of a process that has ended.
    pub fn drop_held(&mut self) {
        self.held.clear();
    }

    /// Releases held requests, oldest first, while the replies in flight cannot reach a limit.
    /// The caller has checked that the `recorded` spend is within the limits.
    pub fn release(&mut self, recorded: &Translator) {
        let booked = Cost {
            dollars: recorded.spent().cost,
            output_tokens: recorded.spent().tokens.output_tokens,
        };
        while (self.in_flight.is_empty() || self.is_below_limits(booked))
            && let Some((number, cost, go)) = self.held.pop_front()
        {
            _ = go.send(());
            self.in_flight.insert(number, cost);
        }
    }

    fn is_below_limits(&self, booked: Cost) -> bool {
        let costs = || self.in_flight.values().chain([&booked]);
        let dollars: f64 = costs().map(|cost| cost.dollars).sum();
        let output_tokens = costs().map(|cost| cost.output_tokens).fold(0, u64::saturating_add);
        self.headroom.dollars.is_none_or(|left| dollars < left)
            && self.headroom.output_tokens.is_none_or(|left| output_tokens < left)
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn awaits_reply(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// A request is held, and no reply is in flight whose end could release it.
    pub fn is_held_back(&self) -> bool {
        self.is_holding() && !self.awaits_reply()
    }
}
