use std::sync::Arc;

use serde_json::{Value, json};

use super::sample::compiled;
use super::{Destination, Format, Reports, Watch};

const KEY: [(&str, &str); 1] = [("ANTHROPIC_API_KEY", "made-up")];

fn watch(changes: Value) -> Arc<Watch> {
    let (sentinel, findings) = compiled(changes, &KEY);
    assert_eq!(findings, []);
    sentinel.watch.unwrap()
}

fn on(event_type: &str, operator: &str, path: &str, value: Value) -> Value {
    let conditions = [json!({"operator": operator, "path": path, "value": value})];
    json!({"trigger": {"type": "event", "on": [event_type], "conditions": conditions}})
}

fn sequence(on: &str, step: Value) -> Value {
    json!({"trigger": {"type": "sequence", "interestFilter": {"on": [on]}, "pattern": [step]}})
}

fn required(mut changes: Value) -> Value {
    changes["settings"]["failCodonIfNotLoaded"] = true.into();
    changes
}

#[track_caller]
fn assert_finds(changes: &Value, is_error: bool, path: &str, part: &str) {
    let (sentinel, findings) = compiled(changes.clone(), &KEY);
    let [finding] = &findings[..] else { panic!("{changes}: {findings:?}") };
    assert_eq!((finding.is_error, finding.path.as_str()), (is_error, path), "{changes}");
    assert!(finding.message.contains(part), "{finding:?}");
    assert!(sentinel.watch.unwrap_err().to_string().contains(part), "{changes}");
}

#[test]
fn a_wrong_shape_is_an_error_at_its_path() {
    let listed = json!({"output": "enum", "enumValues": ["a"]});
    let chat = json!({"trimmingStrategy": {"type": "maxTurns", "maxTurns": 1}});
    let step =
        json!({"type": "info", "conditions": [{"operator": "equals", "path": "x", "value": 1}]});
    for (changes, path, part) in [
        (json!({"userPromptText": ""}), "", "at least one of `userPromptFile` or `userPromptText`"),
        (json!({"userPromptFile": ["missing.md"]}), "userPromptFile", "does not exist"),
        (json!({"conversational": chat}), "conversational", "sentinels require a system prompt"),
        (
            json!({"structuredOutput": listed, "joinString": ","}),
            "joinString",
            "only valid for text",
        ),
        (
            json!({"structuredOutput": listed, "output": {"format": "jsonl"}}),
            "output.format",
            "output.format is ignored when structuredOutput is configured",
        ),
        (
            json!({"structuredOutput": {"output": "object"}}),
            "structuredOutput",
            "Must provide exactly one of: schemaStr, schemaFile",
        ),
        (
            on("tool.results", "equals", "isError", json!(true)),
            "trigger.on.0",
            "Invalid event type \"tool.results\". Did you mean \"tool.result\"?",
        ),
        (
            on("tool.result", "equals", "data.isError", json!(true)),
            "trigger.conditions.0.path",
            "Path \"data.isError\" is not valid for any of the specified event types",
        ),
        (
            sequence("info", step),
            "trigger.pattern.0.conditions.0.path",
            "Invalid path \"x\" for event type \"info\"",
        ),
        (on("info", "in", "message", json!([])), "trigger.conditions.0.value", "a non-empty list"),
        (on("info", "lessThan", "message", json!("1")), "trigger.conditions.0.value", "a number"),
    ] {
        assert_finds(&changes, true, path, part);
    }
}

#[test]
fn a_broken_script_or_output_path_stops_the_hank_only_if_the_sentinel_is_required() {
    let zod = |code| json!({"output": "object", "schemaStr": code});
    let escapes = "Output path escapes allowed directories";
    for (changes, path, part) in [
        (json!({"systemPromptText": "<% if ( %>"}), "systemPromptText", "Invalid template: Syntax"),
        (json!({"structuredOutput": zod("z.nope()")}), "structuredOutput.schemaStr", "z.nope()"),
        (
            on("info", "matches", "message", json!("(")),
            "trigger.conditions.0.value",
            "Invalid regular",
        ),
        (json!({"output": {"file": "a/../../.hankweave/state.json"}}), "output.file", escapes),
        (json!({"output": {"file": "./read_only_data_source/a.md"}}), "output.file", escapes),
        (json!({"output": {"lastValueFile": "notes/"}}), "output.lastValueFile", "a file name"),
        (
            json!({"structuredOutput": zod("z.string()"), "settings": {"outputPaths": {"logFile": "a.md"}}}),
            "settings.outputPaths.logFile",
            "must end in .ndjson or .jsonl",
        ),
    ] {
        assert_finds(&changes, false, path, part);
        assert_finds(&required(changes), true, path, part);
    }
}

#[test]
fn an_unknown_model_or_a_missing_key_is_only_a_warning() {
    for (model, part) in [
        ("no-such-model", "not found in registry"),
        ("google/gemini-2.5-flash", "is not configured (missing API key?)"),
    ] {
        assert_finds(&json!({"model": model}), false, "model", part);
        assert_finds(&required(json!({"model": model})), false, "model", part);
    }
}

