//! From the files to the plan. Each part reports what is wrong and carries on with what is left, so
//! that one pass finds every problem. The plan is handed out only if there was none.

mod abilities;
mod agents;
mod branch_ending;
mod branches;
mod budgets;
mod calls;
mod checks;
mod codon;
mod commands;
mod context;
mod digests;
mod environments;
mod files;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod outline;
mod params;
mod permissions;
mod programs;
mod prompts;
mod record;
mod requirements;
mod sandbox;
mod secrets;
mod sentinels;
mod sequence;
#[cfg(test)]
mod tests;
mod tools;
mod variables;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::prompt::Part;
use super::{Access, Inputs, Item, Loaded, Loop, Parameter, Plan, Summary};
use crate::hank::config::hank::{Hank, Overrides, Workspace};
use crate::hank::config::shorthand;
use crate::hank::config::{
    At, Document, Flags, GuardrailKeys, Layers, LiveSettings, Machine, ParamSources, Place,
    Problems, ReadFault, Report, Settings, Source, Stage, absolute, hank_subject,
};
use crate::hank::harnesses::{HarnessKind, Program};
use crate::model::catalog::{Catalog, Provider};
use crate::protocol::Params;
use crate::support::process::Environment;
use calls::Calls;
use environments::Environments;
pub use environments::passed_name;
pub use files::{BadRef, HankDir, RefFault};
use outline::{Outline, WrittenCodon, WrittenItem};

/// The state that all steps of loading share.
struct Loader<'a> {
    report: &'a mut Report,
    inputs: Inputs<'a>,
    calls: Calls<'a>,
    params: Arc<Params>,
    settings: &'a Settings,
    catalog: Catalog,
    environments: &'a Environments,
    dir: HankDir,
    sandbox: sandbox::Shared,
    permissions: permissions::Shared<'a>,
    servers: tools::Shared<'a>,
    /// Those of MCP servers, outside agents and called hanks.
    found_secrets: Vec<crate::support::secrets::Secret>,
    /// Where the global model is set, if in a file.
    global_model_place: Option<Place>,
    global_prompt: Vec<Part>,
    /// The hank's `overrides`, as written.
    overrides: Value,
    programs: BTreeMap<HarnessKind, Program>,
    /// Whether an agent has a login for a provider, with these variables.
    logins: Vec<((HarnessKind, Provider, Environment), bool)>,
    /// The messages given so far, since many codons share one model.
    reported_messages: BTreeSet<String>,
    /// The models that failed the self-test.
    failed_models: BTreeSet<String>,
    /// The keys whose model has been refused.
    unknown_models: BTreeSet<String>,
    /// The hash of each rig source that has been read.
    source_hashes: BTreeMap<PathBuf, String>,
    called_rig_sources: Vec<PathBuf>,
    copy_targets: BTreeSet<PathBuf>,
    /// The text of the `when` and `unless` of each step that has them, with their schemas, by the
    /// step's position.
    condition_texts: BTreeMap<String, String>,
    /// The fields of the item that prompts have read so far. `None` where there is no item.
    item_fields: Option<BTreeSet<String>>,
    /// Whether the steps that are now read run on workers, which have keys and agents of their own.
    is_for_workers: bool,
    summary: Summary,
}

/// Reads and checks a hank. It calls no model and changes no file but in the cache, but it blocks.
pub fn load(inputs: Inputs<'_>) -> Result<Loaded, Problems> {
    let calls = Calls { chain: Vec::new(), count: &Cell::new(0), has_dollar_limit: false };
    load_within(inputs, calls).map(|(loaded, _)| loaded)
}

