//! Deciding whether to resume an execution, create one, ask or refuse.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::data::{Comparison, Contents};
use super::lock::{self, Lock, StartLock};
use super::meta::{self, Meta};
use super::prepare::PreviousData;
use super::{Answer, Dialog, Execution, ExecutionRequest, prepare};
use crate::protocol::{RunStatus, Time, timed_id};
use crate::store::Layout;
use crate::store::tree::{is_present, resolve};
use crate::support::text::shell_word;
use crate::support::{durable, paths};

const DEFAULT_ROOT_NAME: &str = ".hankweave-executions";

const INTERRUPTED_EDIT_NOTICE: &str = "A run that could edit the data was killed, so the data cannot be checked for changes this once.";

pub fn open(request: &ExecutionRequest, dialog: &mut dyn Dialog) -> Result<Execution> {
    let earlier = request.earlier_execution();
    let contents = Contents::read(request, earlier.as_ref(), |text| dialog.notice(text))?;
    let choice = Choice { request, contents, dialog };
    match &request.directory {
        Some(directory) => choice.open_named(&resolve(directory)),
        None => choice.managed(),
    }
}

struct Choice<'a> {
    request: &'a ExecutionRequest,
    contents: Contents<'a>,
    dialog: &'a mut dyn Dialog,
}

