//! Merges Claude Code's `result` lines into one that covers only this call. Claude Code prints
//! another whenever a background task wakes the agent, and their totals include earlier calls of a
//! resumed session.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::harness::log::{ResultLine, Usage};
use crate::protocol::{ModelUsage, Tokens};

const OWN_USAGE: &str = "model_usage_since_last_result";

#[derive(Default)]
pub struct Results {
    /// The result that says how the call ended.
    verdict: Option<Value>,
    last: ResultLine,
    tokens: Tokens,
    turns: u64,
    /// The sum of [`OWN_USAGE`], which older releases lack.
    by_model: Option<BTreeMap<String, ModelUsage>>,
}

impl Results {
    /// Adds the usage in `json`. With `decides`, this line also determines how the call ended.
    pub fn add(&mut self, json: Value, result_line: ResultLine, decides: bool) {
        self.tokens += result_line.usage.unwrap_or_default().into();
        self.turns = self.turns.saturating_add(result_line.num_turns);
        self.last = result_line;
        if let Ok(own) = BTreeMap::<String, ModelUsage>::deserialize(&json[OWN_USAGE]) {
            let sums = self.by_model.get_or_insert_default();
            for (model, usage) in own {
                sums.entry(model).and_modify(|sum| add_usage(sum, &usage)).or_insert(usage);
            }
        }
        if decides || self.verdict.is_none() {
            self.verdict = Some(json);
        }
    }

    /// `counted` is what the replies of this call added up to.
    pub fn merged(self, resumed: bool, counted: Tokens) -> Option<Value> {
        let mut json = self.verdict?;
        let fields = json.as_object_mut()?;
        for key in [OWN_USAGE, "total_cost_usd", "modelUsage"] {
            fields.shift_remove(key);
        }

        let ResultLine { total_cost_usd, model_usage, usage, .. } = self.last;
        let own_tokens = self.tokens.combine(counted, u64::max);
        let (cost, by_model, tokens) = match self.by_model {
            Some(own) => {
                let cost = own.values().fold(0.0, |sum, usage| sum + usage.cost_usd);
                let tokens = own.values().fold(Tokens::default(), |sum, usage| {
                    sum.combine(Usage::from(usage).into(), u64::saturating_add)
                });
                (Some(cost), Some(own), Some(tokens))
            }
            // With no cost in the line, its tokens are priced from the catalog.
            None if resumed && model_usage.as_ref().is_some_and(|m| exceeds(m, own_tokens)) => {
                (None, None, Some(own_tokens))
            }
            None => (total_cost_usd, model_usage, usage.and(Some(self.tokens))),
        };
        fields.insert("num_turns".into(), self.turns.into());
        fields.entry("result").or_insert(json!(""));
        fields.extend(cost.map(|cost| ("total_cost_usd".into(), json!(cost))));
        fields.extend(by_model.map(|by_model| ("modelUsage".into(), json!(by_model))));
        fields.extend(tokens.map(|tokens| ("usage".into(), json!(Usage::from(tokens)))));
        Some(json)
    }
}

fn exceeds(by_model: &BTreeMap<String, ModelUsage>, tokens: Tokens) -> bool {
    by_model.values().any(|usage| Tokens::from(Usage::from(usage)).total() > tokens.total())
}

fn add_usage(sum: &mut ModelUsage, more: &ModelUsage) {
    let mut tokens = Tokens::from(Usage::from(&*sum));
    tokens += Usage::from(more).into();
    sum.input_tokens = tokens.input_tokens;
    sum.output_tokens = tokens.output_tokens;
    sum.cache_read_input_tokens = Some(tokens.cache_read_tokens);
    sum.cache_creation_input_tokens = Some(tokens.cache_creation_tokens);
    sum.cost_usd += more.cost_usd;
}
