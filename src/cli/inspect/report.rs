//! Where an execution stands. Its fields are those of `--status --json`.

use std::collections::HashSet;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::engine::{CodonOverview, Fact, History};
use crate::protocol::{Choices, CodonState, Params, RunState, RunStatus, Time};
use crate::runtime::{Heartbeat, read_history, resume_command};
use crate::store::{Observed, Owner};
use crate::support::text::shell_word;

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub execution: PathBuf,
    pub state: State,
    pub exit_code: Option<u8>,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub choices: Choices,
    /// Resumes the execution, or watches it while it runs.
    pub command: Option<String>,
    /// What the user must do besides running `command`.
    pub advice: Option<String>,
    /// What could not be read.
    pub note: Option<String>,
    pub process: Option<Owner>,
    pub hank: Option<PathBuf>,
    pub data: Option<PathBuf>,
    #[serde(skip_serializing_if = "Params::is_empty")]
    pub params: Params,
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
    /// Its process ended without saying how.
    Crashed,
    Unreadable,
    #[serde(untagged)]
    Ended(RunState),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl StatusReport {
    pub fn of(execution: &Observed) -> anyhow::Result<Self> {
        Ok(Self::with_history(execution)?.0)
    }

    /// Also returns the history that it was made from.
    pub fn with_history(execution: &Observed) -> anyhow::Result<(Self, History)> {
        let layout = &execution.layout;
        // The owner is read before and after, so that one which starts or ends in between does not
        // look like a crash.
        let before = execution.owner();
        let mut history = read_history(layout)?;
        let owner = execution.owner().or(before);
        let outcome = history.outcome();
        if let Some(time) = Heartbeat::last(layout).filter(|_| outcome.is_none()) {
            history.apply(time, &Fact::AliveUntil(time))?;
        }
        let overview = history.overview(owner.map(|_| Time::now()));
        let resume = resume_command(execution.meta.hank_argument().as_deref(), layout.root());
        let base = match (outcome.map(|it| it.with_resume_command(&resume)), overview.status) {
            (Some(outcome), _) => Self {
                exit_code: Some(outcome.exit_code),
                reason: outcome.reason,
                choices: outcome.choices,
                command: outcome.command,
                advice: outcome.advice,
                ..Self::bare(execution, State::Ended(outcome.state))
            },
            (None, None) => Self { command: Some(resume), ..Self::bare(execution, State::New) },
            (None, Some(RunStatus::Running)) if owner.is_some() => Self {
                command: Some(format!("hankweave --attach -e {}", shell_word(layout.root()))),
                process: owner,
                ..Self::bare(execution, State::Running)
            },
            (None, _) => Self {
                reason: Some(match &overview.open_codon {
                    Some(id) => {
                        format!("Its process ended during codon {id}, without closing the run.")
                    }
                    None => "Its process ended without closing the run.".to_owned(),
                }),
                command: Some(resume),
                ..Self::bare(execution, State::Crashed)
            },
        };

        let (mut codons, planned) = (overview.codons, execution.plan());
        let note = (planned.is_none() && base.state != State::New).then(|| {
            "state.json cannot be read, so codons that have not started are not listed.".to_owned()
        });
        let started: HashSet<_> = codons.iter().map(|codon| codon.id.clone()).collect();
        let ahead = planned.into_iter().flatten().filter(|it| !started.contains(&it.codon_id));
        codons.extend(ahead.map(|planned| CodonOverview {
            state: history.state_before_start(&planned.codon_id),
            id: planned.codon_id,
            name: planned.codon.name,
            cost: 0.0,
            seconds: 0.0,
            failure: None,
        }));

        let is_done = |it: &&CodonOverview| it.state == CodonState::Completed;
        let report = Self {
            note,
            last_active: overview.last_activity.unwrap_or(execution.meta.last_used),
            cost: overview.cost,
            seconds: overview.time.as_secs_f64(),
            completed_codons: codons.iter().filter(is_done).count(),
            known_codons: codons.len(),
            codons: Some(codons),
            ..base
        };
        Ok((report, history))
    }

    /// The report without its codons, for `--list`. A damaged execution gives a report too, and no
    /// error.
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
            exit_code: None,
            reason: None,
            choices: Choices::default(),
            command: None,
            advice: None,
            note: None,
            process: None,
            hank: meta.hank_argument(),
            data: meta.data_path.clone(),
            params: meta.params.clone(),
            last_active: meta.last_used,
            cost: 0.0,
            seconds: 0.0,
            completed_codons: 0,
            known_codons: 0,
            codons: None,
        }
    }
}
