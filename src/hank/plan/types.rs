//! The plan. A run and `--validate` build the same one, and the engine sees nothing else of the
//! configuration.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Body, Branching, CodonSummary, Globs, Prompt, Sentinel, Toolset};
pub use crate::hank::config::hank::OnExceeded;
use crate::hank::config::{Context, hank};
use crate::hank::harnesses::HarnessKind;
use crate::model::catalog::Model;
use crate::protocol::{Allocation, ItemId, Params};
use crate::support::process::Environment;

/// How many loops and branches a step may stand in.
pub const MAX_NESTING: usize = 6;

#[derive(Debug, Clone)]
pub struct Plan {
    /// Absolute.
    pub hank_dir: PathBuf,
    pub items: Vec<Item>,
    /// The run's budget, after the ceilings of all five layers are applied.
    pub budget: Pool,
    pub variables: VariableDigests,
    /// Under `--validate`, only those that have a value.
    pub params: Arc<Params>,
    /// The model that a flag or a setting gives every codon, as written.
    pub global_model: Option<String>,
}

impl Plan {
    /// Every step but the loops, in order. Those of branches follow the step that runs them.
    pub fn codons(&self) -> impl Iterator<Item = &Arc<Codon>> {
        self.items.iter().flat_map(Item::codons)
    }

    /// As [`Self::codons`], without those of branches.
    pub fn own_codons(&self) -> Vec<&Codon> {
        fn of(item: &Item) -> Vec<&Codon> {
            match item {
                Item::Codon(codon) => vec![codon],
                Item::Loop(repeated) => repeated.items.iter().flat_map(of).collect(),
            }
        }
        self.items.iter().flat_map(of).collect()
    }

    /// The first of its own steps with a branch that has a step or loop of this id, and that branch.
    pub fn branch_with(&self, id: &str) -> Option<(&Codon, &Body)> {
        let bodies =
            self.own_codons().into_iter().flat_map(|step| step.bodies().map(move |it| (step, it)));
        bodies
            .into_iter()
            .find(|(_, body)| body.items.iter().flat_map(Item::all).any(|it| **it.id() == *id))
    }

    /// Whether `--queue` has any effect on it.
    pub fn sends_branches(&self) -> bool {
        self.codons().filter_map(|codon| codon.branching()).any(|it| it.goes_to_workers())
    }

    /// The codons that run an agent, each with it.
    pub fn agents(&self) -> impl Iterator<Item = (&Codon, &Agent)> {
        self.codons().filter_map(|codon| Some((&**codon, codon.agent()?)))
    }

    /// Outer loops come before those in them.
    pub fn loops(&self) -> impl Iterator<Item = &Loop> {
        self.items.iter().flat_map(Item::all).filter_map(|item| match item {
            Item::Loop(repeated) => Some(repeated),
            Item::Codon(_) => None,
        })
    }
}

/// Digests of environment variables, by name. The log stores them, so secrets are left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VariableDigests {
    /// What `requirements.env` names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    /// What may or may not be an input: a `HANKWEAVE_` variable that the hank does not name, or
    /// one such as `S3_KEY`, which may be a file's name or a secret.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub possible_inputs: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "a plan has few items, built once")]
pub enum Item {
    Codon(Arc<Codon>),
    Loop(Loop),
}

impl Item {
    pub fn id(&self) -> &ItemId {
        match self {
            Self::Codon(codon) => &codon.id,
            Self::Loop(repeated) => &repeated.id,
        }
    }

    /// This item and all that is in it, in order.
    fn all(&self) -> Vec<&Item> {
        let inside: Vec<_> = match self {
            Self::Codon(codon) => codon.bodies().flat_map(|body| &body.items).collect(),
            Self::Loop(repeated) => repeated.items.iter().collect(),
        };
        [self].into_iter().chain(inside.into_iter().flat_map(Self::all)).collect()
    }

    /// Never empty.
    pub fn codons(&self) -> impl Iterator<Item = &Arc<Codon>> {
        self.all().into_iter().filter_map(|item| match item {
            Self::Codon(codon) => Some(codon),
            Self::Loop(_) => None,
        })
    }

    pub fn change_codons(&mut self, change: &mut impl FnMut(&mut Codon)) {
        match self {
            Self::Codon(codon) => {
                let codon = Arc::make_mut(codon);
                change(codon);
                let Work::Branches(branching) = &mut codon.work else { return };
                let Branching { bodies, on_conflict, .. } = Arc::make_mut(branching);
                let items = bodies.iter_mut().chain(on_conflict).flat_map(|body| &mut body.items);
                items.for_each(|item| item.change_codons(change));
            }
            Self::Loop(repeated) => {
                repeated.items.iter_mut().for_each(|it| it.change_codons(change))
            }
        }
    }
}

#[derive(Debug, Clone)]
pub struct Loop {
    pub id: ItemId,
    pub name: String,
    pub until: Termination,
    pub conditions: Conditions,
    /// Never empty.
    pub items: Vec<Item>,
    pub budget: Option<Pool>,
    pub archive: Globs,
}