impl Choice<'_> {
    fn managed(mut self) -> Result<Execution> {
        let (request, root) = (self.request, resolve(&self.request.managed_root));
        paths::create_private(&root)
            .with_context(|| format!("Cannot create the execution directory {}", root.display()))?;
        prepare::remove_abandoned(&root);
        if request.flags.start_new {
            return self.create_managed(&root, "Created new execution directory");
        }
        // Lock on the data's path as well as its signature: two starts that write logs into the
        // data can compute different signatures.
        let claim = |data: &str| {
            let (hank, params) = (&request.hank_hash, request.params.canonical());
            StartLock::take(&root, &format!("{hank} {} {data}{params}", request.scripted))
        };
        let place = resolve(request.data.path());
        let _claims = (claim(&place.to_string_lossy())?, claim(self.contents.signature())?);

        let mut with_other_data = None;
        for (path, recorded) in meta::managed(&root) {
            if !recorded.has_inputs_of(request) || !recorded.is_for_hank(request) {
                continue;
            }
            let layout = Layout::new(path);
            match self.contents.compare(&layout, &recorded) {
                found @ (Comparison::Same | Comparison::Edited) => {
                    return self.resume_managed(layout, &recorded, &found);
                }
                found if request.outlasts_changes(&layout, &recorded) => {
                    return self.resume_managed(layout, &recorded, &found);
                }
                found if recorded.is_for_data_at(&request.data) => {
                    with_other_data.get_or_insert((layout, found));
                }
                _ => {}
            }
        }
        super::lookup::refuse_unreadable(&root, |start| {
            self.contents.has_signature_starting(start)
        })?;
        match with_other_data {
            Some((layout, found)) if is_unfinished(&layout) => {
                self.warn_of_unfinished(&layout, &found)
            }
            Some((_, Comparison::Changed(Some(name)))) => self.dialog.notice(&format!(
                "The data has changed since this hank last ran{}.",
                change_hint(Some(&name))
            )),
            _ => {}
        }
        self.create_managed(&root, "Created execution directory")
    }

    fn resume_managed(
        self,
        layout: Layout,
        recorded: &Meta,
        found: &Comparison,
    ) -> Result<Execution> {
        let lock = Lock::take(&layout)?;
        if matches!(found, Comparison::Edited) {
            self.dialog.notice(INTERRUPTED_EDIT_NOTICE);
        }
        if recorded.other_hank_hash(self.request).is_some() {
            self.dialog.notice("hank.json has changed since last execution.");
        }
        self.resume(layout, lock, recorded, PreviousData::Same)
    }

    fn warn_of_unfinished(&mut self, layout: &Layout, found: &Comparison) {
        let (why, flag) = match found {
            Comparison::Changed(name) => (
                format!("its data has changed since{}", change_hint(name.as_deref())),
                " -f --keep-completed",
            ),
            _ => ("another implementation of Hankweave made it".into(), ""),
        };
        self.dialog.warn(&format!(
            "This hank has an unfinished execution, but {why}, so a new one starts. To resume the old one instead: hankweave {} {} -e {}{flag}",
            shell_word(self.request.origin.argument().unwrap_or(&self.request.hank_path)),
            shell_word(self.request.data.path()),
            shell_word(layout.root()),
        ));
    }

    fn create_managed(self, root: &Path, announcement: &str) -> Result<Execution> {
        let id = timed_id(Time::now(), 4, &mut fastrand::Rng::new());
        let path = root.join(format!("{id}-{:.6}", self.contents.signature()));
        paths::claim_private(&path)
            .with_context(|| format!("Cannot create the execution directory {}", path.display()))?;
        let layout = Layout::new(&path);
        Lock::take(&layout)
            .and_then(|lock| self.create(layout, lock, announcement))
            .inspect_err(|_| drop(fs::remove_dir(&path)))
    }

    fn open_named(self, directory: &Path) -> Result<Execution> {
        let layout = Layout::new(directory);
        if !layout.meta().exists() && !layout.facts().exists() {
            self.check_place_for_new(directory)?;
        }
        let missing: Vec<_> = directory.ancestors().take_while(|path| !is_present(path)).collect();
        // Only the execution is private: its parents may be meant for more.
        durable::create_folders(paths::folder_of(directory))
            .and_then(|()| paths::create_private(directory))
            .with_context(|| {
                format!("Cannot create the execution directory {}", directory.display())
            })
            .and_then(|()| Lock::take(&layout))
            .and_then(|lock| self.open_locked(layout, lock, missing.is_empty()))
            // Only empty directories go, so one that a simultaneous start has taken stays.
            .inspect_err(|_| missing.iter().for_each(|path| drop(fs::remove_dir(path))))
    }

    fn check_place_for_new(&self, directory: &Path) -> Result<()> {
        let root = resolve(&self.request.managed_root);
        if directory.starts_with(&root) {
            let shown = match root.ends_with(DEFAULT_ROOT_NAME) {
                true => format!("~/{DEFAULT_ROOT_NAME}"),
                false => root.display().to_string(),
            };
            bail!(
                "Cannot create new execution in {shown}/. Leave out -e to get a managed execution, or name a directory elsewhere."
            );
        }
        ensure!(
            !directory.ancestors().any(|path| {
                path.parent().is_some_and(|parent| parent.ends_with(DEFAULT_ROOT_NAME))
                    && Layout::new(path).meta().exists()
            }),
            "Cannot create execution inside another execution directory. Name a directory elsewhere."
        );
        // In this order, because another start may make the directory between the two looks.
        ensure!(
            !is_present(directory) || directory.is_dir(),
            "Execution path is not a directory: {}",
            directory.display()
        );
        ensure!(
            self.request.flags.start_new || directory != resolve(self.request.data.path()),
            "Execution directory cannot be the same as data source. Give -e a directory of its own."
        );
        Ok(())
    }

    fn open_locked(mut self, layout: Layout, lock: Lock, existed: bool) -> Result<Execution> {
        if self.request.flags.start_new {
            self.clear_for_new(&layout)?;
            let verb = if existed { "Using" } else { "Created" };
            return self.create(layout, lock, &format!("{verb} directory for new execution"));
        }
        let recorded = match Meta::read(layout.root()) {
            Ok(Some(recorded)) => recorded,
            Ok(None) if existed => {
                return self.create(
                    layout,
                    lock,
                    "Using existing directory as execution directory",
                );
            }
            Ok(None) => return self.create(layout, lock, "Created execution directory"),
            Err(error) if self.request.flags.force => {
                self.dialog.warn(&format!("{error:#} (ignored via --force)"));
                return self.resume(layout, lock, &Meta::default(), PreviousData::Unchecked);
            }
            Err(error) => {
                bail!("{error:#}. Add --force to resume without checking the data and hank.")
            }
        };
        self.check_scripted(&layout, &recorded)?;
        ensure!(
            recorded.is_clone == self.request.repository.is_some(),
            "The workspace of {} is {} clone of the data, so it cannot be resumed {} a branch. Name another directory, or add -n -f to back it up and start again.",
            layout.root().display(),
            if recorded.is_clone { "a" } else { "no" },
            if recorded.is_clone { "without" } else { "with" }
        );
        let data = self.check_data(&layout, &recorded)?;
        self.check_hank(&recorded)?;
        self.resume(layout, lock, &recorded, data)
    }

    fn clear_for_new(&mut self, layout: &Layout) -> Result<()> {
        let flags = self.request.flags;
        if is_present(&layout.private()) {
            ensure!(
                flags.force,
                "Directory already contains execution state: {}. Leave out --start-new to resume it, or add --force to back it up and start again.",
                layout.private().display()
            );
            let backup = prepare::set_aside(layout, self.request)?;
            self.dialog.notice(&format!("Backed up the old execution to: {}", backup.display()));
            return Ok(());
        }
        let lock = lock::path(layout);
        if fs::read_dir(layout.root())?.flatten().any(|entry| entry.path() != lock) {
            let root = layout.root().display();
            self.dialog.warn(&format!("Running in existing non-empty directory: {root}"));
            let agreed = flags.yes || flags.force || self.dialog.ask("Continue?") == Answer::Yes;
            ensure!(agreed, "Operation cancelled by user. Add -y to go on without being asked.");
        }
        Ok(())
    }

    /// No flag passes this check: scripted results must never stand for real ones, nor undo them.
    fn check_scripted(&self, layout: &Layout, recorded: &Meta) -> Result<()> {
        let (made, refused) = match (recorded.scripted, self.request.scripted) {
            (true, false) => ("with --script", "a live run"),
            (false, true) => ("by a live run", "a scripted run"),
            _ => return Ok(()),
        };
        bail!(
            "Execution {} was made {made}, so {refused} cannot resume it. Name another directory, or add -n -f to back it up and start again.",
            layout.root().display()
        )
    }

    fn check_data(&mut self, layout: &Layout, recorded: &Meta) -> Result<PreviousData> {
        let flags = self.request.flags;
        let name = match self.contents.compare(layout, recorded) {
            _ if recorded.is_clone => return Ok(PreviousData::Same),
            Comparison::Same => return Ok(PreviousData::Same),
            Comparison::Edited => {
                self.dialog.notice(INTERRUPTED_EDIT_NOTICE);
                return Ok(PreviousData::Same);
            }
            Comparison::Unknown => {
                self.dialog.notice(
                    "Another implementation of Hankweave made this execution, so its data cannot be checked for changes this once.",
                );
                let same = recorded.is_for_data_at(&self.request.data);
                return Ok(if same { PreviousData::Unchecked } else { PreviousData::Unrelated });
            }
            Comparison::Changed(name) => name,
        };
        ensure!(
            flags.force || flags.ignore_data_mismatch,
            "Data source has changed since this execution was created{}. Add --force to resume with the data as it is now, or -n -f to back the execution up and start again.",
            change_hint(name.as_deref())
        );
        let flag = if flags.force { "--force" } else { "--ignore-data-mismatch" };
        self.dialog.warn(&format!("Data source mismatch (ignored via {flag})"));
        Ok(PreviousData::Changed)
    }

    fn check_hank(&mut self, recorded: &Meta) -> Result<()> {
        let Some(recorded_hash) = recorded.other_hank_hash(self.request) else { return Ok(()) };
        self.dialog.warn("hank.json has changed since last execution.");
        if self.request.flags.yes || self.request.flags.force {
            return Ok(());
        }
        match self.dialog.ask("Continue with modified config?") {
            Answer::Yes => Ok(()),
            Answer::No => bail!("Operation cancelled by user."),
            Answer::Unattended => bail!(
                "hank.json does not match the configuration recorded for this execution (recorded {recorded_hash:.12}..., current {:.12}...); refusing to resume in non-interactive mode. Add -y or --force to resume with the changed hank, or --start-new --force to back the execution up and start again. Or undo the edit, or name another directory.",
                self.request.hank_hash
            ),
        }
    }

    fn create(self, layout: Layout, lock: Lock, announcement: &str) -> Result<Execution> {
        let data = Some(prepare::create(&layout, self.request, self.contents, self.dialog)?);
        self.dialog.notice(&format!("{announcement}: {}", layout.root().display()));
        Ok(Execution { data, ..Execution::locked(layout, lock, true) })
    }

    fn resume(
        self,
        layout: Layout,
        lock: Lock,
        meta: &Meta,
        earlier: PreviousData,
    ) -> Result<Execution> {
        for repaired in crate::store::mirror::repair_execution(&layout)? {
            self.dialog.warn(&repaired.to_string());
        }
        let Self { request, contents, dialog } = self;
        let data = Some(prepare::resume(&layout, request, contents, meta, earlier, dialog)?);
        dialog.notice(&format!("Resuming execution in: {}", layout.root().display()));
        Ok(Execution { data, ..Execution::locked(layout, lock, false) })
    }
}

/// Names one changed file for a message, if any is known.
fn change_hint(name: Option<&Path>) -> String {
    name.map(|name| format!(" (see {name:?})")).unwrap_or_default()
}

pub(super) fn is_unfinished(layout: &Layout) -> bool {
    #[derive(Deserialize)]
    struct State {
        runs: Vec<Run>,
    }
    #[derive(Deserialize)]
    struct Run {
        status: RunStatus,
    }
    let file = File::open(layout.state()).ok().map(BufReader::new);
    match file.and_then(|file| serde_json::from_reader::<_, State>(file).ok()) {
        Some(state) => state.runs.first().is_some_and(|run| run.status != RunStatus::Completed),
        // A run can be killed before its first `state.json` is written.
        None => layout.facts().exists(),
    }
}
