//! A plain sentinel for tests to vary.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Finding, Sentinel, Sources, compile};
use crate::hank::plan::Access;
use crate::model::catalog::Catalog;
use crate::support::process::Environment;

/// Compiles a sentinel with `changes` to its keys, where `settings` stands for its entry's. A file
/// reads as its own name, unless that is `missing.md`.
pub fn compiled(mut changes: Value, env: &[(&str, &str)]) -> (Sentinel, Vec<Finding>) {
    let settings = changes.as_object_mut().unwrap().remove("settings").unwrap_or(json!({}));
    let mut config = json!({
        "id": "notes",
        "name": "Notes",
        "model": "anthropic/claude-haiku-4-5",
        "trigger": {"type": "event", "on": ["info"]},
        "execution": {"strategy": "immediate"},
        "userPromptText": "<%= it.events.map(e => e.data.message) %>",
    });
    config.as_object_mut().unwrap().append(changes.as_object_mut().unwrap());
    let env: Environment = env.iter().copied().collect();
    let sources = Sources {
        file: None,
        read: &mut |name| match name {
            "missing.md" => Err(anyhow::anyhow!("\"missing.md\" does not exist")),
            name => Ok(name.into()),
        },
        catalog: &Catalog::new(&env, None, &BTreeMap::new(), &[]).0,
        env: &env,
        needs_price: false,
        access: Access::Live,
    };
    let config = serde_json::from_value(config).unwrap();
    compile(&config, &serde_json::from_value(settings).unwrap(), sources)
}
