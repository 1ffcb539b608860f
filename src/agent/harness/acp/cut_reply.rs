//! Tells from an agent's figures that a turn may have ended on a reply that was cut. Gemini CLI and
//! opencode call such a turn `end_turn`, and on a login no gateway sees the reply.

use serde_json::Value;

use super::usage::Usage;
use super::{AcpAgent, opencode};
use crate::model::catalog::Model;

pub struct CutReplySigns {
    output_limit: u64,
    /// The tokens of this turn's replies, for an agent that announces each.
    announced: Option<u64>,
}

impl CutReplySigns {
    pub fn new(agent: AcpAgent, model: &Model) -> Self {
        let output_limit = match agent {
            AcpAgent::Opencode => model.output_limit.min(opencode::MAX_OUTPUT_TOKENS),
            _ => model.output_limit,
        };
        Self { output_limit, announced: matches!(agent, AcpAgent::Gemini).then_some(0) }
    }

    pub fn note(&mut self, usage_update: &Value) {
        let used = usage_update["used"].as_u64().unwrap_or(0);
        self.announced = self.announced.map(|earlier| earlier.saturating_add(used));
    }

    /// Where `usage` sums a turn, a long one raises the doubt too. That costs one short turn.
    pub fn end_turn(&mut self, usage: &Usage) -> bool {
        // A provider may stop a little short of the limit.
        let is_at_limit = usage.all_output() >= self.output_limit - self.output_limit / 10;
        // Gemini CLI throws away a reply that was cut before its first word, or whose call is
        // malformed, and leaves it out of the turn's total.
        let announced = self.announced.as_mut().map_or(0, std::mem::take);
        is_at_limit || announced > usage.total_tokens
    }
}
