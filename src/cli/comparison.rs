//! The report of `--compare`, as the closing summary and `--status` print it.

use super::plan_text::table;
use crate::protocol::{ExecutionView, Interval, ModelResult};
use crate::support::printable::one_line;
use crate::support::text::elapsed;

const HEADING: [&str; 7] =
    ["MODEL", "PASSED", "95% INTERVAL", "REPAIRS", "COST", "PER PASS", "MEAN TIME"];

/// None if the execution is no comparison.
pub fn lines(view: &ExecutionView) -> Vec<String> {
    let Some(models) = &view.models else { return Vec::new() };
    let rows: Vec<_> =
        [HEADING.map(String::from)].into_iter().chain(models.iter().map(cells)).collect();
    let folder = models.iter().find_map(|model| model.executions.first()?.parent());
    let folder = folder.map(|it| one_line(&format!("Each trial is MODEL-N in {}", it.display())));
    [String::new()].into_iter().chain(table(&rows)).chain(folder).chain([String::new()]).collect()
}

fn cells(result: &ModelResult) -> [String; 7] {
    let Interval { low, high } = result.interval;
    [
        one_line(&result.model),
        format!("{}/{}", result.passed, result.trials),
        format!("{:.0}–{:.0}%", low * 100.0, high * 100.0),
        result.repairs.to_string(),
        format!("${:.4}", result.cost),
        result.cost_per_pass.map_or("–".into(), |cost| format!("${cost:.4}")),
        elapsed(result.seconds / result.trials.max(1) as f64),
    ]
}
