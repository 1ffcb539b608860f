//! The catalog and its layers. The bundled table is overridden by its refreshed copy, then by Pi's
//! files, then by the user's declarations.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::declarations::{DeclarationFault, ModelDeclaration, Place, ProviderDeclaration};
use super::errors::BadDeclaration;
use super::pi::Pi;
use super::providers::{self, KNOWN};
use super::record::{Limit, Record};
use super::table::Table;
use super::{names, refresh};
use crate::support::process::Environment;

#[derive(Clone)]
pub struct Catalog {
    pub(super) environment: Environment,
    pub(super) anthropic_base_url: Option<String>,
    /// By lower-cased id.
    pub(super) providers: BTreeMap<String, ProviderDeclaration>,
    pub(super) pi: Pi,
    refreshed: Option<Table>,
    /// By lower-cased `<provider>/<id>`.
    declared: BTreeMap<String, Entry>,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub provider: String,
    pub id: String,
    pub record: Record,
    pub source: Source,
    pub price_declared: bool,
    pub based_on: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Bundled,
    Refreshed,
    Pi,
    Declared,
    /// Listed nowhere.
    Assumed,
}

impl Entry {
    pub fn new(provider: &str, id: &str, record: Record, source: Source) -> Self {
        let (provider, id) = (provider.into(), id.into());
        Self { provider, id, record, source, price_declared: false, based_on: None }
    }

    pub fn key(&self) -> String {
        format!("{}/{}", self.provider, self.id)
    }
}

impl Catalog {
    /// `environment` has the `HANKWEAVE_` overlay applied. Of two `models` with one id, the later
    /// wins field by field, so the hank's come first. A bad declaration is reported and left out.
    pub fn new(
        environment: &Environment,
        anthropic_base_url: Option<&str>,
        providers: &BTreeMap<String, ProviderDeclaration>,
        models: &[ModelDeclaration],
    ) -> (Self, Vec<DeclarationFault>) {
        let mut catalog = Self {
            environment: environment.clone(),
            anthropic_base_url: anthropic_base_url.map(String::from),
            providers: BTreeMap::new(),
            pi: Pi::read(environment),
            refreshed: refresh::cached(environment),
            declared: BTreeMap::new(),
        };
        let mut faults = Vec::new();
        for (id, provider) in providers {
            let folded = id.to_lowercase();
            match provider.check(id, providers::known(&folded).is_none()) {
                Ok(()) => drop(catalog.providers.insert(folded, provider.clone())),
                Err(error) => {
                    let message = error.to_string();
                    faults.push(DeclarationFault { place: Place::Provider(id.clone()), message });
                }
            }
        }
        catalog.add_pi_models();
        for (index, model) in models.iter().enumerate() {
            match catalog.entry_for(model) {
                Ok(entry) => catalog.add(entry),
                Err(error) => {
                    let message = error.to_string();
                    faults.push(DeclarationFault { place: Place::Model(index), message })
                }
            }
        }
        (catalog, faults)
    }

    fn add(&mut self, entry: Entry) {
        self.declared.insert(entry.key().to_ascii_lowercase(), entry);
    }

    fn add_pi_models(&mut self) {
        for (provider, file) in self.pi.providers.clone() {
            let added = file.models.iter().map(|model| (&model.id, model));
            for (id, model) in added.chain(&file.model_overrides) {
                let mut entry = self.entry(&provider, id).unwrap_or_else(|| {
                    Entry::new(&provider, id, Record::plain(id, Limit::LOCAL), Source::Pi)
                });
                entry.price_declared |= model.apply(&mut entry.record);
                self.add(Entry { source: Source::Pi, ..entry });
            }
        }
    }

    fn entry_for(&self, model: &ModelDeclaration) -> Result<Entry, BadDeclaration> {
        let (provider, id) = self.split_declared(&model.id)?;
        let base = model.based_on.as_deref().map(|base| {
            let (provider, id) = self.split_declared(base)?;
            self.entry(&provider, id).ok_or_else(|| BadDeclaration::UnknownBase {
                base: base.into(),
                suggestion: self.did_you_mean(base),
            })
        });
        let base = base.transpose()?;
        let mut entry = match (self.entry(&provider, id), &base) {
            (Some(known), _) => known,
            (None, Some(base)) => {
                let record = Record { name: id.into(), ..base.record.clone() };
                let entry = Entry::new(&provider, id, record, Source::Declared);
                Entry { price_declared: base.price_declared, ..entry }
            }
            (None, None) if model.limit.is_some() || !self.has_price_list(&provider) => {
                Entry::new(&provider, id, Record::plain(id, Limit::LOCAL), Source::Declared)
            }
            (None, None) => {
                return Err(BadDeclaration::NoLimits {
                    model: model.id.clone(),
                    suggestion: self.did_you_mean(&model.id),
                });
            }
        };
        if let Some(base) = base {
            entry.based_on = Some(base.key());
            entry.record.cost = entry.record.cost.or(base.record.cost);
        }
        model.apply(&mut entry.record)?;
        entry.price_declared |= model.cost.is_some();
        Ok(Entry { source: Source::Declared, ..entry })
    }

