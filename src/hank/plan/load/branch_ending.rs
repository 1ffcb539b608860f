//! What a branch must do beyond its own steps: print a score, have something to collect, or leave no
//! conflict behind. Where it can, a requirement is a check of the last codon, whose agent can then
//! repair it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::hank::config::seconds;
use crate::hank::plan::{BranchHank, Check, Globs, Item, OnFailure, Pool, ShellCommand, Work};

const CONFLICTS_PROMPT: &str = "Merging two sets of changes left conflicts in these files:\n\n<%item%>\n\n\
    In a text file, each conflict is marked with <<<<<<<, ======= and >>>>>>>. Where that was not \
    possible, the other version lies beside the file, as NAME.theirs unless the list gives another \
    name. Keep what both sides meant, and leave no marker and none of those other versions.";

const NO_CONFLICT_IS_LEFT: &str = r#"printf '%s\n' "$HANKWEAVE_ITEM" | while IFS= read -r line; do
  file=${line%" (other version: "*}; other=$file.theirs
  test "$file" = "$line" || { other=${line#"$file (other version: "}; other=${other%")"}; }
  if grep -Eqs '^(<{7}|>{7}) ' "./$file" || test -e "./$other"; then echo "$file still has its conflict"; exit 1; fi
done"#;

/// The step that follows the branch's own, if one is needed. `score` is a command with its timeout.
pub fn closing_step(
    branch: &BranchHank,
    items: &[Item],
    score: Option<(&str, Option<f64>)>,
) -> Option<Value> {
    let has_a_check = !branch.collect.is_empty() || branch.resolves_conflicts;
    let needs_a_step = has_a_check && !items.last().is_some_and(always_checks_its_agent);
    let (id, (run, timeout)) = match score {
        Some(score) => ("(score)", score),
        None => ("(result)", needs_a_step.then_some((":", None))?),
    };
    let mut step = json!({"type": "command", "id": id, "run": run});
    timeout.into_iter().for_each(|seconds| step["timeoutSeconds"] = seconds.into());
    Some(step)
}

/// Makes the plan of a branch's own process what its parent asked for.
pub fn apply(branch: &BranchHank, items: &mut [Item], budget: &mut Pool) {
    (budget.dollars, budget.time) =
        (branch.budget.max_dollars, branch.budget.max_time_seconds.map(seconds));
    let collect = Globs::new(&branch.collect).ok().filter(|globs| !globs.is_empty());
    let mut checks = Vec::from_iter(collect.map(|globs| Check::Files(vec![globs])));
    if branch.resolves_conflicts {
        let timeout = Some(Duration::from_secs(600));
        checks.push(Check::Run(ShellCommand {
            run: NO_CONFLICT_IS_LEFT.into(),
            directory: "".into(),
            timeout,
        }));
        items.iter_mut().for_each(|item| {
            item.change_codons(&mut |codon| {
                if let Work::Agent(agent) = &mut codon.work {
                    agent.prompt.append(CONFLICTS_PROMPT);
                }
            })
        });
    }
    let last_own = branch
        .own_steps
        .checked_sub(1)
        .filter(|&last| items.get(last).is_some_and(always_checks_its_agent));
    if let Some(Item::Codon(codon)) = items.get_mut(last_own.unwrap_or(branch.own_steps)) {
        Arc::make_mut(codon).checks.extend(checks);
    }
}

fn always_checks_its_agent(item: &Item) -> bool {
    matches!(item, Item::Codon(codon) if codon.agent().is_some() && codon.conditions.is_empty() && codon.on_failure != OnFailure::Ignore)
}
