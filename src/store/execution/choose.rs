//! Deciding whether to resume an execution, create one, ask or refuse.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::link::Earlier;
use super::lock::{self, Lock};
use super::meta::{self, Meta};
use super::{Answer, Dialog, Execution, Wanted, prepare};
use crate::protocol::{RunStatus, Time, timed_id};
use crate::store::Layout;
use crate::store::tree::{self, is_present, resolve};
use crate::text::shell_word;

const DEFAULT_ROOT_NAME: &str = ".hankweave-executions";

pub fn open(wanted: &Wanted, dialog: &mut dyn Dialog) -> Result<Execution> {
    let mut choice = Choice { wanted, signature: wanted.signature()?, dialog };
    match &wanted.directory {
        Some(directory) => choice.named(&resolve(directory)),
        None => choice.managed(),
    }
}

struct Choice<'a> {
    wanted: &'a Wanted,
    signature: String,
    dialog: &'a mut dyn Dialog,
}

impl Choice<'_> {
    fn managed(&mut self) -> Result<Execution> {
        let wanted = self.wanted;
        if wanted.flags.start_new {
            return self.create_managed("Created new execution directory");
        }
        let mut with_other_data = None;
        for (path, recorded) in meta::managed(&wanted.managed_root) {
            if recorded.scripted != wanted.scripted || !recorded.is_for_hank(wanted) {
                continue;
            }
            if recorded.signature() == Some(&self.signature) {
                return self.resume_managed(Layout::new(path), &recorded);
            }
            if with_other_data.is_none() && recorded.is_for_data_at(&wanted.data) {
                with_other_data = Some((Layout::new(path), recorded));
            }
        }
        crate::store::refuse_unreadable(&wanted.managed_root, &self.signature)?;
        if let Some((layout, recorded)) = with_other_data
            && is_unfinished(&layout)
        {
            self.point_to_unfinished(&layout, &recorded);
        }
        self.create_managed("Created execution directory")
    }

    fn resume_managed(&mut self, layout: Layout, recorded: &Meta) -> Result<Execution> {
        let lock = Lock::take(&layout)?;
        if recorded.other_hank_hash(self.wanted).is_some() {
            self.dialog.warn(
                "hank.json has changed since last execution. Completed codons run again only with --rerun-changed, --from or --start-new.",
            );
        }
        self.resume(layout, lock, recorded, Earlier::Same)
    }

    fn point_to_unfinished(&mut self, layout: &Layout, recorded: &Meta) {
        let (why, flag) = match recorded.signature() {
            Some(_) => ("its data has changed since", " -f"),
            None => ("another implementation of Hankweave made it", ""),
        };
        self.dialog.warn(&format!(
            "This hank has an unfinished execution, but {why}, so a new one starts. To resume the old one instead, add your other flags to: hankweave {} {} -e {}{flag}",
            shell_word(self.wanted.origin.argument().unwrap_or(&self.wanted.hank_path)),
            shell_word(self.wanted.data.path()),
            shell_word(layout.root()),
        ));
    }

    fn create_managed(&mut self, announcement: &str) -> Result<Execution> {
        let root = resolve(&self.wanted.managed_root);
        let id = timed_id(Time::now(), 4, &mut fastrand::Rng::new());
        let path = root.join(format!("{id}-{}", &self.signature[..6]));
        tree::create_private(&root)
            .and_then(|()| tree::claim_private(&path))
            .with_context(|| format!("Cannot create the execution directory {}", path.display()))?;
        let layout = Layout::new(&path);
        Lock::take(&layout)
            .and_then(|lock| self.create(layout, lock, announcement))
            .inspect_err(|_| drop(fs::remove_dir(&path)))
    }

    fn named(&mut self, directory: &Path) -> Result<Execution> {
        let layout = Layout::new(directory);
        if !layout.meta().exists() && !layout.facts().exists() {
            self.check_place_for_new(directory)?;
        }
        let missing: Vec<_> = directory.ancestors().take_while(|path| !is_present(path)).collect();
        // Only the execution is private: its parents may be meant for more.
        fs::create_dir_all(directory.parent().unwrap_or(directory))
            .and_then(|()| tree::create_private(directory))
            .with_context(|| {
                format!("Cannot create the execution directory {}", directory.display())
            })
            .and_then(|()| Lock::take(&layout))
            .and_then(|lock| self.named_and_locked(layout, lock, missing.is_empty()))
            // Only empty directories go, so one that a simultaneous start has taken stays.
            .inspect_err(|_| missing.iter().for_each(|path| drop(fs::remove_dir(path))))
    }

    fn check_place_for_new(&self, directory: &Path) -> Result<()> {
        let root = resolve(&self.wanted.managed_root);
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
        ensure!(
            directory.is_dir() || !is_present(directory),
            "Execution path is not a directory: {}",
            directory.display()
        );
        ensure!(
            self.wanted.flags.start_new || directory != resolve(self.wanted.data.path()),
            "Execution directory cannot be the same as data source. Give -e a directory of its own."
        );
        Ok(())
    }

    fn named_and_locked(&mut self, layout: Layout, lock: Lock, existed: bool) -> Result<Execution> {
        if self.wanted.flags.start_new {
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
            Err(error) if self.wanted.flags.force => {
                self.dialog.warn(&format!("{error:#} (ignored via --force)"));
                return self.resume(layout, lock, &Meta::default(), Earlier::Same);
            }
            Err(error) => {
                bail!("{error:#}. Add --force to resume without checking the data and hank.")
            }
        };
        self.check_scripted(&layout, &recorded)?;
        let data = self.check_data(&recorded)?;
        self.check_hank(&recorded)?;
        self.resume(layout, lock, &recorded, data)
    }

    fn clear_for_new(&mut self, layout: &Layout) -> Result<()> {
        let flags = self.wanted.flags;
        if is_present(&layout.private()) {
            ensure!(
                flags.force,
                "Directory already contains execution state: {}. Leave out --start-new to resume it, or add --force to back it up and start again.",
                layout.private().display()
            );
            let backup = prepare::set_aside(layout, self.wanted)?;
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
        let (made, refused) = match (recorded.scripted, self.wanted.scripted) {
            (true, false) => ("with --script", "a live run"),
            (false, true) => ("by a live run", "a scripted run"),
            _ => return Ok(()),
        };
        bail!(
            "Execution {} was made {made}, so {refused} cannot resume it. Name another directory, or add -n -f to back it up and start again.",
            layout.root().display()
        )
    }

    fn check_data(&mut self, recorded: &Meta) -> Result<Earlier> {
        let flags = self.wanted.flags;
        let Some(signature) = recorded.signature() else {
            self.dialog.notice(
                "Another implementation of Hankweave made this execution, so its data cannot be checked for changes this once.",
            );
            let same = recorded.is_for_data_at(&self.wanted.data);
            return Ok(if same { Earlier::Same } else { Earlier::Changed });
        };
        if signature == self.signature {
            return Ok(Earlier::Same);
        }
        ensure!(
            flags.force || flags.ignore_data_mismatch,
            "Data source has changed since this execution was created. Add --force to resume with the data as it is now, or -n -f to back the execution up and start again."
        );
        let flag = if flags.force { "--force" } else { "--ignore-data-mismatch" };
        self.dialog.warn(&format!("Data source mismatch (ignored via {flag})"));
        Ok(Earlier::Changed)
    }

    fn check_hank(&mut self, recorded: &Meta) -> Result<()> {
        let Some(recorded_hash) = recorded.other_hank_hash(self.wanted) else { return Ok(()) };
        self.dialog.warn("hank.json has changed since last execution.");
        if self.wanted.flags.yes || self.wanted.flags.force {
            return Ok(());
        }
        match self.dialog.ask("Continue with modified config?") {
            Answer::Yes => Ok(()),
            Answer::No => bail!("Operation cancelled by user."),
            Answer::Unattended => bail!(
                "hank.json does not match the configuration recorded for this execution (recorded {recorded_hash:.12}..., current {:.12}...); refusing to resume in non-interactive mode. Add -y to resume with the changed hank.",
                self.wanted.hank_hash
            ),
        }
    }

    fn create(&mut self, layout: Layout, lock: Lock, announcement: &str) -> Result<Execution> {
        prepare::create(&layout, self.wanted, &self.signature)?;
        self.dialog.notice(&format!("{announcement}: {}", layout.root().display()));
        Ok(Execution::locked(layout, lock, true))
    }

    fn resume(
        &mut self,
        layout: Layout,
        lock: Lock,
        meta: &Meta,
        data: Earlier,
    ) -> Result<Execution> {
        for mended in crate::store::mirror::mend_execution(&layout)? {
            self.dialog.warn(&mended.to_string());
        }
        prepare::resume(&layout, self.wanted, &self.signature, meta, data)?;
        self.dialog.notice(&format!("Resuming execution in: {}", layout.root().display()));
        Ok(Execution::locked(layout, lock, false))
    }
}

fn is_unfinished(layout: &Layout) -> bool {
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
