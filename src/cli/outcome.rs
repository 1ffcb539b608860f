//! The closing summary of a run.

use super::codon_list;
use crate::engine::Exit;
use crate::protocol::{RunOutcome, RunState};
use crate::runtime::Ended;
use crate::support::printable::one_line;

pub fn summary(ended: &Ended) -> String {
    let (execution, view) = (ended.execution.as_ref(), &ended.view);
    let RunOutcome { state, reason, command, advice, branch, .. } = &ended.outcome;
    let reason = reason.as_deref().unwrap_or_default();
    let headline = match (&ended.exit, state) {
        (Exit::RolledBack, _) => "Rollback done. `--rollback undo` reverses it.".to_owned(),
        (Exit::NothingToDo, _) => format!("Nothing to do. {reason}"),
        (_, RunState::Failed) => format!("Error: {reason}"),
        _ => format!("Run {state}. {}", one_line(reason)),
    };

    let mut lines = vec![String::new(), headline.trim_end().to_owned()];
    lines.extend(codon_list::lines(view));
    lines.push(format!("State:      {state}"));
    lines.push(format!("Cost:       {}", codon_list::total_cost(view)));
    lines.push(format!("Time:       {:.1}s", view.seconds));
    lines.extend(codon_list::outputs(view).map(|outputs| format!("Outputs:    {outputs}")));
    lines.extend(branch.as_ref().map(|branch| format!("Branch:     {branch}")));
    lines.extend(execution.map(|execution| format!("Execution:  {}", execution.display())));
    lines.extend(command.as_ref().map(|command| format!("To go on:   {command}")));
    lines.extend(advice.as_ref().map(|advice| format!("Also:       {advice}")));
    lines.join("\n")
}
