//! What the gateway asks of its owner for each paid request.

use tokio::sync::oneshot;

use crate::model::llm::StopReason;
use crate::protocol::{Fault, Tokens};

/// A question that the gateway's owner must answer. Every paid request produces one `Admit` and
/// then one `Book`, however it ends.
#[derive(Debug)]
pub enum Query {
    /// The request is held back until `go` is answered.
    Admit { pending: PendingRequest, go: oneshot::Sender<()> },
    /// The program is not given the end of the reply until `done` is answered or dropped.
    Book { receipt: Receipt, done: oneshot::Sender<()> },
}

#[derive(Debug, Clone, PartialEq)]
pub struct PendingRequest {
    /// Unique at this gateway.
    pub number: u64,
    /// As the request names it.
    pub model: String,
    /// The size of the body, which is an upper bound on its tokens.
    pub bytes: u64,
    pub max_output: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Receipt {
    pub pending: PendingRequest,
    pub reply_id: Option<String>,
    /// As far as the provider reported them, so none for a request that was refused or never sent.
    pub tokens: Tokens,
    pub stop: Option<StopReason>,
    /// Why the provider gave no whole reply. `None` too if the program did not wait for one.
    pub fault: Option<Fault>,
}