    fn split_declared<'a>(&self, written: &'a str) -> Result<(String, &'a str), BadDeclaration> {
        let (provider, id) = written
            .split_once('/')
            .filter(|(_, id)| !id.is_empty() && !written.contains(char::is_whitespace))
            .ok_or_else(|| BadDeclaration::ModelId(written.into()))?;
        let provider = self
            .provider_named(provider)
            .ok_or_else(|| BadDeclaration::UnknownProvider(self.unknown_provider(provider)))?;
        Ok((provider, id))
    }

    /// The id of the provider that `written` stands for.
    pub(super) fn provider_named(&self, written: &str) -> Option<String> {
        let written = written.to_lowercase();
        let renamed = names::renamed_provider(&written);
        [Some(written.as_str()), renamed]
            .into_iter()
            .flatten()
            .find(|id| self.provider_ids().any(|known| known == *id))
            .map(String::from)
    }

    /// In the order in which a bare id tries them.
    pub(super) fn provider_ids(&self) -> impl Iterator<Item = &str> {
        let users: BTreeSet<_> = self.providers.keys().chain(self.pi.providers.keys()).collect();
        let users =
            users.into_iter().map(String::as_str).filter(|id| providers::known(id).is_none());
        KNOWN.iter().map(|known| known.id).chain(users)
    }

    pub(super) fn has_price_list(&self, provider: &str) -> bool {
        providers::known(provider).is_some_and(|known| known.listed_as.is_some())
    }

    /// Case is ignored; the entry has the id as its provider writes it.
    pub(super) fn entry(&self, provider: &str, id: &str) -> Option<Entry> {
        let key = format!("{provider}/{id}");
        if let Some(entry) = self.declared.get(&key.to_ascii_lowercase()) {
            return Some(entry.clone());
        }
        let listed = |table: &Table, source| {
            let row = table.get(&key)?;
            Some(Entry::new(provider, row.key.split_once('/')?.1, row.record()?, source))
        };
        let bundled = listed(&Table::BUNDLED, Source::Bundled);
        let mut refreshed = self.refreshed.as_ref().and_then(|it| listed(it, Source::Refreshed));
        if let Some(Entry { record, .. }) = &mut refreshed
            && let Some(ours) = bundled.as_ref().and_then(|entry| entry.record.cost.as_ref())
        {
            record.cost = record.cost.take().map(|theirs| theirs.completed_by(ours));
        }
        // After an upgrade the bundled record can be the newer. Of equals, the last is taken.
        let mut entry = [bundled, refreshed]
            .into_iter()
            .flatten()
            .max_by_key(|entry| (entry.record.cost.is_some(), entry.record.last_updated.clone()))?;
        entry.record.cost = entry.record.cost.map(|cost| cost.current_at(Timestamp::now()));
        Some(entry)
    }

    /// Each `<provider>/<id>` that starts with the lower-case `prefix`, once and in order.
    pub(super) fn keys(&self, prefix: &str) -> Vec<String> {
        let bundled = Table::BUNDLED;
        let rows =
            [&bundled].into_iter().chain(&self.refreshed).flat_map(|t| t.starting_with(prefix));
        let declared = self.declared.iter().filter(|(key, _)| key.starts_with(prefix));
        let keys: BTreeMap<String, String> = (rows.map(|row| row.key.to_string()))
            .chain(declared.map(|(_, entry)| entry.key()))
            .map(|key| (key.to_ascii_lowercase(), key))
            .collect();
        keys.into_values().collect()
    }

    pub(super) fn entries(&self, prefix: &str) -> impl Iterator<Item = Entry> {
        self.keys(prefix).into_iter().filter_map(|key| {
            let (provider, id) = key.split_once('/')?;
            self.entry(provider, id)
        })
    }

    pub(super) fn unknown_provider(&self, written: &str) -> String {
        let mut ids: Vec<_> = self.provider_ids().collect();
        ids.sort_unstable();
        let message = format!(
            "'{written}' is not a provider hankweave can run. Known providers: {}. \
             Add others under \"providers\" in hankweave.json.",
            ids.join(", ")
        );
        [message].iter().chain(&self.pi.warnings).cloned().collect::<Vec<_>>().join(" ")
    }

    /// A "Did you mean" sentence with a leading space, or the empty string.
    pub(super) fn did_you_mean(&self, written: &str) -> String {
        names::did_you_mean(&names::suggestions(written, &self.keys("")))
    }
}
