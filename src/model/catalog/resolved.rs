//! A resolved model, with where its facts came from.

use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::google;
use super::model::{Effort, Model, Price, Provider};
use super::record::{Cost, Record};
use super::sources::{Entry, Source};

#[derive(Debug, Clone, PartialEq)]
pub struct Resolved {
    pub model: Model,
    /// Whole sentences that name the model.
    pub warnings: Vec<String>,
    pub provenance: Provenance,
    record: Record,
}

#[skip_serializing_none]
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Provenance {
    pub confidence: Confidence,
    pub source: &'static str,
    price_status: PriceStatus,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    price_declared: bool,
    budget_cost: Option<Cost>,
    /// The model whose price stands in for this one's.
    pub budget_cost_basis: Option<String>,
    /// The model that lent this one its limits and abilities.
    pub inherited_from: Option<String>,
    /// The name as written.
    pub requested_as: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    Registry,
    User,
    Unverified,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum PriceStatus {
    Known,
    Zero,
    Unknown,
}

impl Resolved {
    pub(super) fn new(
        written: &str,
        found: Found,
        provider: Provider,
        estimate: Option<Entry>,
    ) -> Self {
        let Found { entry, effort, wants_builtin, wants_plan, mut warnings } = found;
        let key = entry.key();
        let budget_cost_basis = estimate.as_ref().map(Entry::key);
        let budget_cost = estimate.and_then(|sibling| sibling.record.cost);
        let mut record = entry.record;
        if provider.is_vertex() && provider.region.as_deref() != Some(google::GLOBAL) {
            record.cost.iter_mut().for_each(Cost::in_a_region);
        }
        let price = match (&record.cost, &budget_cost) {
            (Some(cost), _) if entry.price_declared => Price::Declared(cost.rates()),
            (Some(cost), _) => Price::Listed(cost.rates()),
            (None, Some(cost)) => Price::Estimated(cost.rates()),
            (None, None) => Price::Unknown,
        };
        if record.cost.is_none() {
            let counts = match &budget_cost_basis {
                Some(sibling) => format!("counts at the price of '{sibling}'"),
                None => "counts as $0".into(),
            };
            warnings.push(format!(
                "Model '{key}' has no known price and {counts}. Give it a \"cost\" under \"models\"."
            ));
        }
        let (confidence, source) = match entry.source {
            Source::Bundled => (Confidence::Registry, "built-in catalog"),
            Source::Refreshed => (Confidence::Registry, "models.dev"),
            Source::Pi => (Confidence::User, "Pi's models.json"),
            Source::Declared => (Confidence::User, "models block"),
            Source::Assumed => (Confidence::Unverified, "not in the catalog"),
        };
        let cost = record.cost.as_ref().or(budget_cost.as_ref());
        let model = Model {
            is_user_defined: confidence == Confidence::User,
            provider,
            id: entry.id,
            name: record.name.clone(),
            price,
            tiers: cost.map_or(Vec::new(), Cost::tiers),
            periods: cost.map_or(Vec::new(), |cost| cost.periods.clone()),
            context_limit: record.limit.context,
            output_limit: record.limit.output,
            reasoning: record.reasoning,
            tool_call: record.tool_call,
            attachment: record.reads_images(),
            reads_pdfs: record.reads_pdfs(),
            takes_temperature: record.temperature != Some(false),
            effort,
            wants_builtin,
            wants_plan,
            is_on_login: false,
        };
        let provenance = Provenance {
            confidence,
            source,
            price_status: match &record.cost {
                Some(cost) if cost.input + cost.output == 0.0 => PriceStatus::Zero,
                Some(_) => PriceStatus::Known,
                None => PriceStatus::Unknown,
            },
            price_declared: entry.price_declared,
            budget_cost,
            budget_cost_basis,
            inherited_from: entry.based_on,
            requested_as: written.into(),
        };
        Self { model, warnings, provenance, record }
    }

    /// The model as `codon.model` in `state.json` shows it.
    pub fn record(&self) -> Value {
        json!(Stored {
            provider_id: &self.model.provider.id,
            model_id: &self.model.id,
            record: &self.record,
            harness_override: self.model.wants_builtin.then_some("pi"),
            provenance: &self.provenance,
        })
    }
}

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stored<'a> {
    provider_id: &'a str,
    model_id: &'a str,
    #[serde(flatten)]
    record: &'a Record,
    harness_override: Option<&'a str>,
    provenance: &'a Provenance,
}

/// A catalog entry, with the options that the name's prefix and suffix asked for.
pub struct Found {
    pub entry: Entry,
    pub effort: Option<Effort>,
    pub wants_builtin: bool,
    pub wants_plan: bool,
    pub warnings: Vec<String>,
}

impl Found {
    pub(super) fn new(entry: Entry) -> Self {
        Self { entry, effort: None, wants_builtin: false, wants_plan: false, warnings: Vec::new() }
    }

    pub(super) fn warn(mut self, warning: String) -> Self {
        self.warnings.push(warning);
        self
    }
}
