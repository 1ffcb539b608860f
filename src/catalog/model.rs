//! A resolved model.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::protocol::Tokens;

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub provider: Provider,
    /// What the provider is sent: no provider prefix and no effort suffix.
    pub id: String,
    pub name: String,
    pub price: Price,
    pub context_limit: u64,
    pub output_limit: u64,
    pub reasoning: bool,
    pub tool_call: bool,
    /// Whether it reads images.
    pub attachment: bool,
    /// The thinking level that the name's suffix asked for.
    pub effort: Option<Effort>,
    /// Written with `pi/`, which asks for the built-in agent.
    pub wants_builtin: bool,
}

impl Model {
    /// `<provider>/<id>`.
    pub fn full_id(&self) -> String {
        format!("{}/{}", self.provider.id, self.id)
    }

    /// The dollars that one reply costs.
    pub fn cost(&self, tokens: Tokens) -> f64 {
        match &self.price {
            Price::Listed(rates) | Price::Declared(rates) | Price::Estimated(rates) => {
                rates.cost(tokens)
            }
            Price::Unknown => 0.0,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Price {
    /// From the catalog.
    Listed(Rates),
    /// From a `models` block. It beats the total that a harness reports.
    Declared(Rates),
    /// The dearest sibling's, for a model that the catalog lacks.
    Estimated(Rates),
    /// A local or user-defined model with no price. It counts $0.
    Unknown,
}

/// Dollars per million tokens.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

impl Rates {
    pub fn cost(&self, tokens: Tokens) -> f64 {
        (tokens.input_tokens as f64 * self.input
            + tokens.output_tokens as f64 * self.output
            + tokens.cache_read_tokens as f64 * self.cache_read
            + tokens.cache_creation_tokens as f64 * self.cache_write)
            / 1e6
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    High,
    ExtraHigh,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub id: String,
    pub api: Api,
    /// With every override applied, and no final slash. Anthropic's and Gemini's have no version;
    /// OpenAI's ends in it.
    pub base_url: String,
    /// The variable that holds the key, or `None` for a server that needs none.
    pub key_variable: Option<String>,
    /// Headers to set or replace, or with `None` to omit.
    pub headers: BTreeMap<String, Option<String>>,
}

/// The wire format that a provider speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Api {
    Anthropic,
    OpenaiChat,
    OpenaiResponses,
    Gemini,
    /// Needs AWS credentials and a region, so it is not offered for user-defined providers.
    #[serde(skip)]
    Bedrock,
}

#[cfg(test)]
impl Model {
    /// A priced model whose provider is a closed port on loopback until a test sets `base_url`.
    pub fn sample() -> Self {
        Self {
            provider: Provider {
                id: "anthropic".into(),
                api: Api::Anthropic,
                base_url: "http://127.0.0.1:0".into(),
                key_variable: Some("ANTHROPIC_API_KEY".into()),
                headers: BTreeMap::new(),
            },
            id: "claude-haiku-4-5".into(),
            name: "Claude Haiku 4.5".into(),
            price: Price::Listed(Rates {
                input: 1.0,
                output: 5.0,
                cache_read: 0.1,
                cache_write: 1.25,
            }),
            context_limit: 200_000,
            output_limit: 64_000,
            reasoning: true,
            tool_call: true,
            attachment: true,
            effort: None,
            wants_builtin: false,
        }
    }
}
