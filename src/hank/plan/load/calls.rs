//! The `hank` step: another hank is loaded and checked with its caller, and runs as one branch.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::agents::Agents;
use super::outline::WrittenCodon;
use super::{Loader, branch_ending, load_within};
use crate::hank::bundle;
use crate::hank::config::hank::{BranchHank, Hank, HankStep, OnBranchExceeded};
use crate::hank::config::{Flags, ParamSources, absolute};
use crate::hank::plan::{
    Body, Branching, Call, Digests, Inputs, Loaded, MAX_NESTING, Plan, VariableDigests, Work,
};
use crate::protocol::Comparison;
use crate::store::resolve;
use crate::support::cache::{Cache, Claim};
use crate::support::digest::short;

/// Hanks that each call several others would otherwise take for ever to load.
const MAX_CALLS: usize = 200;

/// The hanks that are being loaded.
pub struct Calls<'a> {
    /// Their files, outermost first.
    pub chain: Vec<PathBuf>,
    /// Of all calls so far.
    pub count: &'a Cell<usize>,
    /// Whether any of them limits the dollars of the hank that it calls.
    pub has_dollar_limit: bool,
}

/// What a comparison runs in place of the hank at `file`: one step, which calls that hank.
pub fn comparing_hank(written: &Value, file: &Path) -> Value {
    let names = written["params"].as_object().into_iter().flat_map(|declared| declared.keys());
    let params: Value = names.map(|name| (name, format!("<%params.{name}%>"))).collect();
    let step = json!({
        "type": "hank", "id": "trials", "name": "Compare models", "merge": false,
        "path": file.file_name().unwrap_or_default().to_string_lossy(), "params": params,
    });
    let kept = ["meta", "params", "workspace"].into_iter();
    let kept = kept.filter_map(|key| Some((key, written.get(key)?.clone())));
    kept.chain([("hank", json!([step]))]).collect()
}

impl Loader<'_> {
    pub(super) fn hank_step(
        &mut self,
        step: &WrittenCodon<'_>,
        keys: &HankStep,
        hank: &Hank,
        agents: &Agents,
        digests: &mut Digests,
    ) -> Option<Work> {
        self.check_arguments(&step.at.key("params"));
        let call = self.find_hank(step, keys)?;
        let comparison = self.params.comparison();
        let models = match &comparison {
            Some(Comparison { models, .. }) => models.iter().cloned().map(Some).collect(),
            None => vec![None],
        };
        let (mut bodies, mut values, mut doubtful) = (Vec::new(), Vec::new(), String::new());
        for trial_model in models {
            let mut branch = BranchHank { trial_model, ..self.blank_branch(&keys.branching) };
            branch.callers.push(self.overrides.clone());
            let (loaded, written) = self.load_called(step, &call, &branch)?;
            let call = Call { own_values: own_values(&loaded.plan, &call), ..call.clone() };
            values.push(call.own_values.clone());
            // A required variable that may be a secret is masked in `inputs`.
            let VariableDigests { inputs, possible_inputs } = &loaded.plan.variables;
            doubtful.extend(inputs.keys().filter_map(|name| possible_inputs.get(name)).cloned());
            let has_a_budget = step.at.key("branchBudget").value().is_some();
            bodies.push(called_body(&loaded, written, branch, has_a_budget, call.clone()));
            self.take_over(loaded, &call);
        }
        let branching = self.branching(step, &keys.branching, bodies, hank, agents, digests);
        digests.setup = short(json!([digests.setup, keys.params, values]).to_string());
        digests.doubtful += &doubtful;
        let concurrency = if comparison.is_some() { branching.concurrency } else { 1 };
        Some(Work::Branches(Arc::new(Branching { comparison, concurrency, ..branching })))
    }

    fn find_hank(&mut self, step: &WrittenCodon<'_>, keys: &HankStep) -> Option<Call> {
        let (at, named) = (step.at.key("path"), absolute(&self.dir.path, keys.path.as_ref()));
        let (file, claim) = if keys.path.is_empty() {
            return None;
        } else if named.is_dir() {
            (named.join("hank.json"), None)
        } else if bundle::is_bundle(&named) {
            self.dir.referenced.insert(named.clone());
            let help = "`hankweave pack` makes a bundle";
            let (directory, claim) = unpack(&named, self.inputs)
                .map_err(|error| self.refuse_key(&at, &format!("{error:#}"), help))
                .ok()?;
            (directory.join("hank.json"), Some(Arc::new(claim)))
        } else {
            (named, None)
        };

        let (Calls { chain, count, .. }, real) = (&self.calls, resolve(&file));
        count.set(count.get() + 1);
        let (message, help) = if let Some(first) = chain.iter().position(|it| *it == real) {
            let files = chain[first..].iter().chain([&real]).map(|it| it.display().to_string());
            let files = files.collect::<Vec<_>>().join(" → ");
            (format!("makes a cycle of hanks: {files}"), "use a loop to repeat steps")
        } else if chain.len() > MAX_NESTING {
            (
                format!("hanks call each other more than {MAX_NESTING} deep"),
                "call it from further out",
            )
        } else if count.get() > MAX_CALLS {
            (
                format!("the hanks have over {MAX_CALLS} hank steps in all"),
                "call one from a forEach",
            )
        } else {
            return Some(Call {
                file,
                claim,
                caller_dir: self.dir.path.clone(),
                path: keys.path.clone(),
                params: keys.params.clone(),
                own_values: BTreeMap::new(),
            });
        };
        self.refuse_key(&at, &message, help);
        None
    }

    /// The called hank, and its JSON.
    fn load_called(
        &mut self,
        step: &WrittenCodon<'_>,
        call: &Call,
        branch: &BranchHank,
    ) -> Option<(Loaded, Value)> {
        let own = self.inputs.flags;
        let arguments = call.arguments(&(*self.params).clone().without_item());
        let flags = &Flags {
            params: ParamSources { are_needed: true, arguments, ..ParamSources::default() },
            callers: branch.callers.clone(),
            branch: None,
            comparison: None,
            skip_credentials: !self.needs_credentials()
                || own.queue.is_some() && branch.trial_model.is_some(),
            ..own.clone().for_trial(branch.trial_model.as_deref())
        };
        let has_dollar_limit = self.has_dollar_limit() || step.limits_dollars_of_branches();
        let calls =
            Calls { chain: self.calls.chain.clone(), count: self.calls.count, has_dollar_limit };
        let (lead, place) = match branch.trial_model {
            Some(_) => (String::new(), None),
            None => (format!("{} > ", step.label), step.at.key("path").place()),
        };
        load_within(Inputs { hank: &call.file, flags, ..self.inputs }, calls)
            .map_err(|problems| self.report.adopt(problems, &lead, place))
            .ok()
    }

    /// What the called hank needs of the machine, and what is said of it, counts as the caller's.
    fn take_over(&mut self, called: Loaded, call: &Call) {
        called.warnings.iter().for_each(|warning| self.report.warn(warning));
        self.programs.extend(called.programs);
        self.found_secrets.extend(called.secrets);
        if call.claim.is_none() {
            self.dir.referenced.extend(called.own_files);
            self.called_rig_sources.extend(called.rig_sources);
        }
        let (own, theirs) = (&mut self.summary, called.summary);
        own.missing_harnesses.extend(theirs.missing_harnesses);
        for used in theirs.models {
            if !own.models.iter().any(|it| it.written == used.written && it.harness == used.harness)
            {
                own.models.push(used);
            }
        }
    }
}

