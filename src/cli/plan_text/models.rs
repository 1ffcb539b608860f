//! The Models block: what each name means, what runs it and what it costs.

use super::layout::table;
use crate::hank::plan::{Loaded, ModelUse};
use crate::model::catalog::{Confidence, Model, Price, Provenance};
use crate::support::printable::one_line;

pub fn block(loaded: &Loaded) -> String {
    let of_agent = |used: &ModelUse| row(&used.model, &used.provenance, &used.harness.to_string());
    let mut rows: Vec<_> = loaded.summary.models.iter().map(of_agent).collect();
    let sentinels = super::codons(loaded).flat_map(|codon| &codon.sentinels);
    for watch in sentinels.flat_map(|sentinel| &sentinel.watch) {
        let row = row(&watch.model, &watch.provenance, "sentinel");
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    let mut lines = vec!["Models".into()];
    lines.extend(table(&rows).iter().map(|line| format!("  {line}")));
    for bill in loaded.summary.models.iter().filter_map(who_pays) {
        if !lines.contains(&bill) {
            lines.push(bill);
        }
    }
    let missing = loaded.summary.missing_harnesses.iter().filter_map(|it| it.outside());
    lines.extend(missing.map(|agent| agent.missing_note.into()));
    lines.join("\n")
}

/// For a harness that can be paid for in two ways.
fn who_pays(ModelUse { written, model, harness, .. }: &ModelUse) -> Option<String> {
    let login = harness.outside()?.login?;
    let payer = match (model.is_on_login, &model.provider.key_variable) {
        (true, _) => format!("{login}. Its use is counted at list price"),
        (false, Some(variable)) => format!("the API key in {variable}"),
        (false, None) => format!("the provider {}", model.provider.id),
    };
    Some(format!("  {} on {harness} is billed to {}.", one_line(written), one_line(&payer)))
}

fn row(model: &Model, provenance: &Provenance, caller: &str) -> [String; 5] {
    let effort = model.effort.map_or(String::new(), |effort| format!(" ({})", effort.name()));
    let confidence = match provenance.confidence {
        Confidence::Registry => "registry",
        Confidence::User => "user",
        Confidence::Unverified => "unverified",
    };
    let about = if matches!(model.price, Price::Estimated(_)) { "~" } else { "" };
    let price = model.price.rates().map_or("no price".into(), |rates| {
        format!("{about}{}/{} per M", rate(rates.input), rate(rates.output))
    });
    [
        one_line(&format!("{} → {}{effort}", provenance.requested_as, model.full_id())),
        caller.into(),
        confidence.into(),
        price,
        provenance.source.into(),
    ]
}

/// Dollars per million tokens, with no trailing zeros.
pub fn rate(dollars: f64) -> String {
    format!("${}", (dollars * 1e4).round() / 1e4)
}
