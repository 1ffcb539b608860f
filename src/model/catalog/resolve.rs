//! Resolves a model name as the user wrote it. There is no fuzzy matching.

use std::fmt;

use super::credentials::check_credentials;
use super::record::{Limit, Record};
use super::resolved::{Found, Resolved};
use super::sources::{Entry, Source};
use super::{Catalog, names};
use crate::support::process::Environment;

/// Longer than any real id. It bounds the search for suggestions.
const LONGEST_NAME: usize = 512;

/// The provider's name by which a hank asks for a ChatGPT plan.
const PLAN: &str = "openai-codex";

/// Displays as the message followed by the suggestions.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct UnknownModel {
    pub message: String,
    /// Up to three names, the likeliest first.
    pub suggestions: Vec<String>,
}

impl fmt::Display for UnknownModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.message, names::did_you_mean(&self.suggestions))
    }
}

impl From<String> for UnknownModel {
    fn from(message: String) -> Self {
        Self { message, suggestions: Vec::new() }
    }
}

impl Catalog {
    pub fn resolve(&self, written: &str) -> Result<Resolved, UnknownModel> {
        self.resolve_in(written, &self.environment)
    }

    /// For a codon whose own `env` may set a key or a base URL.
    pub fn resolve_in(
        &self,
        written: &str,
        environment: &Environment,
    ) -> Result<Resolved, UnknownModel> {
        if written.len() > LONGEST_NAME {
            return Err(format!("A model name cannot be longer than {LONGEST_NAME} bytes.").into());
        }
        let mut found = Search { catalog: self, environment }.any(written.trim())?;
        let Entry { provider, id, .. } = &found.entry;
        let reached = self
            .provider(provider, id, environment)
            .map_err(|why| format!("Provider '{provider}' cannot be used: {why}."))?;
        found.warnings.extend(self.pi.warnings.iter().cloned());
        let estimate = self.estimate(&found.entry);
        Ok(Resolved::new(written, found, reached, estimate))
    }

    /// For a hosted model with no price: the most expensive of the models with the most similar
    /// names.
    fn estimate(&self, entry: &Entry) -> Option<Entry> {
        if entry.record.cost.is_some() || !self.has_price_list(&entry.provider) {
            return None;
        }
        let price = |other: &Entry| other.record.cost.as_ref().map_or(0.0, |c| c.input + c.output);
        let similarity = |other: &Entry| names::shared_words(&entry.id, &other.id);
        self.entries(&format!("{}/", entry.provider))
            .filter(|other| price(other) > 0.0)
            .max_by(|a, b| similarity(a).cmp(&similarity(b)).then(price(a).total_cmp(&price(b))))
    }
}

struct Search<'a> {
    catalog: &'a Catalog,
    environment: &'a Environment,
}

