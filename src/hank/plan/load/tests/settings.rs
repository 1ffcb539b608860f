//! The five layers.

use std::time::Duration;

use super::*;
use crate::hank::config::{Ceiling, Layer, Settings};
use crate::hank::harnesses::HarnessKind;

fn settings(project: &Project) -> Result<Settings, String> {
    let (cwd, env) = (project.dir.path(), &project.env);
    Settings::load(Machine { cwd, env, settings_files: &Default::default() }, &project.flags)
        .map_err(|e| e.to_string())
}

#[test]
fn each_layer_outranks_the_one_below() {
    let mut project = Project::new();
    let idle = |project: &Project, overrides: Value| {
        nth(&project.load(&with_root(json!({ "overrides": overrides }))), 0)
            .working_agent()
            .idle_timeout_on(HarnessKind::Builtin)
            .as_secs()
    };
    assert_eq!(idle(&project, json!({})), 120);
    project.write("hankweave.json", "\u{feff}{\"$schema\": \"x\",\r\n\"shimIdleTimeout\": 1}");
    assert_eq!(idle(&project, json!({})), 1);
    let overrides = json!({ "shimIdleTimeout": 2 });
    assert_eq!(idle(&project, overrides.clone()), 2);
    project.env.set("HANKWEAVE_RUNTIME_SHIM_IDLE_TIMEOUT", "3");
    assert_eq!(idle(&project, overrides.clone()), 3);
    project.flags.shim_idle_timeout = Some(4);
    assert_eq!(idle(&project, overrides), 4);
    let own = project.load(&one(json!({ "shimIdleTimeout": 5 })));
    assert_eq!(nth(&own, 0).working_agent().idle_timeout.unwrap().as_secs(), 5);
}

