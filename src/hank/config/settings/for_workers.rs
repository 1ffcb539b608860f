//! The operator's guardrails, in the form in which they go to a worker.

use serde_json::{Map, Value, json};

use super::{Layers, variables};
use crate::hank::config::Report;
use crate::support::process::Environment;

const GUARDRAILS: [&str; 3] = ["permissions", "sandbox", "autoMode"];

impl Layers<'_> {
    /// The user's, and then those of the project, the variables and the flags together.
    pub fn guardrails_as_written(&self, env: &Environment) -> Vec<Value> {
        let [mut project, user] =
            self.files().map(|it| it.root().value().cloned().unwrap_or_default());
        variables::as_json(env, &mut Report::default())
            .into_iter()
            .for_each(|it| add(&mut project, it));
        if self.flags.guardrails.sandbox.enabled == Some(true) {
            add(&mut project, json!({"sandbox": {"enabled": true}}));
        }
        let guardrails = |layer: Value| {
            let keys = GUARDRAILS
                .iter()
                .filter_map(|key| Some((key.to_string(), layer.get(key)?.clone())));
            let mut keys =
                Value::from(Some(keys.collect::<Map<_, _>>()).filter(|it| !it.is_empty())?);
            self.home().inspect(|home| write_out_home(&mut keys, &home.to_string_lossy()));
            Some(keys)
        };
        [user, project].into_iter().filter_map(guardrails).collect()
    }
}

fn add(lower: &mut Value, upper: Value) {
    match (lower, upper) {
        (Value::Array(lower), Value::Array(upper)) => lower.extend(upper),
        (Value::Object(lower), Value::Object(upper)) => {
            upper.into_iter().for_each(|(key, it)| add(lower.entry(key).or_insert(Value::Null), it))
        }
        (lower, upper) => *lower = upper,
    }
}

/// On a worker `~` is another folder, while the data keeps its path for rules. So what forbids a path
/// under `~` is repeated with this machine's.
fn write_out_home(keys: &mut Value, home: &str) {
    for (key, value) in keys.as_object_mut().into_iter().flatten() {
        let Value::Array(entries) = value else {
            write_out_home(value, home);
            continue;
        };
        let written_out = |entry: &Value| match (&**key, entry.as_str()?) {
            ("deny" | "ask", rule) => {
                rule.split_once("(~/").map(|(tool, rest)| format!("{tool}(/{home}/{rest}"))
            }
            ("denyRead" | "denyWrite", path) => {
                Some(format!("{home}/{}", path.strip_prefix("~/")?))
            }
            _ => None,
        };
        let more: Vec<_> = entries.iter().filter_map(written_out).map(Value::from).collect();
        entries.extend(more);
    }
}
