//! Checks, fallbacks and quota waits.

use std::time::Duration;

use super::*;
use crate::hank::harnesses::HarnessKind::{Builtin, Claude};
use crate::hank::plan::{Check, Item, Termination};

fn checking(check: Value) -> Value {
    one(json!({ "verify": [check] }))
}

fn with_schema() -> Value {
    checking(json!({ "json": "out.json", "schema": "shape.json" }))
}

#[test]
fn every_command_that_checks_has_a_time_limit() {
    let verify = json!([{ "run": "a" }, { "run": "b", "timeoutSeconds": 2 }]);
    let until = json!({ "terminateOn": { "type": "commandSucceeds", "run": "c", "limit": 4 } });
    let items = [repeat(&[codon("a", json!({ "verify": verify }))], until)];
    let loaded = Project::new().load(&hank(&items));

    let [Check::Run(a), Check::Run(b)] = &nth(&loaded, 0).checks[..] else { panic!() };
    let Item::Loop(repeated) = &loaded.plan.items[0] else { panic!() };
    let Termination::CommandSucceeds { command: c, limit: 4 } = &repeated.until else { panic!() };
    assert_eq!([a, b, c].map(|command| command.timeout.unwrap().as_secs()), [600, 2, 600]);
    assert_eq!(nth(&loaded, 0).keys.max_repairs(), 2);
}

#[test]
fn a_check_that_could_never_work_is_refused() {
    let project = Project::new();
    for (check, expected) in [
        (json!({}), "verify.0: A check needs exactly one of"),
        (json!({ "run": "a", "files": ["b"] }), "A check needs exactly one of"),
        (json!(5), "Expected object, received number"),
        (json!({ "file": ["a"] }), "did you mean \"files\"?"),
        (json!({ "run": " " }), "check 1: Empty command"),
        (json!({ "files": ["a"], "timeoutSeconds": 1 }), "can only be used with \"run\""),
        (json!({ "run": "a", "schema": "s" }), "can only be used with \"json\""),
        (json!({ "files": [] }), "at least 1 element"),
        (json!({ "files": ["../a"] }), "matches nothing inside the workspace"),
        (json!({ "files": ["a", "!b"] }), "files.1: is an exclusion"),
        (json!({ "json": "/etc/a.json" }), "is not a path inside the workspace"),
        (json!({ "json": "a", "schema": "../s.json" }), "resolves outside the hank directory"),
        (json!({ "json": "a", "schema": "s.json" }), "schema \"s.json\" does not exist"),
    ] {
        assert_has(&project.errors(&checking(check)), expected);
    }
    let endless = json!({ "terminateOn": { "type": "commandSucceeds", "run": "c" } });
    assert_has(&project.errors(&hank(&[repeat(&[plain("a")], endless)])), "limit: Required");
}

#[test]
fn a_schema_is_compiled_at_once_and_reaches_for_nothing() {
    let project = Project::new();
    project.write("other.json", "{}");
    let sibling = format!("file://{}", project.path("other.json").display());
    for (schema, expected) in [
        ("{".into(), "is not valid JSON"),
        (json!({ "type": "strng" }).to_string(), "is not a valid JSON Schema"),
        (json!({ "$ref": "other.json" }).to_string(), "nothing is fetched"),
        (json!({ "$ref": "http://127.0.0.1:0/s.json" }).to_string(), "nothing is fetched"),
        (json!({ "$ref": sibling }).to_string(), "shape.json"),
    ] {
        assert_has(&project.write("shape.json", schema).errors(&with_schema()), expected);
    }
}

#[test]
fn a_schema_is_one_of_the_hanks_files_and_its_edit_keeps_the_conversation() {
    let project = Project::new();
    let draft = "\u{feff}{\"$schema\": \"http://json-schema.org/draft-07/schema#\"}\r\n";
    let before = project.write("shape.json", draft).load(&with_schema());
    let after = project.write("shape.json", r#"{"type": "array"}"#).load(&with_schema());

    assert!(before.own_files.contains(&project.path("shape.json")));
    let [before, after] = [&before, &after].map(|loaded| nth(loaded, 0).digests.clone());
    assert_ne!(before.definition, after.definition);
    assert_eq!((before.prompts, before.setup), (after.prompts, after.setup));
}

#[test]
fn fallbacks_leave_claude_code_for_good_and_skip_a_model_that_was_tried() {
    let project = Project::new();
    project.install("claude");
    let overrides = json!({ "fallbackModels": ["haiku", "sonnet", "ollama/x", "opus", "sonnet"] });
    let items = [plain("a"), codon("b", json!({ "fallbackModels": [] }))];
    let loaded = project.load(&changed(hank(&items), json!({ "overrides": overrides })));

    let harnesses: Vec<_> =
        nth(&loaded, 0).working_agent().fallbacks.iter().map(|next| next.harness).collect();
    assert_eq!(harnesses, [Claude, Builtin, Builtin]);
    assert!(nth(&loaded, 1).working_agent().fallbacks.is_empty());
    let listed: Vec<_> = loaded.summary.models.iter().map(|used| &used.written).collect();
    assert_eq!(listed, ["haiku", "sonnet", "ollama/x", "opus"]);
}

#[test]
fn a_fallback_needs_a_known_name_and_its_key() {
    let project = Project::new();
    let overrides = json!({ "overrides": { "fallbackModels": ["sonet"] } });
    let errors = project.errors(&changed(hank(&[plain("a"), plain("b")]), overrides));
    assert_eq!(errors.matches("overrides.fallbackModels.0: Invalid model 'sonet'").count(), 1);

    let keyless = one(json!({ "fallbackModels": ["google/gemini-2.5-flash"] }));
    assert_has(&project.errors(&keyless), "GEMINI_API_KEY");
}

#[test]
fn a_codons_quota_wait_outranks_every_layer() {
    let mut project = Project::new();
    let wait = |seconds: u32| json!({ "waitForQuotaSeconds": seconds });
    let items = hank(&[plain("a"), codon("b", wait(5)), codon("c", wait(0))]);
    let waits = |project: &Project, hank: &Value| {
        let loaded = project.load(hank);
        [0, 1, 2].map(|n| nth(&loaded, n).quota_wait.as_ref().map(Duration::as_secs))
    };
    assert_eq!(waits(&project, &items), [None, Some(5), None]);
    project.write("hankweave.json", wait(10).to_string());
    assert_eq!(waits(&project, &items), [Some(10), Some(5), None]);
    let items = changed(items, json!({ "overrides": wait(20) }));
    assert_eq!(waits(&project, &items), [Some(20), Some(5), None]);
    project.env.set("HANKWEAVE_RUNTIME_WAIT_FOR_QUOTA_SECONDS", "30");
    assert_eq!(waits(&project, &items), [Some(30), Some(5), None]);
}

#[test]
fn max_repairs_is_idle_only_with_nothing_to_check() {
    let is_idle = |outputs: Value| {
        let loaded = Project::new().load(&one(json!({"maxRepairs": 1, "outputFiles": outputs})));
        loaded.warnings.iter().any(|warning| warning.contains("maxRepairs has no effect"))
    };
    assert!(!is_idle(json!([{"copy": ["a"]}])));
    assert!(is_idle(json!([{"copy": ["a"], "optional": true}])) && is_idle(json!([])));
}
