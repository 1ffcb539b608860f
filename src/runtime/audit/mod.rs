//! Where an execution's tokens went. The counts and costs are the ledger's; whatever is said of
//! tools is estimated from the agent logs, and the two are never added up.

mod tools;

use std::collections::BTreeMap;

use serde::Serialize;

use crate::engine::{History, Spending};
use crate::protocol::Tokens;
use crate::store::Layout;
pub use tools::Estimates;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub counted: Counted,
    pub estimated: Estimates,
}

/// Every attempt counts, also one that was retried or rolled back.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counted {
    pub total: Row,
    /// In the order of first spend. The agents' own spend only.
    pub by_codon: Vec<Row>,
    /// Sentinels, summaries and the like.
    pub beside_codons: Vec<Row>,
    pub by_model: Vec<Row>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub cost: f64,
    pub tokens: Tokens,
    /// The share of all input that was read from the provider's cache. `None` with no input.
    pub cache_hit_rate: Option<f64>,
}

impl Row {
    fn add(&mut self, spending: &Spending) {
        self.cost += spending.cost;
        self.tokens += spending.tokens;
        let input = self.tokens.total() - self.tokens.output_tokens;
        self.cache_hit_rate =
            (input > 0).then(|| self.tokens.cache_read_tokens as f64 / input as f64);
    }
}

pub fn audit(layout: &Layout, history: &History) -> Audit {
    let spendings = history.spendings();
    let rows = |name_of: &dyn Fn(&Spending) -> Option<String>| {
        let (mut rows, mut places) = (Vec::new(), BTreeMap::new());
        for spending in &spendings {
            let Some(name) = name_of(spending) else { continue };
            let place = *places.entry(name.clone()).or_insert(rows.len());
            if place == rows.len() {
                rows.push(Row { name, ..Row::default() });
            }
            rows[place].add(spending);
        }
        rows
    };
    let mut total = Row { name: "total".into(), ..Row::default() };
    spendings.iter().for_each(|spending| total.add(spending));
    let counted = Counted {
        total,
        by_codon: rows(&|it| it.purpose.is_none().then(|| it.codon.to_string())),
        beside_codons: rows(&|it| it.purpose.as_ref().map(ToString::to_string)),
        by_model: rows(&|it| Some(it.model.clone())),
    };
    Audit { counted, estimated: tools::estimate_all(layout, history.logs()) }
}
