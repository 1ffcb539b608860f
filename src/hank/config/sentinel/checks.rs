//! What a sentinel's types alone do not rule out.

use serde_json::Value;

use super::{
    Condition, Files, Operator, SentinelConfig, StructuredKind, StructuredOutput, Trigger, events,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Keys and indexes joined by dots, as in `trigger.on.0`; empty for the sentinel as a whole.
    pub path: String,
    pub message: String,
}

#[derive(Default)]
struct Checks(Vec<Problem>);

impl SentinelConfig {
    pub fn problems(&self) -> Vec<Problem> {
        let mut checks = Checks::default();
        checks.require(
            has_prompt(&self.user_prompt_file, &self.user_prompt_text),
            "",
            "A sentinel needs at least one of `userPromptFile` or `userPromptText`",
        );
        checks.require(
            self.conversational.is_none()
                || has_prompt(&self.system_prompt_file, &self.system_prompt_text),
            "conversational",
            "Conversational sentinels require a system prompt; add `systemPromptFile` or \
             `systemPromptText`",
        );
        checks.trigger(&self.trigger);
        if let Some(structured) = &self.structured_output {
            checks.structured(structured);
            checks.require(
                self.join_string.is_none(),
                "joinString",
                "joinString is only valid for text output; remove it",
            );
            checks.require(
                self.output.format.is_none(),
                "output.format",
                "output.format is ignored when structuredOutput is configured; remove it",
            );
        }
        checks.0
    }
}

impl Files {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(file) => std::slice::from_ref(file),
            Self::Many(files) => files,
        }
    }
}

fn has_prompt(files: &Option<Files>, text: &Option<String>) -> bool {
    files.as_ref().is_some_and(|files| !files.as_slice().is_empty())
        || text.as_ref().is_some_and(|text| !text.is_empty())
}

impl Checks {
    fn require(&mut self, holds: bool, path: &str, message: &str) {
        if !holds {
            self.0.push(Problem { path: path.into(), message: message.into() });
        }
    }

    fn structured(&mut self, structured: &StructuredOutput) {
        let schemas = structured.schema_str.iter().chain(&structured.schema_file).count();
        let holds = match (structured.output, &structured.enum_values) {
            (StructuredKind::Enum, Some(values)) => schemas == 0 && !values.is_empty(),
            (StructuredKind::Object | StructuredKind::Array, None) => schemas == 1,
            _ => false,
        };
        self.require(
            holds,
            "structuredOutput",
            "Must provide exactly one of: schemaStr, schemaFile (for an object or array), or a \
             non-empty enumValues (for an enum)",
        );
    }

    fn trigger(&mut self, trigger: &Trigger) {
        match trigger {
            Trigger::Event { on, conditions } => {
                self.event_types("trigger.on", on);
                self.conditions("trigger", conditions, on, |path| {
                    format!("Path \"{path}\" is not valid for any of the specified event types")
                });
            }
            Trigger::Sequence { interest_filter, pattern, .. } => {
                self.event_types("trigger.interestFilter.on", &interest_filter.on);
                self.require(!pattern.is_empty(), "trigger.pattern", "needs at least one step");
                for (index, step) in pattern.iter().enumerate() {
                    let (at, name) = (format!("trigger.pattern.{index}"), &step.event_type);
                    self.event_type(&format!("{at}.type"), name);
                    self.conditions(&at, &step.conditions, std::slice::from_ref(name), |path| {
                        format!("Invalid path \"{path}\" for event type \"{name}\"")
                    });
                }
            }
        }
    }

    fn event_types(&mut self, at: &str, names: &[String]) {
        self.require(!names.is_empty(), at, "needs at least one event type");
        for (index, name) in names.iter().enumerate() {
            self.event_type(&format!("{at}.{index}"), name);
        }
    }

    fn event_type(&mut self, at: &str, name: &str) {
        let nearest = events::nearest(name);
        let message = format!("Invalid event type \"{name}\". Did you mean \"{nearest}\"?");
        self.require(events::is_known(name), at, &message);
    }

    fn conditions(
        &mut self,
        owner: &str,
        conditions: &[Condition],
        types: &[String],
        bad_path: impl Fn(&str) -> String,
    ) {
        let fields: Vec<_> = types.iter().flat_map(|name| events::paths(name)).collect();
        for (index, Condition { operator, path, value }) in conditions.iter().enumerate() {
            let at = format!("{owner}.conditions.{index}");
            // With no fields, the types are `*` or have been refused already.
            self.require(
                fields.is_empty() || types.iter().any(|name| events::has_path(name, path)),
                &format!("{at}.path"),
                &format!("{}. The fields are: {}", bad_path(path), fields.join(", ")),
            );
            let (holds, expected) = operand(*operator, value);
            self.require(holds, &format!("{at}.value"), &format!("this operator needs {expected}"));
        }
    }
}

/// Whether `value` suits `operator`, and what would.
fn operand(operator: Operator, value: &Value) -> (bool, &'static str) {
    match operator {
        Operator::Equals | Operator::NotEquals => {
            (!value.is_array() && !value.is_object(), "a string, a number, a boolean or null")
        }
        Operator::In | Operator::NotIn => {
            let members = value.as_array().map(Vec::as_slice).unwrap_or_default();
            let holds =
                !members.is_empty() && members.iter().all(|m| m.is_string() || m.is_number());
            (holds, "a non-empty list of strings or numbers")
        }
        Operator::Contains | Operator::Matches => (value.is_string(), "a string"),
        Operator::GreaterThan | Operator::LessThan => (value.is_number(), "a number"),
    }
}