impl Loop {
    /// Whether it has dollars of its own, apart from those of `outer`.
    pub fn is_pool_in(&self, outer: &Pool) -> bool {
        self.budget.is_some() || outer.shares.contains_key(&self.id)
    }
}

#[derive(Debug, Clone)]
pub enum Termination {
    Iterations(u32),
    ContextExceeded,
    /// The command runs after each iteration. Reaching `limit` before it succeeds fails the run.
    CommandSucceeds {
        command: ShellCommand,
        limit: u32,
    },
}

impl Termination {
    /// A digest of the loop's end condition, without its iteration limit.
    pub fn digest(&self) -> String {
        match self {
            Self::Iterations(_) => "iterationLimit".into(),
            Self::ContextExceeded => "contextExceeded".into(),
            Self::CommandSucceeds { command, .. } => crate::support::digest::short(&command.run),
        }
    }

    /// Whether `iteration` is beyond the iteration limit, which may have been lowered since it ran.
    pub fn is_past_limit(&self, iteration: u32) -> bool {
        matches!(self, Self::Iterations(limit) if iteration >= *limit)
    }
}

/// `when` and `unless`.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    pub when: Vec<Check>,
    pub unless: Vec<Check>,
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }
}

/// Any step but a loop. Clients see each as a codon, whatever its work is.
#[derive(Debug, Clone)]
pub struct Codon {
    pub id: ItemId,
    pub name: String,
    /// The codon as written, for the keys that need no resolving. Where a key has a field below,
    /// only that field takes the settings and the hank's `overrides` into account.
    pub keys: Arc<hank::Codon>,
    /// The plan's, for its prompts and its processes.
    pub params: Arc<Params>,
    pub work: Work,
    pub conditions: Conditions,
    pub continues_previous: bool,
    pub rig: Vec<RigStep>,
    /// The codon's own `checkpointedFiles`, which are also the files that it watches.
    pub checkpointed: Globs,
    /// The whole environment of rig and `beforeCopy` commands.
    pub command_env: Environment,
    pub toolset: Arc<Toolset>,
    pub sandbox: Option<Arc<crate::hank::policy::sandbox::Policy>>,
    pub outputs: Vec<OutputGroup>,
    pub archive: Globs,
    pub on_failure: OnFailure,
    pub extension: Option<Extension>,
    /// `None` with the context economy off.
    pub context: Option<Arc<Context>>,
    /// A full context is what ends it or its loop.
    pub fills_context: bool,
    pub checks: Vec<Check>,
    /// How long one attempt may wait in all for a provider's limits to reset.
    pub quota_wait: Option<Duration>,
    /// How long a provider may keep failing before the attempt does.
    pub outage_wait: Duration,
    pub caps: Caps,
    pub sentinels: Vec<Sentinel>,
    pub digests: Digests,
    pub format_1: Format1Hashes,
    /// A hash of only the rig, its sources and `env`. While it holds, the rig's result can be reused.
    pub rig_fingerprint: String,
    /// The codon as `executionPlan` in `state.json` shows it, with secrets masked.
    pub record: Arc<serde_json::Value>,
    pub summary: CodonSummary,
}

#[derive(Debug, Clone)]
pub enum Work {
    Agent(Agent),
    Command(ShellCommand),
    Branches(Arc<Branching>),
}

#[derive(Debug, Clone)]
pub struct Agent {
    pub model: Arc<Model>,
    pub harness: HarnessKind,
    pub prompt: Prompt,
    /// The hank's global system prompt, then the codon's own.
    pub system_prompt: Option<Prompt>,
    /// Its whole environment on this harness: the inherited variables, the `HANKWEAVE_` ones and
    /// the codon's `env`.
    pub env: Environment,
    /// The same on each harness that can run its model, for a conversation that began elsewhere.
    pub envs: BTreeMap<HarnessKind, Environment>,
    /// Its outside agent has a login for its model, and there is no key for the built-in agent.
    pub has_only_a_login: bool,
    /// In the order in which they take over.
    pub fallbacks: Vec<Fallback>,
    /// `None` leaves it to the harness, which a fallback may change.
    pub idle_timeout: Option<Duration>,
}

impl Agent {
    pub fn idle_timeout_on(&self, harness: HarnessKind) -> Duration {
        self.idle_timeout.unwrap_or(harness.idle_timeout())
    }
}

impl Codon {
    pub fn auto_compacts(&self, settings: &crate::hank::config::Settings) -> bool {
        self.keys.auto_compact.unwrap_or(settings.auto_compact && !self.fills_context)
    }

    pub fn agent(&self) -> Option<&Agent> {
        match &self.work {
            Work::Agent(agent) => Some(agent),
            Work::Command(_) | Work::Branches(_) => None,
        }
    }

    pub fn branching(&self) -> Option<&Arc<Branching>> {
        match &self.work {
            Work::Branches(branching) => Some(branching),
            Work::Agent(_) | Work::Command(_) => None,
        }
    }

    pub fn bodies(&self) -> impl Iterator<Item = &Body> {
        self.branching().into_iter().flat_map(|branching| branching.all_bodies())
    }

