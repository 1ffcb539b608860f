//! The command line. clap holds the flags, their types and the help; `words` holds the syntax that
//! users' scripts rely on.

mod combination;
#[cfg(any(test, fuzzing))]
mod fuzzed;
#[cfg(test)]
mod tests;
pub mod values;
mod words;

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::error::ContextKind;
use clap::{CommandFactory, FromArgMatches, Parser};
use clap_complete::Shell;

pub use self::values::BadValue;
pub use self::words::{UsageError, verb_as_flag};
use super::kept::forgettable;
use super::notes::NotesAction;
use super::prune::{Criteria, Protected};
use crate::engine::OnEdit;
use crate::hank::{bundle, remote};
use crate::protocol::{Comparison, RollbackTarget};

use crate::hank::config::{Flags, ParamSources, Queue};
use crate::hank::harnesses::HarnessChoice;

const INPUT: &str = "What to run";
const EXECUTION: &str = "Execution directory";
const LIMITS: &str = "Models and limits";
const WORKERS: &str = "Branches on other machines";
const SERVER: &str = "Server";
const MODES: &str = "Instead of a run";

const DEFAULT_TRIALS: usize = 3;
const DEFAULT_WORKER_TIMEOUT_SECONDS: u64 = 60;

const ARGUMENTS: &str = "\
Runs a long, unattended agent workflow from a hank.json.

Usage: hankweave [OPTIONS] [HANK] [DATA]
       hankweave pack [HANK]    Make a bundle to share; see pack --help
       hankweave worker ...     Run branches for other machines; see worker --help

  HANK  A hank file, a bundle or a git URL. Default: DATA/hank.json, then ./hank.json
  DATA  A file or directory for the agents to read, or - for stdin. Default: the current directory

A single argument is the hank if it ends in .json or .hank or is a URL, and otherwise the data.
The same command again resumes the run where it stopped, with the limits that it had.";

const EXAMPLES: &str = "\
Examples:
  hankweave --init                          Write a starter hank here
  hankweave hank.json data --validate       Check a hank and show its plan
  hankweave hank.json data -o out           Run it and collect its outputs
  hankweave hank.json data --max-cost 5     Stop at five dollars
  hankweave hank.json data --script script  Run it on scripted replies, with no key

Exit codes: 0 done, 1 failed, 75 paused or incomplete, 130 or 143 interrupted.";

#[derive(Debug, Clone, Default, Parser)]
#[command(name = "hankweave", disable_help_flag = true, no_binary_name = true)]
#[command(about = ARGUMENTS, after_help = EXAMPLES)]
#[command(help_template = "{about}\n\n{all-args}{after-help}")]
pub struct Args {
    /// The hank file, or a directory with a hank.json
    #[arg(long = "config", value_name = "PATH", help_heading = INPUT)]
    pub hank: Option<PathBuf>,
    /// The data: a file, a directory, or - for stdin
    #[arg(long, value_name = "PATH", help_heading = INPUT)]
    pub data: Option<PathBuf>,
    /// Use this text as the data
    #[arg(short, long, value_name = "TEXT", help_heading = INPUT)]
    pub input: Option<String>,
    /// Give one of the hank's parameters a value; it can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = values::pair, help_heading = INPUT)]
    param: Vec<(String, String)>,
    /// Take parameters from this JSON object
    #[arg(long, value_name = "FILE", help_heading = INPUT)]
    pub params: Option<PathBuf>,
    /// Copy each codon's outputFiles here
    #[arg(short, long, value_name = "DIR", help_heading = INPUT)]
    pub output: Option<PathBuf>,
    /// Work in a clone of the data, a git repository, and make this branch there
    #[arg(long, value_name = "NAME", help_heading = INPUT)]
    pub branch: Option<String>,
    /// Let outputs replace files that you wrote or changed, for this start only
    #[arg(long, help_heading = INPUT)]
    pub overwrite_output: bool,
    /// Take model replies from DIR/<codon id>.jsonl; tools run for real
    #[arg(long, value_name = "DIR", help_heading = INPUT)]
    pub script: Option<PathBuf>,
    /// Replay a recorded execution in a temporary copy
    #[arg(long, value_name = "DIR", help_heading = INPUT)]
    pub replay: Option<PathBuf>,
    /// Go on when a rig step fails
    #[arg(long, help_heading = INPUT)]
    ignore_rig_failures: bool,

