//! The closing summary of a run, and its exit code.

use std::path::Path;
use std::process::ExitCode;

use super::print::one_line;
use crate::engine::{Exit, Pause};
use crate::protocol::CodonState;
use crate::runtime::Ended;
use crate::text::shell_word;

/// A long run lists only the codons that did not simply complete, and only this many.
const MOST_ROWS: usize = 20;

/// `EX_TEMPFAIL`: the same command can succeed later.
const PAUSED: u8 = 75;

pub fn exit_code(exit: &Exit) -> ExitCode {
    match exit {
        Exit::Completed | Exit::NothingToDo | Exit::RolledBack | Exit::StoppedByClient => {
            ExitCode::SUCCESS
        }
        Exit::Failed(_) => ExitCode::FAILURE,
        Exit::Paused(_) => ExitCode::from(PAUSED),
        Exit::Interrupted { signal } => ExitCode::from(128 + signal),
    }
}

/// `execution` is `None` for a replay, whose directory is about to go.
pub fn summary(ended: &Ended, execution: Option<&Path>, output: Option<&Path>) -> String {
    let standings = &ended.summary.standings;
    let count = |wanted: fn(&CodonState) -> bool| {
        standings.iter().filter(|standing| wanted(&standing.state)).count()
    };
    let completed = count(|state| *state == CodonState::Completed);
    let not_run = count(|state| *state == CodonState::NotRun);
    let headline = match &ended.exit {
        Exit::Completed if completed == standings.len() => "Run completed.".to_owned(),
        Exit::Completed => {
            format!("Run ended with {completed} of {} codon(s) completed in full.", standings.len())
        }
        Exit::NothingToDo => "Nothing to do.".to_owned(),
        Exit::RolledBack => "Rollback done. `--rollback undo` reverses it.".to_owned(),
        Exit::StoppedByClient => "Run stopped by a client.".to_owned(),
        Exit::Interrupted { .. } => "Run interrupted.".to_owned(),
        Exit::Paused(pause) => one_line(&pause.to_string()),
        Exit::Failed(cause) => format!("Error: {cause}"),
    };

    let mut lines = vec![String::new(), headline];
    let is_long = standings.len() > MOST_ROWS;
    let rows: Vec<_> = standings
        .iter()
        .filter(|standing| !is_long || standing.state != CodonState::Completed)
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
        lines.push(format!("  {completed} of {} codons completed", standings.len()));
    }
    let side = ended.summary.side_cost;
    let beside =
        if side > 0.0 { format!(" (${side:.4} of it beside the agents)") } else { String::new() };
    lines.push(format!("Cost:       ${:.4}{beside}", ended.summary.total_cost));
    lines.push(format!("Time:       {:.1}s", ended.summary.total_time.as_secs_f64()));
    if let Some(output) = output.filter(|_| !ended.delivered.is_empty()) {
        lines.push(format!(
            "Outputs:    {} file(s) in {}",
            ended.delivered.len(),
            output.display()
        ));
    }
    if let Some(execution) = execution {
        lines.push(format!("Execution:  {}", execution.display()));
        let has_work_left =
            count(|state| matches!(state, CodonState::Pending | CodonState::Interrupted)) > 0;
        let is_unfinished =
            matches!(ended.exit, Exit::Failed(_) | Exit::Interrupted { .. }) || has_work_left;
        let again = format!("run the hank again with -e {}", shell_word(execution));
        if let Exit::Paused(Pause::Unapproved(codon)) = &ended.exit {
            lines.push(format!("To go on:   {again} --approve {}", shell_word(&**codon)));
        } else if ended.exit == Exit::NothingToDo && has_work_left {
            lines.push(format!("To go on:   {again} --rerun-changed"));
        } else if not_run > 0
            || ended.summary.failed_at_limit
            || matches!(ended.exit, Exit::Paused(_))
        {
            lines.push(format!("To go on:   {again} and a higher limit (--max-cost, --max-time or the hank's budget)"));
        } else if is_unfinished {
            lines.push(format!("To go on:   {again}"));
        }
    }
    lines.join("\n")
}