#[test]
fn a_ceiling_is_the_lower_of_file_and_hank_until_a_flag_replaces_it() {
    let mut project = Project::new();
    project.write("hankweave.json", r#"{"budget": {"maxDollars": 2, "maxTimeSeconds": 90}}"#);
    let hank =
        with_root(json!({ "overrides": { "budget": { "maxDollars": 5, "maxTimeSeconds": 60 } } }));
    let ceiling = |value, layer, hank_value| Some(Ceiling { value, layer, hank_value });
    let loaded = project.load(&hank);
    assert_eq!(loaded.settings.max_dollars, ceiling(2.0, Layer::File, Some(5.0)));
    assert_eq!(loaded.settings.max_seconds, ceiling(60.0, Layer::Hank, None));
    assert_eq!(loaded.plan.budget.time, Some(Duration::from_secs(60)));

    project.flags.max_cost = Some(9.0);
    let loaded = project.load(&hank);
    assert_eq!(loaded.settings.max_dollars, ceiling(9.0, Layer::Flag, Some(5.0)));
    assert_eq!(loaded.plan.budget.dollars, Some(9.0));
}

#[test]
fn variables_reach_nested_keys_lists_and_paths() {
    let mut project = Project::new();
    assert_eq!(
        settings(&project).unwrap().managed_root,
        Some(project.path("home/.hankweave-executions"))
    );
    for (name, value) in [
        ("SHOW_COSTS", "FALSE"),
        ("SENTINEL_ENABLE_PERSISTENCE", "0"),
        ("BUDGET_MAX_DOLLARS", "1.5"),
        ("ALLOWED_ORIGINS", "http://a.test, http://b.test"),
        ("EXECUTION_BASE_DIR", "~/runs"),
        ("OUTPUT_DIRECTORY", "./x/../out"),
        ("HARNESS", "builtin"),
        ("PORT", ""),
    ] {
        project.env.set(format!("HANKWEAVE_RUNTIME_{name}"), value);
    }
    let settings = settings(&project).unwrap();
    assert!(
        !settings.show_costs && !settings.sentinel.enable_persistence && settings.port.is_none()
    );
    assert_eq!(settings.max_dollars.map(|ceiling| ceiling.value), Some(1.5));
    assert_eq!(settings.allowed_origins, ["http://a.test", "http://b.test"]);
    assert_eq!(settings.managed_root, Some(project.path("home/runs")));
    assert_eq!(settings.output_directory, Some(project.path("out")));
}

#[test]
fn bad_variables_are_refused_by_name() {
    for (name, value, expected) in [
        ("PORT", "abc", "Invalid number value for port: \"abc\""),
        ("PORT", "70000", "HANKWEAVE_RUNTIME_PORT: Number must be less than or equal to 65535"),
        ("AUTOSTRT", "1", "did you mean HANKWEAVE_RUNTIME_AUTOSTART?"),
        ("AUTOSTART", "maybe", "Invalid boolean value for autostart"),
        ("ANTHROPIC_BASE_URL", "localhost:1", "anthropicBaseUrl: Invalid url"),
        ("HOST", "0.0.0.0", "listening on 0.0.0.0 needs a token"),
        ("HOST", "my-box", "is not an IP address"),
    ] {
        let mut project = Project::new();
        project.env.set(format!("HANKWEAVE_RUNTIME_{name}"), value);
        assert_has(&settings(&project).unwrap_err(), expected);
    }
}

#[test]
fn a_global_model_replaces_missing_and_unknown_ones_and_is_blamed_once() {
    let mut project = Project::new();
    let hank = hank(&[codon("a", json!({ "model": "-" })), codon("b", json!({ "model": "?" }))]);
    project.flags.model = Some("haiku".into());
    assert_eq!(nth(&project.load(&hank), 1).working_agent().model.id, "claude-haiku-4-5");
    project.flags.model = Some("haikuu".into());
    assert_eq!(project.errors(&hank).matches("Invalid model 'haikuu'").count(), 1);
}

#[test]
fn a_global_model_that_only_a_later_codon_cannot_use_is_refused() {
    let mut project = Project::new();
    project.flags.model = Some("haiku".into());
    let broken = codon("b", json!({ "env": { "ANTHROPIC_BASE_URL": "no url" } }));
    assert_has(&project.errors(&hank(&[plain("a"), broken])), "Invalid model 'haiku'");
}

#[test]
fn the_file_adds_providers_and_can_refuse_unpriced_models() {
    let project = Project::new();
    let lab = json!({ "api": "openai-chat", "baseUrl": "http://127.0.0.1:0/v1", "headers": { "User-Agent": null } });
    let file = json!({ "providers": { "lab": lab }, "budget": { "unpricedModels": "refuse" } });
    project.write("hankweave.json", file.to_string());
    let loaded = project.load(&one(json!({ "model": "lab/m" })));
    assert_eq!(nth(&loaded, 0).working_agent().model.provider.base_url, "http://127.0.0.1:0/v1");

    let capped = one(json!({ "model": "lab/m", "budget": { "maxDollars": 1 } }));
    assert_has(&project.errors(&capped), "Budget policy unpricedModels: \"refuse\"");
    let priced = json!({ "models": [{ "id": "lab/m", "cost": { "input": 1, "output": 2 } }] });
    assert_eq!(project.load(&changed(capped, priced)).warnings, [""; 0]);
}

#[test]
fn openwolfs_budgets_reach_the_harnesses_of_those_names() {
    let project = Project::new();
    let budgets = json!({ "codex": 1, "gemini": 2, "opencode": 3, "cursor": 4 });
    let file = json!({ "openwolf": { "context": { "budgets": budgets } } });
    let loaded = project.write("hankweave.json", file.to_string()).load(&one(json!({})));
    let taken = &nth(&loaded, 0).context.as_ref().unwrap().digest_tokens_by_harness;
    let taken: Vec<_> =
        taken.iter().map(|(harness, tokens)| format!("{harness} {tokens}")).collect();
    assert_eq!(taken, ["codex 1", "acp:gemini 2", "acp:opencode 3"]);
    assert_eq!(loaded.warnings.concat().matches("no such harness").count(), 1);
}
