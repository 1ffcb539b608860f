//! The plan as a tree.

use super::codons;
use super::layout::{boxed, columns, count, cut, rule};
use crate::cli::print::one_line;
use crate::hank::plan::{Check, Codon, Item, Loaded, Loop, RigAction, RigStep, Termination};
use crate::model::catalog::Model;

const SEPARATOR: &str = " │ ";

pub fn title(loaded: &Loaded, width: usize) -> String {
    let name = match &loaded.summary.meta {
        Some(meta) => one_line(&format!("{} v{}", meta.name, meta.version)),
        None => "Hank".into(),
    };
    let loops = loaded.plan.items.iter().filter(|item| matches!(item, Item::Loop(_))).count();
    let mut facts =
        format!("{} • {}", count(codons(loaded).count(), "codon"), count(loops, "loop"));
    if loaded.summary.has_global_system_prompt {
        facts += " • global system prompt";
    }
    boxed("", &[name, facts], width)
}

pub fn items(loaded: &Loaded, width: usize) -> String {
    let mut tree = Tree { loaded, width, lines: Vec::new() };
    let items = &loaded.plan.items;
    for (index, item) in items.iter().enumerate() {
        let (number, is_last) = ((index + 1).to_string(), index + 1 == items.len());
        match item {
            Item::Codon(codon) => tree.codon("", &number, is_last, codon),
            Item::Loop(repeated) => tree.repeated(&number, is_last, repeated),
        }
    }
    tree.lines.join("\n")
}

struct Tree<'a> {
    loaded: &'a Loaded,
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

impl Tree<'_> {
    fn repeated(&mut self, number: &str, is_last: bool, repeated: &Loop) {
        let (mark, margin) = branch(is_last);
        let until = match &repeated.until {
            Termination::CommandSucceeds { command, limit } => {
                let run = cut(&one_line(&command.run), 30, "...");
                format!("until `{run}` succeeds, at most × {limit}")
            }
            Termination::Iterations(limit) => format!("× {}", count(*limit as usize, "iteration")),
            Termination::ContextExceeded => "until context exceeded".into(),
        };
        let heading = heading(&repeated.id, &repeated.name);
        self.lines.push(format!("{mark} [{number}] LOOP: {heading} {until}"));
        self.lines.extend([format!("{margin}╭{}", rule(60)), format!("{margin}│")]);
        for (index, codon) in repeated.codons.iter().enumerate() {
            let number = format!("{number}.{}", index + 1);
            self.codon(margin, &number, index + 1 == repeated.codons.len(), codon);
        }
        self.lines.extend([format!("{margin}│"), format!("{margin}╰{}", rule(60))]);
        self.lines.extend((!is_last).then(|| format!("{margin}    ↓")));
    }

    fn codon(&mut self, outer: &str, number: &str, is_last: bool, codon: &Codon) {
        let (mark, margin) = branch(is_last);
        self.lines.push(format!("{outer}{mark} [{number}] {}", heading(&codon.id, &codon.name)));
        let margin = format!("{outer}{margin}    ");
        let max_width = self.width.saturating_sub(columns(&margin));
        let mut lines = wrap(self.details(codon), max_width);
        lines.extend(labelled("rigs:", codon.rig.iter().map(rig_step), max_width));
        lines.extend(labelled("verify:", codon.checks.iter().map(check), max_width));
        lines.extend((!is_last).then(|| "↓".into()));
        self.lines.extend(lines.iter().map(|line| format!("{margin}{line}")));
    }

    fn details(&self, codon: &Codon) -> Vec<String> {
        let mode = if codon.continues_previous { "continue" } else { "fresh" };
        let prompt = self.loaded.summary.codons.get(&codon.id).map(|summary| {
            match (summary.prompt_files, summary.prompt_lines) {
                (0, lines) => format!("prompt: inline ({lines} lines)"),
                (files, lines) => format!("prompts: {files} ({lines} lines)"),
            }
        });
        let fallbacks: Vec<_> =
            codon.fallbacks.iter().map(|fallback| one_line(&fallback.model.id)).collect();
        let if_any = |label, number: usize| (number > 0).then(|| format!("{label}: {number}"));
        [format!("model: {}", one_line(&model_label(&codon.model))), format!("mode: {mode}")]
            .into_iter()
            .chain(prompt)
            .chain(if_any("checkpointedGlobs", codon.checkpointed.patterns().len()))
            .chain(if_any("sentinels", codon.sentinels.len()))
            .chain(
                (!codon.checks.is_empty())
                    .then(|| format!("repairs: {}", codon.keys.max_repairs())),
            )
            .chain((!fallbacks.is_empty()).then(|| format!("fallback: {}", fallbacks.join(", "))))
            .chain(codon.quota_wait.map(|wait| format!("quota wait: {}s", wait.as_secs())))
            .collect()
    }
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

fn rig_step(step: &RigStep) -> String {
    match &step.action {
        RigAction::Copy { from, to } => format!("copy: {} → {}", from.display(), to.display()),
        RigAction::Command(command) => format!("cmd: {}", command.run),
    }
}

fn check(check: &Check) -> String {
    match check {
        Check::Run(command) => format!("cmd: {}", command.run),
        Check::Files(globs) => {
            let patterns: Vec<_> = globs.iter().map(|one| one.patterns().concat()).collect();
            format!("files: {}", patterns.join(", "))
        }
        Check::Json { path, .. } => format!("json: {}", path.display()),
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
