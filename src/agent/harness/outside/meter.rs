//! Decides when the requests held at a gateway may be sent, so that an outside harness exceeds a
//! budget by at most one reply.

use std::collections::{HashMap, VecDeque};

use tokio::sync::oneshot;

use crate::agent::harness::log::{Line, Message, System, Turn};
use crate::model::catalog::Model;
use crate::model::gateway::PendingRequest;
use crate::protocol::{Headroom, Tokens};

pub struct Meter {
    headroom: Headroom,
    held: VecDeque<(u64, Cost, oneshot::Sender<()>)>,
    /// By request number.
    in_flight: HashMap<u64, Cost>,
}

/// The cost of recorded replies, or the highest possible cost of a pending one.
#[derive(Clone, Copy)]
struct Cost {
    dollars: f64,
    output_tokens: u64,
}

impl Meter {
    pub fn new(headroom: Headroom) -> Self {
        Self { headroom, held: VecDeque::new(), in_flight: HashMap::new() }
    }

    pub fn hold(&mut self, pending: &PendingRequest, model: &Model, go: oneshot::Sender<()>) {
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
    pub fn forget(&mut self, pending: &PendingRequest) {
        self.held.retain(|(number, ..)| *number != pending.number);
        self.in_flight.remove(&pending.number);
    }

    /// For the requests of a process that has ended.
    pub fn drop_held(&mut self) {
        self.held.clear();
    }

    /// Releases held requests, oldest first, while the replies in flight cannot reach a limit.
    /// `dollars` and `tokens` are the recorded spend, which the caller has checked is within the
    /// limits.
    pub fn release(&mut self, dollars: f64, tokens: Tokens) {
        let booked = Cost { dollars, output_tokens: tokens.output_tokens };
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
}

/// The log's record of one reply's usage, if it had any.
pub fn booked_line(reply_id: Option<String>, model: String, tokens: Tokens) -> Option<Line> {
    let message = Message {
        id: reply_id,
        role: "assistant".into(),
        model: Some(model),
        usage: Some(tokens.into()),
        ..Message::default()
    };
    let line = Line::System(System::Booked(Turn { message, ..Turn::default() }));
    (tokens.total() > 0 || tokens.billed.is_some_and(|it| it.dollars() > 0.0)).then_some(line)
}
