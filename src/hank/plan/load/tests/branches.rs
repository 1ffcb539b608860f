//! What holds for the steps of branches and of called hanks.

use std::time::Duration;

use super::*;
use crate::hank::config::Queue;

fn each(inner: Value, changes: Value) -> Value {
    let step =
        json!({"type": "forEach", "id": "each", "items": {"values": [1]}, "codons": [inner]});
    changed(step, changes)
}

fn call(changes: Value) -> Value {
    changed(json!({"type": "hank", "id": "call", "path": "inner"}), changes)
}

fn queue() -> Option<Queue> {
    let worker_timeout = Duration::from_secs(60);
    Some(Queue { name: "q".into(), store: "s3://b/p".into(), worker_timeout })
}

#[test]
fn every_dollar_limit_around_a_branch_needs_a_price() {
    let project = Project::new();
    let lab = json!({"api": "openai-chat", "baseUrl": "http://127.0.0.1:0/v1"});
    let file = json!({"providers": {"lab": lab}, "budget": {"unpricedModels": "refuse"}});
    project.write("hankweave.json", file.to_string());
    let unpriced = json!({"model": "lab/m"});
    project.write("inner/hank.json", one(unpriced.clone()).to_string());

    let limit = |key: &str| json!({ key: {"maxDollars": 1} });
    for step in [each(codon("a", unpriced), json!({})), call(json!({}))] {
        let alone = hank(std::slice::from_ref(&step));
        project.load(&alone);
        for limited in [
            hank(&[changed(step.clone(), limit("branchBudget"))]),
            hank(&[changed(step.clone(), limit("budget"))]),
            hank(&[repeat(std::slice::from_ref(&step), limit("budget"))]),
            hank(&[each(step.clone(), limit("branchBudget"))]),
            changed(alone, json!({"overrides": limit("budget")})),
        ] {
            assert_has(&project.errors(&limited), "Budget policy unpricedModels: \"refuse\"");
        }
    }
}

#[test]
fn a_branch_budget_is_refused_on_a_login_that_cannot_hold_it_unless_workers_pay() {
    let mut project = Project::new();
    project.write("home/.gemini/google_accounts.json", "{}").install("gemini");
    let work = codon("a", json!({"model": "google/gemini-2.5-flash", "harness": "acp:gemini"}));
    project.load(&hank(&[each(work.clone(), json!({}))]));
    let limited = hank(&[each(work, json!({"branchBudget": {"maxDollars": 1}}))]);
    assert_has(&project.errors(&limited), "Gemini CLI cannot");
    project.flags.queue = queue();
    project.load(&limited);
}

#[test]
fn with_a_queue_only_what_stays_here_needs_a_key() {
    let mut project = Project::new();
    project.flags.queue = queue();
    project.env.remove("ANTHROPIC_API_KEY");
    let inner = hank(&[json!({"type": "command", "id": "c", "run": "true"})]);
    project.write("inner/hank.json", inner.to_string());
    let resolved = call(json!({"onConflict": plain("fix")}));
    project.load(&hank(&[each(resolved.clone(), json!({}))]));
    assert_has(&project.errors(&hank(&[resolved])), "Self-test failed");
}

#[test]
fn a_callers_guardrails_that_cannot_be_read_are_an_error() {
    let mut project = Project::new();
    project.flags.callers = vec![Value::Null, json!({"model": "haiku"})];
    project.load(&one(json!({})));
    project.flags.callers = vec![json!({"sandbox": {"enabled": true, "ofALaterVersion": 1}})];
    assert_has(&project.errors(&one(json!({}))), "ofALaterVersion");
}
