//! Rules about ids, and about which codon may follow which.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{Outline, WrittenCodon, WrittenItem, WrittenLoop};
use crate::hank::config::hank::{Loop, OnFailure, TerminateOn};
use crate::hank::config::{ProblemKind, Report, Stage};
use crate::protocol::CodonId;

pub fn check(outline: &Outline<'_>, report: &mut Report) {
    check_ids(outline, report);
    let mut names = BTreeSet::new();
    for codon in outline.codons().filter(|codon| !names.insert(&codon.spec.name)) {
        report.warn(format!("{}: Duplicate codon name \"{}\"", codon.label, codon.spec.name));
    }
    for (previous, codon) in outline.agents_in_turn() {
        if codon.continues() {
            check_continuation(codon, previous, report);
        }
    }
    for repeated in outline.loops().filter(|it| ends_on_full_context(it.spec)) {
        check_context_fills(repeated, report);
    }
}

fn check_ids(outline: &Outline<'_>, report: &mut Report) {
    // For each id, the top-level item that has it.
    let mut owners = BTreeMap::new();
    for (index, item) in outline.items.iter().enumerate() {
        for step in item.all() {
            let (id, (kind, at, label)) = (
                step.id(),
                match step {
                    WrittenItem::Loop(repeated) => ("loop", &repeated.at, &repeated.label),
                    WrittenItem::Codon(codon) => ("codon", &codon.at, &codon.label),
                },
            );
            if let Some(owner) = owners.insert(id, index) {
                let within = if owner == index { " within loop" } else { "" };
                let message = format!("{label}: Duplicate {kind} ID \"{id}\"{within}");
                let help = "codons and loops share one set of ids; rename one of the two";
                report
                    .error(Stage::Rules, &at.key("id"), message)
                    .of_kind(ProblemKind::DuplicateStepId)
                    .help(help);
            }
        }
    }
    let depths: BTreeMap<_, _> =
        outline.codons().map(|codon| (&*codon.spec.id, codon.loops.len())).collect();
    for codon in outline.codons() {
        let (other, iterations) = CodonId::parts(&codon.spec.id);
        if let Some(iteration) = iterations.first()
            && depths.get(other) == Some(&(iterations.len() + codon.loops.len()))
        {
            let message = format!("{}: Duplicate codon ID \"{}\"", codon.label, codon.spec.id);
            let help = format!("that is the id of \"{other}\" in iteration {iteration}; rename it");
            report
                .error(Stage::Rules, &codon.at.key("id"), message)
                .of_kind(ProblemKind::DuplicateStepId)
                .help(help);
        }
    }
}

pub(super) fn ends_on_full_context(repeated: &Loop) -> bool {
    matches!(repeated.terminate_on, TerminateOn::ContextExceeded)
}

/// `codon` continues the conversation of `previous`.
fn check_continuation(
    codon: &WrittenCodon<'_>,
    previous: Option<&WrittenCodon<'_>>,
    report: &mut Report,
) {
    let label = &codon.label;
    let Some(last) = previous else {
        return report.warn(format!(
            "{label}: First codon has continuationMode \"continue-previous\" but there's no previous codon"
        ));
    };
    let left: Vec<_> = last.loops_without(codon).collect();
    let filled_by = match last.extension_prompt() {
        _ if left.iter().copied().any(ends_on_full_context) => {
            Some("a loop with contextExceeded termination")
        }
        Some(_) if left.is_empty() => Some("a codon with exhaustWithPrompt"),
        Some(_) => Some("a loop whose last codon has exhaustWithPrompt"),
        None => None,
    };
    match filled_by {
        // The reference accepts this in a loop, so hanks may rely on it.
        Some(cause) if codon.in_loop() => {
            report.warn(format!("{label}: continues after {cause}, so its context may be full"))
        }
        Some(cause) => {
            let message =
                format!("{label}: Cannot use continuationMode \"continue-previous\" after {cause}");
            let help = "that conversation ends with its context full; use \"fresh\"";
            report.error(Stage::Rules, &codon.at.key("continuationMode"), message).help(help);
        }
        None => {}
    }
    if codon.in_loop() {
        return;
    }
    if last.spec.checkpointed_files.is_empty() {
        report.warn(format!(
            "{label}: Continues from previous codon \"{}\" which doesn't checkpoint any files",
            last.spec.id
        ));
    }
    if !last.in_loop() && last.spec.on_failure == Some(OnFailure::Ignore) {
        report.warn(format!(
            "{}: This codon is set to 'onFailure: ignore', but the next one continues its \
             conversation, which a failure may leave missing",
            last.label
        ));
    }
}

fn check_context_fills(repeated: &WrittenLoop<'_>, report: &mut Report) {
    let agents = repeated.agents();
    if agents.is_empty() && !repeated.items.is_empty() {
        let message =
            format!("{}: contextExceeded never ends a loop with no codon", repeated.label);
        let help = "use iterationLimit or commandSucceeds";
        report.error(Stage::Rules, &repeated.at.key("terminateOn"), message).help(help);
    }
    for codon in agents.into_iter().filter(|codon| !codon.continues()) {
        let message = format!(
            "{}: Loop with contextExceeded termination cannot contain codons with \
             continuationMode \"fresh\"",
            codon.label
        );
        let help = "a fresh conversation never fills up; use \"continue-previous\"";
        report.error(Stage::Rules, &codon.at.key("continuationMode"), message).help(help);
    }
}
