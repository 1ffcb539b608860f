//! The closing summary of a run.

use super::print::one_line;
use crate::engine::Exit;
use crate::protocol::{CodonState, RunOutcome, RunState};
use crate::runtime::Ended;

/// A long run lists only the codons that did not simply complete, and only this many.
const MOST_ROWS: usize = 20;

pub fn summary(ended: &Ended) -> String {
    let (execution, output) = (ended.execution.as_ref(), ended.output_directory.as_ref());
    let RunOutcome { state, reason, command, advice, .. } = &ended.outcome;
    let reason = reason.as_deref().unwrap_or_default();
    let headline = match (&ended.exit, state) {
        (Exit::RolledBack, _) => "Rollback done. `--rollback undo` reverses it.".to_owned(),
        (Exit::NothingToDo, _) => format!("Nothing to do. {reason}"),
        (_, RunState::Failed) => format!("Error: {reason}"),
        _ => format!("Run {state}. {}", one_line(reason)),
    };

    let mut lines = vec![String::new(), headline.trim_end().to_owned()];
    let codon_results = &ended.summary.codon_results;
    let is_long = codon_results.len() > MOST_ROWS;
    let rows: Vec<_> = codon_results
        .iter()
        .filter(|result| !is_long || result.state != CodonState::Completed)
        .collect();
    let width = rows.iter().map(|row| row.codon.chars().count()).max().unwrap_or_default();
    for row in rows.iter().take(MOST_ROWS) {
        lines.push(format!(
            "  {:width$}  ${:.4}  {}",
            one_line(&row.codon),
            row.cost,
            row.state.label()
        ));
    }
    if is_long {
        let completed = codon_results.len() - rows.len();
        lines.push(format!("  {completed} of {} codons completed", codon_results.len()));
    }
    let side = ended.summary.side_cost;
    let beside =
        if side > 0.0 { format!(" (${side:.4} of it beside the agents)") } else { String::new() };
    lines.push(format!("State:      {state}"));
    lines.push(format!("Cost:       ${:.4}{beside}", ended.summary.total_cost));
    lines.push(format!("Time:       {:.1}s", ended.summary.total_time.as_secs_f64()));
    if let Some(output) = output.filter(|_| !ended.delivered.is_empty()) {
        lines.push(format!(
            "Outputs:    {} file(s) in {}",
            ended.delivered.len(),
            output.display()
        ));
    }
    lines.extend(execution.map(|execution| format!("Execution:  {}", execution.display())));
    lines.extend(command.as_ref().map(|command| format!("To go on:   {command}")));
    lines.extend(advice.as_ref().map(|advice| format!("Also:       {advice}")));
    lines.join("\n")
}
