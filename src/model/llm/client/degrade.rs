//! Simplifies a request that the provider refused, so that it can be sent again: drops optional
//! fields, lowers the output limit, or drops earlier reasoning. A refusal costs nothing, and each
//! step applies only a few times.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::bytes::Bytes;

use super::Client;
use crate::model::llm::quirks::{OPTIONAL_FIELDS, OptionalField};
use crate::model::llm::repair::signed_reasoning;
use crate::model::llm::{Message, Request, output_limit};
use crate::protocol::{Fault, FaultKind};

type Fields = Vec<&'static OptionalField>;

/// By base URL and model. Process-wide, because every codon and sentinel has its own client.
static REFUSED_FIELDS: LazyLock<Mutex<HashMap<(String, String), Fields>>> =
    LazyLock::new(Mutex::default);

/// An error that contains one of these is about the output limit, and not only about the input.
const OUTPUT_WORDS: [&str; 8] = [
    "max_tokens",
    "maxtokens",
    "max_new_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "output tokens",
    "the completion",
    "in the output",
];

pub struct Degradation {
    pub fields: Fields,
    pub max_output: u64,
}

/// A request as it was sent.
pub struct Sent {
    /// Without its settled turns, which have no optional field.
    pub body: Value,
    pub text: Bytes,
    pub size: u64,
    pub max_output: u64,
}

impl Client {
    pub(super) fn known_degradation(&self) -> Degradation {
        let fields = REFUSED_FIELDS.lock().get(&self.key()).cloned().unwrap_or_default();
        Degradation { fields, max_output: u64::MAX }
    }

    /// Remembers the dropped fields. Call it only after the request was accepted, which proves that
    /// they were the cause.
    pub(super) fn remember(&self, Degradation { fields, .. }: Degradation) {
        let mut all = REFUSED_FIELDS.lock();
        let known = all.entry(self.key()).or_default();
        for field in fields {
            if !known.contains(&field) {
                tracing::warn!("{} refuses {}: left out", self.model.full_id(), field.name);
                known.push(field);
            }
        }
    }

    fn key(&self) -> (String, String) {
        (self.base_url.to_string(), self.model.full_id())
    }

    /// Applies the next simplification that `fault` suggests. Returns false if there is none.
    pub(super) fn degrade(
        &self,
        made: &mut Degradation,
        request: Request,
        sent: &mut Sent,
        fault: &Fault,
    ) -> bool {
        let text = fault.text.to_lowercase();
        let is_invalid = fault.kind == FaultKind::InvalidRequest;
        let mut named = OPTIONAL_FIELDS.iter().filter(|it| is_invalid && it.is_named_in(&text));
        if let Some(field) = named.find(|field| field.remove_from(&mut sent.body)) {
            made.fields.push(field);
            return true;
        }
        let least = output_limit::least_output(&self.model);
        if (is_invalid || fault.kind == FaultKind::ContextFull)
            && OUTPUT_WORDS.iter().any(|word| text.contains(word))
            && sent.max_output > least
        {
            made.max_output = (sent.max_output / 4).max(least);
            return true;
        }
        is_invalid && self.drop_reasoning(request, &text)
    }

    /// Drops the reasoning so far if `error` is about it. Signed or encrypted reasoning may be tied
    /// to the account, the system prompt and the earlier messages, so a new key, a continued codon
    /// or a compaction can make a provider refuse it for good.
    fn drop_reasoning(&self, request: Request, error: &str) -> bool {
        if !["signature", "thinking", "encrypted", "reasoning"].iter().any(|it| error.contains(it))
        {
            return false;
        }
        let replies = request.messages.iter().map(Message::blocks);
        let sent: HashSet<_> = replies.flat_map(signed_reasoning).cloned().collect();
        let refused = &mut self.learnt.lock().refused_reasoning;
        if sent.is_subset(refused) {
            return false;
        }
        tracing::warn!("{} refused its earlier reasoning, which is left out", self.model.full_id());
        refused.extend(sent);
        true
    }
}
