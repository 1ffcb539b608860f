//! What to run, and all that can be checked of it before an execution is made.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::branches::{check_fork, cluster};
use super::{repository, sandbox};
use crate::agent::memory::Notebook;
use crate::engine::{Named, OnEdit};
use crate::hank::config::{Flags, Machine, Settings, Source};
use crate::hank::plan::{self, Access, Inputs, Item, Loaded};
use crate::protocol::{CodonId, Params, RollbackTarget};
use crate::store::{self, Data, ExecutionRequest, Layout, Meta, Origin};
use crate::support::secrets;
use crate::support::text::shell_word;

/// It holds no key, so it can be handed to another process. Its own paths are absolute.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunSpec {
    pub goal: Goal,
    pub hank: HankLocation,
    pub data: Data,
    /// Without it the execution is a managed one.
    pub execution: Option<PathBuf>,
    /// The folder of scripted replies, which stand in for every model.
    pub script: Option<PathBuf>,
    /// The branch to make in the data, which is then a git repository.
    pub branch: Option<String>,
    /// The top layer of settings.
    pub settings: Flags,
    /// How the execution is chosen, and how it gets its data.
    pub opening: store::Flags,
    /// The scripts and settings files of earlier starts. They do not count as data, even inside the
    /// data folder.
    pub own_files: Vec<PathBuf>,
    pub overwrite_output: bool,
    /// Roll back to just before this codon or loop, and run on.
    pub from: Option<String>,
    /// Pause after this codon or loop.
    pub until: Option<String>,
    /// `from` and `until` are the same, and nothing else may run.
    pub only: bool,
    pub on_edit: OnEdit,
    pub restart_codon: bool,
    /// The codons with `requireApproval` that may start.
    pub approved: Vec<String>,
    pub headless: bool,
    /// The most branches that run at a time, at any depth.
    pub jobs: Option<usize>,
    /// Run only so many items of each `forEach`, and pause.
    pub sample: Option<usize>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Goal {
    Run,
    /// Roll back to this, and run nothing.
    RollBack(RollbackTarget),
    /// Play this execution's logs in a temporary copy.
    Replay(PathBuf),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HankLocation {
    pub file: PathBuf,
    pub origin: Origin,
}

impl HankLocation {
    /// The command-line argument that names this hank.
    pub fn argument(&self) -> &Path {
        self.origin.argument().unwrap_or(&self.file)
    }

    /// The hank's notes. They are keyed by the name that the user gave, since a bundle or a branch
    /// is in a new folder after each change.
    pub fn notebook(&self, machine: Machine<'_>) -> anyhow::Result<Notebook> {
        let home = machine
            .env
            .get("HOME")
            .context("HOME is not set, and a hank's notes are kept there")?;
        Ok(Notebook::of_hank(&machine.cwd.join(home), self.argument()))
    }
}

impl RunSpec {
    pub fn access(&self) -> Access {
        if self.goal == Goal::Run && self.script.is_none() { Access::Live } else { Access::Offline }
    }

    pub fn rollback(&self) -> Option<&RollbackTarget> {
        match &self.goal {
            Goal::RollBack(target) => Some(target),
            Goal::Run | Goal::Replay(_) => None,
        }
    }

    pub fn load(&self, machine: Machine<'_>, access: Access) -> anyhow::Result<Loaded> {
        let mut flags = self.settings.clone();
        flags.params.recorded = self.recorded_params();
        flags.params.are_needed &= self.goal == Goal::Run;
        let inputs = Inputs { hank: &self.hank.file, machine, flags: &flags, access };
        let loaded = plan::load(inputs)?;
        secrets::remember(loaded.secrets.clone());
        Ok(loaded)
    }

    /// Those of the execution that `-e` or `--replay` names. Damage is reported when it is opened.
    fn recorded_params(&self) -> Params {
        let fork = self.settings.comparison.as_ref().and_then(|it| it.fork.as_ref());
        let directory = match &self.goal {
            Goal::Replay(original) => Some(original),
            _ if let Some(fork) = fork => Some(&fork.execution),
            _ => self.execution.as_ref().filter(|_| !self.opening.start_new),
        };
        directory.and_then(|it| Meta::read(it).ok()?).map(|meta| meta.params).unwrap_or_default()
    }

    /// Refuses what this machine could not run. It changes no file.
    pub fn check(&self, machine: Machine<'_>, loaded: &Loaded) -> anyhow::Result<()> {
        if let Some(parent) = self
            .execution
            .as_ref()
            .and_then(|it| Layout::new(store::resolve(it)).ancestors().last())
        {
            bail!(
                "That is a branch, which only its parent runs and rolls back. Name the parent: -e {}",
                shell_word(parent.root())
            );
        }
        let has_items = loaded.plan.codons().any(|it| it.has_items());
        ensure!(self.sample.is_none() || has_items, "--sample: the hank has no forEach step");
        if let Some(comparison) = &self.settings.comparison {
            let named = self.execution.as_ref().filter(|_| !self.opening.start_new);
            let recorded = named.and_then(|it| Meta::read(it).ok()?);
            ensure!(
                recorded.is_none_or(|meta| meta.params.comparison().is_some()),
                "--compare: that execution holds a plain run. Add --from CODON to fork it, or name another"
            );
            comparison.fork.iter().try_for_each(|fork| check_fork(fork, self, loaded))?;
        }
        ensure!(
            loaded.plan.params.comparison().is_none() || !self.opening.writable_data,
            "--compare cannot be used with --writable-data, since all trials would edit the same data"
        );
        self.check_queue(loaded)?;
        self.check_script(loaded)?;
        check_params(&loaded.plan.params)?;
        if self.clones_data(loaded) {
            repository::check(self, machine, loaded)?;
        }
        if self.rollback().is_none() {
            sandbox::check(self, machine, loaded)?;
        }
        Ok(())
    }

    fn check_queue(&self, loaded: &Loaded) -> anyhow::Result<()> {
        if self.settings.queue.is_none() {
            return Ok(());
        }
        cluster::require_feature()?;
        ensure!(
            !self.opening.writable_data,
            "--queue cannot be used with --writable-data, since each worker has a copy of the data"
        );
        ensure!(
            loaded.plan.params.comparison().is_none_or(|it| it.fork.is_none()),
            "--queue cannot be used with --compare --from: a fork runs on the machine of its original"
        );
        Ok(())
    }

    fn check_script(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let Some(folder) = &self.script else { return Ok(()) };
        let ids = first_ids(&loaded.plan.items, "");
        crate::agent::harness::check_script(folder, ids)
    }

    pub(super) fn check_names(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let resolve = |flag: &'static str, name: &Option<String>| {
            let named = name.as_ref().map(|name| Named::in_plan(&loaded.plan, name)).transpose();
            named.context(if self.only { "--only" } else { flag })
        };
        let both = resolve("--from", &self.from)?.zip(resolve("--until", &self.until)?);
        ensure!(
            both.is_none_or(|(from, until)| !until.ends_before(&from)),
            "--until names a codon before that of --from, so nothing would run"
        );
        self.check_approvals(loaded)
    }

    fn check_approvals(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let codons = loaded.plan.codons();
        let ids: Vec<_> =
            codons.filter(|codon| codon.keys.require_approval).map(|codon| &*codon.id).collect();
        for name in &self.approved {
            ensure!(
                ids.contains(&CodonId::without_iteration(name)) || ids.contains(&&**name),
                "--approve {name}: no codon of that id has requireApproval. Those that have it: {}",
                if ids.is_empty() { "none".into() } else { ids.join(", ") }
            );
        }
        Ok(())
    }

    /// Which execution this is for. `loaded` is `None` for a hank that is not loaded, or cannot be.
    pub fn execution_request(
        &self,
        machine: Machine<'_>,
        loaded: Option<&Loaded>,
    ) -> anyhow::Result<ExecutionRequest> {
        let settings = loaded.map_or_else(
            || Settings::without_faults(machine, &self.settings),
            |loaded| loaded.settings.clone(),
        );
        let hank = &self.hank;
        let hash_on_disk = || Source::read(&hank.file).map(|file| file.hash).unwrap_or_default();
        let mut request = ExecutionRequest {
            directory: self.execution.clone(),
            managed_root: managed_root(&settings, self.execution.as_deref())?,
            data: self.data.clone(),
            hank_path: loaded.map_or(&hank.file, |loaded| &loaded.hank_path).to_owned(),
            hank_hash: loaded.map_or_else(hash_on_disk, |loaded| loaded.hank_hash.clone()),
            origin: hank.origin.clone(),
            hank_files: loaded
                .into_iter()
                .flat_map(|loaded| loaded.own_files.clone())
                .chain(self.script.clone())
                .chain(self.own_files.clone())
                .chain([machine.absolute(hank.argument())])
                .collect(),
            rig_sources: loaded.map(|loaded| loaded.rig_sources.clone()).unwrap_or_default(),
            settings_record: Vec::new(),
            output_directory: settings.output_directory,
            params: loaded.map(|loaded| (*loaded.plan.params).clone()).unwrap_or_default(),
            scripted: self.script.is_some(),
            flags: store::Flags {
                sandbox: loaded.is_some_and(|loaded| !sandbox::uses(loaded).is_empty()),
                ..self.opening
            },
            repository: None,
        };
        if let Some(loaded) = loaded.filter(|loaded| self.clones_data(loaded)) {
            request.repository = Some(repository::state(&request, machine, loaded)?);
        }
        Ok(request)
    }
}

