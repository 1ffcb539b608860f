//! The command line. clap holds the flags, their types and the help; `words` holds the syntax that
//! users' scripts rely on.

mod combination;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod mode;
mod parsing;
#[cfg(test)]
mod tests;
pub mod values;
mod words;

use std::path::PathBuf;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

pub use self::mode::Mode;
pub use self::values::BadValue;
pub use self::words::{UsageError, verb_as_flag};
use super::kept::forgettable;
use super::prune::Protected;
use crate::engine::OnEdit;
use crate::hank::config::{Flags, ParamSources, Queue};
use crate::hank::harnesses::HarnessChoice;
use crate::protocol::{Comparison, RollbackTarget};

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

impl Args {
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
}
