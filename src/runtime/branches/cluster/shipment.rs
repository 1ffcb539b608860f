//! What all branches of a step share, and the part of a run's settings that goes with them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use walkdir::WalkDir;

use super::objects::{Store, Stored};
use crate::engine::OnEdit;
use crate::hank::config::{Flags, Layers, Machine, OnWorker, Report, Settings};
use crate::hank::harnesses::HarnessChoice;
use crate::hank::plan::{CopySource, Item, passed_name};
use crate::model::catalog::moves_a_provider;
use crate::runtime::branches::messages::Order;
use crate::runtime::branches::order::Step;
use crate::runtime::worker::Worker;
use crate::runtime::{Goal, HankLocation, RunSpec};
use crate::store::parcel::{Header, Writer, inside};
use crate::store::{Data, Layout, Origin, resolve};
use crate::support::process::Environment;
use crate::support::secrets;

/// The names in [`Shipment::parent`].
pub const CHECKPOINTS: &str = "checkpoints";
pub const META: &str = "meta";
pub const PRICES: &str = "prices";

#[derive(Clone, Serialize, Deserialize)]
pub struct Shipment {
    /// The hank's files and the script, each under its absolute path.
    pub hank: Stored,
    /// What a branch reads of its parent's records, the image among them.
    pub parent: Stored,
    /// These two are under their paths in the workspace.
    pub data: Stored,
    pub caches: Stored,
    /// The files or folders of those two that a branch finds in its parent's workspace.
    pub loose: Vec<PathBuf>,
    pub has_data: bool,
    pub options: Options,
}

/// All that a run can set on a worker. None of it moves a key or loosens a guardrail.
#[derive(Clone, Serialize, Deserialize)]
pub struct Options {
    /// These two are paths in [`Shipment::hank`].
    hank_file: PathBuf,
    script: Option<PathBuf>,
    on_edit: OnEdit,
    approved: Vec<String>,
    jobs: Option<usize>,
    sample: Option<usize>,
    model: Option<String>,
    harness: Option<HarnessChoice>,
    economy: bool,
    sandbox: bool,
    ignore_rig_failures: bool,
    shim_idle_timeout: Option<u32>,
    guardrails: Vec<Value>,
    /// Those that the hank requires or is passed, unless they may be secrets.
    variables: BTreeMap<String, String>,
}

impl Shipment {
    /// Packs and uploads what branches with orders like this one start from. It blocks.
    pub fn send(worker: &Worker, step: &Step, order: &Order, store: &Store) -> Result<Self> {
        let (layout, context) = (&worker.context.layout, &worker.context.branches);
        let own_settings = settings_files(worker);
        let loose = match order.inputs {
            Some(_) => step.loose_inputs.clone(),
            None => [Layout::DATA_LINK.into()]
                .into_iter()
                .chain(worker.checkpoints().files_of(&order.image)?.caches)
                .collect(),
        };
        let (data, caches): (Vec<_>, Vec<_>) =
            loose.iter().partition(|path| path.starts_with(Layout::DATA_LINK));
        let of_workspace = |paths: Vec<&PathBuf>| {
            let add = |writer: &mut Packer| {
                let mut paths = paths.iter();
                paths.try_for_each(|path| add_loose(writer, layout, path, &own_settings))
            };
            send_parcel(store, layout, 0, add)
        };

        let staging = tempfile::tempdir_in(layout.private())?;
        let export = staging.path().join(CHECKPOINTS);
        worker.checkpoints().export(&order.image, &export).context("Cannot send the workspace")?;
        let parent = send_parcel(store, layout, 0, |writer| {
            let parts =
                [(CHECKPOINTS, export), (META, layout.meta()), (PRICES, layout.top().prices())];
            parts
                .iter()
                .try_for_each(|(name, path)| add_tree(writer, name.as_ref(), path, |_| false))
        });
        let params_file = context.spec.settings.params.file.as_ref().map(|it| context.cwd.join(it));
        let hank_files = context.hank_files.iter().filter(|path| {
            !own_settings.contains(&resolve(path)) && Some(*path) != params_file.as_ref()
        });
        let hank = send_parcel(store, layout, 0, |writer| {
            add_hank_files(writer, hank_files.collect(), &hank_dirs(worker, step))?;
            let mut script = context.spec.script.iter();
            script.try_for_each(|folder| add_tree(writer, &in_parcel(folder), folder, |_| false))
        });
        Ok(Self {
            hank: hank.context("Cannot send the hank's files")?,
            parent: parent?,
            data: of_workspace(data)
                .context("Cannot send the data; \"inputs\" can leave a file out")?,
            caches: of_workspace(caches).context("Cannot send the workspace")?,
            has_data: layout.data_link().exists(),
            options: Options::of(worker, &worker.branch_spec(step, 0))?,
            loose,
        })
    }

