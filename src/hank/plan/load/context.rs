//! What the `context` block needs of the codons.

use crate::hank::config::{Report, Settings};
use crate::hank::plan::Item;

pub fn check(items: &[Item], settings: &Settings, report: &mut Report) {
    let codons = items.iter().flat_map(Item::codons);
    let summarised: Vec<_> = codons
        .filter(|codon| codon.context.as_ref().is_some_and(|context| context.summary.is_some()))
        .collect();
    if !summarised.is_empty() && !summarised.iter().any(|codon| codon.auto_compacts(settings)) {
        report.warn("sessionSummary is kept only for a codon with \"autoCompact\": true");
    }
}
