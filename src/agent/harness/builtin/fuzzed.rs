//! Fuzz targets for scripts, and for replies that only write of a call.

use serde_json::Value;

use super::script::parse::{ScriptedStep, parse};
use super::stray_call::is_stray_call;
use crate::model::llm::{StopReason, Tool};
use crate::support::fuzz::{file_of, fuzz_target};

fuzz_target!(fuzz_scripts, |bytes: &[u8]| {
    let (_folder, path) = file_of(bytes);
    let Ok(script) = parse(&path) else { return };
    assert!(!script.parts.is_empty());
    for step in script.parts.iter().flat_map(|part| &part.steps) {
        if let ScriptedStep::Reply(reply) = step {
            assert!(reply.calls().all(|call| !call.id.is_empty()));
            assert!(reply.calls().next().is_none() || reply.stop != StopReason::EndTurn);
        }
    }
});

// Each call compiles two large patterns.
fuzz_target!(fuzz_stray_calls, rounds = 12, |text: &str| {
    let tools = [Tool { name: "Bash".into(), description: String::new(), parameters: Value::Null }];
    // An agent that has called a tool is given more trust, never less.
    assert!(is_stray_call(text, &tools, false) || !is_stray_call(text, &tools, true));
});
