use std::fs;

use serde_json::{Value, json};

use super::*;
use crate::hank::config::{Flags, Machine, Queue};
use crate::hank::harnesses::{HarnessChoice, HarnessKind};
use crate::hank::plan::{self, Access, Inputs};

struct Project {
    folder: tempfile::TempDir,
    flags: Flags,
}

impl Project {
    fn new(hank: Value) -> Self {
        let flags =
            Flags { harness: Some(HarnessChoice::Named(HarnessKind::Builtin)), ..Flags::default() };
        let project = Self { folder: tempfile::tempdir().unwrap(), flags };
        project.write("hank.json", &hank.to_string());
        project.write("prompt.md", "One.\nTwo.");
        project
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn load(&self) -> Loaded {
        let env = [("ANTHROPIC_API_KEY", "made-up"), ("HANKWEAVE_TELEMETRY", "0")];
        let inputs = Inputs {
            hank: Path::new("hank.json"),
            machine: Machine {
                cwd: self.folder.path(),
                env: &env.into_iter().collect(),
                settings_files: &Default::default(),
            },
            flags: &self.flags,
            access: Access::Live,
        };
        plan::load(inputs).unwrap()
    }

    fn budget(&self) -> String {
        budget::block(&self.load()).unwrap()
    }
}

fn codon(id: &str, more: Value) -> Value {
    let mut codon = json!({"id": id, "name": id.to_uppercase(), "model": "haiku",
                           "continuationMode": "fresh", "promptFile": "prompt.md"});
    codon.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    codon
}

fn repeated(id: &str, budget: Value, codons: &[Value]) -> Value {
    json!({"type": "loop", "id": id, "name": "Again", "budget": budget, "codons": codons,
           "terminateOn": {"type": "iterationLimit", "limit": 3}})
}

fn run(command: &str) -> Value {
    json!({"type": "command", "command": {"run": command}})
}

#[test]
fn a_valid_hank_is_shown_whole() {
    let project = Project::new(json!({
        "meta": {"name": "Demo", "version": "1.0.0"},
        "globalSystemPromptText": "Be brief.",
        "overrides": {"budget": {"maxDollars": 10, "maxTimeSeconds": 600}},
        "hank": [
            codon("prep", json!({"checkpointedFiles": ["*.md"],
                                 "budget": {"maxDollars": 1, "maxTimeSeconds": 60}})),
            repeated("refine", json!({"maxDollars": 5}), &[
                codon("draft", json!({"model": "sonnet", "onFailure": "ignore"})),
                codon("check", json!({"model": "sonnet", "onFailure": "ignore",
                                      "continuationMode": "continue-previous"})),
            ]),
            codon("ship", json!({"rigSetup": [run("make"), run("make test")],
                                 "env": {"API_KEY": "0123456789abcdefwxyz"}})),
        ],
    }));
    let mut loaded = project.load();
    loaded.warnings = vec!["Look\nout".into()];
    assert_eq!(
        valid(&loaded, Access::Live, &loaded.hank_path, project.folder.path(), 80),
        include_str!("valid.txt").trim_end()
    );
}

#[test]
fn a_last_loop_has_no_left_margin_and_no_rig_is_hidden() {
    let inner = codon("a", json!({"rigSetup": [run(&"x".repeat(99)), run("b\nc")]}));
    let project = Project::new(json!({"hank": [repeated("l", json!({}), &[inner])]}));
    let rule = layout::rule(60);
    let expected = format!(
        "\
└─ [1] LOOP: l (Again) × 3 iterations
  ╭{rule}
  │
  └─ [1.1] a (A)
        model: haiku │ mode: fresh
        prompts: 1 (2 lines)
        rigs: cmd: xxxxxxxxxxxxxxxxxx...
              cmd: b c
  │
  ╰{rule}"
    );
    assert_eq!(tree::items(&project.load(), 40), expected);
}

#[test]
fn steps_of_one_id_in_two_branches_are_each_shown_as_they_are() {
    let first = codon("build", json!({"env": {"BASH_ENV": "./hook"}}));
    let second = json!({"id": "build", "model": "haiku", "promptText": "Build."});
    let step = json!({"type": "parallel", "id": "both", "branches": {"a": [first], "b": [second]}});
    let loaded = Project::new(json!({"hank": [step]})).load();
    let shown = valid(&loaded, Access::Live, &loaded.hank_path, Path::new("/"), 120);
    for text in ["- BASH_ENV: ./hook", "prompts: 1 (2 lines)", "prompt: inline (1 lines)"] {
        assert_eq!(shown.matches(text).count(), 1, "{text} in {shown}");
    }
}

#[test]
fn the_store_is_a_destination_if_branches_go_there() {
    let work = codon("a", json!({}));
    let each = json!({"type": "forEach", "id": "each", "items": {"values": [1]}, "codons": [work]});
    for (step, is_sent) in [(each, true), (work, false)] {
        let mut project = Project::new(json!({"hank": [step]}));
        let worker_timeout = std::time::Duration::from_secs(60);
        project.flags.queue =
            Some(Queue { name: "q".into(), store: "s3://b/p".into(), worker_timeout });
        assert_eq!(
            destinations::block(&project.load(), Access::Live).contains("s3://b/p"),
            is_sent
        );
    }
}

#[test]
fn shares_and_caps_are_shown_as_each_codon_would_get_them() {
    let shares = json!({"a": 0.5, "b": 0.2, "l": 0.1});
    let project = Project::new(json!({
        "overrides": {"budget": {"maxDollars": 10, "allocation": "proportional", "shares": shares}},
        "hank": [
            codon("a", json!({"budget": {"maxOutputTokens": 9, "onExceeded": "fail"}})),
            codon("b", json!({"budget": {"maxDollars": 0.005}})),
            codon("c", json!({})),
            repeated("l", json!({"maxDollars": 4, "maxTimeSeconds": 30}), &[codon("d", json!({}))]),
        ],
    }));
    let budget = project.budget();
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        budget.lines().skip(7).map(words).collect::<Vec<_>>(),
        [
            "a Claude Ha… $5.00 (50% of $10.00) — 9 (output cap) ⚠ fails run",
            "b Claude Ha… $0.0050 (codon cap, share was $2.00) — — incomplete",
            "c Claude Ha… $2.00 (uniform) — — incomplete",
            "l $1.00 (loop, capped by hank) 30s (loop) —",
            "└─ d Claude Ha… ≤ $1.00 (shared pool) ≤ loop time — incomplete",
        ]
    );
}

