//! An execution remembers how it was started, so that a resume needs no flag, variable or working
//! folder to run under the same guards and limits.
//!
//! What was kept is added to the invocation before the hank is loaded, as if it had been given
//! again. `hankweave.json` is not copied but read again from its folder: edits to it take effect,
//! and its secrets stay where they are.

mod find;
mod fork;
mod names;
mod record;
mod relocation;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};

use super::hank_source::Hank;
use super::{Invocation, print};
use crate::hank::config::{Layer, SETTINGS_FILE, Settings, directory};
use crate::protocol::Time;
use crate::runtime::read_view;
use crate::store::{Data, Execution, Layout, Meta, Observed, resolve};
use crate::support::durable::replace_file;
use crate::support::printable::one_line;
use crate::support::text::shell_word;
pub use names::forgettable;
use names::{ALL, OUTPUT, SCRIPT, WRITABLE_DATA, without_dashes};
use record::Record;
use relocation::{CurrentPaths, Relocation};

/// The settings that an invocation inherits from the execution that it resumes.
#[derive(Debug, Clone, Default)]
pub struct KeptSettings {
    /// The execution whose record was read.
    from: Option<PathBuf>,
    /// The flags and variables that were not given now, each with its value.
    values: Vec<(String, String)>,
    /// Where `hankweave.json` is read, if not in the working folder.
    pub settings_folder: Option<PathBuf>,
    pub own_files: Vec<PathBuf>,
    /// A message, with its remedy, for each kept setting that cannot be restored.
    unrestorable: Vec<String>,
}

impl Invocation {
    /// This invocation with the settings of the execution that it will resume, if there is one.
    pub(super) fn resumed(&self, data: &Data, hank: &Hank) -> anyhow::Result<Self> {
        let directory = match self.execution_directory() {
            _ if self.args.start_new || self.args.replay.is_some() => None,
            None => self.find_managed(data, hank)?,
            named => named,
        };
        let resumed = directory
            .map_or_else(|| Ok(self.clone()), |at| self.with_settings_of(&at, data, hank))?;
        if !resumed.kept.unrestorable.is_empty() {
            bail!(resumed.kept.unrestorable.join("\n"));
        }
        resumed.args.check_queue(&self.args)?;
        Ok(resumed)
    }

    fn with_settings_of(&self, execution: &Path, data: &Data, hank: &Hank) -> anyhow::Result<Self> {
        let layout = Layout::new(resolve(execution));
        let mut resumed = self.clone();
        let mut record = match Record::read(&layout) {
            Ok(None) => return Ok(resumed),
            Ok(Some(record)) => record,
            Err(_) if self.forgets(ALL) => Record::default(),
            Err(error) => bail!(
                "{error:#}. It holds the execution's guards and limits. Give them again, with --forget {ALL}."
            ),
        };
        // Errors are reported later, when the execution is opened.
        let meta = Meta::read(layout.root()).ok().flatten().unwrap_or_default();
        let now = CurrentPaths {
            hank: hank.location.argument(),
            data: data.path(),
            execution: layout.root(),
            cwd: &self.cwd,
        };
        let relocation = Relocation::of(&meta, &record, &now);
        relocation.iter().for_each(|it| it.apply(&mut record));
        let is_in_place =
            relocation.is_none() && meta.resolved_data_path == Some(resolve(data.path()));
        let (kept, given) = (&mut resumed.kept, self.given());
        kept.from = Some(layout.root().to_owned());
        kept.own_files = record.own_files().collect();
        let mut flags = Vec::new();
        for (name, value) in &record.values {
            // A user who leaves `--script` off a finished execution wants real results.
            let is_obsolete = name == SCRIPT && is_finished(execution)
                || name.starts_with("--") && !names::keeps_flag(name);
            if self.forgets(name) || given.iter().any(|(it, _)| it == name) || is_obsolete {
                continue;
            }
            if name == WRITABLE_DATA && !is_in_place {
                kept.unrestorable.push(format!(
                    "This execution was started with {name} in another place. Give it again to let commands edit {}, or add --forget {}.",
                    data.path().display(),
                    without_dashes(name)
                ));
                continue;
            }
            let Some(value) = value else {
                kept.unrestorable.push(format!(
                    "This execution was started with {name}, whose value was not stored since it may hold a secret. Give it again, or add --forget {}.",
                    without_dashes(name)
                ));
                continue;
            };
            match name.starts_with("--") {
                true if value.is_empty() => flags.push(name.clone()),
                true => flags.push(format!("{name}={value}")),
                false => resumed.env.set(name, value),
            }
            kept.values.push((name.clone(), value.clone()));
        }
        if !self.forgets(SETTINGS_FILE) {
            self.find_settings_file(&record, kept);
        }
        resumed.args = self.args.with_flags(flags).map_err(|usage| anyhow!(usage.0))?;
        Ok(resumed)
    }

