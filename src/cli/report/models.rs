//! The Models block: what each name means, what runs it and what it costs.

use super::layout::table;
use crate::cli::print::one_line;
use crate::hank::plan::{HarnessKind, Loaded, ModelUse};
use crate::model::catalog::{Confidence, Model, Price, Provenance};

const CLAUDE_MISSING: &str = "
!  Claude Code was not found, so Anthropic models run on the built-in agent.
   It lacks Claude Code's NotebookEdit and task lists, and has
   WebFetch, WebSearch and Agent only where a codon's tools list names them.
   For those, install it: npm install -g @anthropic-ai/claude-code
   To keep the built-in agent and hide this note, pass --harness builtin.";

pub fn block(loaded: &Loaded) -> String {
    let of_agent = |used: &ModelUse| {
        let harness = match used.harness {
            HarnessKind::Builtin => "builtin",
            HarnessKind::Claude => "claude",
        };
        row(&used.model, &used.provenance, harness)
    };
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
    lines.extend(loaded.summary.claude_missing.then(|| CLAUDE_MISSING.into()));
    lines.join("\n")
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