fn own_values(called: &Plan, call: &Call) -> BTreeMap<String, String> {
    let defaults = called.params.0.iter().filter(|(name, _)| !call.params.contains_key(*name));
    let defaults = defaults.map(|(name, it)| (format!("params.{name}"), short(it.to_string())));
    called.variables.inputs.clone().into_iter().chain(defaults).collect()
}

fn unpack(bundle: &Path, inputs: Inputs<'_>) -> anyhow::Result<(PathBuf, Claim)> {
    let cache = Cache::open(Cache::BUNDLES, inputs.machine.cwd, inputs.machine.env)?;
    let directory = bundle::open(bundle, &cache)?.directory;
    let claim = Claim::shared(&directory)?;
    Ok((directory, claim))
}

/// `has_a_budget` says whether the step has a `branchBudget`.
fn called_body(
    called: &Loaded,
    mut written: Value,
    mut branch: BranchHank,
    has_a_budget: bool,
    call: Call,
) -> Body {
    let (budget, own) = (&mut branch.budget, &written["overrides"]["budget"]);
    let lower =
        |given: Option<f64>, key: &str| given.into_iter().chain(own[key].as_f64()).reduce(f64::min);
    budget.max_dollars = lower(budget.max_dollars, "maxDollars");
    budget.max_time_seconds = lower(budget.max_time_seconds, "maxTimeSeconds");
    // A hank's ceiling pauses it as when it runs alone, but a trial that reaches it has not passed.
    if !has_a_budget && branch.trial_model.is_none() {
        budget.on_exceeded = OnBranchExceeded::Pause;
    }

    let items = called.plan.items.clone();
    branch.own_steps = items.len();
    if let Some(steps) = written["hank"].as_array_mut() {
        steps.extend(branch_ending::closing_step(&branch, &items, None));
    }
    // It works on its caller's workspace.
    written.as_object_mut().map(|keys| keys.shift_remove("workspace"));
    branch.text = written.to_string();
    let of_folder = || Some(call.file.parent()?.file_name()?.to_string_lossy().into_owned());
    let title = called.summary.meta.as_ref().map(|meta| meta.name.clone());
    let name = branch.trial_model.clone().or(title).or_else(of_folder).unwrap_or_default();
    Body { name, items, hank: branch, call: Some(call) }
}
