//! The choice of harness, the self-test, and who gets which variables.

use super::*;
use crate::hank::harnesses::HarnessChoice;
use crate::hank::harnesses::HarnessKind::{self, Builtin, Claude};

fn harnesses(project: &Project, items: &[Value]) -> Vec<HarnessKind> {
    let loaded = project.load(&hank(items));
    loaded.plan.codons().map(|codon| codon.working_agent().harness).collect()
}

#[test]
fn auto_takes_claude_code_when_it_is_there_and_can_run_the_model() {
    let mut project = Project::new();
    let models = ["haiku", "pi/anthropic/claude-haiku-4-5", "ollama/x"];
    let items = models.map(|model| codon(model, json!({ "model": model })));
    assert_eq!(harnesses(&project, &items), [Builtin; 3]);
    assert!(project.load(&hank(&items)).summary.missing_harnesses.contains(&HarnessKind::Claude));

    project.install("claude");
    assert_eq!(harnesses(&project, &items), [Claude, Builtin, Builtin]);
    assert_eq!(
        project.load(&hank(&items)).programs[&HarnessKind::Claude].path,
        project.path("bin/claude")
    );

    project.access = Access::Offline;
    project.env.remove("ANTHROPIC_API_KEY");
    assert_eq!(harnesses(&project, &items), [Builtin; 3]);
}

#[test]
fn a_codon_outranks_the_file_a_flag_outranks_both_and_a_conversation_keeps_its_harness() {
    let mut project = Project::new();
    project.write("hankweave.json", r#"{"harness": "builtin"}"#).install("claude");
    let items =
        [plain("a"), codon("b", json!({ "harness": "claude" })), continuing("c", json!({}))];
    assert_eq!(harnesses(&project, &items), [Builtin, Claude, Claude]);
    let switched = hank(&[plain("a"), continuing("b", json!({ "harness": "claude" }))]);
    assert_has(&project.errors(&switched), "when harness differs from previous codon");

    project.flags.harness = Some(HarnessChoice::Named(HarnessKind::Builtin));
    assert_eq!(harnesses(&project, &items), [Builtin; 3]);
}

#[test]
fn asking_for_claude_code_where_it_cannot_run_is_refused() {
    let mut project = Project::new();
    assert_has(&project.errors(&one(json!({ "harness": "claude" }))), "not found on PATH");
    let local = one(json!({ "harness": "claude", "model": "ollama/x" }));
    assert_has(&project.errors(&local), "cannot run model 'ollama/x'");
    project.env.set("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE", project.path("absent"));
    assert_has(&project.errors(&one(json!({}))), "Claude CLI not found at specified path: /");
}

#[test]
fn claude_code_is_refused_where_managed_settings_turn_its_hooks_off() {
    for key in ["disableAllHooks", "allowManagedHooksOnly"] {
        let mut project = Project::new();
        project.install("claude");
        project.env.set("CLAUDE_CODE_MANAGED_SETTINGS_PATH", project.path("policy"));
        for (file, is_on) in [
            ("managed-settings.json", true),
            ("managed-settings.d/10.json", false),
            ("managed-settings.d/20.json", true),
        ] {
            let file = format!("policy/{file}");
            project.write(&file, json!({ key: is_on }).to_string());
            if is_on {
                let cause = format!("{key} in {}", project.path(&file).display());
                assert_has(&project.errors(&one(json!({}))), &cause);
            } else {
                assert_eq!(harnesses(&project, &[plain("a")]), [Claude]);
            }
        }
        project.flags.harness = Some(HarnessChoice::Named(HarnessKind::Builtin));
        assert_eq!(harnesses(&project, &[plain("a")]), [Builtin]);
    }
}

#[test]
fn a_key_counts_wherever_the_agent_would_get_it() {
    for on_claude in [false, true] {
        let mut project = Project::new();
        project.env.remove("ANTHROPIC_API_KEY");
        if on_claude {
            project.install("claude");
        }
        let hank = one(json!({}));
        assert_has(&project.errors(&hank), "No authentication found (set ANTHROPIC_API_KEY)");
        project.load(&one(json!({ "env": { "ANTHROPIC_API_KEY": "made-up" } })));
        for name in ["HANKWEAVE_ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"] {
            project.env.set(name, "made-up");
            project.load(&hank);
            project.env.remove(name);
        }
    }
}

#[test]
fn each_process_gets_its_own_variables() {
    let mut project = Project::new();
    project.install("claude");
    project.flags.anthropic_base_url = Some("http://127.0.0.1:0".into());
    let names = ["PLAIN", "GONE", "HTTPS_PROXY", "HANKWEAVE_SENTINEL_K", "HANKWEAVE_RUNTIME_TOKEN"];
    for name in names.into_iter().chain(["HANKWEAVE_OVER", "HANKWEAVE_OWN", "HANKWEAVE_NEEDED"]) {
        project.env.set(name, "outer");
    }
    project.env.set("HANKWEAVE_GONE", "unset");
    let own = json!({ "OWN": "codon" });
    let items = [
        codon("a", json!({ "env": own })),
        codon("b", json!({ "env": own, "harness": "builtin" })),
    ];
    let loaded =
        project.load(&json!({ "requirements": { "env": ["NEEDED", "OWN"] }, "hank": items }));

    let seen = |env: &Environment| {
        assert_eq!(env.get("OWN"), Some("codon"));
        let all = names.into_iter().chain(["OVER", "NEEDED"]);
        all.filter(|name| env.get(name).is_some()).collect::<Vec<_>>()
    };
    let (claude, builtin) = (nth(&loaded, 0), nth(&loaded, 1));
    assert_eq!(seen(&claude.working_agent().env), ["HTTPS_PROXY", "OVER", "NEEDED"]);
    assert_eq!(seen(&builtin.working_agent().env), ["PLAIN", "HTTPS_PROXY", "OVER", "NEEDED"]);
    assert_eq!(seen(&claude.command_env), ["PLAIN", "HTTPS_PROXY", "NEEDED"]);
    assert_eq!(claude.working_agent().env.get("ANTHROPIC_BASE_URL"), Some("http://127.0.0.1:0"));
    assert_eq!((&loaded.stripped[..], loaded.env.get("GONE")), (&["GONE".to_owned()][..], None));
}

#[test]
fn claude_code_on_bedrock_keeps_the_runtimes_aws_account() {
    let mut project = Project::new();
    project.install("claude");
    project.env.set("AWS_PROFILE", "models");
    let env = json!({ "AWS_PROFILE": "deploy", "AWS_ACCESS_KEY_ID": "made-up" });
    let model = "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0";
    let loaded = project.load(&one(json!({ "model": model, "env": env })));
    let names = ["CLAUDE_CODE_USE_BEDROCK", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_REGION"];
    let values = names.map(|name| nth(&loaded, 0).working_agent().env.get(name));
    assert_eq!(values, [Some("1"), Some("models"), None, Some("us-east-1")]);
}

#[test]
fn a_variable_that_only_begins_like_one_of_ours_is_the_users() {
    let mut project = Project::new();
    for name in ["ITERATION", "ITERATIONS", "ITEM", "ITEMS", "PARAM_A", "TELEMETRY_DEBUG"] {
        project.env.set(format!("HANKWEAVE_{name}"), "0");
    }
    let passed = project.load(&one(json!({}))).plan.variables.possible_inputs;
    assert_eq!(Vec::from_iter(passed.into_keys()), ["ITEMS", "ITERATIONS"]);
}