/// Where managed executions live.
pub fn managed_root(settings: &Settings, named: Option<&Path>) -> anyhow::Result<PathBuf> {
    // With `-e` the root is only used in comparisons, so a placeholder does on a machine with no
    // home.
    let unused = named.map(|_| PathBuf::from("/.hankweave-executions"));
    (settings.managed_root.clone().or(unused))
        .context("HOME is not set. Set it, or name an execution directory with -e")
}

/// Call it once every secret is known, since values are stored and shown unmasked.
fn check_params(params: &Params) -> anyhow::Result<()> {
    for name in params.0.keys() {
        ensure!(
            !params.text(name).is_some_and(|text| secrets::is_in(text.as_bytes())),
            "Parameter {name} holds a secret, and parameters are stored and shown. Pass it in a variable that requirements.env names."
        );
    }
    Ok(())
}

/// The id that each codon with an agent has when it first runs.
fn first_ids(items: &[Item], suffix: &str) -> Vec<String> {
    let ids = |item: &Item| match item {
        Item::Codon(codon) => {
            let of_branches = codon.bodies().flat_map(|body| first_ids(&body.items, ""));
            of_branches.chain(codon.agent().map(|_| format!("{}{suffix}", codon.id))).collect()
        }
        Item::Loop(repeated) => first_ids(&repeated.items, &format!("{suffix}#0")),
    };
    items.iter().flat_map(ids).collect()
}
