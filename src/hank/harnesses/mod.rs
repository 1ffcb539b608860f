//! The registry of harnesses: what each can do, as data. The loader and the engine read only this.
//! The code that runs one is in `agent::harness`.

mod claude;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::model::catalog::{Model, Provider};
use crate::protocol::SessionId;
use crate::support::process::Environment;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum HarnessKind {
    Builtin,
    Claude,
}

impl HarnessKind {
    /// `None` for the built-in agent, which needs no program and runs every model.
    pub fn outside(self) -> Option<&'static OutsideAgent> {
        match self {
            Self::Builtin => None,
            Self::Claude => Some(&claude::CLAUDE_CODE),
        }
    }

    /// In the order in which `auto` prefers them.
    pub fn all_outside() -> impl Iterator<Item = (Self, &'static OutsideAgent)> {
        Self::value_variants().iter().filter_map(|kind| Some((*kind, kind.outside()?)))
    }

    pub fn title(self) -> &'static str {
        self.outside().map_or("the built-in agent", |agent| agent.title)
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

    /// How long its model may stay silent, unless a hank or a setting says otherwise.
    pub fn idle_timeout(self) -> Duration {
        self.outside().map_or(Duration::from_secs(120), |agent| agent.idle_timeout)
    }
}

/// As hanks and flags name it.
impl fmt::Display for HarnessKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// An agent that is a program of its own. A sandbox confines it as a whole, with its commands.
pub struct OutsideAgent {
    pub title: &'static str,
    /// Its program's name on `PATH`.
    pub command: &'static str,
    /// Names its program in place of `PATH`.
    pub path_variable: &'static str,
    /// How the self-test begins its message when the program is not found.
    pub self_test_label: &'static str,
    pub install_command: &'static str,
    /// What startup says when `auto` would have chosen it, and it is not installed.
    pub missing_note: &'static str,
    pub can_run: fn(&Model) -> bool,
    /// The models that `can_run` accepts, in words.
    pub models: &'static str,
    pub idle_timeout: Duration,
    /// All the variables that its program gets.
    pub environment: fn(&Variables<'_>, &Provider) -> Environment,
    /// Whether it can sign in to the provider with no key of ours.
    pub has_login: fn(&Provider, &Environment) -> bool,
    /// Whether a variable of this name sends its key and prompts to another server.
    pub is_address_variable: fn(&str) -> bool,
    /// Why it cannot run on this machine, though it is installed.
    pub setup_conflict: fn(&Environment) -> Option<Conflict>,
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

pub struct Conflict {
    pub message: String,
    pub help: &'static str,
}

/// The value of a `harness` key or flag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HarnessChoice {
    #[default]
    Auto,
    #[serde(untagged)]
    Named(HarnessKind),
}

impl HarnessChoice {
    pub fn names() -> Vec<String> {
        let kinds = HarnessKind::value_variants().iter().map(HarnessKind::to_string);
        ["auto".into()].into_iter().chain(kinds).collect()
    }
}

impl JsonSchema for HarnessChoice {
    fn schema_name() -> Cow<'static, str> {
        "HarnessChoice".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"description": "Which agent runs a codon.", "type": "string", "enum": Self::names()})
    }
}

/// A conversation as one attempt left it. Later attempts never change what this names, so a retry or
/// a rollback continues from exactly this point.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub harness: HarnessKind,
    /// Relative to the execution directory, in the harness's own format.
    pub transcript: PathBuf,
}