#[test]
fn all_problems_are_found_at_once() {
    let changes =
        json!({"model": "no-such-model", "userPromptText": "<%", "output": {"file": ".."}});
    let paths: Vec<_> = compiled(changes, &KEY).1.into_iter().map(|finding| finding.path).collect();
    assert_eq!(paths, ["model", "userPromptText", "output.file"]);
}

#[test]
fn a_step_that_its_filter_hides_is_pointed_out() {
    let (sentinel, findings) = compiled(sequence("info", json!({"type": "error"})), &KEY);
    assert!(sentinel.watch.is_ok());
    assert!(findings[0].message.contains("never matches") && !findings[0].is_error);
}

#[test]
fn paths_may_enter_objects_maps_and_lists() {
    for (event_type, path) in [
        ("codon.completed", "exitStatus"),
        ("codon.completed", "exitStatus.type"),
        ("assistant.action", "toolInput.command"),
        ("assistant.action", "content.length"),
        ("archive.completed", "archivedPaths.0"),
        ("file.updated", "content"),
        ("*", "anything.at.all"),
    ] {
        let watch = watch(on(event_type, "equals", path, json!(null)));
        assert_eq!(watch.trigger.steps[0].conditions[0].path.join("."), path);
    }
}

#[test]
fn the_sentinels_own_key_wins_unless_it_is_empty() {
    for (own, used) in [("own", "own"), ("", "made-up")] {
        let env = [KEY[0], ("HANKWEAVE_SENTINEL_ANTHROPIC_API_KEY", own)];
        let watch = compiled(json!({}), &env).0.watch.unwrap();
        assert_eq!(watch.key_env.get("ANTHROPIC_API_KEY"), Some(used));
    }
}

#[test]
fn a_prompt_is_its_files_and_then_its_text() {
    let watch = watch(json!({"$schema": "x", "userPromptFile": ["a", "b"], "userPromptText": "c"}));
    assert_eq!(watch.user_prompt.render(r#"{"codon": {}, "world": {}}"#).unwrap(), "a\n\nb\n\nc");
}

#[test]
fn the_entrys_settings_win_key_by_key() {
    let watch = watch(json!({
        "output": {"file": "own.md", "lastValueFile": "last.md"},
        "reportToWebsocket": {"outputs": false, "errors": false},
        "settings": {
            "outputPaths": {"logFile": "/a/../b/é x.md"},
            "reportToWebsocket": {"errors": true, "triggers": false},
        },
    }));
    assert_eq!(watch.log, Some(Destination::Workspace("b/é x.md".into())));
    assert_eq!(watch.last_value, Some(Destination::Managed("last.md".into())));
    let reports = Reports { lifecycle: true, triggers: false, outputs: false, errors: true };
    assert_eq!(watch.reports, reports);
}

#[test]
fn the_separator_decodes_four_escapes() {
    for (written, meant) in [("", "\n---\n"), (r"\n\t\r|\\n\x", "\n\t\r|\\n\\x")] {
        let format = &watch(json!({"joinString": written})).format;
        assert!(matches!(format, Format::Text { separator } if separator == meant), "{format:?}");
    }
}

#[test]
fn only_a_plain_immediate_sentinel_has_a_failure_limit_unasked() {
    let count = json!({"strategy": "count", "threshold": 2});
    let limit = json!({"maxConsecutiveFailures": 5});
    let chat = |go_on: Option<bool>, handling: &Value| {
        let trimming = json!({"type": "maxTurns", "maxTurns": 1});
        let chat = json!({"trimmingStrategy": trimming, "continueOnError": go_on});
        json!({"systemPromptText": "s", "conversational": chat, "errorHandling": handling})
    };
    for (changes, expected) in [
        (json!({}), Some(3)),
        (json!({"execution": count}), None),
        (json!({"execution": count, "errorHandling": limit}), Some(5)),
        (chat(None, &json!({})), None),
        (chat(Some(false), &json!({})), Some(3)),
        (chat(Some(true), &limit), None),
    ] {
        assert_eq!(watch(changes.clone()).failure_limit, expected, "{changes}");
    }
}

#[test]
fn a_list_is_asked_for_inside_an_object_that_keeps_its_definitions() {
    let schema = r##"{"$defs": {"n": {"type": "number"}}, "$ref": "#/$defs/n"}"##;
    let structured = json!({"output": "array", "schemaStr": schema, "schemaName": "Sizes"});
    let watch = watch(json!({"structuredOutput": structured}));
    let Format::Structured(shape) = &watch.format else { panic!() };
    assert_eq!(shape.request["title"], "Sizes");
    let request = jsonschema::validator_for(&shape.request).unwrap();
    assert!(request.is_valid(&json!({"elements": [1]})));
    assert!(!request.is_valid(&json!({"elements": ["1"]})));
    assert_eq!(shape.read(json!({"elements": [1, 2]})), Ok(json!([1, 2])));
    assert_eq!(shape.read(json!([1])), Ok(json!([1])));
    assert!(shape.read(json!({"elements": ["1"]})).is_err());
}