/// Also returns the hank's JSON, with its short forms written out.
fn load_within(inputs: Inputs<'_>, mut calls: Calls<'_>) -> Result<(Loaded, Value), Problems> {
    let mut report = Report::default();
    let Machine { cwd, env, .. } = inputs.machine;
    let hank_path = absolute(cwd, inputs.hank);
    let layers = Layers::read(inputs.machine, inputs.flags, &mut report);
    let Some((mut document, mut hank, hank_hash)) =
        read_hank(&hank_path, inputs.flags, &mut report)
    else {
        return Err(report.into_problems());
    };
    let comparison = inputs.flags.comparison.clone().or(inputs.flags.params.recorded.comparison());
    if comparison.is_none() {
        calls.chain.push(crate::store::resolve(&hank_path));
    } else {
        let written = document.root().value().filter(|_| report.error_count() == 0);
        let text = written.map(|it| calls::comparing_hank(it, &hank_path).to_string());
        match text.and_then(|text| parse_hank(Source::of_text(&hank_path, &text), &mut report)) {
            Some(comparing) => (document, hank) = comparing,
            None => return Err(report.into_problems()),
        }
    }
    let root = document.root();
    let settings = layers.resolve(&hank.overrides, &mut report);
    let outline = Outline::of(&hank, &root, &mut report);
    let mut environments = Environments::new(env, &settings.variables);
    inputs.flags.worker.iter().for_each(|it| environments.take_from_sender(&it.variables));
    requirements::check(&hank.requirements, &root, &outline, &mut environments, &mut report);
    let params_file = inputs.flags.params.file.as_deref().map(|file| absolute(cwd, file));
    // A branch's parent has met them, perhaps by the `env` of a codon that is not in the branch.
    let are_met = inputs.flags.branch.is_some() && inputs.flags.worker.is_none();
    let is_all_sent =
        inputs.flags.queue.is_some() && outline.codons().all(|it| !it.bodies.is_empty());
    if inputs.access == Access::Packing || are_met || is_all_sent {
        report.drop_errors(Stage::Requirements);
    }
    let (given, is_called) = (&inputs.flags.params, !inputs.flags.callers.is_empty());
    let sources = ParamSources {
        are_needed: given.are_needed && (is_called || inputs.access != Access::Packing),
        file: params_file.clone(),
        ..given.clone()
    };
    let params =
        params::resolve(&hank.params, &root.key("params"), &sources, is_called, &mut report);
    let params = Arc::new(params.with_comparison(comparison.as_ref()));
    let models = root.key("models").entries(&hank.models, &mut report);

    let catalog = layers.catalog(models, &settings, &environments.for_agents(), &mut report);
    environments.keep_from_outside_agents(&catalog.key_variables());
    let callers = outer_guardrails(inputs.flags, &mut report);
    let permissions = permissions::Shared::read(
        &layers,
        &callers,
        &hank.overrides,
        &root,
        inputs.access,
        &mut report,
    );

    let mut loader = Loader {
        catalog,
        sandbox: sandbox::Shared::read(
            &layers,
            &callers,
            &hank.overrides,
            &root,
            env,
            &permissions,
            &mut report,
        ),
        permissions,
        servers: tools::Shared {
            operator: layers.files().map(|file| (&file.keys.guardrails.mcp_servers, file.root())),
            hank: &hank.overrides.guardrails.mcp_servers,
        },
        found_secrets: Vec::new(),
        report: &mut report,
        inputs,
        calls,
        params: params.clone(),
        settings: &settings,
        environments: &environments,
        dir: HankDir::of(&hank_path),
        global_model_place: settings.model.as_ref().and_then(|model| {
            match hank.overrides.model.as_ref() == Some(model) {
                true => root.key("overrides").key("model").place(),
                false => layers.place_of("model", model),
            }
        }),
        global_prompt: Vec::new(),
        overrides: root.key("overrides").value().cloned().unwrap_or_default(),
        programs: BTreeMap::new(),
        logins: Vec::new(),
        reported_messages: BTreeSet::new(),
        failed_models: BTreeSet::new(),
        unknown_models: BTreeSet::new(),
        source_hashes: BTreeMap::new(),
        called_rig_sources: Vec::new(),
        copy_targets: BTreeSet::new(),
        condition_texts: BTreeMap::new(),
        item_fields: None,
        is_for_workers: false,
        summary: Summary {
            meta: hank.meta.clone(),
            params: hank
                .params
                .iter()
                .map(|(name, schema)| (name.clone(), Parameter::of(schema)))
                .collect(),
            overlay: environments.shown_overlay(),
            store: inputs.flags.queue.as_ref().map(|queue| queue.store.clone()),
            ..Summary::default()
        },
    };
    loader.read_global_prompt(&hank, &root);
    loader.item_fields = params.item().map(|_| BTreeSet::new());
    loader.check_variables(&root, "");
    outline.with_branches().into_iter().for_each(|it| sequence::check(it, loader.report));
    let agents = loader.choose_agents(&outline, &hank.overrides);
    let mut items: Vec<_> =
        outline.items.iter().filter_map(|item| loader.item(item, &hank, &agents)).collect();
    context::check(&items, &settings, loader.report);
    // Only in a live run does `autoMode` make a question of every other call.
    if inputs.access == Access::Live {
        permissions::warn_of_idle_allow_rules(&items, loader.report);
    }
    let mut budget = loader.run_budget(&hank, &root, &outline, &agents);
    if let Some(branch) = &inputs.flags.branch {
        branch_ending::apply(branch, &mut items, &mut budget);
    }
    let secrets = loader.secrets(&outline);
    let variables = loader.variable_digests(&hank.requirements, &secrets);

    let Loader { dir, programs, summary, source_hashes, called_rig_sources, .. } = loader;
    let mut own_files = dir.referenced;
    own_files
        .extend(layers.files().into_iter().filter(|it| it.is_read).flat_map(|it| it.path.clone()));
    own_files.insert(hank_path.clone());
    own_files.extend(params_file);
    let forks_a_clone = comparison.and_then(|it| it.fork).is_some_and(|fork| fork.is_clone);
    let loaded = Loaded {
        warnings: report.finish()?,
        workspace: hank.workspace.or(forks_a_clone.then_some(Workspace::Repository)),
        plan: Plan {
            hank_dir: dir.path,
            items,
            budget,
            variables,
            params,
            global_model: settings.model.clone(),
        },
        live_settings: LiveSettings::new(
            inputs.machine,
            inputs.flags,
            &layers,
            &hank.overrides,
            &settings,
        ),
        settings,
        hank_path,
        hank_hash,
        own_files: own_files.into_iter().collect(),
        rig_sources: source_hashes.into_keys().chain(called_rig_sources).collect(),
        programs,
        env: environments.runtime,
        stripped: environments.stripped,
        secrets,
        summary,
    };
    Ok((loaded, root.value().cloned().unwrap_or_default()))
}

