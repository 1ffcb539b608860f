//! Arguments, modes, wiring and exit codes. All printing happens here.

mod args;
mod ask;
mod cleanup;
mod edits;
mod greeting;
mod init;
mod inspect;
mod journal;
mod kept;
mod models;
mod notes;
mod obtain;
mod outcome;
mod pack;
mod page;
mod print;
mod report;
mod run;
mod sandbox;
mod server_log;
mod sources;
mod terminal;
mod traces;
mod view;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};

use crate::catalog::Catalog;
use crate::config::{Flags, Problems, Settings, Source};
use crate::engine::OnEdit;
use crate::plan::{self, Access, Inputs, Loaded};
use crate::process::Environment;
use crate::secrets::{self, Secret};
use crate::store::{self, Answer, Data, Dialog, Wanted};
use args::{Args, Mode};
use obtain::Hank;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One use of the command: its arguments, and all that it takes from the process around it.
#[derive(Clone)]
struct Invocation {
    args: Args,
    cwd: PathBuf,
    env: Environment,
    kept: kept::Kept,
}

pub fn main() -> ExitCode {
    let env = Environment::of_this_process();
    secrets::remember(Secret::all_in(env.iter(), &[]));
    if std::env::args_os().nth(1).is_some_and(|first| first == "pack") {
        return pack::main(std::env::args_os().skip(2), &env);
    }
    let result =
        Args::parse_from(std::env::args_os()).map_err(|usage| usage.to_string()).and_then(|args| {
            let cwd = std::env::current_dir()
                .map_err(|error| format!("Error: Cannot read the current directory: {error}"))?;
            crate::fault_point::arm(&env);
            Invocation { args, cwd, env, kept: Default::default() }.dispatch()
        });
    let code = result.unwrap_or_else(|message| {
        print::err(message);
        ExitCode::FAILURE
    });
    print::finish();
    code
}

impl Invocation {
    fn dispatch(&self) -> Result<ExitCode, String> {
        let mode = self.args.mode(&self.cwd);
        if matches!(mode, Mode::Run | Mode::Rollback(_) | Mode::Offer) {
            print::never_wait();
        }
        if self.args.json {
            print::reserve_stdout();
        } else if mode.has_banner() {
            print::out(report::banner(print::width()));
        }
        self.args.warnings.iter().for_each(print::err);
        let prefix = match mode {
            Mode::Validate => "Validation failed:",
            Mode::Init => "Init failed:",
            _ => "Error:",
        };
        self.carry_out(mode).map_err(|error| match format!("{error:#}") {
            report if error.is::<Problems>() && report.contains('\n') => {
                format!("{prefix}\n\n{report}")
            }
            cause => format!("{prefix} {cause}"),
        })
    }