#[test]
fn a_ceiling_is_shown_and_credited_to_whoever_set_it() {
    let mut plain = Project::new(json!({"hank": [codon("a", json!({}))]}));
    assert_eq!(budget::block(&plain.load()), None);
    plain.flags.max_cost = Some(2.0);
    assert!(plain.budget().contains("Global ceiling:  $2.00 (runtime/cli)"));

    let hank =
        json!({"overrides": {"budget": {"maxDollars": 10}}, "hank": [codon("a", json!({}))]});
    let mut project = Project::new(hank);
    project.write("hankweave.json", r#"{"budget": {"maxDollars": 3}}"#);
    assert!(project.budget().contains("$3.00 (hankweave.json, hank wanted $10.00)"));
    project.flags.max_cost = Some(20.0);
    assert!(project.budget().contains("$20.00 (--max-cost, hank wanted $10.00)"));
}

#[test]
fn a_start_says_what_is_missing_without_claude_code() {
    let mut project = Project::new(json!({"hank": [codon("a", json!({}))]}));
    assert!(!startup(&project.load(), Access::Live, 80).contains("Claude Code"));
    project.flags = Flags { model: Some("opus".into()), ..Flags::default() };
    let shown = startup(&project.load(), Access::Live, 80);
    assert!(shown.starts_with("> Using global model override: opus (applies to all codons)\n"));
    assert!(shown.contains("WebSearch") && shown.contains("npm install"), "{shown}");
}

#[test]
fn boxes_stay_square_around_wide_text_and_survive_any_width() {
    let meta = json!({"name": "日本語\u{1b}[2J", "version": "1"});
    let loaded = Project::new(json!({"meta": meta, "hank": [codon("é", json!({}))]})).load();
    assert!(tree::title(&loaded, 50).lines().all(|line| columns(line) == 50));
    for width in 0..12 {
        assert!(
            !(banner(width)
                + &valid(&loaded, Access::Live, &loaded.hank_path, Path::new("/"), width))
                .contains('\u{1b}')
        );
    }
}