/// The catalog of a mode that has no hank, with the `models` and `providers` of `hankweave.json`.
pub fn load_catalog(machine: Machine<'_>, flags: &Flags) -> Result<Catalog, Problems> {
    let mut report = Report::default();
    let layers = Layers::read(machine, flags, &mut report);
    let settings = layers.resolve(&Overrides::default(), &mut report);
    let agent_env = Environments::new(machine.env, &settings.variables).for_agents();
    let catalog = layers.catalog(Vec::new(), &settings, &agent_env, &mut report);
    report.finish().map(|_| catalog)
}

/// Those of the run that has sent this branch, and of each hank that has called this one.
fn outer_guardrails(flags: &Flags, report: &mut Report) -> Vec<GuardrailKeys> {
    let of_sender = flags.worker.iter().flat_map(|it| &it.senders_guardrails);
    let read = |written: &Value| {
        let keys = Option::<GuardrailKeys>::deserialize(written).unwrap_or_else(|error| {
            let message = format!("Cannot read the guardrails of the calling run or hank: {error}");
            let help = "correct them there, or give a worker the same version as the run";
            report.error_in(Stage::Rules, None, message).help(help);
            None
        });
        keys.unwrap_or_default()
    };
    of_sender.chain(&flags.callers).map(read).collect()
}

