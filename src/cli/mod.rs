//! Arguments, modes and exit codes. All printing happens here.

mod args;
mod ask;
mod cleanup;
mod codon_list;
mod comparison;
mod github;
mod hank_source;
mod init;
mod inspect;
mod journal;
mod kept;
mod models;
mod notes;
mod on_end;
mod outcome;
mod pack;
mod page;
mod plan_text;
mod print;
mod prune;
mod run;
mod say;
mod show_prompt;
mod signals;
mod sources;
mod startup_message;
mod terminal;
mod validate;
mod view;
mod whole_output;
mod worker;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::VERSION;
use crate::engine::OnEdit;
use crate::hank::config::{Flags, Machine, Settings, SettingsFiles};
use crate::hank::plan;
use crate::model::catalog::Catalog;
use crate::runtime::{self, Goal, NotStarted, RunSpec};
use crate::store::{self, Answer, Data, Dialog};
use crate::support::printable::one_line;
use crate::support::process::Environment;
use crate::support::secrets::{self, Secret};
use args::{Args, Mode, UsageError};
use hank_source::Hank;

/// One use of the command: its arguments, and all that it takes from the process around it.
#[derive(Clone)]
struct Invocation {
    args: Args,
    cwd: PathBuf,
    env: Environment,
    settings_files: SettingsFiles,
    kept: kept::KeptSettings,
    /// With `--compare`, what `-e` and `--from` named.
    fork: Option<crate::protocol::Fork>,
}

pub fn main() -> ExitCode {
    let env = Environment::of_this_process();
    secrets::remember(Secret::all_in(env.iter(), &[]));
    match std::env::args_os().nth(1).as_deref().and_then(OsStr::to_str) {
        Some("pack") => return run_subcommand(&env, pack::run),
        // Data in a folder of that name is run as it always was.
        Some("worker") if !Path::new("worker").exists() || has_queue_flag() => {
            return run_subcommand(&env, |args, machine| {
                worker::run(args, machine).map(|()| ExitCode::SUCCESS)
            });
        }
        _ => {}
    }
    if let [flag, version] = &std::env::args_os().skip(1).collect::<Vec<_>>()[..]
        && flag == crate::runtime::BRANCH_FLAG
    {
        crate::support::fault_point::arm(&env);
        let (cwd, settings_files) =
            (std::env::current_dir().unwrap_or_default(), &Default::default());
        let machine = Machine { cwd: &cwd, env: &env, settings_files };
        crate::runtime::run_branch(&version.to_string_lossy(), machine, signals::catch);
        return ExitCode::SUCCESS;
    }
    let code = run_command(env).unwrap_or_else(|failure| {
        print::err(failure.to_string());
        ExitCode::FAILURE
    });
    print::finish();
    code
}

fn has_queue_flag() -> bool {
    std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"--queue"))
}

