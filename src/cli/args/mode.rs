//! What a command line asks for: a run, or one of the things done instead of one.

use std::path::{Path, PathBuf};

use clap_complete::Shell;

use super::Args;
use crate::cli::notes::NotesAction;
use crate::cli::prune::Criteria;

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

    pub(super) fn names_work(&self) -> bool {
        let paths = [&self.hank, &self.data, &self.execution, &self.replay, &self.script];
        paths.iter().any(|path| path.is_some()) || self.input.is_some() || self.names_a_variant()
    }

    /// Whether it has flags that tell apart the executions of one hank on the same data.
    pub(super) fn names_a_variant(&self) -> bool {
        self.params.is_some() || !self.param.is_empty() || self.branch.is_some()
    }

    /// Whether it runs an execution that will still be there afterwards.
    pub fn is_plain_run(&self) -> bool {
        self.modes().next().is_none()
            && self.replay.is_none()
            && (self.asks_for_a_run() || !self.json)
    }

    pub(super) fn modes(&self) -> impl Iterator<Item = (&'static str, Mode)> {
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
}
