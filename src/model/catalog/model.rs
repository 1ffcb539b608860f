//! A resolved model.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::keys::holds_key;
use super::period::Period;
use super::providers::VERTEX;
use crate::protocol::Spend;
use crate::protocol::{Billed, Tokens};
use crate::support::http::is_private;

#[derive(Debug, Clone, PartialEq)]
pub struct Model {
    pub provider: Provider,
    /// What the provider is sent: no provider prefix and no effort suffix.
    pub id: String,
    pub name: String,
    pub price: Price,
    /// Dearer rates for long prompts, which replace those of `price`.
    pub tiers: Vec<Tier>,
    /// Prices for certain dates or hours, which replace both `price` and `tiers`.
    pub periods: Vec<Period>,
    pub context_limit: u64,
    pub output_limit: u64,
    pub reasoning: bool,
    pub tool_call: bool,
    /// Whether it reads images.
    pub attachment: bool,
    pub reads_pdfs: bool,
    pub takes_temperature: bool,
    /// The thinking level that the name's suffix asked for.
    pub effort: Option<Effort>,
    /// Written with `pi/`, which asks for the built-in agent.
    pub wants_builtin: bool,
    /// Written with `openai-codex/`, which asks for a ChatGPT plan.
    pub wants_plan: bool,
    /// An outside agent reaches it with its own login. No bill is seen, so its list price counts.
    pub is_on_login: bool,
    /// Its record is the user's, in whole or in part.
    pub is_user_defined: bool,
}

impl Model {
    /// What is unusual about its record or its price, if anything is.
    pub fn remark(&self) -> Option<&'static str> {
        match self.price {
            Price::Declared(_) => Some("at a user-defined price"),
            Price::Listed(_) if self.is_on_login => Some("on a login, counted at list price"),
            _ => self.price.doubt().or(self.is_user_defined.then_some("a user-defined model")),
        }
    }

    /// The spend for one whole reply.
    pub fn spend(&self, tokens: Tokens) -> Spend {
        let (cost, context_tokens) = (self.cost(tokens), tokens.total());
        Spend { model: self.id.clone(), tokens, cost, context_tokens }
    }

    /// `<provider>/<id>`.
    pub fn full_id(&self) -> String {
        format!("{}/{}", self.provider.id, self.id)
    }

    /// The dollars that one reply costs. Never pass a sum over replies: the size of the prompt
    /// chooses the tier.
    pub fn cost(&self, tokens: Tokens) -> f64 {
        // Gateways write 0 for a price that they do not know.
        let billed = tokens.billed.map(Billed::dollars).filter(|dollars| *dollars > 0.0);
        billed.unwrap_or_else(|| self.cost_at(Timestamp::now(), tokens))
    }

    pub(super) fn cost_at(&self, moment: Timestamp, tokens: Tokens) -> f64 {
        let (rates, tiers) = match self.periods.iter().rfind(|period| period.holds_at(moment)) {
            Some(Period { cost, .. }) => (cost.rates(), &cost.tiers()),
            None => (self.price.rates().cloned().unwrap_or_default(), &self.tiers),
        };
        let prompt = tokens
            .input_tokens
            .saturating_add(tokens.cache_read_tokens)
            .saturating_add(tokens.cache_creation_tokens);
        let tier = tiers.iter().filter(|tier| prompt > tier.above).max_by_key(|t| t.above);
        tier.map_or(&rates, |tier| &tier.rates).cost(tokens)
    }

    /// Whether the model may cost money although we cannot even estimate its price. A private
    /// server that needs a key is often a gateway to a paid one.
    pub fn is_hosted_and_unpriced(&self) -> bool {
        let Provider { base_url, key_variable, headers, .. } = &self.provider;
        let has_key = key_variable.is_some() || headers.keys().any(|name| holds_key(name));
        self.price == Price::Unknown && (has_key || !is_private(base_url))
    }

    /// Whether Claude Code can run it. `wants_builtin` says whether the user asked that it not.
    pub fn runs_on_claude_code(&self) -> bool {
        match self.provider.api {
            Api::Anthropic => self.provider.id == "anthropic" || self.provider.is_vertex(),
            Api::Bedrock => self.id.starts_with("anthropic.") || self.id.contains(".anthropic."),
            Api::OpenaiChat | Api::OpenaiResponses | Api::Gemini => false,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Tier {
    /// The rates hold for a whole reply whose prompt has more tokens than this.
    pub above: u64,
    pub rates: Rates,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Price {
    /// From the catalog.
    Listed(Rates),
    /// From a `models` block. It beats the total that a harness reports.
    Declared(Rates),
    /// For a model that the catalog lacks: the highest price among the most similar models.
    Estimated(Rates),
    /// A local or user-defined model with no price. It counts $0, unless its replies name their cost.
    Unknown,
}

impl Price {
    pub fn rates(&self) -> Option<&Rates> {
        match self {
            Self::Listed(rates) | Self::Declared(rates) | Self::Estimated(rates) => Some(rates),
            Self::Unknown => None,
        }
    }

    /// Why costs at this price cannot be trusted, if they cannot.
    pub fn doubt(&self) -> Option<&'static str> {
        match self {
            Self::Listed(_) | Self::Declared(_) => None,
            Self::Estimated(_) => Some("no known price; its cost is an estimate"),
            Self::Unknown => Some("no known price; it counts as $0"),
        }
    }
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
    Low,
    High,
    ExtraHigh,
}

impl Effort {
    /// As in the suffix.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
            Self::ExtraHigh => "xhigh",
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Provider {
    pub id: String,
    pub api: Api,
    /// With every override applied, and no final slash. Anthropic's and Gemini's have no version;
    /// OpenAI's ends in it.
    pub base_url: String,
    /// The variable that holds the key. `None` if the server needs none, or `headers` carry it.
    pub key_variable: Option<String>,
    /// Headers to set or replace, or with `None` to omit. Values may be secrets.
    pub headers: BTreeMap<String, Option<String>>,
    /// False for a server on which the end of the stream is the only end of a reply.
    pub sends_finish_reason: bool,
    /// Bedrock's region, or Vertex's location.
    pub region: Option<String>,
}

impl Provider {
    /// Its `base_url` then ends in `/v1/projects/<project>/locations/<location>`.
    pub fn is_vertex(&self) -> bool {
        self.id == VERTEX
    }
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

#[cfg(any(test, fuzzing))]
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
                sends_finish_reason: true,
                region: None,
            },
            id: "claude-haiku-4-5".into(),
            name: "Claude Haiku 4.5".into(),
            price: Price::Listed(Rates {
                input: 1.0,
                output: 5.0,
                cache_read: 0.1,
                cache_write: 1.25,
            }),
            tiers: Vec::new(),
            periods: Vec::new(),
            context_limit: 200_000,
            output_limit: 64_000,
            reasoning: true,
            tool_call: true,
            attachment: true,
            reads_pdfs: true,
            takes_temperature: true,
            effort: None,
            wants_builtin: false,
            wants_plan: false,
            is_on_login: false,
            is_user_defined: false,
        }
    }
}
