//! `--compare`: what is compared, and what came of it.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// An execution stores it among its parameters, so that a resume needs none of the flags.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub models: Vec<String>,
    /// Of each model.
    pub trials: usize,
    pub fork: Option<Fork>,
}

/// Each trial goes on from a copy of `execution`, just before `codon`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fork {
    /// With no link in it.
    pub execution: PathBuf,
    pub codon: String,
    /// How many the original had. Once it has run more, it needs a new comparison.
    pub attempts: usize,
    /// Whether its workspace is a clone of the data. Those of the trials then are too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_clone: bool,
}

impl Comparison {
    /// The model of each branch. They take turns, so that a comparison cut short is still even.
    pub fn turns(&self) -> impl Iterator<Item = &str> {
        (0..self.trials).flat_map(|_| self.models.iter().map(String::as_str))
    }

    /// The name of a branch's folder, such as `haiku-2`.
    pub fn name_of(&self, branch: usize) -> String {
        let (model, trial) = (&self.models[branch % self.models.len()], branch / self.models.len());
        format!("{}-{}", Self::slug(model), trial + 1)
    }

    /// The parts of one of `models`.
    pub fn harness_and_model(entry: &str) -> (Option<&str>, &str) {
        let pair = entry.split_once('=');
        pair.map_or((None, entry), |(harness, model)| (Some(harness.trim()), model.trim()))
    }

    pub fn slug(model: &str) -> String {
        model.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
    }
}

/// One model's trials, of those that have run to their end.
#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModelResult {
    pub model: String,
    pub trials: usize,
    /// Those that completed, so that every check held.
    pub passed: usize,
    /// The 95% Wilson interval of the share that passes.
    pub interval: Interval,
    /// These three are sums over the trials.
    pub repairs: usize,
    pub cost: f64,
    pub seconds: f64,
    pub cost_per_pass: Option<f64>,
    /// Each trial's directory.
    pub executions: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Unlike the usual normal interval, it stays honest for a handful of trials that all pass.
    pub fn wilson(passed: usize, trials: usize) -> Self {
        const Z: f64 = 1.96;
        let (passed, trials) = (passed as f64, trials as f64);
        let spread = Z * (passed * (trials - passed) / trials.max(1.0) + Z * Z / 4.0).sqrt();
        let bound = |side: f64| ((passed + Z * Z / 2.0 + side) / (trials + Z * Z)).clamp(0.0, 1.0);
        Self { low: bound(-spread), high: bound(spread) }
    }
}

#[test]
fn the_interval_is_wilsons() {
    for (passed, trials, expected) in [
        (5, 5, "0.566 1.000"),
        (0, 5, "0.000 0.434"),
        (81, 263, "0.255 0.366"),
        (0, 0, "0.000 1.000"),
    ] {
        let Interval { low, high } = Interval::wilson(passed, trials);
        assert_eq!(format!("{low:.3} {high:.3}"), expected);
    }
}