impl Search<'_> {
    fn any(&self, written: &str) -> Result<Found, UnknownModel> {
        match written.split_once('/') {
            Some((prefix, rest)) if prefix.eq_ignore_ascii_case("pi") => self.forced_builtin(rest),
            _ => self.unprefixed(written),
        }
    }

    fn forced_builtin(&self, written: &str) -> Result<Found, UnknownModel> {
        let found = self.unprefixed(written).or_else(|error| {
            let home = names::home_provider(written).filter(|_| is_bare_id(written));
            home.map(|home| self.unlisted(home, written)).ok_or(error)
        })?;
        // The reference reaches a plan through Pi, and we through Codex.
        Ok(Found { wants_builtin: !found.wants_plan, ..found })
    }

    fn unprefixed(&self, written: &str) -> Result<Found, UnknownModel> {
        let mut message = format!("Model '{written}' not found in registry.");
        if let Some((prefix, id)) = written.split_once('/') {
            match self.catalog.provider_named(prefix) {
                Some(provider) if is_id(id) => return Ok(self.qualified(prefix, &provider, id)),
                Some(_) => {}
                None => message = format!("{message} {}", self.catalog.unknown_provider(prefix)),
            }
        }
        self.bare(written).ok_or_else(|| UnknownModel {
            message,
            suggestions: names::suggestions(written, &self.catalog.keys("")),
        })
    }

    fn qualified(&self, prefix: &str, provider: &str, id: &str) -> Found {
        if provider == "opencode"
            && let Some(found) = self.opencode_as_pi(id)
        {
            return found;
        }
        let found = self.listed(provider, id).unwrap_or_else(|| self.unlisted(provider, id));
        let found = self.moonshot_by_openrouter(found, false);
        Found { wants_plan: provider == "openai" && prefix.eq_ignore_ascii_case(PLAN), ..found }
    }

    /// `opencode/` is a provider in Hankweave 0.13, but means `pi/` in 0.11. The old meaning
    /// applies when the new one could not work.
    fn opencode_as_pi(&self, rest: &str) -> Option<Found> {
        let found = self.forced_builtin(rest).ok()?;
        let old = rest.contains('/')
            || (!self.has_credentials("opencode") && self.has_credentials(&found.entry.provider));
        old.then_some(found)
    }

    /// Moonshot's models run through OpenRouter in Hankweave 0.11, and directly in 0.13. Whichever
    /// key is set decides. With neither, a bare id means OpenRouter, since only older hanks have
    /// bare ids.
    fn moonshot_by_openrouter(&self, found: Found, bare: bool) -> Found {
        if found.entry.provider != "moonshotai"
            || self.has_credentials("moonshotai")
            || !(bare || self.has_credentials("openrouter"))
        {
            return found;
        }
        let id = format!("moonshotai/{}", found.entry.id);
        let routed =
            self.listed("openrouter", &id).unwrap_or_else(|| self.unlisted("openrouter", &id));
        Found { effort: found.effort, ..routed }
    }

    fn bare(&self, id: &str) -> Option<Found> {
        let base = names::split_effort(id).map_or(id, |(base, _)| base);
        let home = names::home_provider(names::shortcut(base).unwrap_or(base));
        if let Some(found) = home.and_then(|home| self.listed(home, id)) {
            return Some(self.moonshot_by_openrouter(found, true));
        }
        let mut all: Vec<_> =
            self.catalog.provider_ids().filter_map(|p| self.listed(p, id)).collect();
        let usable = all.iter().position(|found| self.has_credentials(&found.entry.provider));
        let several = all.len() > 1;
        let found = all.drain(..).nth(usable.unwrap_or(0))?;
        if !several && home.is_none() {
            return Some(found);
        }
        let key = found.entry.key();
        Some(found.warn(format!(
            "Model '{id}' names no provider and runs as '{key}'. Write that to keep it so."
        )))
    }

    fn listed(&self, provider: &str, id: &str) -> Option<Found> {
        if let Some(entry) = self.by_id_or_shortcut(provider, id) {
            return Some(Found::new(entry));
        }
        let (base, effort) = names::split_effort(id)?;
        let found = Found::new(self.by_id_or_shortcut(provider, base)?);
        if found.entry.record.reasoning {
            return Some(Found { effort: Some(effort), ..found });
        }
        let key = found.entry.key();
        Some(found.warn(format!("'{key}' does not reason, so the suffix of '{id}' has no effect.")))
    }

    fn by_id_or_shortcut(&self, provider: &str, id: &str) -> Option<Entry> {
        let exact = self.catalog.entry(provider, id);
        if exact.as_ref().is_some_and(|entry| matches!(entry.source, Source::Declared | Source::Pi))
        {
            return exact;
        }
        names::shortcut(id).and_then(|id| self.catalog.entry(provider, id)).or(exact)
    }

    /// A model that nothing lists runs as written, with the abilities of its newest sibling.
    fn unlisted(&self, provider: &str, written: &str) -> Found {
        if !self.catalog.has_price_list(provider) {
            let record = Record::plain(written, Limit::LOCAL);
            return Found::new(Entry::new(provider, written, record, Source::Assumed));
        }
        let split = names::split_effort(written);
        let id = split.map_or(written, |(base, _)| base);
        let similarity = |other: &Entry| names::shared_words(id, &other.id);
        let sibling = (self.catalog.entries(&format!("{provider}/")))
            .filter(|other| other.record.tool_call && similarity(other) > 0)
            .max_by_key(|other| (similarity(other), other.record.release_date.clone()));
        let mut entry = Entry::new(provider, id, Record::plain(id, Limit::HOSTED), Source::Assumed);
        if let Some(sibling) = sibling {
            entry.based_on = Some(sibling.key());
            entry.record.limit = sibling.record.limit;
            entry.record.reasoning = sibling.record.reasoning;
            entry.record.set_reads_images(sibling.record.reads_images());
        }
        entry.record.reasoning |= split.is_some();
        let key = entry.key();
        let warning = format!(
            "Model '{key}' is not in the catalog and runs as written.{}",
            self.catalog.did_you_mean(&key)
        );
        Found { effort: split.map(|(_, effort)| effort), ..Found::new(entry) }.warn(warning)
    }

    fn has_credentials(&self, provider: &str) -> bool {
        self.catalog
            .provider(provider, "", self.environment)
            .is_ok_and(|provider| check_credentials(&provider, self.environment).is_ok())
    }
}

fn is_id(text: &str) -> bool {
    !text.trim().is_empty() && !text.contains(char::is_control)
}

fn is_bare_id(text: &str) -> bool {
    is_id(text) && !text.contains(['/', ' '])
}
