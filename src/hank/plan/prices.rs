//! An execution keeps the catalog's price from when it first planned to use a model, so that a
//! refresh or an upgrade between two of its runs does not change what its budgets buy.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde_json::json;

use super::{Codon, Loaded, Work};
use crate::model::catalog::{Cost, Model, Price, Provenance};
use crate::store::{Damaged, mirror};

/// By `<provider>/<id>`. This is a stored format.
struct Frozen(BTreeMap<String, Cost>);

impl Loaded {
    /// Applies the prices stored in `file` to the plan, and stores those of new models.
    pub fn freeze_prices(&mut self, file: &Path) -> anyhow::Result<()> {
        let bytes =
            mirror::read(file).with_context(|| format!("Cannot read {}", file.display()))?;
        let stored: BTreeMap<String, Cost> = match bytes {
            None => BTreeMap::new(),
            Some(bytes) => serde_json::from_slice(&bytes)
                .map_err(|_| Damaged::new(file, "is damaged").keeping_a_copy())?,
        };
        let mut frozen = Frozen(stored.clone());
        for item in &mut self.plan.items {
            item.change_codons(&mut |codon| frozen.apply_to_codon(codon));
        }
        for used in &mut self.summary.models {
            frozen.apply_and_show(&mut used.model, &mut used.provenance);
        }
        if frozen.0 != stored {
            mirror::write_json(file, &serde_json::to_vec_pretty(&frozen.0)?)
                .with_context(|| format!("Cannot write {}", file.display()))?;
        }
        Ok(())
    }
}

impl Frozen {
    fn apply_to_codon(&mut self, codon: &mut Codon) {
        let Work::Agent(agent) = &mut codon.work else { return };
        if let Some(cost) = self.apply(&mut agent.model) {
            Arc::make_mut(&mut codon.record)["model"]["cost"] = json!(cost);
        }
        for fallback in &mut agent.fallbacks {
            self.apply(&mut fallback.model);
        }
        let toolset = Arc::make_mut(&mut codon.toolset);
        for judge in toolset.operators_judge.iter_mut().chain(&mut toolset.hanks_judge) {
            self.apply(&mut judge.model);
        }
        for watch in codon.sentinels.iter_mut().flat_map(|sentinel| &mut sentinel.watch) {
            let watch = Arc::make_mut(watch);
            self.apply_and_show(&mut watch.model, &mut watch.provenance);
        }
    }

    fn apply_and_show(&mut self, model: &mut Arc<Model>, provenance: &mut Provenance) {
        if self.apply(model).is_some() {
            provenance.source = "as when this execution began";
        }
    }

    /// Returns the frozen price if it differs from today's. A declared price is the user's way to
    /// correct one, and an estimate should give way to a real price, so neither is frozen.
    fn apply(&mut self, model: &mut Arc<Model>) -> Option<&Cost> {
        let Price::Listed(rates) = &model.price else { return None };
        let listed = Cost { periods: model.periods.clone(), ..Cost::of(rates, &model.tiers) };
        let frozen = self.0.entry(model.full_id()).or_insert_with(|| listed.clone());
        if frozen.clone().current_at(jiff::Timestamp::now()) == listed || !frozen.is_valid() {
            return None;
        }
        let model = Arc::make_mut(model);
        (model.price, model.tiers) = (Price::Listed(frozen.rates()), frozen.tiers());
        model.periods.clone_from(&frozen.periods);
        Some(frozen)
    }
}
