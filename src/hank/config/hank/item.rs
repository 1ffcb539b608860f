//! The entries of a list of steps: a codon, a loop, or a step that runs no agent of its own.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{Check, Codon, ForEach, HankStep, Parallel, PoolBudget};
use crate::hank::config::List;
use crate::hank::config::shorthand::or_strings;

/// The keys of a codon that every other step but a loop takes too.
const COMMON_KEYS: &str = "id name description when unless requireApproval verify \
    checkpointedFiles outputFiles archiveOnSuccess onFailure retryConfig";

#[derive(Debug)]
pub enum Item {
    Step(Step),
    Loop(Box<Loop>),
}

#[derive(Debug)]
pub struct Step {
    /// For a step that is no codon, only those that it has in common with one.
    pub keys: Arc<Codon>,
    pub work: Work,
}

/// The keys that only this kind of step has.
#[derive(Debug)]
pub enum Work {
    Agent,
    Command(CommandStep),
    ForEach(Box<ForEach>),
    Parallel(Box<Parallel>),
    Hank(Box<HankStep>),
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl Item {
    fn read(value: &Value) -> serde_json::Result<Self> {
        let work = match value["type"].as_str() {
            Some("loop") => return Deserialize::deserialize(value).map(Self::Loop),
            Some("command") => Work::Command(Deserialize::deserialize(value)?),
            Some("forEach") => Work::ForEach(Deserialize::deserialize(value)?),
            Some("parallel") => Work::Parallel(Deserialize::deserialize(value)?),
            Some("hank") => Work::Hank(Deserialize::deserialize(value)?),
            _ => Work::Agent,
        };
        Ok(Self::Step(Step { keys: Deserialize::deserialize(value)?, work }))
    }
}

impl JsonSchema for Item {
    fn schema_name() -> Cow<'static, str> {
        "Item".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let kinds = [
            ("loop", generator.subschema_for::<Loop>()),
            ("command", step_schema::<CommandStep>(generator, "env sandbox")),
            ("forEach", step_schema::<ForEach>(generator, "budget")),
            ("parallel", step_schema::<Parallel>(generator, "budget")),
            ("hank", with_one_branch(step_schema::<HankStep>(generator, "budget"))),
        ];
        let names: Vec<_> = ["codon"].into_iter().chain(kinds.iter().map(|it| it.0)).collect();
        let has_type = |rule: Value| json!({"required": ["type"], "properties": {"type": rule}});
        let codon = json_schema!({
            "if": has_type(json!({"not": {"const": "codon"}})),
            "then": {"properties": {"type": {"enum": names}}},
            "else": generator.subschema_for::<Codon>(),
        });
        let mut schema = kinds.into_iter().rfold(codon, |others, (name, kind)| {
            json_schema!({"if": has_type(json!({"const": name})), "then": kind, "else": others})
        });
        schema.insert("type".into(), "object".into());
        schema
    }
}

/// The keys of `T`, the common ones, and the keys of a codon that `further` lists.
fn step_schema<T: JsonSchema>(generator: &mut SchemaGenerator, further: &str) -> Schema {
    let (codon, mut step) =
        (Codon::json_schema(generator).to_value(), T::json_schema(generator).to_value());
    step["properties"]["type"] = json!({"type": "string"});
    for key in COMMON_KEYS.split(' ').chain(further.split_whitespace()) {
        step["properties"][key] = codon["properties"][key].clone();
    }
    let required = step["required"].as_array().into_iter().flatten().cloned();
    step["required"] = required.chain(["id".into()]).collect();
    step["additionalProperties"] = false.into();
    step.try_into().expect("it is an object")
}

fn with_one_branch(mut step: Schema) -> Schema {
    if let Some(Value::Object(keys)) = step.ensure_object().get_mut("properties") {
        keys.retain(|key, _| !["concurrency", "maxFailures", "pick"].contains(&key.as_str()));
    }
    step
}

/// A step that runs a command and no model.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandStep {
    /// A command line for the system shell. It runs in the workspace.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub run: String,
    /// Seconds after which the command is ended and fails. The default is 3600.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
}

/// Steps that repeat.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Loop {
    #[serde(rename = "type")]
    #[schemars(extend("const" = "loop"))]
    _type: String,
    /// A short name that no other step of the hank has.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub id: String,
    /// The name that people read. The default is the id.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1))]
    pub name: String,
    /// A note for readers.
    #[serde(rename = "description")]
    _description: Option<String>,
    /// The loop is passed over unless all of these checks pass. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub when: List<Check>,
    /// The loop is passed over if any of these checks passes. A string is a command.
    #[serde(default)]
    #[schemars(transform = or_strings)]
    pub unless: List<Check>,
    /// What ends the loop, such as {"type": "iterationLimit", "limit": 3}.
    #[serde(default)]
    #[schemars(!default)]
    pub terminate_on: TerminateOn,
    /// The steps of one iteration.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub codons: List<Item>,
    /// The budget of all iterations together.
    pub budget: Option<PoolBudget>,
    /// Globs of files to move to rigArchive/ when the loop ends.
    #[serde(default)]
    pub archive_on_success: Vec<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum TerminateOn {
    /// Stop after a number of iterations.
    IterationLimit {
        /// The number of iterations.
        #[schemars(range(min = 1))]
        limit: u32,
    },
    /// Stop when the conversation fills the model's context.
    ContextExceeded,
    /// Stop when a command succeeds. It runs in the workspace after each iteration.
    CommandSucceeds {
        /// It goes to the system shell.
        #[schemars(length(min = 1))]
        run: String,
        /// It is the most iterations. If the command still fails after them, the run fails.
        #[schemars(range(min = 1))]
        limit: u32,
        /// Seconds after which the command is ended and has failed. The default is 600.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
}

impl Default for TerminateOn {
    fn default() -> Self {
        Self::IterationLimit { limit: 1 }
    }
}
