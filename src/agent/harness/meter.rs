//! Decides when the requests held at a gateway may be sent, so that an outside harness exceeds a
//! budget by at most one reply.

use std::collections::{HashMap, VecDeque};

use tokio::sync::oneshot;

use crate::model::catalog::Model;
use crate::model::gateway::PendingRequest;
use crate::protocol::{Headroom, Tokens};

pub struct Meter {
    headroom: Headroom,
    held: VecDeque<(u64, Claim, oneshot::Sender<()>)>,
    /// By request number.
    under_way: HashMap<u64, Claim>,
}

/// The cost of recorded replies, or the highest possible cost of a pending one.
#[derive(Clone, Copy)]
struct Claim {
    dollars: f64,
    output_tokens: u64,
}

impl Meter {
    pub fn new(headroom: Headroom) -> Self {
        Self { headroom, held: VecDeque::new(), under_way: HashMap::new() }
    }

    pub fn hold(&mut self, order: &PendingRequest, model: &Model, go: oneshot::Sender<()>) {
        let output_tokens = order.max_output.unwrap_or(model.output_limit);
        let (prompt, output) = (order.bytes, Tokens { output_tokens, ..Tokens::default() });
        let plain = model.cost(Tokens { input_tokens: prompt, ..output });
        let cached = model.cost(Tokens { cache_creation_tokens: prompt, ..output });
        self.held.push_back((
            order.number,
            Claim { dollars: plain.max(cached), output_tokens },
            go,
        ));
    }

    /// The request has ended, whether or not it was sent.
    pub fn forget(&mut self, order: &PendingRequest) {
        self.held.retain(|(number, ..)| *number != order.number);
        self.under_way.remove(&order.number);
    }

    /// Releases held requests, oldest first, while the replies in flight cannot reach a limit.
    /// `dollars` and `tokens` are the recorded spend, which the caller has checked is within the
    /// limits.
    pub fn release(&mut self, dollars: f64, tokens: Tokens) {
        let booked = Claim { dollars, output_tokens: tokens.output_tokens };
        while (self.under_way.is_empty() || self.has_room(booked))
            && let Some((number, claim, go)) = self.held.pop_front()
        {
            _ = go.send(());
            self.under_way.insert(number, claim);
        }
    }

    fn has_room(&self, booked: Claim) -> bool {
        let claims = || self.under_way.values().chain([&booked]);
        let dollars: f64 = claims().map(|claim| claim.dollars).sum();
        let output_tokens = claims().map(|claim| claim.output_tokens).fold(0, u64::saturating_add);
        self.headroom.dollars.is_none_or(|left| dollars < left)
            && self.headroom.output_tokens.is_none_or(|left| output_tokens < left)
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn awaits_reply(&self) -> bool {
        !self.under_way.is_empty()
    }
}
