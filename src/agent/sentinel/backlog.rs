//! The calls that one sentinel has yet to make.

use std::collections::VecDeque;

use super::batch::{Batch, bytes};
use crate::protocol::Time;

const MAX_CALLS: usize = 100;
const MAX_EVENTS: usize = 10_000;
const MAX_BYTES: usize = 128 << 20;

pub struct Call {
    pub events: Batch,
    pub queued_at: Time,
}

#[derive(Default)]
pub struct Backlog {
    waiting: VecDeque<Call>,
    in_call: bool,
    /// Calls pushed out by newer ones.
    pub overflowed: usize,
}

impl Backlog {
    /// A full backlog loses its oldest calls.
    pub fn push(&mut self, call: Call) {
        self.waiting.push_back(call);
        while self.waiting.len() > MAX_CALLS || self.is_too_large() {
            self.waiting.pop_front();
            self.overflowed += 1;
        }
    }

    fn is_too_large(&self) -> bool {
        let events = || self.waiting.iter().flat_map(|call| &call.events);
        events().count() > MAX_EVENTS || bytes(events()) > MAX_BYTES
    }

    /// The oldest call, which counts as work until [`Self::finish_call`].
    pub fn start_call(&mut self) -> Option<Call> {
        let call = self.waiting.pop_front();
        self.in_call = call.is_some();
        call
    }

    pub fn finish_call(&mut self) {
        self.in_call = false;
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn unfinished(&self) -> usize {
        self.waiting.len() + usize::from(self.in_call)
    }

    /// Drops the waiting calls and says how many there were.
    pub fn abandon(&mut self) -> usize {
        std::mem::take(&mut self.waiting).len()
    }
}
