//! `forEach` and `parallel`, from what was written to what runs.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::{Value, json};

use super::agents::Agents;
use super::codon::leaves_workspace;
use super::commands::workspace_path;
use super::outline::{WrittenBody, WrittenCodon};
use super::{Loader, branch_ending};
use crate::hank::config::At;
use crate::hank::config::hank::{self, BranchHank, ForEach, Hank, OnExceeded, Parallel};
use crate::hank::plan::{
    Body, Branching, Digests, Item, ItemSource, Items, Kept, MAX_ITEMS, Work, steps_digest,
};
use crate::protocol::file_name;
use crate::support::digest::short;

const DEFAULT_CONCURRENCY: usize = 4;
const MAX_NAME_BYTES: usize = 100;

impl Loader<'_> {
    /// Adds what the branches are given to `digests`.
    pub(super) fn for_each(
        &mut self,
        step: &WrittenCodon<'_>,
        keys: &ForEach,
        hank: &Hank,
        agents: &Agents,
        digests: &mut Digests,
    ) -> Option<Work> {
        let outer = self.item_fields.replace(BTreeSet::new());
        let mut branching =
            self.branching(step, &keys.branching, Vec::new(), hank, agents, digests);
        let fields = std::mem::replace(&mut self.item_fields, outer).unwrap_or_default();
        let source = self.item_source(&keys.items, &step.at.key("items"))?;
        branching.items = Some(Items { source, may_be_empty: keys.allow_empty, fields });
        Some(Work::Branches(Arc::new(branching)))
    }

    pub(super) fn parallel(
        &mut self,
        step: &WrittenCodon<'_>,
        keys: &Parallel,
        hank: &Hank,
        agents: &Agents,
        digests: &mut Digests,
    ) -> Work {
        if keys.branches.is_empty() {
            let help = r#"name each branch, as in {"docs": [STEPS], "tests": [STEPS]}"#;
            self.refuse_key(&step.at.key("branches"), "needs at least one branch", help);
        }
        let mut names = BTreeSet::new();
        for WrittenBody { name, at, outline } in &step.bodies {
            let is_plain = |c: char| c.is_alphanumeric() || "-_ ".contains(c);
            if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_plain)
            {
                self.refuse_key(
                    at,
                    "cannot be the name of a folder",
                    "use letters, digits, spaces, - and _",
                );
            } else if !names.insert(name.to_lowercase()) {
                self.refuse_key(
                    at,
                    "differs from another name only in case",
                    "rename one of the two",
                );
            } else if outline.items.is_empty() {
                self.refuse_key(at, "has no step", "add one, or remove the branch");
            }
        }
        let branching = self.branching(step, &keys.branching, Vec::new(), hank, agents, digests);
        Work::Branches(Arc::new(branching))
    }

    /// What every branch of the step is given besides its steps.
    pub(super) fn blank_branch(&self, keys: &hank::Branching) -> BranchHank {
        BranchHank {
            budget: keys.branch_budget,
            collect: keys.collect.clone().unwrap_or_default(),
            callers: self.inputs.flags.callers.clone(),
            ..BranchHank::default()
        }
    }

    /// `called` are the bodies that are not written in the step.
    pub(super) fn branching(
        &mut self,
        step: &WrittenCodon<'_>,
        keys: &hank::Branching,
        called: Vec<Body>,
        hank: &Hank,
        agents: &Agents,
        digests: &mut Digests,
    ) -> Branching {
        let at = &step.at;
        self.check_budget(step);
        let ending = self.blank_branch(keys);
        self.globs(&ending.collect, &at.key("collect"));
        let kept = self.kept(step, keys);
        let score = keys.pick.as_ref().map(|pick| (&*pick.run, pick.timeout_seconds));
        let body = |written| self.body(written, ending.clone(), score, hank, agents);
        let bodies: Vec<_> = step.bodies.iter().map(body).chain(called).collect();
        let on_conflict = step.on_conflict.as_ref().map(|written| {
            let ending = BranchHank { collect: Vec::new(), resolves_conflicts: true, ..ending };
            let outer = self.item_fields.replace(BTreeSet::new());
            let body = self.body(written, ending, None, hank, agents);
            self.item_fields = outer;
            body
        });

        let of_steps = |body: &Body| json!([body.name, steps_digest(&body.items)]);
        let mut given = json!([
            at.key("items").value(),
            keys.inputs,
            keys.collect,
            score.map(|it| it.0),
            bodies.iter().map(of_steps).collect::<Value>()
        ]);
        given.sort_all_objects();
        digests.setup = short(given.to_string());
        digests.definition =
            short(json!([digests.definition, on_conflict.as_ref().map(of_steps)]).to_string());
        let inside = bodies.iter().flat_map(|body| &body.items).flat_map(Item::codons);
        digests.doubtful = inside.map(|codon| &*codon.digests.doubtful).collect();

        let folder = workspace_path(&file_name(&step.spec.id)).unwrap_or_else(|reason| {
            let message = format!("cannot name the folder of the step's results: {reason}");
            self.refuse_key(&at.key("id"), &message, "give the step another id");
            PathBuf::new()
        });
        Branching {
            items: None,
            bodies,
            concurrency: keys.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            max_failures: keys.max_failures,
            inputs: keys.inputs.as_ref().map(|globs| self.globs(globs, &at.key("inputs"))),
            folder,
            kept,
            on_conflict,
            comparison: None,
        }
    }

    fn check_budget(&mut self, step: &WrittenCodon<'_>) {
        let (budget, at) = (step.budget(), step.at.key("budget"));
        if budget.max_context_tokens.is_some() {
            self.refuse_key(
                &at.key("maxContextTokens"),
                "limits one conversation",
                "move it to a codon of the branch",
            );
        }
        if budget.on_exceeded == Some(OnExceeded::Complete) {
            let message = "A step whose branches are cut short is not complete";
            self.refuse_key(
                &at.key("onExceeded"),
                message,
                "write \"pause\", the default, or \"fail\"",
            );
        }
    }

    fn kept(&mut self, step: &WrittenCodon<'_>, keys: &hank::Branching) -> Kept {
        let merges_by_default = !matches!(step.work, hank::Work::ForEach(_));
        let has_chosen = keys.collect.is_some() && keys.on_conflict.is_none();
        let kept = match (&keys.pick, keys.merge) {
            (Some(pick), merge) => {
                if merge == Some(true) {
                    self.refuse_key(
                        &step.at.key("merge"),
                        "cannot be used with pick",
                        "keep one of the two",
                    );
                }
                let (at, lead) =
                    (step.at.key("pick").key("run"), format!("{}, pick: ", step.label));
                Kept::Best(self.shell_command(&pick.run, None, &at, &lead).run)
            }
            (None, merge) if merge.unwrap_or(merges_by_default && !has_chosen) => Kept::Merged,
            (None, _) => Kept::Nothing,
        };
        if keys.on_conflict.is_some() && kept != Kept::Merged {
            self.refuse_key(
                &step.at.key("onConflict"),
                "has no effect without a merge",
                "add \"merge\": true",
            );
        }
        kept
    }

    /// `ending` lacks its text.
    fn body(
        &mut self,
        written: &WrittenBody<'_>,
        ending: BranchHank,
        score: Option<(&str, Option<f64>)>,
        hank: &Hank,
        agents: &Agents,
    ) -> Body {
        let WrittenBody { name, at, outline } = written;
        self.check_variables(at, "");
        for codon in outline.codons().filter(|codon| codon.at.key("outputFiles").value().is_some())
        {
            let help = "hand files back with collect, merge or pick, and put outputFiles on the step that runs the branches";
            self.refuse_key(&codon.at.key("outputFiles"), "A branch has no output directory", help);
        }
        // Each branch has a workspace of its own.
        let targets = self.copy_targets.clone();
        let items: Vec<_> =
            outline.items.iter().filter_map(|item| self.item(item, hank, agents)).collect();
        self.copy_targets = targets;

        let mut steps = match at.value().cloned() {
            Some(Value::Array(steps)) => steps,
            one => one.into_iter().collect(),
        };
        let own_steps = steps.len();
        steps.extend(branch_ending::closing_step(&ending, &items, score));
        let text = with_steps(&at.root(), steps).to_string();
        Body {
            name: (*name).into(),
            items,
            hank: BranchHank { text, own_steps, ..ending },
            call: None,
        }
    }

    fn item_source(&mut self, keys: &hank::Items, at: &At<'_>) -> Option<ItemSource> {
        let has = |key| at.key(key).value().is_some();
        if ["files", "json", "lines", "csv", "values"].into_iter().filter(|key| has(key)).count()
            != 1
        {
            let message = "needs exactly one of files, json, lines, csv and values";
            self.refuse_key(
                at,
                message,
                r#"for example {"files": ["read_only_data_source/*.md"]}"#,
            );
            return None;
        }
        let pointer = keys.pointer.clone().unwrap_or_default();
        if has("pointer") && !has("json") {
            self.refuse_key(&at.key("pointer"), "can only be used with \"json\"", "remove it");
        } else if !pointer.is_empty() && !pointer.starts_with('/') {
            self.refuse_key(
                &at.key("pointer"),
                "is not a JSON pointer",
                &format!("write \"/{pointer}\""),
            );
        }
        if let Some(globs) = &keys.files {
            return Some(ItemSource::Files(self.globs(globs, &at.key("files"))));
        }
        if let Some(values) = &keys.values {
            if values.len() > MAX_ITEMS {
                self.refuse_key(
                    &at.key("values"),
                    &format!("has over {MAX_ITEMS} items"),
                    "split the job",
                );
            }
            return Some(ItemSource::Values(values.clone()));
        }
        let mut path = |key, written: &Option<String>| {
            let written = written.as_ref()?;
            if leaves_workspace(written) || written.contains('\0') {
                let help =
                    "give a path from the workspace, such as read_only_data_source/items.csv";
                self.refuse_key(&at.key(key), "is not a path inside the workspace", help);
            }
            Some(PathBuf::from(written))
        };
        (path("json", &keys.json).map(|path| ItemSource::Json { path, pointer }))
            .or_else(|| path("lines", &keys.lines).map(ItemSource::Lines))
            .or_else(|| path("csv", &keys.csv).map(ItemSource::Csv))
    }
}

/// The hank at `root` with other steps, and without what only the whole run has.
fn with_steps(root: &At<'_>, steps: Vec<Value>) -> Value {
    let keys = root.value().and_then(Value::as_object).into_iter().flatten();
    let shared = keys.filter(|(key, _)| !["hank", "workspace"].contains(&key.as_str()));
    let mut hank: Value = shared.map(|(key, value)| (key.clone(), value.clone())).collect();
    hank["hank"] = steps.into();
    if let Some(Value::Object(budget)) = hank.pointer_mut("/overrides/budget") {
        budget.retain(|key, _| key == "onExceeded");
    }
    hank
}
