//! The codons of an execution, as the closing summary and `--status` print them.

use super::plan_text::{count, table};
use crate::protocol::{CheckResults, CodonState, CodonView, ExecutionView, FileList};
use crate::support::printable::one_line;
use crate::support::text::{elapsed, single_spaced, start_of};

/// A longer run lists only the codons that did not simply complete, and the last one that did.
const MOST_ROWS: usize = 20;
/// Of each line below a row. `--status --json` has more.
const DETAIL_BYTES: usize = 200;
const NAMED_FILES: usize = 5;

/// A row for each codon, with its checks, outputs and last message below it.
pub fn lines(view: &ExecutionView) -> Vec<String> {
    let codons = view.codons();
    let is_completed = |codon: &CodonView| codon.state == CodonState::Completed;
    let (is_long, last_completed) =
        (codons.len() > MOST_ROWS, codons.iter().rposition(is_completed));
    let is_shown = |(index, codon): &(usize, &CodonView)| {
        !is_long || !is_completed(codon) || Some(*index) == last_completed
    };
    let shown: Vec<_> =
        codons.iter().enumerate().filter(is_shown).map(|it| it.1).take(MOST_ROWS).collect();
    let rows = table(&shown.iter().map(|codon| cells(codon)).collect::<Vec<_>>());
    let with_details = |(row, codon)| [row].into_iter().chain(details(codon));
    let mut lines: Vec<_> =
        rows.into_iter().zip(shown.iter().copied()).flat_map(with_details).collect();
    if is_long {
        lines.push(format!("  and {} more", codons.len() - shown.len()));
    }
    lines.extend(super::comparison::lines(view));
    lines
}

/// `$0.4500`, with the part that was not the agents'.
pub fn total_cost(&ExecutionView { cost, side_cost, .. }: &ExecutionView) -> String {
    match side_cost > 0.0 {
        true => format!("${cost:.4} (${side_cost:.4} of it beside the agents)"),
        false => format!("${cost:.4}"),
    }
}

/// `2 file(s) in /work/out`.
pub fn outputs(view: &ExecutionView) -> Option<String> {
    let outputs = view.outputs.as_ref()?;
    Some(format!("{} file(s) in {}", outputs.files.count, one_line(&outputs.directory)))
}

fn cells(codon: &CodonView) -> [String; 5] {
    [
        format!("  {}", one_line(&codon.id)),
        format!("${:.4}", codon.cost),
        codon.state.label().to_owned(),
        if codon.state.has_worked() { elapsed(codon.seconds) } else { String::new() },
        codon.model.as_deref().map(one_line).unwrap_or_default(),
    ]
}

fn details(codon: &CodonView) -> impl Iterator<Item = String> + use<> {
    let verb = if codon.model.is_some() { "said" } else { "printed" };
    // The checks' line has the same cause.
    let is_in_checks = |cause: &String| {
        let first = codon.checks.as_ref().and_then(|checks| checks.failures.first());
        first.is_some_and(|failure| cause.contains(failure))
    };
    let details = [
        ("why", codon.passed_over.clone().or(codon.failure.clone().filter(|it| !is_in_checks(it)))),
        ("paid", codon.on_login.map(|_| "by the agent's login, and counted at list price".into())),
        ("branches", codon.branches.as_ref().map(ToString::to_string)),
        ("in", codon.branches.as_ref().map(|it| it.folder.clone())),
        ("checks", codon.checks.as_ref().map(checks)),
        ("outputs", codon.outputs.as_ref().map(files)),
        (verb, codon.last_message.clone()),
    ];
    details.into_iter().filter_map(|(label, text)| {
        let text = one_line(&start_of(&single_spaced(&text?), DETAIL_BYTES));
        Some(format!("    {:8} {text}", format!("{label}:")))
    })
}

fn checks(CheckResults { passed, repairs, failures }: &CheckResults) -> String {
    let after =
        if *repairs > 0 { format!(" after {}", count(*repairs, "repair")) } else { "".into() };
    match passed {
        true => format!("passed{after}"),
        false => format!("{} failed{after}: {}", failures.len(), failures.join(" ")),
    }
}

fn files(FileList { count, names }: &FileList) -> String {
    let named = &names[..names.len().min(NAMED_FILES)];
    match count - named.len() {
        0 => named.join(", "),
        more => format!("{}, and {more} more", named.join(", ")),
    }
}
