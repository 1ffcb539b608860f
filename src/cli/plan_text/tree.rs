//! The plan as a tree.

use super::codons;
use super::layout::{boxed, columns, count, cut, rule};
use crate::hank::plan::{
    Agent, Branching, Check, Codon, Conditions, Item, ItemSource, Kept, Loaded, Loop, RigAction,
    RigStep, Termination, Work,
};
use crate::model::catalog::Model;
use crate::support::printable::one_line;

const SEPARATOR: &str = " │ ";

pub fn title(loaded: &Loaded, width: usize) -> String {
    let name = match &loaded.summary.meta {
        Some(meta) => one_line(&format!("{} v{}", meta.name, meta.version)),
        None => "Hank".into(),
    };
    let loops = loaded.plan.loops().count();
    let mut facts =
        format!("{} • {}", count(codons(loaded).count(), "codon"), count(loops, "loop"));
    if loaded.summary.has_global_system_prompt {
        facts += " • global system prompt";
    }
    boxed("", &[name, facts], width)
}

pub fn items(loaded: &Loaded, width: usize) -> String {
    let mut tree = Tree { width, lines: Vec::new() };
    tree.items("", "", &loaded.plan.items);
    tree.lines.join("\n")
}

struct Tree {
    width: usize,
    lines: Vec<String>,
}

/// The mark before an item, and the margin of the lines under it.
fn branch(is_last: bool) -> (&'static str, &'static str) {
    if is_last { ("└─", "  ") } else { ("├─", "│ ") }
}

fn heading(id: &str, name: &str) -> String {
    one_line(&format!("{id} ({name})"))
}

impl Tree {
    /// `lead` begins each item's number.
    fn items(&mut self, margin: &str, lead: &str, items: &[Item]) {
        for (index, item) in items.iter().enumerate() {
            let (number, is_last) = (format!("{lead}{}", index + 1), index + 1 == items.len());
            match item {
                Item::Codon(codon) => self.codon(margin, &number, is_last, codon),
                Item::Loop(repeated) => self.repeated(margin, &number, is_last, repeated),
            }
        }
    }

    fn repeated(&mut self, outer: &str, number: &str, is_last: bool, repeated: &Loop) {
        let (mark, margin) = branch(is_last);
        let margin = format!("{outer}{margin}");
        let until = match &repeated.until {
            Termination::CommandSucceeds { command, limit } => {
                let run = cut(&one_line(&command.run), 30, "...");
                format!("until `{run}` succeeds, at most × {limit}")
            }
            Termination::Iterations(limit) => format!("× {}", count(*limit as usize, "iteration")),
            Termination::ContextExceeded => "until context exceeded".into(),
        };
        let heading = heading(&repeated.id, &repeated.name);
        self.lines.push(format!("{outer}{mark} [{number}] LOOP: {heading} {until}"));
        let conditions =
            conditions(&repeated.conditions, self.width.saturating_sub(columns(&margin) + 4));
        self.lines.extend(conditions.map(|line| format!("{margin}    {line}")));
        self.lines.extend([format!("{margin}╭{}", rule(60)), format!("{margin}│")]);
        self.items(&margin, &format!("{number}."), &repeated.items);
        self.lines.extend([format!("{margin}│"), format!("{margin}╰{}", rule(60))]);
        self.lines.extend((!is_last).then(|| format!("{margin}    ↓")));
    }

    fn codon(&mut self, outer: &str, number: &str, is_last: bool, codon: &Codon) {
        let (mark, margin) = branch(is_last);
        self.lines.push(format!("{outer}{mark} [{number}] {}", heading(&codon.id, &codon.name)));
        let margin = format!("{outer}{margin}    ");
        let max_width = self.width.saturating_sub(columns(&margin));
        let mut lines = match &codon.work {
            Work::Agent(agent) => wrap(details(codon, agent), max_width),
            Work::Command(command) => {
                labelled("run:", [command.run.clone()].into_iter(), max_width).collect()
            }
            Work::Branches(branching) => wrap(branch_details(branching), max_width),
        };
        lines.extend(conditions(&codon.conditions, max_width));
        lines.extend(labelled("rigs:", codon.rig.iter().map(rig_step), max_width));
        lines.extend(labelled("verify:", codon.checks.iter().map(Check::to_string), max_width));
        self.lines.extend(lines.iter().map(|line| format!("{margin}{line}")));
        for body in codon.bodies() {
            let name = if body.hank.resolves_conflicts { "onConflict" } else { &body.name };
            self.lines.extend((!name.is_empty()).then(|| format!("{margin}{}:", one_line(name))));
            self.items(&margin, &format!("{number}."), &body.items);
        }
        self.lines.extend((!is_last).then(|| format!("{margin}↓")));
    }
}