    /// Use this directory, or the managed execution that has this id
    #[arg(short, long, value_name = "DIR", help_heading = EXECUTION)]
    pub execution: Option<PathBuf>,
    /// Never resume (also --new)
    #[arg(short = 'n', long, alias = "new", help_heading = EXECUTION)]
    pub start_new: bool,
    /// Resume despite a changed hank or data; with -n, replace an execution
    #[arg(short, long, help_heading = EXECUTION)]
    pub force: bool,
    /// With -n -f, keep the agents' workspace
    #[arg(long, help_heading = EXECUTION)]
    pub no_wipe: bool,
    /// Run an interrupted codon from its start, not from where it stopped
    #[arg(long, help_heading = EXECUTION)]
    pub restart_codon: bool,
    /// Run at most N branches at a time, over all steps at any depth
    #[arg(long, value_name = "N", help_heading = EXECUTION)]
    pub jobs: Option<std::num::NonZeroUsize>,
    /// Run the first N items of each forEach, estimate the cost and time of all, and pause
    #[arg(long, value_name = "N", help_heading = EXECUTION)]
    pub sample: Option<std::num::NonZeroUsize>,
    /// Run edited codons and what follows them again, without asking
    #[arg(long, help_heading = EXECUTION)]
    rerun_changed: bool,
    /// Accept the results of completed codons, whatever was edited since
    #[arg(long, help_heading = EXECUTION)]
    keep_completed: bool,
    /// Roll back to before this codon or loop, and run on
    #[arg(long, value_name = "CODON", help_heading = EXECUTION)]
    pub from: Option<String>,
    /// Pause after this codon or loop
    #[arg(long, value_name = "CODON", help_heading = EXECUTION)]
    pub until: Option<String>,
    /// Run this codon or loop again and pause; what follows is then out of date
    #[arg(long, value_name = "CODON", help_heading = EXECUTION)]
    pub only: Option<String>,
    /// Let codons with requireApproval start
    #[arg(long, value_name = "CODON,...", value_delimiter = ',', help_heading = EXECUTION)]
    pub approve: Vec<String>,
    /// Resume without these kept settings: a flag's name, a variable, hankweave.json or all
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = forgettable)]
    #[arg(help_heading = EXECUTION)]
    pub forget: Vec<String>,
    /// Put a copy of the data into the workspace
    #[arg(long, help_heading = EXECUTION)]
    pub copy: bool,
    /// Let commands edit the data in place
    #[arg(long, help_heading = EXECUTION)]
    pub writable_data: bool,
    /// Answer yes to every question
    #[arg(short, long, help_heading = EXECUTION)]
    pub yes: bool,
    /// Deprecated: --force for the data check alone
    #[arg(long, help_heading = EXECUTION)]
    pub ignore_data_mismatch: bool,

    /// Run every codon on this model
    #[arg(short, long, help_heading = LIMITS)]
    model: Option<String>,
    /// Run the hank on each of these models or HARNESS=MODEL pairs, and compare them; with --from and -e, from that codon
    #[arg(long, value_name = "MODEL,...", value_parser = values::models, help_heading = LIMITS)]
    compare: Option<values::Models>,
    /// With --compare, how often to run each model (1-100). Default: 3
    #[arg(long, value_name = "N", value_parser = values::whole::<usize, 1, 100>)]
    #[arg(help_heading = LIMITS)]
    trials: Option<usize>,
    /// The agent that runs codons: auto, builtin, claude, codex or acp:NAME
    #[arg(long, value_name = "NAME", value_parser = values::harness, help_heading = LIMITS)]
    harness: Option<HarnessChoice>,
    /// Confine commands to the workspace, with no network
    #[arg(long, help_heading = LIMITS)]
    sandbox: bool,
    /// The most that the run may spend
    #[arg(long, value_name = "USD", value_parser = values::positive, help_heading = LIMITS)]
    max_cost: Option<f64>,
    /// The longest that the run may take
    #[arg(long, value_name = "SECONDS", value_parser = values::positive, help_heading = LIMITS)]
    max_time: Option<f64>,
    /// How long an agent may stay silent (1-1800)
    #[arg(long, value_name = "SECONDS", value_parser = values::whole::<u32, 1, 1800>)]
    #[arg(help_heading = LIMITS)]
    shim_idle_timeout: Option<u32>,
    /// Spend fewer tokens: turn on the parts of `context` that call no model
    #[arg(long, help_heading = LIMITS)]
    economy: bool,
    /// Send Anthropic requests here
    #[arg(long, value_name = "URL", value_parser = values::url, help_heading = LIMITS)]
    anthropic_base_url: Option<String>,

    /// Send branches to the workers of this Temporal task queue
    #[arg(long, value_name = "NAME", value_parser = values::queue, help_heading = WORKERS)]
    queue: Option<String>,
    /// With --queue, the object store: s3://, gs://, az://, or a shared file:// folder
    #[arg(long, value_name = "URL", value_parser = values::store, help_heading = WORKERS)]
    store: Option<String>,
    /// When a silent worker's branches go to another (2-3600). Default: 60
    #[arg(long, value_name = "SECONDS", value_parser = values::whole::<u64, 2, 3600>)]
    #[arg(help_heading = WORKERS)]
    worker_timeout: Option<u64>,

    /// No terminal UI and no questions
    #[arg(long, help_heading = SERVER)]
    pub headless: bool,
    /// The WebSocket port. Default: any free one
    #[arg(short, long, value_parser = values::whole::<u16, 0, 65535>, help_heading = SERVER)]
    port: Option<u16>,
    /// Listen here instead of on loopback; needs --token
    #[arg(long, value_name = "ADDRESS", help_heading = SERVER)]
    host: Option<String>,
    /// The secret that clients must present (or HANKWEAVE_RUNTIME_TOKEN)
    #[arg(long, help_heading = SERVER)]
    token: Option<String>,
    /// Wait for a client's command before each codon
    #[arg(long, help_heading = SERVER)]
    no_autostart: bool,
    /// How long a client may stay silent (0-255, 0 for ever)
    #[arg(long, value_name = "SECONDS", value_parser = values::whole::<u8, 0, 255>)]
    #[arg(help_heading = SERVER)]
    idle_timeout: Option<u8>,
    /// Log Anthropic requests through a local proxy
    #[arg(long, help_heading = SERVER)]
    proxy: bool,
    /// No proxy, whatever else asks for it
    #[arg(long, help_heading = SERVER)]
    without_proxy: bool,

    /// Check the hank and show its plan; calls no model
    #[arg(short, long, help_heading = MODES)]
    validate: bool,
    /// With --validate, need no key and no agent program
    #[arg(long, help_heading = MODES)]
    skip_credentials: bool,
    /// Show what a codon's agent would be sent; calls no model and needs no key
    #[arg(long, value_name = "CODON", help_heading = MODES)]
    show_prompt: Option<String>,
    /// Write a starter hank into the current directory
    #[arg(long, help_heading = MODES)]
    init: bool,
    /// List models and prices
    #[arg(long, value_name = "FILTER", num_args = 0..=1, default_missing_value = "")]
    #[arg(help_heading = MODES)]
    models: Option<String>,
    /// With -e, roll back to last-success, CODON[:TYPE], a checkpoint, or undo
    #[arg(long, value_name = "TARGET", help_heading = MODES)]
    pub rollback: Option<RollbackTarget>,
    /// Serve a read-only web page of the managed executions, or with -e of that one
    #[arg(long, help_heading = MODES)]
    view: bool,
    /// Delete one execution: -e, or the newest for the data
    #[arg(long, help_heading = MODES)]
    cleanup: bool,
    /// Show the old managed executions and cached files, and ask to delete them
    #[arg(long, help_heading = MODES)]
    prune: bool,
    /// With --prune, only what is this old, as in 12h, 7d or 4w. Default: 30d, unless --keep is given
    #[arg(long, value_name = "AGE", value_parser = values::age, help_heading = MODES)]
    older_than: Option<Duration>,
    /// With --prune, keep each hank's newest N executions
    #[arg(long, value_name = "N", value_parser = values::whole::<usize, 0, 1_000_000>)]
    #[arg(help_heading = MODES)]
    keep: Option<usize>,
    /// With --prune, also delete executions that are unfinished or undelivered
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', value_parser = values::protected)]
    #[arg(help_heading = MODES)]
    include: Vec<Protected>,
    /// Compress an execution's journal
    #[arg(long, value_name = "DIR", help_heading = MODES)]
    diet_journal: Option<PathBuf>,
    /// Rebuild a compressed journal
    #[arg(long, value_name = "DIR", help_heading = MODES)]
    restore_journal: Option<PathBuf>,
    /// Watch a run, read-only: the one at -p or in -e, else the newest
    #[arg(long, help_heading = MODES)]
    attach: bool,
    /// Give the agent that is at work a message
    #[arg(long, value_name = "TEXT", help_heading = MODES)]
    say: Option<String>,
    /// With --say: the running branch whose agent gets it
    #[arg(long, value_name = "BRANCH", help_heading = MODES)]
    pub to: Option<PathBuf>,
    /// List the managed executions
    #[arg(long, help_heading = MODES)]
    list: bool,
    /// Say where an execution stands and how to go on
    #[arg(long, help_heading = MODES)]
    status: bool,
    /// Show what a codon changed, or the whole run as a patch
    #[arg(long, value_name = "CODON", num_args = 0..=1, default_missing_value = "")]
    #[arg(help_heading = MODES)]
    diff: Option<String>,
    /// Show a codon's conversation
    #[arg(long, value_name = "CODON", help_heading = MODES)]
    transcript: Option<String>,
    /// Show where the tokens went
    #[arg(long, help_heading = MODES)]
    report: bool,
    /// List the notes that autoMemory keeps for the hank
    #[arg(long, help_heading = MODES)]
    notes: bool,
    /// Make one of those notes a standing instruction
    #[arg(long, value_name = "ID", help_heading = MODES)]
    approve_note: Option<String>,
    /// Bring back the notes from before a consolidation
    #[arg(long, value_name = "ARCHIVE", help_heading = MODES)]
    restore_notes: Option<String>,
    /// Print JSON: a run's final status, or the answer of a mode that has it
    #[arg(long, help_heading = MODES)]
    pub json: bool,
    /// Print a completion script for bash, zsh, fish, elvish or powershell
    #[arg(long, value_name = "SHELL", value_parser = values::shell, help_heading = MODES)]
    completions: Option<Shell>,
    /// Print the version
    #[arg(long, help_heading = MODES)]
    version: bool,
    /// Print this help
    #[arg(short, long, help_heading = MODES)]
    help: bool,

    /// Lines for stderr about how the command was written.
    #[arg(skip)]
    pub warnings: Vec<String>,
    /// The command line, sorted.
    #[arg(skip)]
    words: words::SortedArguments,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Mode {
    Version,
    Help,
    /// Nothing was asked for, and there is no `hank.json` here.
    Welcome,
    /// Nothing was asked for, and there is a `hank.json` here.
    OfferToRun,
    Attach,
    Say(String),
    List,
    Status,
    /// The codon is empty for the whole run.
    Diff(String),
    Transcript(String),
    ShowPrompt(String),
    Report,
    Notes(NotesAction),
    Completions(Shell),
    RestoreJournal(PathBuf),
    DietJournal(PathBuf),
    View,
    Init,
    /// The filter may be empty.
    Models(String),
    Validate,
    Cleanup,
    Prune(Criteria),
    /// `Args::execution` is set.
    Rollback,
    Run,
}

