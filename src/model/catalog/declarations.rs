//! The `models` and `providers` that users write.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use reqwest::header::{HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::errors::BadDeclaration;
use super::model::Api;
use super::record::{Cost, Limit, Record};
use crate::support::http::web_url;

/// Corrects a model of the catalog, or adds one.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ModelDeclaration {
    /// `provider/model`.
    pub id: String,
    /// A known `provider/model` that supplies the fields left out here.
    pub based_on: Option<String>,
    /// The name that reports show.
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    pub cost: Option<DeclaredCost>,
    pub limit: Option<DeclaredLimit>,
    /// Whether the model can think before it answers.
    pub reasoning: Option<bool>,
    /// Whether the model can call tools.
    pub tool_call: Option<bool>,
    /// Whether the model reads images.
    pub attachment: Option<bool>,
}

/// US dollars per million tokens.
#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeclaredCost {
    #[schemars(range(min = 0))]
    pub input: f64,
    #[schemars(range(min = 0))]
    pub output: f64,
    #[schemars(range(min = 0))]
    pub cache_read: Option<f64>,
    #[schemars(range(min = 0))]
    pub cache_write: Option<f64>,
}

/// Sizes in tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeclaredLimit {
    pub context: NonZeroU64,
    pub output: NonZeroU64,
}

impl ModelDeclaration {
    /// Writes the declared fields over `record`.
    pub(super) fn apply(&self, record: &mut Record) -> Result<(), BadDeclaration> {
        if let Some(name) = &self.name {
            if name.is_empty() {
                return Err(BadDeclaration::EmptyName(self.id.clone()));
            }
            record.name.clone_from(name);
        }
        if let Some(declared) = self.cost {
            let inherited = record.cost.take().unwrap_or_default();
            let cost = Cost {
                input: declared.input,
                output: declared.output,
                cache_read: declared.cache_read.or(inherited.cache_read),
                cache_write: declared.cache_write.or(inherited.cache_write),
                ..Cost::default()
            };
            if !cost.is_valid() {
                return Err(BadDeclaration::NegativeCost(self.id.clone()));
            }
            record.cost = Some(cost);
        }
        if let Some(limit) = self.limit {
            record.limit = Limit { context: limit.context.get(), output: limit.output.get() };
        }
        record.reasoning = self.reasoning.unwrap_or(record.reasoning);
        record.tool_call = self.tool_call.unwrap_or(record.tool_call);
        if let Some(reads) = self.attachment {
            record.set_reads_images(reads);
        }
        Ok(())
    }
}

/// Adds a provider, or changes how a built-in one is reached.
#[skip_serializing_none]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ProviderDeclaration {
    /// The wire format. A new provider needs it.
    pub api: Option<Api>,
    /// A new provider needs it. It ends in the version (`/v1`) for the two OpenAI formats only.
    pub base_url: Option<String>,
    /// The variable that holds the key. Leave it out for a server that needs none.
    pub api_key_env: Option<String>,
    /// Headers to set or replace. `null` omits one that would be sent.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Option<String>>,
    /// Set it to `false` for a server that never says why a reply ended.
    pub sends_finish_reason: Option<bool>,
}

impl ProviderDeclaration {
    pub(super) fn check(&self, id: &str, is_new: bool) -> Result<(), BadDeclaration> {
        let is_word = |text: &str, marks: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !is_word(id, "-_.") || id.eq_ignore_ascii_case("pi") {
            return Err(BadDeclaration::ProviderId(id.into()));
        }
        if is_new && (self.api.is_none() || self.base_url.is_none()) {
            return Err(BadDeclaration::Incomplete(id.into()));
        }
        if self.base_url.as_deref().is_some_and(|url| web_url(url).is_none()) {
            return Err(BadDeclaration::BaseUrl(id.into()));
        }
        if self.api_key_env.as_deref().is_some_and(|name| !is_word(name, "_")) {
            return Err(BadDeclaration::KeyVariable(id.into()));
        }
        for (name, value) in &self.headers {
            let bad_value = value.as_deref().is_some_and(|v| HeaderValue::from_str(v).is_err());
            if bad_value || HeaderName::try_from(name).is_err() {
                return Err(BadDeclaration::Header { name: name.clone(), provider: id.into() });
            }
        }
        Ok(())
    }
}

/// A declaration that was left out of the catalog, and why.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclarationFault {
    pub place: Place,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Place {
    /// An index into the declarations that `Catalog::new` was given.
    Model(usize),
    /// A key of `providers`.
    Provider(String),
}