    fn carry_out(&self, mode: Mode) -> anyhow::Result<ExitCode> {
        match mode {
            Mode::Run => return run::run(self, None),
            Mode::Rollback(target) => return run::run(self, Some(target)),
            Mode::Cleanup => return self.cleanup(),
            Mode::Version => print::out(VERSION),
            Mode::Help => print::out(Args::help()),
            Mode::Welcome => print::out(report::WELCOME),
            Mode::Init => print::out(init::init(&self.cwd)?),
            Mode::Offer => return self.offer(),
            Mode::Attach => self.attach()?,
            Mode::List => self.list()?,
            Mode::Status => self.status()?,
            Mode::Report => self.audit()?,
            Mode::Notes(action) => self.notes(action)?,
            Mode::Diff(codon) => self.diff(&codon)?,
            Mode::Completions(shell) => print::out(Args::completion_script(shell)),
            Mode::Validate if self.args.json => self.print_verdict(self.validate())?,
            Mode::Validate => drop(self.validate()?),
            Mode::Models(filter) => {
                let catalog = self.catalog()?;
                catalog.warnings().iter().for_each(|warning| print::err(print::one_line(warning)));
                print::out(models::list(&catalog, &filter).map_err(|message| anyhow!(message))?);
            }
            Mode::View(directory) => view::view(self, &self.absolute(&directory))?,
            Mode::RestoreJournal(directory) => journal::restore(&self.absolute(&directory))?,
            Mode::DietJournal(directory) => {
                journal::diet(
                    &self.absolute(&directory),
                    self.settings()?.journal_diet_threshold_bytes.try_into()?,
                )?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A run costs money, so a command that names nothing starts one only when told to.
    fn offer(&self) -> anyhow::Result<ExitCode> {
        let question = "Run ./hank.json on the current directory?";
        if self.args.yes || ask::User::new(false, &self.env).ask(question) == Answer::Yes {
            return run::run(self, None);
        }
        print::out(report::NOT_STARTED);
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the hank's warnings.
    fn validate(&self) -> anyhow::Result<Vec<String>> {
        let data = self.data()?;
        let hank = self.obtain(&data)?;
        match self.args.execution {
            Some(_) => self.resumed(&data, &hank)?.validate_hank(&hank, &data),
            None => self.validate_hank(&hank, &data),
        }
    }

    fn validate_hank(&self, hank: &Hank, data: &Data) -> anyhow::Result<Vec<String>> {
        print::out("Calculating data signature for validation...\n");
        let loaded = self.load(&hank.file, self.access());
        // An invalid hank is shown under the same heading, so its signature leaves out less.
        let wanted = self.wanted(data.clone(), hank, loaded.as_ref().ok());
        let signature =
            wanted.as_ref().map_err(|error| anyhow!("{error:#}")).and_then(Wanted::signature);
        if let (Ok(wanted), Ok(signature)) = (&wanted, &signature) {
            let managed = || wanted.managed_root.join(format!("validation-{signature:.6}"));
            let execution = wanted.directory.clone().unwrap_or_else(managed);
            print::out(report::validating(&hank.file, wanted.data.path(), &execution));
        }
        let loaded = loaded?;
        signature?;
        self.check_script(&loaded)?;
        self.check_sandbox(&loaded, data)?;
        obtain::describe_remote(hank, &loaded);
        self.describe_kept(&loaded.settings).into_iter().for_each(print::out);
        print::out(report::valid(
            &loaded,
            self.access(),
            hank.argument(),
            &self.cwd,
            print::width(),
        ));
        Ok(loaded.warnings)
    }

    fn cleanup(&self) -> anyhow::Result<ExitCode> {
        cleanup::run(&cleanup::Cleanup {
            directory: self.execution_directory().as_deref(),
            data: &self.data()?,
            managed_root: &self.managed_root(&self.settings()?)?,
            yes: self.args.yes,
            headless: self.args.headless,
        })
    }

    fn access(&self) -> Access {
        if self.args.script.is_some() || self.args.replay.is_some() {
            Access::Offline
        } else {
            Access::Live
        }
    }

    fn load(&self, hank: &Path, access: Access) -> anyhow::Result<Loaded> {
        let loaded = plan::load(Inputs {
            hank,
            cwd: &self.cwd,
            env: &self.env,
            flags: &self.flags(),
            access,
        })?;
        secrets::remember(loaded.secrets.clone());
        Ok(loaded)
    }

    fn catalog(&self) -> anyhow::Result<Catalog> {
        Ok(plan::load_catalog(&self.cwd, &self.env, &self.flags())?)
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        Ok(Settings::load(&self.cwd, &self.env, &self.flags())?)
    }

    /// For a hank that is not loaded, or cannot be. Loading it reports the faults.
    fn sound_settings(&self) -> Settings {
        Settings::without_faults(&self.cwd, &self.env, &self.flags())
    }

    fn flags(&self) -> Flags {
        Flags { settings_folder: self.kept.settings_folder.clone(), ..self.args.flags() }
    }

    fn check_script(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let Some(folder) = &self.args.script else { return Ok(()) };
        let ids = loaded.plan.items.iter().flat_map(|item| {
            let suffix = if matches!(item, plan::Item::Loop(_)) { "#0" } else { "" };
            item.codons().iter().map(move |codon| format!("{}{suffix}", codon.id))
        });
        crate::harness::check_script(&self.absolute(folder), ids)
    }

    fn wanted(&self, data: Data, hank: &Hank, loaded: Option<&Loaded>) -> anyhow::Result<Wanted> {
        let args = &self.args;
        let settings = loaded.map_or_else(|| self.sound_settings(), |it| it.settings.clone());
        let hash_on_disk = || Source::read(&hank.file).map(|file| file.hash).unwrap_or_default();
        let script = args.script.as_deref().map(|folder| self.absolute(folder));
        Ok(Wanted {
            directory: self.execution_directory(),
            managed_root: self.managed_root(&settings)?,
            data,
            hank_path: loaded.map_or(&hank.file, |loaded| &loaded.hank_path).to_owned(),
            hank_hash: loaded.map_or_else(hash_on_disk, |loaded| loaded.hank_hash.clone()),
            origin: hank.origin.clone(),
            hank_files: loaded
                .into_iter()
                .flat_map(|loaded| loaded.own_files.clone())
                .chain(script)
                .chain(self.kept.own_files.clone())
                .chain([self.absolute(hank.argument())])
                .collect(),
            rig_sources: loaded.map(|loaded| loaded.rig_sources.clone()).unwrap_or_default(),
            settings_record: self.first_record(),
            output_directory: settings.output_directory,
            scripted: args.script.is_some(),
            flags: store::Flags {
                start_new: args.start_new,
                force: args.force,
                no_wipe: args.no_wipe,
                // Each of these asks for an edited hank to run.
                yes: args.yes || args.from.is_some() || args.on_edit() != OnEdit::Rerun,
                ignore_data_mismatch: args.ignore_data_mismatch,
                copy: args.copy,
                writable_data: args.writable_data,
                sandbox: loaded.is_some_and(|loaded| !sandbox::uses(loaded).is_empty()),
            },
        })
    }

    fn managed_root(&self, settings: &Settings) -> anyhow::Result<PathBuf> {
        // With `-e` it is only compared with, so a machine with no home needs none.
        let unused = self.args.execution.as_ref().map(|_| PathBuf::from("/.hankweave-executions"));
        settings
            .managed_root
            .clone()
            .or(unused)
            .context("HOME is not set. Set it, or name an execution directory with -e")
    }

    fn execution_directory(&self) -> Option<PathBuf> {
        self.args.execution.as_deref().map(|directory| self.absolute(directory))
    }

    /// Without `.` components or a final slash.
    fn absolute(&self, path: &Path) -> PathBuf {
        self.cwd.join(path).components().collect()
    }
}