    /// Those of the order's files that are not in the shipment. It blocks.
    pub fn send_item_file(
        &self,
        layout: &Layout,
        order: &Order,
        store: &Store,
    ) -> Result<Option<Stored>> {
        let Some(path) = self.item_file(order) else { return Ok(None) };
        let add = |writer: &mut Packer| add_loose(writer, layout, path, &[]);
        send_parcel(store, layout, Stored::HEAD_BYTES, add)
            .map(Some)
            .context("Cannot send the item")
    }

    pub fn item_file<'a>(&self, order: &'a Order) -> Option<&'a PathBuf> {
        order.inputs.as_ref()?.loose_files.last().filter(|path| !self.loose.contains(path))
    }
}

impl Options {
    fn of(worker: &Worker, spec: &RunSpec) -> Result<Self> {
        let (context, settings_files) = (&worker.context.branches, &Default::default());
        let machine = Machine { cwd: &context.cwd, env: &context.env, settings_files };
        let (settings, without_hank) =
            (&worker.settings, Settings::without_faults(machine, &spec.settings));
        let layers = Layers::read(machine, &spec.settings, &mut Report::default());
        let guardrails = layers.files().into_iter().rev().filter_map(|file| {
            let keys = ["permissions", "sandbox", "autoMode"].into_iter();
            let keys = keys
                .filter_map(|key| Some((key.to_owned(), file.root().key(key).value()?.clone())));
            Some(keys.collect::<serde_json::Map<_, _>>())
                .filter(|it| !it.is_empty())
                .map(Value::from)
        });
        let names = context.variables.inputs.keys().chain(context.variables.possible_inputs.keys());
        let env = context.env.clone().with(settings.variables.iter());
        let variable = |name: &String| {
            let value = env.get(&format!("HANKWEAVE_{name}")).or(env.get(name))?;
            let may_be_secret = secrets::looks_secret(name) || secrets::is_in(value.as_bytes());
            (!may_be_secret).then(|| (name.clone(), value.to_owned()))
        };
        Ok(Self {
            hank_file: in_parcel(&spec.hank.file),
            script: spec.script.as_deref().map(in_parcel),
            on_edit: spec.on_edit,
            approved: spec.approved.clone(),
            jobs: spec.jobs,
            sample: spec.sample,
            // The hank's own model goes with the hank, and does not reach those that it calls.
            model: without_hank.model.filter(|model| Some(model) == settings.model.as_ref()),
            harness: settings.forced_harness,
            economy: spec.settings.economy,
            sandbox: [&layers.flags, &layers.variables]
                .iter()
                .any(|it| it.guardrails.sandbox.enabled == Some(true)),
            ignore_rig_failures: without_hank.ignore_rig_failures && settings.ignore_rig_failures,
            shim_idle_timeout: spec.settings.shim_idle_timeout,
            guardrails: guardrails.collect(),
            variables: names.filter_map(variable).collect(),
        })
    }

    /// `hank` is where [`Shipment::hank`] has been unpacked.
    pub fn spec(&self, hank: &Path, data: PathBuf, branch: &Layout) -> io::Result<RunSpec> {
        Ok(RunSpec {
            goal: Goal::Run,
            hank: HankLocation { file: inside(hank, &self.hank_file)?, origin: Origin::File },
            data: Data::at(data),
            execution: Some(branch.root().into()),
            script: self.script.as_ref().map(|path| inside(hank, path)).transpose()?,
            branch: None,
            settings: Flags {
                model: self.model.clone(),
                harness: self.harness,
                economy: self.economy,
                sandbox: self.sandbox.then_some(true),
                ignore_rig_failures: self.ignore_rig_failures.then_some(true),
                shim_idle_timeout: self.shim_idle_timeout,
                worker: Some(OnWorker { senders_guardrails: self.guardrails.clone() }),
                ..Flags::default()
            },
            opening: Default::default(),
            own_files: Vec::new(),
            overwrite_output: false,
            from: None,
            until: None,
            only: false,
            on_edit: self.on_edit,
            restart_codon: false,
            approved: self.approved.clone(),
            headless: true,
            jobs: self.jobs,
            sample: self.sample,
        })
    }

    /// `own` with the variables that it lacks. They reach the hank's steps, and not the runtime.
    pub fn environment(&self, own: &Environment) -> Environment {
        let passed =
            self.variables.iter().map(|(name, value)| (format!("HANKWEAVE_{name}"), value));
        own.clone().with(passed.filter(|(variable, _)| {
            let is_free = |name: &str| own.get(name).or(own.get(variable)).is_none();
            passed_name(variable).is_some_and(|name| is_free(name) && !moves_a_provider(name))
        }))
    }
}

