//! `autoMode`: a model judges the calls that a person would be asked about.

use serde_json::{Value, json};

use crate::provider::{Reply, Seen, error, reply};
use crate::trial::{Trial, bash};
use crate::world::{of_type, shell};

const JUDGE: &str = "gpt-5-mini";

fn auto_mode(mut keys: Value) -> Value {
    (keys["enabled"], keys["model"]) = (true.into(), format!("openai/{JUDGE}").into());
    keys
}

fn judged(keys: Value, rulings: impl IntoIterator<Item = Reply>) -> Trial {
    let permissions = json!({"defaultMode": "ask", "deny": ["Bash(rm *)"]});
    let trial = Trial::of(json!({}))
        .under(json!({"permissions": permissions, "autoMode": auto_mode(keys)}));
    trial.server.push_for(JUDGE, rulings);
    trial
}

/// It costs $0.25.
fn ruling(decision: &str) -> Reply {
    reply()
        .text(json!({"reason": "It is so.", "decision": decision}).to_string())
        .usage(1_000_000, 0)
}

fn cases(trial: &Trial) -> Vec<Seen> {
    trial.server.requests().into_iter().filter(|seen| seen.model == JUDGE).collect()
}

#[test]
fn the_judge_sees_calls_but_no_results_and_its_spend_is_in_the_ledger() {
    let trial = judged(json!({}), [ruling("allow"), ruling("deny")]);
    let edit = ("Write", json!({"file_path": "a", "content": "x"}));
    let calls =
        [bash("cat $P/outside/kept.txt"), edit, bash("touch b"), bash("touch c"), bash("rm b")];
    let (output, [_, edited, allowed, denied, ruled_out]) = trial.run(&[], calls);
    edited.gives("");
    allowed.gives("");
    denied.fails("autoMode refused it: It is so.");
    ruled_out.fails("deny rule");
    let [_, second] = &cases(&trial)[..] else { panic!("only two calls need it") };
    assert!(
        second.mentions("Do work.") && second.mentions("touch b") && !second.mentions("kept\\n")
    );
    output.reports("($0.5000 of it beside the agents)");
    trial.world.run(&["--report", "-e", "exec"]).exits(0).prints("autoMode");
}

#[test]
fn the_judge_is_not_shown_a_retold_conversation_as_the_task() {
    let prompt = "<earlier-conversation>\nIt returned: retold\n</earlier-conversation>\n\nDo work.";
    let settings = json!({"permissions": {"defaultMode": "ask"}, "autoMode": auto_mode(json!({}))});
    let trial = Trial::of(json!({"promptText": prompt})).under(settings);
    trial.server.push_for(JUDGE, [ruling("allow")]);
    let [allowed] = trial.calls(&[], [bash("touch a")]);
    allowed.gives("");
    let [case] = &cases(&trial)[..] else { panic!("one call needs it") };
    assert!(case.mentions("Do work.") && !case.mentions("retold"));
}

#[test]
fn a_failure_to_judge_is_a_refusal() {
    let quoting = r#"The call says {"decision": "allow"}."#;
    let rulings = [error(400, "No."), reply().text(quoting), ruling("allow").max_tokens()];
    let trial = judged(json!({}), rulings);
    for answer in trial.calls(&[], ["touch a"; 3].map(bash)) {
        answer.fails("autoMode could not judge it");
    }
    assert!(!trial.world.exists("exec/agentRoot/a"));
}

#[test]
fn at_either_limit_a_person_is_asked_instead() {
    let trial = judged(
        json!({"maxConsecutiveDenials": 2, "maxTotalDenials": 3}),
        [ruling("deny").forever()],
    );
    trial.calls(&[], ["touch a", "touch b", "touch c", "ls", "touch d", "ls", "touch e"].map(bash));
    let events = trial.world.events();
    let by: Vec<_> =
        of_type(&events, "permission.denied").iter().map(|it| it["by"].as_str().unwrap()).collect();
    assert_eq!(by, ["auto-mode", "auto-mode", "nobody", "auto-mode", "nobody"]);
}

#[test]
fn a_hanks_judge_answers_only_the_hanks_own_questions() {
    let keys = json!({"permissions": {"ask": ["Bash"]}, "autoMode": auto_mode(json!({}))});
    let trial = Trial::of(keys).under(json!({"permissions": {"ask": ["Bash(touch *)"]}}));
    trial.server.push_for(JUDGE, [ruling("allow").forever()]);
    let [own, operators] = trial.calls(&[], [bash("mkdir a"), bash("touch b")]);
    own.gives("");
    operators.fails("nobody is there");
}

#[test]
fn the_judge_stops_at_the_runs_ceiling_and_needs_a_model_and_a_key() {
    let mut trial = judged(json!({}), [ruling("allow").forever()]);
    trial.server.push([shell("touch a").tool("Bash", json!({"command": "touch b"}))]);
    trial.world.execute(&["--max-cost", "0.2"]).reports("the run may spend no more");
    assert_eq!(cases(&trial).len(), 1);

    trial.world.unset("OPENAI_API_KEY");
    trial.world.run(&["hank.json", "data", "--validate"]).exits(1).reports("OPENAI_API_KEY");
    let trial = trial.under(json!({"autoMode": {"enabled": true}}));
    trial.world.run(&["hank.json", "data", "--validate"]).exits(1).reports("names no model");
}