impl Mode {
    /// False where the output is the answer alone.
    pub fn has_banner(&self) -> bool {
        let inspects = matches!(
            self,
            Self::List | Self::Status | Self::Diff(_) | Self::Transcript(_) | Self::Report
        );
        let lists = matches!(self, Self::Models(_) | Self::Completions(_) | Self::Notes(_));
        !(inspects
            || lists
            || matches!(self, Self::Version | Self::Welcome | Self::Say(_) | Self::Prune(_)))
    }
}

impl Args {
    /// `arguments` starts with the program's name. Positionals end up in `hank` and `data`, where
    /// they beat `--config` and `--data`.
    pub fn parse_from(
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, UsageError> {
        let arguments: Vec<OsString> = arguments.into_iter().skip(1).map(Into::into).collect();
        let mut command = Self::command();
        command.build();
        let words = words::sort(&command, arguments)?;
        Self::of_words(command, words)
    }

    /// With further flags that it does not have yet, each as `--long` or `--long=value`.
    pub fn with_flags(&self, flags: Vec<String>) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        words.flags.extend(flags.into_iter().map(OsString::from));
        Self::of_words(Self::command(), words)
    }

    /// With `directory` as the value of `-e`.
    pub fn with_execution(&self, directory: &Path) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        let mut flag = OsString::from("--execution=");
        flag.push(directory);
        words.flags.retain(|word| words::split(word).0 != "--execution");
        words.flags.push(flag);
        Self::of_words(Self::command(), words)
    }

    /// Without the flags of these long names.
    pub fn without(&self, flags: &[&str]) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        words.flags.retain(|word| flags.iter().all(|flag| words::split(word).0 != *flag));
        Self::of_words(Self::command(), words)
    }

    /// Each flag's long name, with its dashes, and its value. That of a switch is empty.
    pub fn written_flags(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.words.flags.iter().filter_map(|word| {
            let (name, value) = words::split(word);
            Some((name.to_str()?, value.unwrap_or_default()))
        })
    }

    fn of_words(command: clap::Command, words: words::SortedArguments) -> Result<Self, UsageError> {
        let matches = command.try_get_matches_from(&words.flags).map_err(invalid_value)?;
        let mut args = Self::from_arg_matches(&matches).map_err(invalid_value)?;
        args.words = words.clone();
        args.warnings = words.warnings;
        if args.ignore_data_mismatch {
            args.warnings.push("!  --ignore-data-mismatch is deprecated. Use --force.".into());
        }
        args.place(words.positionals)?;
        if !(args.version || args.help) {
            args.check_combination()?;
        }
        // The terminal UI would write to stdout.
        args.headless |= args.json && args.is_plain_run();
        Ok(args)
    }

    pub fn help() -> String {
        Self::command().render_help().to_string().trim_end().into()
    }

    pub fn completion_script(shell: Shell) -> String {
        let path = |name| clap::Arg::new(name).value_hint(clap::ValueHint::AnyPath);
        let mut command = Self::command()
            .no_binary_name(false)
            .args([path("HANK"), path("DATA")])
            .subcommand(super::pack::PackArgs::command().name("pack"))
            .subcommand(super::worker::WorkerArgs::command().name("worker"))
            .disable_help_subcommand(true);
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "hankweave", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }

    pub fn mode(&self, cwd: &Path) -> Mode {
        if self.version {
            Mode::Version
        } else if self.help {
            Mode::Help
        } else if let Some((_, mode)) = self.modes().next() {
            mode
        } else if self.asks_for_a_run() {
            Mode::Run
        } else if cwd.join("hank.json").exists() {
            Mode::OfferToRun
        } else {
            Mode::Welcome
        }
    }

    fn asks_for_a_run(&self) -> bool {
        self.names_work() || self.headless || self.compare.is_some()
    }

    fn names_work(&self) -> bool {
        let paths = [&self.hank, &self.data, &self.execution, &self.replay, &self.script];
        paths.iter().any(|path| path.is_some()) || self.input.is_some() || self.names_a_variant()
    }

    /// Whether it has flags that tell apart the executions of one hank on the same data.
    fn names_a_variant(&self) -> bool {
        self.params.is_some() || !self.param.is_empty() || self.branch.is_some()
    }

    /// Whether it runs an execution that will still be there afterwards.
    pub fn is_plain_run(&self) -> bool {
        self.modes().next().is_none()
            && self.replay.is_none()
            && (self.asks_for_a_run() || !self.json)
    }

    pub fn on_edit(&self) -> OnEdit {
        match (self.keep_completed, self.rerun_changed) {
            (true, _) => OnEdit::Keep,
            (_, true) => OnEdit::RerunInDoubt,
            _ => OnEdit::Rerun,
        }
    }

    pub fn flags(&self) -> Flags {
        Flags {
            port: self.port,
            autostart: self.no_autostart.then_some(false),
            without_proxy: (self.without_proxy || self.proxy).then_some(self.without_proxy),
            anthropic_base_url: self.anthropic_base_url.clone(),
            model: self.model.clone(),
            output_directory: self.output.clone(),
            shim_idle_timeout: self.shim_idle_timeout,
            idle_timeout: self.idle_timeout,
            ignore_rig_failures: self.ignore_rig_failures.then_some(true),
            economy: self.economy,
            max_cost: self.max_cost,
            max_time: self.max_time,
            sandbox: self.sandbox.then_some(true),
            harness: self.harness,
            host: self.host.clone(),
            token: self.token.clone(),
            settings_folder: None,
            skip_credentials: self.skip_credentials,
            branch: None,
            callers: Vec::new(),
            queue: self.queue.clone().zip(self.store.clone()).map(|(name, store)| {
                let seconds = self.worker_timeout.unwrap_or(DEFAULT_WORKER_TIMEOUT_SECONDS);
                Queue { name, store, worker_timeout: Duration::from_secs(seconds) }
            }),
            worker: None,
            comparison: self.compare.clone().map(|values::Models(models)| Comparison {
                models,
                trials: self.trials.unwrap_or(DEFAULT_TRIALS),
                fork: None,
            }),
            params: ParamSources {
                are_needed: !self.validate,
                file: self.params.clone(),
                pairs: self.param.clone(),
                ..ParamSources::default()
            },
        }
    }

    fn modes(&self) -> impl Iterator<Item = (&'static str, Mode)> {
        [
            ("--restore-journal", self.restore_journal.clone().map(Mode::RestoreJournal)),
            ("--diet-journal", self.diet_journal.clone().map(Mode::DietJournal)),
            ("--view", self.view.then_some(Mode::View)),
            ("--init", self.init.then_some(Mode::Init)),
            ("--models", self.models.clone().map(Mode::Models)),
            ("--validate", self.validate.then_some(Mode::Validate)),
            ("--attach", self.attach.then_some(Mode::Attach)),
            ("--say", self.say.clone().map(Mode::Say)),
            ("--list", self.list.then_some(Mode::List)),
            ("--status", self.status.then_some(Mode::Status)),
            ("--diff", self.diff.clone().map(Mode::Diff)),
            ("--transcript", self.transcript.clone().map(Mode::Transcript)),
            ("--show-prompt", self.show_prompt.clone().map(Mode::ShowPrompt)),
            ("--report", self.report.then_some(Mode::Report)),
            ("--notes", self.notes.then_some(Mode::Notes(NotesAction::List))),
            (
                "--approve-note",
                self.approve_note.clone().map(NotesAction::Approve).map(Mode::Notes),
            ),
            (
                "--restore-notes",
                self.restore_notes.clone().map(NotesAction::Restore).map(Mode::Notes),
            ),
            ("--completions", self.completions.map(Mode::Completions)),
            ("--cleanup", self.cleanup.then_some(Mode::Cleanup)),
            ("--prune", self.prune.then(|| Mode::Prune(self.prune_criteria()))),
            ("--rollback", self.rollback.is_some().then_some(Mode::Rollback)),
        ]
        .into_iter()
        .filter_map(|(flag, mode)| Some((flag, mode?)))
    }

    fn prune_criteria(&self) -> Criteria {
        Criteria::new(self.older_than, self.keep, &self.include)
    }

    fn place(&mut self, positionals: Vec<OsString>) -> Result<(), UsageError> {
        match positionals.as_slice() {
            [] => {}
            [hank] if names_a_hank(&hank.to_string_lossy()) => self.hank = Some(hank.into()),
            [data] => self.data = Some(data.into()),
            [hank, data] => (self.hank, self.data) = (Some(hank.into()), Some(data.into())),
            _ => {
                return Err(UsageError(
                    "Too many positional arguments. Expected at most a hank and its data.".into(),
                ));
            }
        }
        Ok(())
    }
}

fn names_a_hank(argument: &str) -> bool {
    argument.ends_with(".json")
        || bundle::is_bundle(argument.as_ref())
        || remote::is_remote(argument)
}

fn invalid_value(error: clap::Error) -> UsageError {
    let part = |kind| error.get(kind).map(ToString::to_string);
    UsageError(
        match (part(ContextKind::InvalidArg), part(ContextKind::InvalidValue), error.source()) {
            (Some(usage), Some(value), Some(why)) => {
                let flag = usage.split(' ').next().unwrap_or_default();
                format!("Invalid {flag} value: \"{value}\" ({why})")
            }
            _ => format!("Invalid arguments: {}.", error.kind()),
        },
    )
}