fn details(codon: &Codon, agent: &Agent) -> Vec<String> {
    let mode = if codon.continues_previous { "continue" } else { "fresh" };
    let prompt = match (codon.summary.prompt_files, codon.summary.prompt_lines) {
        (0, lines) => format!("prompt: inline ({lines} lines)"),
        (files, lines) => format!("prompts: {files} ({lines} lines)"),
    };
    let fallbacks: Vec<_> =
        agent.fallbacks.iter().map(|fallback| one_line(&fallback.model.id)).collect();
    let if_any = |label, number: usize| (number > 0).then(|| format!("{label}: {number}"));
    [format!("model: {}", one_line(&model_label(&agent.model))), format!("mode: {mode}"), prompt]
        .into_iter()
        .chain(if_any("checkpointedGlobs", codon.checkpointed.patterns().len()))
        .chain(if_any("sentinels", codon.sentinels.len()))
        .chain((!codon.checks.is_empty()).then(|| format!("repairs: {}", codon.keys.max_repairs())))
        .chain((!fallbacks.is_empty()).then(|| format!("fallback: {}", fallbacks.join(", "))))
        .chain(codon.quota_wait.map(|wait| format!("quota wait: {}s", wait.as_secs())))
        .collect()
}

fn wrap(details: Vec<String>, max_width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for detail in details {
        let max_width = if lines.len() == 1 { max_width.saturating_sub(3) } else { max_width };
        match lines.last_mut() {
            Some(line) if columns(line) + columns(SEPARATOR) + columns(&detail) <= max_width => {
                line.extend([SEPARATOR, &detail]);
            }
            _ => lines.push(detail),
        }
    }
    lines
}

/// A line for each entry, with the label before the first.
fn labelled(
    label: &str,
    entries: impl Iterator<Item = String>,
    max_width: usize,
) -> impl Iterator<Item = String> {
    entries.enumerate().map(move |(index, entry)| {
        let (lead, width) = (if index == 0 { label } else { "" }, label.len());
        cut(&format!("{lead:width$} {}", one_line(&entry)), max_width.max(30), "...")
    })
}

fn branch_details(branching: &Branching) -> Vec<String> {
    let other =
        match (&branching.comparison, branching.bodies.first().and_then(|it| it.call.as_ref())) {
            (Some(comparison), _) => format!("{} of each model", count(comparison.trials, "trial")),
            (None, Some(call)) => format!("calls {}", call.file.display()),
            (None, None) => "parallel".into(),
        };
    let items = branching.items.as_ref().map_or(other, |items| match &items.source {
        ItemSource::Files(globs) => format!("for each file of {}", globs.patterns().join(", ")),
        ItemSource::Json { path, pointer } => {
            format!("for each element of {}{pointer}", path.display())
        }
        ItemSource::Lines(path) => format!("for each line of {}", path.display()),
        ItemSource::Csv(path) => format!("for each row of {}", path.display()),
        ItemSource::Values(values) => format!("for each of {}", count(values.len(), "value")),
    });
    let collect = branching
        .bodies
        .first()
        .map(|body| body.hank.collect.join(", "))
        .filter(|it| !it.is_empty());
    let kept = match &branching.kept {
        Kept::Nothing => None,
        Kept::Merged => Some("merge".into()),
        Kept::Best(command) => Some(format!("pick: {}", cut(command, 40, "..."))),
    };
    let details = [items, format!("{} at a time", branching.concurrency)].into_iter();
    details
        .chain(collect.map(|globs| format!("collect: {globs}")))
        .chain(kept)
        .map(|it| one_line(&it))
        .collect()
}

fn conditions(conditions: &Conditions, max_width: usize) -> impl Iterator<Item = String> {
    let lists = [("when:", &conditions.when), ("unless:", &conditions.unless)].into_iter();
    lists.flat_map(move |(label, checks)| {
        labelled(label, checks.iter().map(Check::to_string), max_width)
    })
}

fn rig_step(step: &RigStep) -> String {
    match &step.action {
        RigAction::Copy { from, to } => format!("copy: {} → {}", from.display(), to.display()),
        RigAction::Command(command) => format!("cmd: {}", command.run),
    }
}

fn model_label(model: &Model) -> String {
    let id = model.id.to_lowercase();
    let is_version = |end: &str| end == "latest" || (end.len() == 8 && end.parse::<u32>().is_ok());
    let undated = id.rsplit_once('-').filter(|(_, end)| is_version(end)).map_or(&*id, |(id, _)| id);
    let label = match ["opus", "sonnet", "haiku"].into_iter().find(|family| id.contains(family)) {
        Some(family) => family,
        None if undated.len() > 20 => undated.rsplit(['-', '/']).next().unwrap_or(undated),
        None => undated,
    };
    if model.name.to_lowercase().contains(label) {
        label.into()
    } else {
        format!("{label} ({})", model.name)
    }
}
