//! Matches events against a sentinel's trigger. It reads no clock and no file.

use std::collections::VecDeque;

use serde_json::Value;

use super::batch::{EventJson, bytes};
use crate::hank::javascript::ScriptError;
use crate::hank::plan::sentinel::{Condition, Order, SequenceStep, Test, Trigger};

const MAX_HISTORY: usize = 1000;
const MAX_HISTORY_BYTES: usize = 64 << 20;

pub struct Matcher {
    trigger: Trigger,
    /// The events seen since the last match, oldest first.
    history: VecDeque<Entry>,
}

struct Entry {
    /// For each step of the trigger, whether the event satisfies it.
    fits: Vec<bool>,
    /// Kept only if it fits a step.
    json: Option<EventJson>,
}

impl Matcher {
    pub fn new(trigger: Trigger) -> Self {
        Self { trigger, history: VecDeque::new() }
    }

    pub fn sees(&self, event_type: &str) -> bool {
        self.trigger.on.iter().any(|name| names(name, event_type))
    }

    /// Takes an event that it [sees](Self::sees), and returns the match that this completes, or no
    /// events. It blocks on a regular expression.
    pub fn push(&mut self, event: &Value, json: &EventJson) -> Result<Vec<EventJson>, ScriptError> {
        let fits = self.trigger.steps.iter().map(|step| fits(step, event));
        let fits: Vec<bool> = fits.collect::<Result<_, _>>()?;
        self.history.push_back(Entry { json: fits.contains(&true).then(|| json.clone()), fits });
        self.forget_oldest();

        let mut matched = Vec::new();
        for entry in &self.history {
            if entry.fits.get(matched.len()) == Some(&true) {
                matched.extend(entry.json.clone());
            }
        }
        if matched.len() < self.trigger.steps.len() {
            return Ok(Vec::new());
        }
        self.history.clear();
        Ok(matched)
    }

    /// Triggers that allow no gaps are enforced by keeping only as many events as they have steps.
    fn forget_oldest(&mut self) {
        let longest = match self.trigger.order {
            Order::Single | Order::Consecutive => self.trigger.steps.len(),
            Order::WithGaps => MAX_HISTORY,
        };
        while self.history.len() > longest
            || bytes(self.history.iter().flat_map(|entry| &entry.json)) > MAX_HISTORY_BYTES
        {
            self.history.pop_front();
        }
    }
}

fn names(name: &str, event_type: &str) -> bool {
    name == "*" || name == event_type
}

fn fits(step: &SequenceStep, event: &Value) -> Result<bool, ScriptError> {
    if !event["type"].as_str().is_some_and(|event_type| names(&step.event_type, event_type)) {
        return Ok(false);
    }
    for condition in &step.conditions {
        if !holds(condition, &event["data"])? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn holds(condition: &Condition, data: &Value) -> Result<bool, ScriptError> {
    let mut field = data;
    for (depth, key) in condition.path.iter().enumerate() {
        let is_length = key == "length" && depth + 1 == condition.path.len();
        let next = match field {
            Value::Object(fields) => fields.get(key),
            Value::Array(items) if is_length => {
                return passes(&condition.test, &items.len().into());
            }
            Value::Array(items) => key.parse().ok().and_then(|index: usize| items.get(index)),
            Value::String(text) if is_length => {
                return passes(&condition.test, &text.encode_utf16().count().into());
            }
            _ => None,
        };
        let Some(next) = next else { return Ok(false) };
        field = next;
    }
    passes(&condition.test, field)
}

fn passes(test: &Test, field: &Value) -> Result<bool, ScriptError> {
    // JSON has one kind of number, so 1 is 1.0.
    let is = |value: &Value| value == field || value.as_f64().is_some_and(|n| field == n);
    Ok(match (test, field) {
        (Test::OneOf(values), _) => values.iter().any(is),
        (Test::NoneOf(values), _) => !values.iter().any(is),
        (Test::Contains(part), Value::String(text)) => text.contains(part),
        (Test::Contains(part), Value::Array(items)) => items.iter().any(|item| item == part),
        (Test::Matches(pattern), Value::String(text)) => pattern.is_match(text)?,
        (Test::Above(limit), _) => field.as_f64().is_some_and(|number| number > *limit),
        (Test::Below(limit), _) => field.as_f64().is_some_and(|number| number < *limit),
        (Test::Contains(_) | Test::Matches(_), _) => false,
    })
}