/// For a command whose first argument is its name, and which has flags of its own.
fn run_subcommand<A: clap::Parser>(
    env: &Environment,
    run: impl FnOnce(A, Machine<'_>) -> anyhow::Result<ExitCode>,
) -> ExitCode {
    const USAGE_ERROR: u8 = 2;
    let code = match A::try_parse_from(std::env::args_os().skip(2)) {
        Err(usage) if usage.use_stderr() => {
            print::err(usage.to_string().trim_end());
            Ok(ExitCode::from(USAGE_ERROR))
        }
        Err(help) => {
            print::out(help.to_string().trim_end());
            Ok(ExitCode::SUCCESS)
        }
        Ok(args) => std::env::current_dir().map_err(Into::into).and_then(|cwd| {
            run(args, Machine { cwd: &cwd, env, settings_files: &Default::default() })
        }),
    };
    let code = code.unwrap_or_else(|error| {
        print::err(format!("Error: {error:#}"));
        ExitCode::FAILURE
    });
    print::finish();
    code
}

/// Displays as all that is said on stderr.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Usage(#[from] UsageError),
    #[error("Error: Cannot read the current directory: {0}")]
    NoCurrentDirectory(std::io::Error),
    #[error("{heading}\n\n{report}")]
    Report { heading: &'static str, report: String },
    #[error("{heading} {cause}")]
    Cause { heading: &'static str, cause: NotStarted },
}

fn run_command(env: Environment) -> Result<ExitCode, Failure> {
    let cwd = std::env::current_dir().map_err(Failure::NoCurrentDirectory)?;
    let mut words: Vec<_> = std::env::args_os().collect();
    if let Some(flag) = words.get(1).and_then(|first| args::verb_as_flag(first, &cwd)) {
        words[1] = flag;
    }
    let args = Args::parse_from(words)?;
    crate::support::fault_point::arm(&env);
    let (settings_files, kept, fork) = Default::default();
    let mut invocation = Invocation { args, cwd, env, settings_files, kept, fork };
    if let Some(directory) = invocation.managed_by_id()? {
        invocation.args = invocation.args.with_execution(&directory)?;
    }
    invocation.dispatch()
}

impl Invocation {
    fn dispatch(&self) -> Result<ExitCode, Failure> {
        let mode = self.args.mode(&self.cwd);
        if matches!(mode, Mode::Run | Mode::Rollback | Mode::OfferToRun) {
            print::stop_blocking_on_readers();
        }
        if self.args.json || matches!(mode, Mode::ShowPrompt(_)) {
            print::reserve_stdout();
        } else if mode.has_banner() {
            print::out(plan_text::banner(print::width()));
        }
        self.args.warnings.iter().for_each(print::err);
        let heading = match mode {
            Mode::Validate => "Validation failed:",
            Mode::Init => "Init failed:",
            _ => "Error:",
        };
        let refusal = |error: anyhow::Error| error.downcast().unwrap_or_else(NotStarted::from);
        self.carry_out(mode).map_err(|error| match refusal(error) {
            NotStarted::Invalid(report) if report.contains('\n') => {
                Failure::Report { heading, report }
            }
            cause => Failure::Cause { heading, cause },
        })
    }

    fn carry_out(&self, mode: Mode) -> anyhow::Result<ExitCode> {
        match mode {
            Mode::Run | Mode::Rollback => return run::run(self),
            Mode::Cleanup => return self.cleanup(),
            Mode::Say(text) => return self.say(&text),
            Mode::Prune(criteria) => return self.prune(&criteria),
            Mode::Version => print::out(VERSION),
            Mode::Help => print::out(Args::help()),
            Mode::Welcome => print::out(plan_text::WELCOME),
            Mode::Init => print::out(init::init(&self.cwd)?),
            Mode::OfferToRun => return self.offer(),
            Mode::Attach => self.attach()?,
            Mode::List => self.list()?,
            Mode::Status => self.status()?,
            Mode::Report => self.audit()?,
            Mode::Notes(action) => self.notes(action)?,
            Mode::Diff(codon) if codon.is_empty() => self.diff_of_run()?,
            Mode::Diff(codon) => self.diff(&codon)?,
            Mode::Transcript(codon) => self.transcript(&codon)?,
            Mode::ShowPrompt(codon) => self.show_prompt(&codon)?,
            Mode::Completions(shell) => print::out(Args::completion_script(shell)),
            Mode::Validate => self.validate()?,
            Mode::Models(filter) => {
                let catalog = self.catalog()?;
                catalog.warnings().iter().for_each(|warning| print::err(one_line(warning)));
                print::out(models::list(&catalog, &filter)?);
            }
            Mode::View => view::view(self)?,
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
            return run::run(self);
        }
        print::out(plan_text::NOT_STARTED);
        Ok(ExitCode::SUCCESS)
    }

    fn cleanup(&self) -> anyhow::Result<ExitCode> {
        let directory = self.execution_directory();
        cleanup::run(&cleanup::Cleanup {
            directory: directory.as_deref(),
            data: &self.data()?,
            managed_root: &runtime::managed_root(&self.settings()?, directory.as_deref())?,
            yes: self.args.yes,
            headless: self.args.headless,
            stores: self.store_deletion(),
        })
    }

    fn store_deletion(&self) -> cleanup::StoreDeletion<'_> {
        cleanup::StoreDeletion { env: &self.env, may_fail: self.args.force }
    }

    fn spec(&self, data: &Data, hank: &Hank) -> RunSpec {
        let args = &self.args;
        let from = args.only.clone().or(args.from.clone());
        RunSpec {
            goal: match (&args.rollback, &args.replay) {
                (Some(target), _) => Goal::RollBack(target.clone()),
                (None, Some(directory)) => Goal::Replay(self.absolute(directory)),
                (None, None) => Goal::Run,
            },
            hank: hank.location.clone(),
            data: data.clone(),
            execution: self.execution_directory(),
            script: args.script.as_deref().map(|folder| self.absolute(folder)),
            branch: args.branch.clone(),
            settings: self.flags(),
            opening: store::Flags {
                start_new: args.start_new,
                force: args.force,
                no_wipe: args.no_wipe,
                // Each of these asks for an edited hank to run.
                yes: args.yes || from.is_some() || args.on_edit() != OnEdit::Rerun,
                ignore_data_mismatch: args.ignore_data_mismatch,
                copy: args.copy,
                writable_data: args.writable_data,
                sandbox: false,
            },
            own_files: self.kept.own_files.clone(),
            overwrite_output: args.overwrite_output,
            from,
            until: args.only.clone().or(args.until.clone()),
            only: args.only.is_some(),
            on_edit: args.on_edit(),
            restart_codon: args.restart_codon,
            jobs: args.jobs.map(usize::from),
            sample: args.sample.map(usize::from),
            approved: args.approve.clone(),
            headless: args.headless,
        }
    }

    fn machine(&self) -> Machine<'_> {
        Machine { cwd: &self.cwd, env: &self.env, settings_files: &self.settings_files }
    }

    fn catalog(&self) -> anyhow::Result<Catalog> {
        Ok(plan::load_catalog(self.machine(), &self.flags())?)
    }

    fn settings(&self) -> anyhow::Result<Settings> {
        Ok(Settings::load(self.machine(), &self.flags())?)
    }

    fn flags(&self) -> Flags {
        let mut flags = self.args.flags();
        flags.comparison.iter_mut().for_each(|comparison| comparison.fork = self.fork.clone());
        Flags { settings_folder: self.kept.settings_folder.clone(), ..flags }
    }

    fn execution_directory(&self) -> Option<PathBuf> {
        self.args.execution.as_deref().map(|directory| self.absolute(directory))
    }

    fn absolute(&self, path: &Path) -> PathBuf {
        self.machine().absolute(path)
    }
}
