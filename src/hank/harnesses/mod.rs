//! The registry of harnesses: what each can do, as data. The loader and the engine read only this.
//! The code that runs one is in `agent::harness`.

mod acp;
mod claude;
mod codex;
mod kind;
mod needs;
mod program;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::acp::{GEMINI, OPENCODE};
pub use self::kind::{AgentName, BadHarness, HarnessChoice, HarnessKind};
pub use self::needs::Need;
pub use self::program::{AgentKeys, Placeholder, Program};
use crate::model::catalog::{Model, Provider};
use crate::protocol::SessionId;
use crate::support::process::Environment;

impl HarnessKind {
    /// `None` for the built-in agent, which needs no program and runs every model.
    pub fn outside(self) -> Option<&'static OutsideAgent> {
        match self {
            Self::Builtin => None,
            Self::Claude => Some(&claude::CLAUDE_CODE),
            Self::Codex => Some(&codex::CODEX),
            Self::Acp(name) => Some(acp::described_as(name)),
        }
    }

    /// The outside agent that `auto` takes for this model, if it is installed.
    pub fn preferred_for(model: &Model) -> Option<Self> {
        match model.wants_plan {
            true => Some(Self::Codex),
            false => Some(Self::Claude).filter(|claude| claude.suits(model)),
        }
    }

    pub fn title(self) -> String {
        match self.outside() {
            None => "the built-in agent".into(),
            Some(agent) => agent.title.map_or_else(|| self.to_string(), String::from),
        }
    }

    pub fn can_run(self, model: &Model) -> bool {
        self.outside().is_none_or(|agent| (agent.can_run)(model))
    }

    /// Whether it can run the model, and the model's name does not ask for another harness.
    pub fn suits(self, model: &Model) -> bool {
        self.can_run(model) && (self == Self::Builtin || !model.wants_builtin)
    }

    /// Whether a conversation that this harness began can continue in a codon planned for
    /// `planned`.
    pub fn can_go_on_under(self, planned: Self) -> bool {
        self == Self::Builtin || self == planned
    }

    /// Whether a conversation on this harness moves to `planned`, which is told it from the log. Only
    /// Codex can bill a plan, so a conversation follows a plan's model there, and leaves with it.
    pub fn hands_over_to(self, planned: Self, model: &Model) -> bool {
        self != planned && Self::Codex == if model.wants_plan { planned } else { self }
    }

    /// How long its model may stay silent, unless a hank or a setting says otherwise.
    pub fn idle_timeout(self) -> Duration {
        self.outside().map_or(Duration::from_secs(120), |agent| agent.idle_timeout)
    }

    /// How to make a run use it again, for a conversation that it began.
    pub fn how_to_restore(self) -> String {
        match self.outside().and_then(|agent| agent.command) {
            Some(command) => format!("Put `{command}` on PATH and let `harness` choose `{self}`"),
            None => format!("Let `harness` choose `{self}`"),
        }
    }
}

/// An agent that is a program of its own. A sandbox confines it as a whole, with its commands.
pub struct OutsideAgent {
    /// `None` for one that only the user's settings describe, as for `command`.
    pub title: Option<&'static str>,
    /// Its program's name on `PATH`.
    pub command: Option<&'static str>,
    /// Names its program in place of `PATH`, beside the settings.
    pub path_variable: Option<&'static str>,
    /// How the self-test begins its message when the program is not found.
    pub self_test_label: &'static str,
    /// What to do then.
    pub how_to_install: &'static str,
    /// What startup says when `auto` would have chosen it, and it is not installed.
    pub missing_note: &'static str,
    pub can_run: fn(&Model) -> bool,
    /// The models that `can_run` accepts, in words.
    pub models: &'static str,
    pub idle_timeout: Duration,
    /// All the variables that its program gets.
    pub environment: fn(&Variables<'_>, &Provider) -> Environment,
    /// Whether its program can sign in to the provider with no key of ours.
    pub has_login: fn(&Path, &Provider, &Environment) -> bool,
    /// Who pays when it uses that login. `None` if only the program knows whether it does.
    pub login: Option<&'static str>,
    /// Whether it is known to meet [`Need::Gate`]. Its entry in `agents` can say so too.
    pub asks_permission: bool,
    /// What else it cannot do for a codon. The loader refuses a codon that needs one of these.
    pub lacks: &'static [Need],
    /// What it lacks besides on its own login, where no gateway stands before its provider.
    pub lacks_on_login: &'static [Need],
    /// Whether a variable of this name sends its key and prompts to another server.
    pub is_address_variable: fn(&str) -> bool,
    /// Why it cannot run on this machine, though it is installed.
    pub setup_conflict: fn(&Environment) -> Option<Conflict>,
    /// Why, on its own login, it would run some calls without asking.
    pub gate_conflict: fn(&Environment) -> Option<Conflict>,
    /// Why a sandbox cannot hold it with these variables.
    pub sandbox_conflict: fn(&Environment) -> Option<Conflict>,
}

/// What an outside agent's environment is made from.
pub struct Variables<'a> {
    /// The runtime's own.
    pub runtime: &'a Environment,
    /// What every child inherits.
    pub inherited: &'a Environment,
    /// The `HANKWEAVE_` variables, without their prefix.
    pub overlay: Environment,
    /// The codon's `env`.
    pub own: &'a BTreeMap<String, String>,
}

impl Variables<'_> {
    /// The same as the built-in agent gets.
    fn all(&self) -> Environment {
        self.inherited.clone().with(self.overlay.iter()).with(self.own)
    }
}

pub struct Conflict {
    pub message: String,
    pub help: &'static str,
}

/// A conversation as one attempt left it. Later attempts never change what this names, so a retry or
/// a rollback continues from exactly this point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub harness: HarnessKind,
    /// Relative to the execution directory, in the harness's own format.
    pub transcript: PathBuf,
    /// See [`Model::is_on_login`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_login: bool,
}

impl Session {
    pub fn new(id: SessionId, harness: HarnessKind, transcript: impl Into<PathBuf>) -> Self {
        Self { id, harness, transcript: transcript.into(), is_on_login: false }
    }
}