    /// Whether it is a `forEach`, or has one in a branch.
    pub fn has_items(&self) -> bool {
        let mut inside = self.bodies().flat_map(|body| &body.items).flat_map(Item::codons);
        self.branching().is_some_and(|it| it.items.is_some()) || inside.any(|it| it.has_items())
    }

    /// For code that only an agent's work reaches.
    pub fn working_agent(&self) -> &Agent {
        self.agent().expect("the codon runs an agent")
    }

    /// The models that its work runs on, for comparing one run of it with another.
    pub fn models(&self) -> String {
        let inside = self.bodies().flat_map(|body| &body.items).flat_map(Item::codons);
        let agents = inside.filter_map(|codon| codon.agent()).chain(self.agent());
        agents.map(|agent| agent.model.full_id()).collect::<Vec<_>>().join(" ")
    }

    /// Whether its work can cost money.
    pub fn spends(&self) -> bool {
        self.agent().is_some()
            || self
                .bodies()
                .flat_map(|body| &body.items)
                .flat_map(Item::codons)
                .any(|it| it.spends())
    }

    /// Only an agent can repair its work.
    pub fn max_repairs(&self) -> u32 {
        self.agent().map_or(0, |_| self.keys.max_repairs())
    }

    pub fn has_output_commands(&self) -> bool {
        self.outputs.iter().any(|group| !group.before_copy.is_empty())
    }

    /// The groups that must match when the agent stops. A `beforeCopy` command may make the others.
    pub fn outputs_to_check(&self) -> Vec<&OutputGroup> {
        let plain = self.outputs.iter().take_while(|group| group.before_copy.is_empty());
        plain.filter(|group| !group.optional).collect()
    }
}

/// All that can change a codon's result, in parts. The log stores them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Digests {
    /// The text that is sent.
    pub prompts: String,
    /// The rest of what the agent is given: the rig, its sources, `env` and `continuationMode`.
    pub setup: String,
    /// The other keys, such as the model and the checks, and the hank's `overrides`.
    pub definition: String,
    /// The values in `env` that may be inputs or secrets. `setup` leaves them out.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub doubtful: String,
    /// Its `when` and `unless`, and those of its loops.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub conditions: String,
}

/// What executions of format 1 recorded of a codon.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Format1Hashes {
    /// Of the prompts' files and the setup.
    pub inputs: String,
    /// Of every key and file.
    pub whole: String,
}

#[derive(Debug, Clone)]
pub struct Fallback {
    pub model: Arc<Model>,
    /// The agent of the plan that its name asks for, else that of the model before it if that suits
    /// this one, else the built-in agent.
    pub harness: HarnessKind,
    pub agent_env: Environment,
}

/// One entry of `verify`, `when` or `unless`.
#[derive(Debug, Clone)]
pub enum Check {
    Run(ShellCommand),
    /// Each of these must match a file.
    Files(Vec<Globs>),
    /// `path` is relative to the workspace.
    Json {
        path: PathBuf,
        schema: Arc<crate::hank::schema::Validator>,
    },
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run(command) => write!(f, "cmd: {}", command.run),
            Self::Files(globs) => {
                let patterns: Vec<_> = globs.iter().map(|one| one.patterns().concat()).collect();
                write!(f, "files: {}", patterns.join(", "))
            }
            Self::Json { path, .. } => write!(f, "json: {}", path.display()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct RigStep {
    pub action: RigAction,
    pub allow_failure: bool,
}

#[derive(Debug, Clone)]
pub enum RigAction {
    /// `from` is absolute; `to` is relative to the workspace and stays inside it.
    Copy {
        from: PathBuf,
        to: PathBuf,
    },
    Command(ShellCommand),
}

#[derive(Debug, Clone)]
pub struct ShellCommand {
    pub run: String,
    /// Relative to the workspace, with `lastCopied` already resolved. Empty for the workspace itself.
    pub directory: PathBuf,
    pub timeout: Option<Duration>,
}

#[derive(Debug, Clone)]
pub struct OutputGroup {
    pub before_copy: Vec<ShellCommand>,
    pub copy: Globs,
    /// Whether it may match nothing.
    pub optional: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Abort,
    Retry { max_retries: u32, delay: Duration, max_delay: Duration },
    Ignore,
}

#[derive(Debug, Clone)]
pub struct Extension {
    /// `exhaustWithPrompt` as the hank has it, for `codon.extended`.
    pub written: String,
    pub prompt: Prompt,
    pub max: u32,
}

/// A codon's own limits, fresh for each attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Caps {
    pub dollars: Option<f64>,
    pub time: Option<Duration>,
    pub output_tokens: Option<u64>,
    pub context_tokens: Option<u64>,
    /// The codon's value, else its loop's, else the hank's.
    pub on_exceeded: Option<OnExceeded>,
}

/// The budget of a run or a loop.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Pool {
    pub dollars: Option<f64>,
    pub time: Option<Duration>,
    pub allocation: Allocation,
    pub shares: BTreeMap<ItemId, f64>,
    /// As written, for display. Codons carry the value that applies to them.
    pub on_exceeded: Option<OnExceeded>,
}

impl RigStep {
    pub fn is_command(&self) -> bool {
        matches!(self.action, RigAction::Command(_))
    }
}
