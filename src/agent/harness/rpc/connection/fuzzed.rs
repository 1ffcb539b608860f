//! Fuzz targets for what agents say in JSON-RPC, one message a line.

use std::collections::HashMap;
use std::fs;

use serde_json::Value;
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{Connection, Incoming};
use crate::agent::harness::acp::AcpAgent;
use crate::agent::harness::codex::Codex;
use crate::agent::harness::fuzzed::job_in;
use crate::agent::harness::log::parse_unmasked;
use crate::agent::harness::rpc::{CONVERSATION_FILE, Dialect, Launcher, Setup, Update};
use crate::hank::harnesses::Program;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_acp_messages, rounds = 200, |text: &str| {
    for agent in [AcpAgent::Gemini, AcpAgent::Opencode, AcpAgent::Other] {
        converse(&agent, text, |params, result, is_refused| {
            let chosen = &result["outcome"]["optionId"];
            let kind = if is_refused { "reject_once" } else { "allow_once" };
            // Serde also reads a struct from a list.
            let fits =
                |it: &Value| it.is_array() || (it["optionId"] == *chosen && it["kind"] == kind);
            assert!(chosen.is_null() || params["options"].as_array().unwrap().iter().any(fits));
        });
    }
});

fuzz_target!(fuzz_codex_messages, rounds = 200, |text: &str| {
    converse(&Codex, text, |_, result, is_refused| {
        assert_eq!(result["decision"] == "accept", !is_refused);
    });
});

/// Gets the parameters of a question, our answer, and whether the call was refused.
type AnswerCheck = fn(&Value, &Value, bool);

/// Once in a new conversation that allows every call, and once in a saved one that refuses each.
fn converse(launcher: &impl Launcher, text: &str, check_answer: AnswerCheck) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(CONVERSATION_FILE), "").unwrap();
    let (job, program) = (job_in(folder.path()), Program::default());
    for (continues, refusal) in [(None, None), (Some("saved"), Some("A rule forbids it."))] {
        let setup = Setup {
            job: &job,
            program: &program,
            env: job.env.clone(),
            gateway: None,
            folder: folder.path(),
            scratch: folder.path(),
            continues,
            reported_cost: 0.0,
            instructions: None,
        };
        follow(launcher.launch(setup).unwrap().dialect, text, refusal, check_answer);
    }
}

fn follow(
    mut dialect: Box<dyn Dialect>,
    text: &str,
    refusal: Option<&str>,
    check_answer: AnswerCheck,
) {
    let (lines, mut sent) = mpsc::unbounded_channel::<String>();
    let mut agent = Connection { lines, open: HashMap::new(), next_id: 0 };
    let mut answered = Vec::new();
    dialect.open(&mut agent);
    for message in text.lines().filter_map(|line| parse_unmasked(line.as_bytes()).ok()) {
        let id = &message["id"];
        let is_request = message["method"].is_string() && !id.is_null();
        let Some(incoming) = agent.read(message.clone()) else {
            assert!(!message["method"].is_string());
            continue;
        };
        // Only what we have asked gets a response, and only one.
        if matches!(incoming, Incoming::Response { .. }) {
            let number = id.as_u64().unwrap();
            assert!((1..=agent.next_id).contains(&number) && !answered.contains(&number));
            answered.push(number);
        }
        let Ok(updates) = dialect.read(incoming, &mut agent) else { break };
        for update in updates {
            match update {
                Update::Opened { .. } | Update::TurnEnded(_) => {
                    dialect.prompt(None, "Work.", &mut agent);
                }
                Update::Asks(request, _) => dialect.answer(request, refusal, &mut agent),
                Update::Tool(call) => assert!(!call.actions.is_empty()),
                _ => {}
            }
        }

        // Each of the agent's requests gets one response, or it would wait for ever.
        let mut responses = 0;
        while let Ok(line) = sent.try_recv() {
            let ours: Value = serde_json::from_str(&line).unwrap();
            if ours["method"].is_null() {
                responses += 1;
                assert_eq!(&ours["id"], id);
            }
            if let Some(result) = ours.get("result") {
                check_answer(&message["params"], result, refusal.is_some());
            }
        }
        assert_eq!(responses, usize::from(is_request));
    }
    dialect.leftovers();
    assert!(!dialect.leftovers().iter().any(|it| matches!(it, Update::Text(_))));
}