    fn find_settings_file(&self, record: &Record, kept: &mut KeptSettings) {
        let folder = Path::new(&record.folder);
        let here = self.settings_files.hash_in(&self.cwd);
        let is_in_place = folder.join(SETTINGS_FILE).symlink_metadata().is_ok();
        // The same file in the working folder is the sign of a project that has moved.
        if !is_in_place && record.file_hash.is_some() && record.file_hash != here {
            kept.unrestorable.push(format!(
                "This execution was started with the settings in {}, which is gone. Put it back, or add --forget {SETTINGS_FILE} to go on without it.",
                folder.join(SETTINGS_FILE).display()
            ));
        }
        let stays = is_in_place || !self.cwd.join(SETTINGS_FILE).exists();
        if stays && resolve(folder) != resolve(&self.cwd) {
            kept.settings_folder = Some(folder.to_owned());
        }
    }

    fn forgets(&self, name: &str) -> bool {
        self.args.forget.iter().any(|it| it == ALL || it == without_dashes(name))
    }

    /// The flags and variables of this invocation that an execution keeps.
    fn given(&self) -> Vec<(&str, &OsStr)> {
        let flags = self.args.written_flags().filter(|(name, _)| names::keeps_flag(name));
        let variables = self.env.iter().filter_map(|(name, value)| {
            let name = name.to_str()?;
            names::keeps_variable(name, self.env.get(name)?).then_some((name, value))
        });
        flags.chain(variables).collect()
    }

    fn record(&self) -> Record {
        let stored = |(name, value): (&str, &OsStr)| {
            let value = match name {
                SCRIPT => self.absolute(value.as_ref()),
                _ if OUTPUT.contains(&name) => directory(&self.cwd, &self.env, value.as_ref()),
                _ => value.into(),
            };
            let text = value
                .to_str()
                .filter(|text| !names::may_be_secret(text) && !names::names_a_secret(name, text));
            (name.to_owned(), text.map(String::from))
        };
        let folder = self.kept.settings_folder.as_ref().unwrap_or(&self.cwd);
        let file_hash = self.settings_files.hash_in(folder);
        let own_files = (self.kept.own_files.iter().cloned())
            .chain(
                [&self.args.script, &self.args.params]
                    .into_iter()
                    .flatten()
                    .map(|it| self.absolute(it)),
            )
            .chain(file_hash.is_some().then(|| folder.join(SETTINGS_FILE)))
            .filter_map(|path| path.into_os_string().into_string().ok())
            .filter(|path| !names::may_be_secret(path));
        Record {
            values: self.given().into_iter().map(stored).collect(),
            folder: folder.to_string_lossy().into_owned(),
            own_files: own_files.collect(),
            file_hash,
        }
    }

    /// What a new execution starts its record with.
    pub(super) fn first_record(&self) -> Vec<u8> {
        self.record().bytes()
    }

