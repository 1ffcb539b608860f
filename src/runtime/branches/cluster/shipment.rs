//! What all branches of a step share, and the part of a run's settings that goes with them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::bucket::{Bucket, Stored};
use crate::engine::OnEdit;
use crate::hank::config::{Flags, Layers, Machine, OnWorker, Report, Settings};
use crate::hank::harnesses::HarnessChoice;
use crate::hank::plan::{CopySource, Item};
use crate::runtime::branches::messages::Order;
use crate::runtime::branches::order::Step;
use crate::runtime::branches::seeding::own_data;
use crate::runtime::job_runner::JobRunner;
use crate::runtime::{Goal, HankLocation, RunSpec};
use crate::store::parcel::{Header, Writer, inside};
use crate::store::{Data, Layout, Origin, resolve};
use crate::support::secrets;
use crate::support::text::is_listed;

/// A hank may require these, but means those of the machine that it runs on.
const OF_A_MACHINE: &str = "HOME PATH SHELL TMPDIR USER";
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
    /// These two have the paths that [`DataFolder::place`] gives.
    pub data: Stored,
    pub caches: Stored,
    /// The files or folders of those two that a branch finds in its parent's workspace.
    pub loose: Vec<PathBuf>,
    pub data_folder: DataFolder,
    pub has_data: bool,
    pub options: Options,
}

/// Where a mount of the data would lie in an execution. A worker has it there too, so that rules about
/// its original path hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataFolder(pub PathBuf);

impl DataFolder {
    /// Where in the parent's directory a worker has the file that has this path in the workspace.
    pub fn place(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(Layout::DATA_LINK) {
            Ok(rest) => self.0.iter().chain(rest).collect(),
            Err(_) => Layout::new("").workspace().join(path),
        }
    }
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
    ignore_rig_failures: bool,
    shim_idle_timeout: Option<u32>,
    on_worker: OnWorker,
}

impl Shipment {
    /// Packs and uploads what branches with orders like this one start from. It blocks.
    pub fn send(runner: &JobRunner, step: &Step, order: &Order, store: &Bucket) -> Result<Self> {
        let (layout, context) = (&runner.context.layout, &runner.context.branches);
        let settings_files = &Default::default();
        let machine = Machine { cwd: &context.cwd, env: &context.env, settings_files };
        let layers = Layers::read(machine, &context.spec.settings, &mut Report::default());
        // They hold the operator's keys, and may lie among the data.
        let own_settings = layers.files().into_iter().filter_map(|file| file.path.as_deref());
        let own_settings: Vec<_> = own_settings.map(resolve).collect();
        let loose = match order.inputs {
            Some(_) => step.loose_inputs.clone(),
            None => [Layout::DATA_LINK.into()]
                .into_iter()
                .chain(runner.checkpoints().files_of(&order.image)?.caches)
                .collect(),
        };
        let (data, caches): (Vec<_>, Vec<_>) =
            loose.iter().partition(|path| path.starts_with(Layout::DATA_LINK));
        let data_folder = DataFolder(own_data(&Layout::new(""), context.spec.data.path()));
        let of_workspace = |paths: Vec<&PathBuf>| {
            let add = |writer: &mut Packer| {
                let mut paths = paths.iter();
                paths.try_for_each(|path| {
                    add_loose(writer, layout, path, &data_folder, &own_settings)
                })
            };
            send_parcel(store, layout, 0, add)
        };

        let staging = tempfile::tempdir_in(layout.private())?;
        let export = staging.path().join(CHECKPOINTS);
        runner.checkpoints().export(&order.image, &export).context("Cannot send the workspace")?;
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
            add_hank_files(writer, hank_files.collect(), &hank_dirs(runner, step))?;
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
            options: Options::of(runner, &runner.branch_spec(step, 0), machine, &layers),
            loose,
            data_folder,
        })
    }

    /// Those of the order's files that are not in the shipment. It blocks.
    pub fn send_item_file(
        &self,
        layout: &Layout,
        order: &Order,
        store: &Bucket,
    ) -> Result<Option<Stored>> {
        let Some(path) = self.item_file(order) else { return Ok(None) };
        let add = |writer: &mut Packer| add_loose(writer, layout, path, &self.data_folder, &[]);
        send_parcel(store, layout, Stored::HEAD_BYTES, add)
            .map(Some)
            .context("Cannot send the item")
    }

    pub fn item_file<'a>(&self, order: &'a Order) -> Option<&'a PathBuf> {
        order.inputs.as_ref()?.loose_files.last().filter(|path| !self.loose.contains(path))
    }
}

impl Options {
    fn of(runner: &JobRunner, spec: &RunSpec, machine: Machine<'_>, layers: &Layers<'_>) -> Self {
        let (context, settings) = (&runner.context.branches, &runner.settings);
        let without_hank = Settings::without_faults(machine, &spec.settings);
        let names = context.variables.inputs.keys().chain(context.variables.possible_inputs.keys());
        let names =
            names.filter(|name| !secrets::looks_secret(name) && !is_listed(OF_A_MACHINE, name));
        let env = context.env.clone().with(settings.variables.iter());
        let variable = |name: String| {
            let value = env.get(&name).filter(|value| !secrets::is_in(value.as_bytes()))?;
            Some((name, value.to_owned()))
        };
        let variables = names.flat_map(|name| [name.clone(), format!("HANKWEAVE_{name}")]);
        let on_worker = OnWorker {
            senders_guardrails: layers.guardrails_as_written(&context.env),
            variables: variables.filter_map(variable).collect(),
        };
        Self {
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
            ignore_rig_failures: without_hank.ignore_rig_failures && settings.ignore_rig_failures,
            shim_idle_timeout: spec.settings.shim_idle_timeout,
            on_worker,
        }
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
                ignore_rig_failures: self.ignore_rig_failures.then_some(true),
                shim_idle_timeout: self.shim_idle_timeout,
                worker: Some(self.on_worker.clone()),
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
}

type Packer = Writer<BufWriter<File>>;

fn send_parcel(
    store: &Bucket,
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

fn in_parcel(absolute: &Path) -> PathBuf {
    crate::hank::config::absolute(Path::new("/"), absolute).iter().skip(1).collect()
}

/// The hank's folder, and those of the hanks that the step calls. Each has its own ignore rules.
fn hank_dirs(runner: &JobRunner, step: &Step) -> BTreeSet<PathBuf> {
    let inside = step.branching.all_bodies().flat_map(|body| &body.items).flat_map(Item::codons);
    let calls = inside.flat_map(|codon| codon.bodies()).filter_map(|body| body.call.as_ref());
    let dirs = calls.filter_map(|call| Some(call.file.parent()?.to_owned()));
    dirs.chain([runner.context.hank_dir.clone()]).collect()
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
    data_folder: &DataFolder,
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
    // Errors name the file as the workspace has it.
    let (place, shown) = (data_folder.place(path), data_folder.0.display().to_string());
    add_tree(writer, &place, &layout.workspace().join(path), is_left_out)
        .map_err(|error| io::Error::other(error.to_string().replace(&shown, Layout::DATA_LINK)))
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
                && name.starts_with(Layout::DATA_VIEW)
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
