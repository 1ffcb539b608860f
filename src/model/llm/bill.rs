//! The cost that some providers report along with a reply's token counts.

use serde::Deserialize;
use serde_json::Value;

use crate::protocol::Billed;

const XAI_TICKS_PER_DOLLAR: f64 = 1e10;

/// Part of a `usage` object. Each field accepts any JSON, so that an unexpected shape cannot fail
/// the reply.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Bill {
    /// Dollars, or at Perplexity an object with their total.
    cost: Value,
    /// At OpenRouter, the user's own key pays the model's maker, and `cost` is only the fee.
    is_byok: Value,
    cost_details: Value,
    cost_in_usd_ticks: Value,
}

impl Bill {
    pub fn total(&self) -> Option<Billed> {
        let number = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
        let own = number(self.cost.get("total_cost").unwrap_or(&self.cost))
            .or_else(|| Some(number(&self.cost_in_usd_ticks)? / XAI_TICKS_PER_DOLLAR))?;
        match self.is_byok == true {
            true => Billed::of(own + number(&self.cost_details["upstream_inference_cost"])?),
            false => Billed::of(own),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_billers_shape_is_read_and_nonsense_is_no_figure() {
        let upstream = json!({"upstream_inference_cost": 0.38});
        for (usage, dollars) in [
            (json!({"cost": 0.4, "cost_details": upstream}), Some(0.4)),
            (json!({"cost": 0.02, "is_byok": true, "cost_details": upstream}), Some(0.4)),
            (json!({"cost": "0.4"}), Some(0.4)),
            (json!({"cost": {"total_cost": 0.4}}), Some(0.4)),
            (json!({"cost_in_usd_ticks": 4_000_000_000_u64}), Some(0.4)),
            (json!({"cost": 0.02, "is_byok": true}), None),
            (json!({"cost": -1}), None),
            (json!({"cost": [null]}), None),
        ] {
            let bill = Bill::deserialize(&usage).unwrap();
            assert_eq!(bill.total().map(Billed::dollars), dollars, "{usage}");
        }
    }
}
