//! A turn's usage on the agent's own word, for when no gateway has counted it.

use serde::Deserialize;
use serde_json::Value;

use crate::agent::harness::rpc::Update;
use crate::protocol::{Billed, Tokens};

pub struct Spending {
    /// The conversation's cost as it is booked, and as the agent last gave it.
    booked: f64,
    reported: f64,
}

/// That of a prompt's result.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    pub total_tokens: u64,
    thought_tokens: Option<u64>,
    cached_read_tokens: Option<u64>,
    cached_write_tokens: Option<u64>,
}

impl Usage {
    pub fn of(usage: &Value) -> Self {
        Self::deserialize(usage).unwrap_or_default()
    }

    pub fn all_output(&self) -> u64 {
        self.output_tokens.saturating_add(self.thought_tokens.unwrap_or(0))
    }
}

impl Spending {
    pub fn after(booked: f64) -> Self {
        Self { booked, reported: booked }
    }

    pub fn note(&mut self, usage_update: &Value) {
        let cost = &usage_update["cost"];
        let dollars = cost["amount"].as_f64().filter(|_| cost["currency"] == "USD");
        self.reported = dollars.unwrap_or(self.reported);
    }

    pub fn end_turn(&mut self, usage: &Usage) -> Vec<Update> {
        let (read, written) =
            (usage.cached_read_tokens.unwrap_or(0), usage.cached_write_tokens.unwrap_or(0));
        // Agents differ in whether input includes the cache, and only their total tells. That may
        // or may not count thoughts.
        let input_and = |output| usage.input_tokens.saturating_add(output);
        let includes_cache = usage.total_tokens <= input_and(usage.output_tokens)
            || usage.total_tokens == input_and(usage.all_output());
        let cached = if includes_cache { read.saturating_add(written) } else { 0 };
        let cost = self.reported - std::mem::replace(&mut self.booked, self.reported);
        let tokens = Tokens {
            input_tokens: usage.input_tokens.saturating_sub(cached),
            output_tokens: usage.all_output(),
            cache_read_tokens: read,
            cache_creation_tokens: written,
            billed: Billed::of(cost),
        };
        let total = (cost != 0.0).then_some(Update::CostSoFar(self.reported));
        [Update::Used(tokens)].into_iter().chain(total).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn used(spending: &mut Spending, usage: Value) -> Tokens {
        let Update::Used(tokens) = spending.end_turn(&Usage::of(&usage)).remove(0) else {
            panic!("no usage")
        };
        tokens
    }

    #[test]
    fn cached_tokens_count_once_whether_or_not_input_includes_them() {
        let cases = [(150, 0, 170), (100, 0, 170), (150, 30, 200), (100, 30, 200), (100, 90, 170)];
        for (input, thought, total) in cases {
            let usage = json!({"inputTokens": input, "outputTokens": 20, "thoughtTokens": thought, "cachedReadTokens": 50, "totalTokens": total});
            let tokens = used(&mut Spending::after(0.0), usage);
            assert_eq!((tokens.input_tokens, tokens.cache_read_tokens), (100, 50));
        }
    }

    #[test]
    fn only_the_growth_of_a_conversations_cost_is_new() {
        let mut spending = Spending::after(1.0);
        spending.note(&json!({"cost": {"amount": 1.25, "currency": "USD"}}));
        spending.note(&json!({"cost": {"amount": 900, "currency": "JPY"}}));
        assert_eq!(used(&mut spending, Value::Null).billed, Billed::of(0.25));
        assert_eq!(used(&mut spending, Value::Null).billed, Billed::of(0.0));
    }
}
