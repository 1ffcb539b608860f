//! Where an execution stands. Its fields are those of `--status --json`.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::engine::{CodonOverview, History, Overview};
use crate::protocol::{CodonState, RunStatus, Time};
use crate::runtime::read_history;
use crate::store::{self, Layout, Observed, Owner};
use crate::text::shell_word;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub execution: PathBuf,
    pub state: State,
    pub reason: Option<String>,
    /// Resumes the execution, or watches it while it runs.
    pub command: Option<String>,
    /// What `command` needs besides.
    pub advice: Option<String>,
    /// What could not be read.
    pub note: Option<String>,
    pub process: Option<Owner>,
    pub hank: Option<PathBuf>,
    pub data: Option<PathBuf>,
    pub last_active: Time,
    pub cost: f64,
    pub seconds: f64,
    pub completed_codons: usize,
    /// A loop counts with the iterations that it has reached.
    pub known_codons: usize,
    /// Left out of `--list`.
    pub codons: Option<Vec<CodonOverview>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    New,
    Running,
    Completed,
    /// It reached its end, but some codons had no budget.
    Incomplete,
    Paused,
    /// Ended by a signal, a client or a rollback, with work left.
    Stopped,
    Failed,
    Crashed,
    Unreadable,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Report {
    pub fn of(execution: &Observed) -> anyhow::Result<Self> {
        Ok(Self::with_history(execution)?.0)
    }

    /// Also returns the history that it was made from.
    pub fn with_history(execution: &Observed) -> anyhow::Result<(Self, History)> {
        let layout = &execution.layout;
        // An owner that ends or starts while the history is read must not look like a crash.
        let before = execution.owner();
        let history = read_history(layout)?;
        let owner = execution.owner().or(before);
        let overview = history.overview(owner.map(|_| Time::now()));
        let (state, reason) = judge(&overview, owner.is_some(), layout);

        let unapproved = match overview.pause {
            Some(crate::engine::Pause::Unapproved(codon)) if state == State::Paused => Some(codon),
            _ => None,
        };
        let approval = unapproved.as_ref().map(|id| format!(" --approve {}", shell_word(&**id)));
        let (mut codons, planned) = (overview.codons, execution.plan());
        let note = (planned.is_none() && state != State::New).then(|| {
            "state.json cannot be read, so codons that have not started are not listed.".to_owned()
        });
        let started: HashSet<_> = codons.iter().map(|codon| codon.id.clone()).collect();
        let ahead = planned.into_iter().flatten().filter(|it| !started.contains(&it.codon_id));
        codons.extend(ahead.map(|planned| CodonOverview {
            id: planned.codon_id,
            name: planned.codon.name,
            state: CodonState::Pending,
            cost: 0.0,
            seconds: 0.0,
            failure: None,
        }));

        let is_done = |it: &&CodonOverview| {
            matches!(it.state, CodonState::Completed | CodonState::StoppedByBudget)
        };
        let report = Self {
            reason,
            command: command(execution, state)
                .map(|command| command + &approval.unwrap_or_default()),
            advice: advice(execution, if unapproved.is_some() { State::Stopped } else { state }),
            note,
            process: owner.filter(|_| state == State::Running),
            last_active: overview.last_activity.unwrap_or(execution.meta.last_used),
            cost: overview.cost,
            seconds: overview.time.as_secs_f64(),
            completed_codons: codons.iter().filter(is_done).count(),
            known_codons: codons.len(),
            codons: Some(codons),
            ..Self::bare(execution, state)
        };
        Ok((report, history))
    }

    /// For `--list`, which one damaged execution must not stop.
    pub fn in_brief(execution: &Observed) -> Self {
        match Self::of(execution) {
            Ok(report) => Self { codons: None, ..report },
            Err(error) => Self {
                reason: Some(format!("{error:#}")),
                ..Self::bare(execution, State::Unreadable)
            },
        }
    }

    fn bare(Observed { layout, meta }: &Observed, state: State) -> Self {
        Self {
            execution: layout.root().to_owned(),
            state,
            reason: None,
            command: None,
            advice: None,
            note: None,
            process: None,
            hank: meta.hank_argument(),
            data: meta.data_path.clone(),
            last_active: meta.last_used,
            cost: 0.0,
            seconds: 0.0,
            completed_codons: 0,
            known_codons: 0,
            codons: None,
        }
    }
}

fn judge(overview: &Overview, has_owner: bool, layout: &Layout) -> (State, Option<String>) {
    let last = overview.codons.last().filter(|_| overview.ends_with_codon);
    let not_run = overview.codons.iter().filter(|codon| codon.state == CodonState::NotRun).count();
    let (id, ending) = (last.map_or("", |codon| &codon.id), last.map(|codon| codon.state));
    let cause = last.and_then(|codon| codon.failure.as_deref()).unwrap_or_default();
    let (state, reason) = match (overview.status, ending) {
        (None, _) => return (State::New, None),
        (Some(RunStatus::Running), _) if has_owner => return (State::Running, None),
        (Some(RunStatus::Running | RunStatus::Crashed), Some(CodonState::Interrupted)) => (
            State::Crashed,
            format!("Its process ended during codon {id}, without closing the run."),
        ),
        (Some(RunStatus::Running | RunStatus::Crashed), _) => {
            (State::Crashed, "Its process ended without closing the run.".to_owned())
        }
        (Some(RunStatus::Completed), _) if not_run > 0 => (
            State::Incomplete,
            format!("{not_run} codon(s) did not run, because no budget was left."),
        ),
        (Some(RunStatus::Completed), _) => return (State::Completed, None),
        _ if let Some(pause) = &overview.pause => (State::Paused, pause.to_string()),
        (_, Some(CodonState::NotRun)) => (State::Failed, format!("Codon {id} had no budget left.")),
        (_, Some(CodonState::Failed)) => (State::Failed, format!("Codon {id} failed: {cause}")),
        _ if let Ok(Some(error)) = store::closing_error(layout) => (State::Failed, error),
        (_, Some(CodonState::Interrupted)) => (State::Stopped, format!("Codon {id}: {cause}")),
        _ => (State::Stopped, "It was stopped or rolled back between codons.".to_owned()),
    };
    (state, Some(reason))
}

fn command(Observed { layout, meta }: &Observed, state: State) -> Option<String> {
    let directory = shell_word(layout.root());
    match (state, meta.hank_argument()) {
        (State::Completed, _) => None,
        (State::Running, _) => Some(format!("hankweave --attach -e {directory}")),
        (_, Some(hank)) => Some(format!("hankweave --config {} -e {directory}", shell_word(hank))),
        (_, None) => Some(format!("hankweave -e {directory}")),
    }
}

/// An execution does not record the flags that it was started with.
fn advice(execution: &Observed, state: State) -> Option<String> {
    let script = if execution.is_scripted() { "--script, " } else { "" };
    let budget = match state {
        State::Completed | State::Running => return None,
        State::Paused | State::Incomplete => " Raise the limit, as with --max-cost or --max-time.",
        _ => "",
    };
    Some(format!("Repeat any {script}-o or other flag that the run had.{budget}"))
}
