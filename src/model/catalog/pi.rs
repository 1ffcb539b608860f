//! The providers, models and keys that a user has set up for Pi. Its files are only read.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::errors::UnusableProvider;
use super::model::Api;
use super::record::{Cost, Record};
use crate::support::process::Environment;

#[derive(Clone, Default)]
pub struct Pi {
    /// By lower-cased id.
    pub providers: BTreeMap<String, PiProvider>,
    logins: BTreeMap<String, Login>,
    /// Why a file that exists was left out.
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
struct ModelsFile {
    #[serde(default)]
    providers: BTreeMap<String, PiProvider>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PiProvider {
    pub base_url: Option<String>,
    pub api: Option<String>,
    pub api_key: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub models: Vec<PiModel>,
    pub model_overrides: BTreeMap<String, PiModel>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PiModel {
    pub id: String,
    pub api: Option<String>,
    pub base_url: Option<String>,
    name: Option<String>,
    reasoning: Option<bool>,
    input: Option<Vec<String>>,
    cost: Option<PiCost>,
    // Pi reads `32000.0` as a whole number.
    context_window: Option<f64>,
    max_tokens: Option<f64>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PiCost {
    input: Option<f64>,
    output: Option<f64>,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
}

/// An entry of `auth.json`. OAuth logins have no `key`.
#[derive(Clone, Deserialize)]
struct Login {
    key: Option<String>,
}

impl Pi {
    pub fn read(environment: &Environment) -> Self {
        let usual = || Some(Path::new(environment.get("HOME")?).join(".pi/agent"));
        let Some(folder) = environment.get("PI_CODING_AGENT_DIR").map(PathBuf::from).or_else(usual)
        else {
            return Self::default();
        };
        let mut warnings = Vec::new();
        let models: ModelsFile = read(&folder.join("models.json"), &mut warnings);
        let providers = models.providers.into_iter().map(|(id, p)| (id.to_lowercase(), p));
        let logins = read(&folder.join("auth.json"), &mut warnings);
        Self { providers: providers.collect(), logins, warnings }
    }

    /// The provider's key as written, for `expand`.
    pub fn key(&self, provider: &str) -> Option<&str> {
        let stored = self.logins.get(provider).and_then(|login| login.key.as_deref());
        stored.or_else(|| self.providers.get(provider)?.api_key.as_deref())
    }

    /// Every key as written, with its provider's id.
    pub fn keys(&self) -> impl Iterator<Item = (&str, &str)> {
        let stored = self.logins.iter().map(|(id, login)| (id, &login.key));
        let declared = self.providers.iter().map(|(id, provider)| (id, &provider.api_key));
        stored.chain(declared).filter_map(|(id, key)| Some((id.as_str(), key.as_deref()?)))
    }
}

fn read<T: DeserializeOwned + Default>(path: &Path, warnings: &mut Vec<String>) -> T {
    let why = match fs::read_to_string(path) {
        Ok(text) => {
            let text = text.trim_start_matches('\u{feff}');
            match jsonc_parser::parse_to_serde_value::<Option<T>>(text, &Default::default()) {
                Ok(value) => return value.unwrap_or_default(),
                // The parser's own message is not used, since it could quote a key.
                Err(error) => format!("line {} is not in Pi's format", error.line_display()),
            }
        }
        Err(error) if error.kind() == ErrorKind::NotFound => return T::default(),
        Err(error) => error.to_string(),
    };
    warnings.push(format!("Ignoring {}: {why}.", path.display()));
    T::default()
}

impl PiModel {
    /// Writes the given fields over `record`, and says whether a price was among them.
    pub fn apply(&self, record: &mut Record) -> bool {
        if let Some(name) = &self.name {
            record.name.clone_from(name);
        }
        if let Some(kinds) = &self.input {
            record.set_reads_images(kinds.iter().any(|kind| kind == "image"));
        }
        record.reasoning = self.reasoning.unwrap_or(record.reasoning);
        let tokens = |size: Option<f64>| size.filter(|size| *size >= 1.0).map(|size| size as u64);
        record.limit.context = tokens(self.context_window).unwrap_or(record.limit.context);
        record.limit.output = tokens(self.max_tokens).unwrap_or(record.limit.output);
        let Some(given) = &self.cost else { return false };
        // With only one of the two prices, the other kind of token would count as free.
        if record.cost.is_none() && given.input.and(given.output).is_none() {
            return false;
        }
        let listed = record.cost.take().unwrap_or_default();
        let cost = Cost {
            input: given.input.unwrap_or(listed.input),
            output: given.output.unwrap_or(listed.output),
            cache_read: given.cache_read.or(listed.cache_read),
            cache_write: given.cache_write.or(listed.cache_write),
            ..Cost::default()
        };
        record.cost = Some(cost).filter(Cost::is_valid);
        record.cost.is_some()
    }
}

pub fn api(name: &str) -> Result<Api, UnusableProvider> {
    match name {
        "anthropic-messages" => Ok(Api::Anthropic),
        "openai-completions" => Ok(Api::OpenaiChat),
        "openai-responses" | "azure-openai-responses" => Ok(Api::OpenaiResponses),
        "google-generative-ai" => Ok(Api::Gemini),
        _ => Err(UnusableProvider::UnsupportedApi(name.into())),
    }
}

/// The variable that a key stands for, if it is just `$NAME`, `${NAME}` or a `NAME` that is set.
pub fn variable<'a>(written: &'a str, environment: &Environment) -> Option<&'a str> {
    let whole = REFERENCE.captures(written).filter(|found| found[0].len() == written.len());
    let named = whole.and_then(|found| found.get(1).or(found.get(2)));
    named.map(|name| name.as_str()).or(environment.get(written).map(|_| written))
}

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([A-Za-z0-9_]+)\}|\$([A-Za-z_][A-Za-z0-9_]*)").expect("a valid pattern")
});

/// A key or header value with its variables filled in.
pub fn expand(written: &str, environment: &Environment) -> Result<String, UnusableProvider> {
    if written.starts_with('!') {
        return Err(UnusableProvider::CommandValue);
    }
    if let Some(value) = environment.get(written) {
        return Ok(value.into());
    }
    let mut unset = None;
    let expanded = REFERENCE.replace_all(written, |found: &Captures| {
        let name = found[0].trim_matches(['$', '{', '}']);
        environment.get(name).unwrap_or_else(|| {
            unset = Some(UnusableProvider::UnsetVariable(name.into()));
            ""
        })
    });
    unset.map_or_else(|| Ok(expanded.into()), Err)
}
