//! What is known of one model, in the shape that models.dev and `state.json` share.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::model::{Rates, Tier};
use super::period::Period;

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub family: Option<String>,
    #[serde(default)]
    pub attachment: bool,
    #[serde(default)]
    pub reasoning: bool,
    #[serde(default)]
    pub tool_call: bool,
    pub temperature: Option<bool>,
    pub cost: Option<Cost>,
    pub limit: Limit,
    #[serde(default)]
    pub modalities: Modalities,
    pub knowledge: Option<String>,
    #[serde(default = "undated")]
    pub release_date: String,
    #[serde(default = "undated")]
    pub last_updated: String,
}

/// Clients of `state.json` expect a date in every record.
fn undated() -> String {
    "1970-01-01".into()
}

impl Record {
    /// For a model that nothing describes.
    pub fn plain(name: &str, limit: Limit) -> Self {
        Self {
            name: name.into(),
            family: None,
            attachment: false,
            reasoning: false,
            tool_call: true,
            temperature: None,
            cost: None,
            limit,
            modalities: Modalities::default(),
            knowledge: None,
            release_date: undated(),
            last_updated: undated(),
        }
    }

    pub fn reads_images(&self) -> bool {
        self.modalities.input.iter().any(|kind| kind == "image")
    }

    pub fn reads_pdfs(&self) -> bool {
        self.modalities.input.iter().any(|kind| kind == "pdf")
    }

    pub fn set_reads_images(&mut self, reads: bool) {
        self.attachment = reads;
        self.modalities.input.retain(|kind| kind != "image");
        self.modalities.input.extend(reads.then(|| "image".into()));
    }
}

/// Sizes in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    pub context: u64,
    pub output: u64,
}

impl Limit {
    /// Assumed for a hosted model that resembles none in the catalog.
    pub const HOSTED: Self = Self { context: 200_000, output: 64_000 };
    /// Assumed for a model on the user's own server.
    pub const LOCAL: Self = Self { context: 128_000, output: 16_384 };
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Modalities {
    pub input: Vec<String>,
    pub output: Vec<String>,
}

impl Default for Modalities {
    fn default() -> Self {
        Self { input: vec!["text".into()], output: vec!["text".into()] }
    }
}

/// Dollars per million tokens.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub input: f64,
    pub output: f64,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<CostTier>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub periods: Vec<Period>,
    /// The price multiplier in a Vertex region, relative to `global`.
    pub regional_factor: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CostTier {
    #[serde(flatten)]
    cost: Cost,
    tier: Threshold,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Threshold {
    size: u64,
}

impl Cost {
    pub fn of(rates: &Rates, tiers: &[Tier]) -> Self {
        let tier = |tier: &Tier| CostTier {
            cost: Self::of(&tier.rates, &[]),
            tier: Threshold { size: tier.above },
        };
        Self {
            input: rates.input,
            output: rates.output,
            cache_read: Some(rates.cache_read),
            cache_write: Some(rates.cache_write),
            tiers: tiers.iter().map(tier).collect(),
            ..Self::default()
        }
    }

    pub fn in_a_region(&mut self) {
        if let Some(factor) = self.regional_factor.take() {
            self.scale(factor);
        }
    }

    fn scale(&mut self, factor: f64) {
        let caches = self.cache_read.iter_mut().chain(&mut self.cache_write);
        for rate in [&mut self.input, &mut self.output].into_iter().chain(caches) {
            *rate = (*rate * factor * 1e9).round() / 1e9;
        }
        self.tiers.iter_mut().for_each(|tier| tier.cost.scale(factor));
        self.periods.iter_mut().for_each(|period| period.cost.scale(factor));
    }

    /// Cached tokens with no price of their own are input like any other, not free.
    pub fn rates(&self) -> Rates {
        Rates {
            input: self.input,
            output: self.output,
            cache_read: self.cache_read.unwrap_or(self.input),
            cache_write: self.cache_write.unwrap_or(self.input),
        }
    }

    pub fn tiers(&self) -> Vec<Tier> {
        self.tiers.iter().map(|t| Tier { above: t.tier.size, rates: t.cost.rates() }).collect()
    }

    pub fn is_valid(&self) -> bool {
        let Rates { input, output, cache_read, cache_write } = self.rates();
        [input, output, cache_read, cache_write].iter().all(|rate| *rate >= 0.0)
            && self.tiers.iter().all(|tier| tier.cost.is_valid())
            && self.periods.iter().all(|period| period.cost.is_valid())
            && self.regional_factor.is_none_or(|factor| factor >= 0.0)
    }
}