fn read_hank(path: &Path, flags: &Flags, report: &mut Report) -> Option<(Document, Hank, String)> {
    let shown = path.display();
    let of_branch = flags.branch.as_ref().map(|branch| Ok(Source::of_text(path, &branch.text)));
    let source = of_branch.unwrap_or_else(|| Source::read(path)).map_err(|fault| {
        let (message, help) = match fault {
            ReadFault::Missing => (
                format!("Hank file not found: {shown}"),
                "give the path of a hank, or make one with `hankweave --init`",
            ),
            ReadFault::TooLarge => {
                (format!("Hank file {fault}: {shown}"), "move long prompts to files of their own")
            }
            _ => (format!("Hank file {fault}: {shown}"), "a hank is a JSON file that you can read"),
        };
        report.error_in(Stage::HankFile, None, message).help(help);
    });
    let source = source.ok()?;
    let hash = source.hash.clone();
    report.heading(Stage::Shape, "Invalid hank file:");
    report.heading(
        Stage::Files,
        format!("Failed to load codon config from {shown}: Codon configuration validation failed:"),
    );
    let (document, hank) = parse_hank(source, report)?;
    Some((document, hank, hash))
}

fn parse_hank(source: Source, report: &mut Report) -> Option<(Document, Hank)> {
    let mut document = Document::parse(source, Stage::Shape, "Invalid JSON", report)?;
    document.rewrite(shorthand::write_out);
    let hank = document.decode(Stage::Shape, &hank_subject, report)?;
    Some((document, hank))
}

impl Loader<'_> {
    /// `None` only after an error.
    fn item(
        &mut self,
        item: &WrittenItem<'_>,
        hank: &Hank,
        agents: &agents::Agents,
    ) -> Option<Item> {
        let written = match item {
            WrittenItem::Loop(written) => written,
            WrittenItem::Codon(codon) => {
                let codon =
                    self.where_it_runs(codon, |loader| loader.codon(codon, hank, agents))?;
                return Some(Item::Codon(Arc::new(codon)));
            }
        };
        let (when, unless) = (&written.spec.when, &written.spec.unless);
        let conditions = self.conditions(when, unless, &written.at, &written.label);
        let items = written.items.iter().filter_map(|item| self.item(item, hank, agents)).collect();
        let archive_at = written.at.key("archiveOnSuccess");
        Some(Item::Loop(Loop {
            id: written.spec.id.as_str().into(),
            name: written.spec.name.clone(),
            until: self.termination(written),
            conditions,
            items,
            budget: written.spec.budget.as_ref().map(budgets::pool),
            archive: self.archive_globs(&written.spec.archive_on_success, &archive_at),
        }))
    }

    fn needs_credentials(&self) -> bool {
        !self.inputs.flags.skip_credentials && !self.is_for_workers
    }

    fn is_sent_to_workers(&self) -> bool {
        self.inputs.flags.queue.is_some() && !self.needs_credentials()
    }

    fn is_on_or_for_workers(&self) -> bool {
        self.is_for_workers || self.inputs.flags.worker.is_some()
    }

    /// Runs `read` for the machine that `codon` will run on: this one, or a worker.
    fn where_it_runs<T>(
        &mut self,
        codon: &WrittenCodon<'_>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let is_sent = codon.can_go_to_workers && self.inputs.flags.queue.is_some();
        let outer = std::mem::replace(&mut self.is_for_workers, is_sent);
        let result = read(self);
        self.is_for_workers = outer;
        result
    }

    /// Reports a fault of one key as the reference's first stage does, after the key's name.
    fn refuse_key(&mut self, at: &At<'_>, message: &str, help: &str) {
        self.report.error(Stage::Shape, at, format!("{}: {message}", hank_subject(at))).help(help);
    }
}