type Packer = Writer<BufWriter<File>>;

fn send_parcel(
    store: &Store,
    layout: &Layout,
    head_bytes: u64,
    add: impl FnOnce(&mut Packer) -> io::Result<()>,
) -> Result<Stored> {
    let file = BufWriter::new(tempfile::tempfile_in(layout.private())?);
    let mut writer = Writer::new(file, &Header::default())?;
    add(&mut writer)?;
    let mut file = writer.finish()?.into_inner()?;
    file.rewind()?;
    store.upload(&mut file, head_bytes)
}

/// They hold the operator's keys, and may lie among the data.
fn settings_files(worker: &Worker) -> Vec<PathBuf> {
    let (context, settings_files) = (&worker.context.branches, &Default::default());
    let machine = Machine { cwd: &context.cwd, env: &context.env, settings_files };
    let layers = Layers::read(machine, &context.spec.settings, &mut Report::default());
    layers.files().into_iter().filter_map(|file| file.path.as_deref()).map(resolve).collect()
}

fn in_parcel(absolute: &Path) -> PathBuf {
    crate::hank::config::absolute(Path::new("/"), absolute).iter().skip(1).collect()
}

/// The hank's folder, and those of the hanks that the step calls. Each has its own ignore rules.
fn hank_dirs(worker: &Worker, step: &Step) -> BTreeSet<PathBuf> {
    let inside = step.branching.all_bodies().flat_map(|body| &body.items).flat_map(Item::codons);
    let calls = inside.flat_map(|codon| codon.bodies()).filter_map(|body| body.call.as_ref());
    let dirs = calls.filter_map(|call| Some(call.file.parent()?.to_owned()));
    dirs.chain([worker.context.hank_dir.clone()]).collect()
}

/// Of a folder that a rig copies, only what the rig would take.
fn add_hank_files(
    writer: &mut Packer,
    paths: Vec<&PathBuf>,
    hank_dirs: &BTreeSet<PathBuf>,
) -> io::Result<()> {
    let mut all: BTreeSet<_> = hank_dirs.iter().map(|it| it.join(".gitignore")).collect();
    for path in paths {
        for dir in hank_dirs.iter().filter(|dir| path.starts_with(dir)) {
            if let Ok(CopySource::Tree(tree)) = CopySource::list(dir, path) {
                all.extend(tree.directories.iter().chain(&tree.files).map(|it| path.join(it)));
            }
        }
        all.insert(path.clone());
    }
    for path in all {
        if let Ok(found) = path.metadata() {
            writer.add(&in_parcel(&path), &path, &found, None)?;
        }
    }
    Ok(())
}

fn add_loose(
    writer: &mut Packer,
    layout: &Layout,
    path: &Path,
    left_out: &[PathBuf],
) -> io::Result<()> {
    let is_left_out = |source: &Path| {
        let is_settings = source.ends_with(crate::hank::config::SETTINGS_FILE) && {
            let real = resolve(source);
            left_out.contains(&Layout::original_of(&real).unwrap_or(real))
        };
        // The data may hold the execution itself, or earlier ones.
        is_settings || source.is_dir() && Layout::new(source).meta().exists()
    };
    add_tree(writer, path, &layout.workspace().join(path), is_left_out)
}

/// A link that leads out of the data would lead nowhere on a worker, so its target takes its place.
fn add_tree(
    writer: &mut Packer,
    name: &Path,
    top: &Path,
    is_left_out: impl Fn(&Path) -> bool,
) -> io::Result<()> {
    let mut pending = vec![(name.to_owned(), top.to_owned(), Vec::new())];
    while let Some((name, top, mut around)) = pending.pop() {
        let Ok(real) = top.canonicalize() else { continue };
        if around.iter().any(|it: &PathBuf| it.starts_with(&real)) {
            continue;
        }
        around.push(real.clone());
        let walk = WalkDir::new(&real).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|it| it.depth() == 0 || !is_left_out(it.path())).flatten() {
            let (path, below) =
                (entry.path(), entry.path().strip_prefix(&real).map_err(io::Error::other)?);
            let name: PathBuf = name.iter().chain(below).collect();
            let stays_inside = || {
                path.read_link().is_ok_and(|it| it.is_relative())
                    && resolve(path).starts_with(&real)
            };
            if entry.path_is_symlink()
                && name.starts_with(Layout::DATA_LINK)
                && path.exists()
                && !stays_inside()
            {
                pending.push((name, path.to_owned(), around.clone()));
            } else if let Ok(found) = entry.metadata() {
                writer.add(&name, path, &found, None)?;
            }
        }
    }
    Ok(())
}