    /// Brings the record of a resumed execution up to date.
    pub(super) fn keep_settings(&self, execution: &Execution) -> anyhow::Result<()> {
        let (layout, record) = (execution.layout(), self.record());
        if execution.is_new() {
            return Ok(());
        }
        let (path, was_read) =
            (layout.settings(), self.kept.from.as_deref() == Some(layout.root()));
        match Record::read(layout) {
            Ok(None) => print::out(
                "This execution has no record of its earlier settings. Those given now are kept.",
            ),
            Ok(Some(earlier)) if earlier.bytes() == record.bytes() => return Ok(()),
            Ok(Some(earlier)) if !was_read && earlier.adds_to(&record) => {
                let execution = shell_word(layout.root());
                bail!("This execution has settings of its own. Resume it with -e {execution}")
            }
            Ok(Some(_)) => {}
            Err(_) if self.forgets(ALL) => {
                let second = Time::now().timestamp().as_second();
                fs::rename(&path, path.with_extension(format!("damaged-{second}")))?;
            }
            Err(error) => return Err(error),
        }
        replace_file(&path, &record.bytes())
            .with_context(|| format!("Cannot write {}", path.display()))
    }

    /// The lines that a start prints about the kept settings. They end in a line break.
    pub(super) fn describe_kept(&self, settings: &Settings) -> Option<String> {
        let file = self.kept.settings_folder.as_ref().map(|folder| folder.join(SETTINGS_FILE));
        let file = file.filter(|file| file.exists());
        let values = self.kept.values.iter().map(|(name, value)| written(name, value));
        let mut lines: Vec<_> =
            values.chain(file.iter().map(shell_word)).map(|kept| format!("  {kept}")).collect();
        if !lines.is_empty() {
            let heading =
                "Kept from the last start (give one anew, or take it off with --forget NAME):";
            lines.insert(0, heading.into());
        }
        if file.is_some() && self.cwd.join(SETTINGS_FILE).exists() {
            lines.push(format!(
                "!  ./{SETTINGS_FILE} is not read. To use it instead, add --forget {SETTINGS_FILE}."
            ));
        }
        lines.extend(self.kept.ceilings(settings).map(|ceiling| format!("!  {ceiling}")));
        lines.iter().map(|line| one_line(line) + "\n").reduce(|all, line| all + &line)
    }
}

impl KeptSettings {
    /// A sentence for each kept ceiling that is in force, since no edit of a file can raise it.
    pub fn ceilings(&self, settings: &Settings) -> impl Iterator<Item = String> {
        let ceilings = [
            (settings.max_dollars, "--max-cost", "HANKWEAVE_RUNTIME_BUDGET_MAX_DOLLARS"),
            (settings.max_seconds, "--max-time", "HANKWEAVE_RUNTIME_BUDGET_MAX_TIME_SECONDS"),
        ];
        ceilings.into_iter().filter_map(|(ceiling, flag, variable)| {
            let name = match ceiling?.layer {
                Layer::Flag => flag,
                Layer::Environment => variable,
                Layer::Hank | Layer::File => return None,
            };
            let (_, value) = self.values.iter().find(|(kept, _)| kept == name)?;
            Some(format!(
                "{} still binds, whatever the hank or {SETTINGS_FILE} says. Give a new {flag}, or add --forget {}.",
                written(name, value),
                without_dashes(name)
            ))
        })
    }
}

/// A flag or a variable as it is typed in a shell.
fn written(name: &str, value: &str) -> String {
    match name.starts_with("--") {
        true if value.is_empty() => name.into(),
        true => format!("{name} {}", shell_word(value)),
        false => format!("{name}={}", shell_word(value)),
    }
}

/// Whether `--status` would give no command to go on.
fn is_finished(execution: &Path) -> bool {
    let report = Observed::at(execution).and_then(|observed| read_view(&observed));
    report.is_ok_and(|report| report.command.is_none())
}
