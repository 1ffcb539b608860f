//! Rules about ids, and about which codon may follow which.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{Outline, WrittenCodon, WrittenItem, WrittenLoop};
use crate::hank::config::hank::{OnFailure, TerminateOn};
use crate::hank::config::{Report, Stage};
use crate::protocol::CodonId;

pub fn check(outline: &Outline<'_>, report: &mut Report) {
    check_ids(outline, report);
    let mut names = BTreeSet::new();
    for codon in outline.codons().filter(|codon| !names.insert(&codon.spec.name)) {
        report.warn(format!("{}: Duplicate codon name \"{}\"", codon.label, codon.spec.name));
    }
    let mut previous = None;
    for item in &outline.items {
        if let Some(first) = item.codons().first().filter(|codon| codon.continues()) {
            check_continuation(first, previous, report);
        }
        if let WrittenItem::Loop(repeated) = item {
            check_loop(repeated, report);
        }
        previous = Some(item);
    }
}

fn check_ids(outline: &Outline<'_>, report: &mut Report) {
    // For each id, the item that has it.
    let mut owners = BTreeMap::new();
    for (index, item) in outline.items.iter().enumerate() {
        let own = match item {
            WrittenItem::Loop(repeated) => Some(("loop", item.id(), &repeated.at, &repeated.label)),
            WrittenItem::Codon(_) => None,
        };
        let codons = item.codons().iter().map(|c| ("codon", c.spec.id.as_str(), &c.at, &c.label));
        for (kind, id, at, label) in own.into_iter().chain(codons) {
            if let Some(owner) = owners.insert(id, index) {
                let within = if owner == index { " within loop" } else { "" };
                let message = format!("{label}: Duplicate {kind} ID \"{id}\"{within}");
                let help = "codons and loops share one set of ids; rename one of the two";
                report.error(Stage::Rules, &at.key("id"), message).help(help);
            }
        }
    }
    let repeated: BTreeSet<_> =
        outline.codons().filter(|codon| codon.in_loop).map(|codon| &*codon.spec.id).collect();
    for codon in outline.codons().filter(|codon| !codon.in_loop) {
        if let Some((child, iteration)) = CodonId::split(&codon.spec.id)
            && repeated.contains(child)
        {
            let message = format!("{}: Duplicate codon ID \"{}\"", codon.label, codon.spec.id);
            let help = format!("that is the id of \"{child}\" in iteration {iteration}; rename it");
            report.error(Stage::Rules, &codon.at.key("id"), message).help(help);
        }
    }
}

fn ends_on_full_context(repeated: &WrittenLoop<'_>) -> bool {
    matches!(repeated.spec.terminate_on, TerminateOn::ContextExceeded)
}

/// `codon` is the first of its item, and continues the conversation of `previous`.
fn check_continuation(
    codon: &WrittenCodon<'_>,
    previous: Option<&WrittenItem<'_>>,
    report: &mut Report,
) {
    let label = &codon.label;
    let Some(previous) = previous else {
        return report.warn(format!(
            "{label}: First codon has continuationMode \"continue-previous\" but there's no previous codon"
        ));
    };
    let Some(last) = previous.codons().last() else { return };
    let filled_by = match (previous, last.extension_prompt()) {
        (WrittenItem::Loop(repeated), _) if ends_on_full_context(repeated) => {
            Some("a loop with contextExceeded termination")
        }
        (WrittenItem::Loop(_), Some(_)) => Some("a loop whose last codon has exhaustWithPrompt"),
        (WrittenItem::Codon(_), Some(_)) => Some("a codon with exhaustWithPrompt"),
        _ => None,
    };
    match filled_by {
        // The reference accepts this in a loop, so hanks may rely on it.
        Some(cause) if codon.in_loop => warn_of_full_context(codon, cause, report),
        Some(cause) => {
            let message =
                format!("{label}: Cannot use continuationMode \"continue-previous\" after {cause}");
            let help = "that conversation ends with its context full; use \"fresh\"";
            report.error(Stage::Rules, &codon.at.key("continuationMode"), message).help(help);
        }
        None => {}
    }
    if codon.in_loop {
        return;
    }
    if last.spec.checkpointed_files.is_empty() {
        report.warn(format!(
            "{label}: Continues from previous codon \"{}\" which doesn't checkpoint any files",
            last.spec.id
        ));
    }
    if !last.in_loop && last.spec.on_failure == Some(OnFailure::Ignore) {
        report.warn(format!(
            "{}: This codon is set to 'onFailure: ignore', but the next one continues its \
             conversation, which a failure may leave missing",
            last.label
        ));
    }
}

fn check_loop(repeated: &WrittenLoop<'_>, report: &mut Report) {
    for codon in repeated.codons.iter().filter(|c| !c.continues() && ends_on_full_context(repeated))
    {
        let message = format!(
            "{}: Loop with contextExceeded termination cannot contain codons with \
             continuationMode \"fresh\"",
            codon.label
        );
        let help = "a fresh conversation never fills up; use \"continue-previous\"";
        report.error(Stage::Rules, &codon.at.key("continuationMode"), message).help(help);
    }
    for [before, codon] in repeated.codons.array_windows() {
        if codon.continues() && before.extension_prompt().is_some() {
            warn_of_full_context(codon, "a codon with exhaustWithPrompt", report);
        }
    }
}

fn warn_of_full_context(codon: &WrittenCodon<'_>, cause: &str, report: &mut Report) {
    report.warn(format!("{}: continues after {cause}, so its context may be full", codon.label));
}
