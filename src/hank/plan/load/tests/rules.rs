//! Each error and warning, by the words that scripts look for.

use std::os::unix::fs::symlink;

use super::*;

fn budgeted(budget: Value, items: &[Value]) -> Value {
    json!({ "overrides": { "budget": budget }, "hank": items })
}

fn divided(shares: Value, items: &[Value]) -> Value {
    budgeted(json!({ "maxDollars": 10, "allocation": "proportional", "shares": shares }), items)
}

fn watched(configs: &[Value]) -> Value {
    let entries: Vec<_> =
        configs.iter().map(|config| json!({ "sentinelConfig": config })).collect();
    one(json!({ "sentinels": entries }))
}

fn prompted(file: &str) -> Value {
    one(json!({ "promptFile": file, "promptText": "-" }))
}

/// Each hank has one fault, and must give that error and no other.
fn assert_errors(project: &Project, cases: &[(Value, &str)]) {
    let errors = cases.iter().map(|(hank, expected)| (project.errors(hank), expected));
    let wrong: Vec<_> = errors
        .filter(|(text, expected)| {
            !text.contains(*expected) || text.matches("error: ").count() != 1
        })
        .map(|(text, expected)| format!("expected only: {expected}\n{text}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

#[test]
#[rustfmt::skip]
fn faults_of_shape_are_named_once() {
    assert_errors(&Project::new(), &[
        (json!([]), "Configuration: Expected object, received array"),
        (json!({}), "hank: Required"),
        (hank(&[]), "At least one codon required"),
        (hank(&[json!(5)]), "Codon \"unnamed\" (index 0): Expected object, received number"),
        (with_root(json!({"recommendations": {}})), "Unrecognized field(s) at hank root: recommendations."),
        (with_root(json!({"meta": {"name": 5, "version": "1"}})), "meta.name: Expected string"),
        (with_root(json!({"requirements": {"tools": ["a b"]}})), "requirements.tools.0: \"a b\" is not a name"),
        (with_root(json!({"models": [{"id": "nowhere/x"}]})), "models.0: "),
        (one(json!({"name": ""})), "name: cannot be empty"),
        (one(json!({"model": "-"})), "Codon \"A\" (a) - model: Required"),
        (one(json!({"model": 4})), "model: Expected string, received number"),
        (one(json!({"model": "haikuu"})), "Invalid model 'haikuu': "),
        (one(json!({"description": null})), "description: Expected string, received null"),
        (one(json!({"budget": null})), "budget: Expected object, received null"),
        (one(json!({"promptText": 5})), "promptText: Expected string, received number"),
        (one(json!({"promptText": ""})), "Either promptFile or promptText must be provided"),
        (one(json!({"promptText": "-", "promptFile": []})), "Either promptFile or promptText"),
        (one(json!({"promptText": "-", "promptFile": [3]})), "promptFile.0: Expected string"),
        (one(json!({"trackedFiles": []})), "Unknown field \"trackedFiles\". Did you mean \"checkpointedFiles\"?"),
        (one(json!({"colour": 1})), "Unrecognized field \"colour\". Valid fields are: type, id, name"),
        (one(json!({"autoDream": true})), "move it into \"context\""),
        (one(watched_by(json!({"id": "Notes"}))), "ID must contain only lowercase letters"),
        (one(watched_by(json!({"llmParams": {"temperature": 2.5}}))), "less than or equal to 2"),
        (one(watched_by(json!({"execution": {"strategy": "count", "threshold": 0}}))), "greater than or equal to 1"),
        (one(json!({"continuationMode": "frsh"})), "did you mean \"fresh\"?"),
        (one(json!({"shimIdleTimeout": 1801})), "Number must be less than or equal to 1800"),
        (one(json!({"maxExtensions": 1e30})), "maxExtensions: Number must be less than"),
        (one(json!({"budget": {"maxDollars": 0}})), "budget.maxDollars: Number must be greater than 0"),
        (one(json!({"budget": {"maxDollars": "5"}})), "remove the quotes"),
        (one(json!({"retryConfig": {}})), "retryConfig can only be used when onFailure is 'retry'"),
        (one(json!({"retryConfig": {}, "onFailure": "retyr"})), "did you mean \"retry\"?"),
        (one(json!({"env": {"A=B": "c"}})), "is not a valid environment variable"),
        (one(json!({"archiveOnSuccess": ["a/../b"]})), "Archive paths must be relative"),
        (one(json!({"checkpointedFiles": ["[z-a]"]})), "checkpointedFiles.0: Invalid glob"),
        (one(json!({"outputFiles": [{"copy": []}]})), "outputFiles.0.copy: Array must contain at least 1"),
        (one(json!({"rigSetup": [{"type": "cpy"}]})), "rigSetup.0.type: Invalid enum value"),
        (one(json!({"rigSetup": [{"type": "copy", "copy": {"from": "x"}}]})), "rigSetup.0.copy.to: Required"),
        (hank(&[repeat(&[codon("a", json!({"autoCompact": 1}))], json!({}))]),
            "Loop \"L\" (l) -> Codon \"A\" (a) - autoCompact: Expected boolean"),
        (hank(&[repeat(&[plain("a")], json!({"terminateOn": {"type": "iterationLimit"}}))]),
            "Loop \"L\" (l) - terminateOn.limit: Required"),
    ]);
}

#[test]
#[rustfmt::skip]
fn broken_rules_are_named_once() {
    let project = Project::new();
    project.write("p.md", "Work.");
    let until_full = json!({"terminateOn": {"type": "contextExceeded"}});
    let exhausting = codon("a", json!({"exhaustWithPrompt": "More."}));
    let next = continuing("b", json!({}));
    assert_errors(&project, &[
        (one(json!({"appendSystemPromptFile": "p.md", "appendSystemPromptText": "x"})),
            "Cannot specify both appendSystemPromptFile and appendSystemPromptText"),
        (with_root(json!({"globalSystemPromptFile": "p.md", "globalSystemPromptText": "x"})),
            "Cannot specify both globalSystemPromptFile and globalSystemPromptText"),
        (with_root(json!({"requirements": {"env": ["A", " B "]}})), "Missing required environment variables: A, B"),
        (with_root(json!({"requirements": {"tools": ["a", "b"]}})), "Missing required tools on PATH: a, b"),
        (budgeted(json!({"shares": {"a": 1}}), &[plain("a")]), "budget.shares requires allocation mode"),
        (budgeted(json!({"allocation": "proportional"}), &[plain("a")]), "Proportional allocation requires budget.maxDollars"),
        (divided(json!({"a": 0.6, "b": 0.6}), &[plain("a"), plain("b")]), "must sum to at most 1.0"),
        (divided(json!({"x": 0.5}), &[plain("a")]), "budget.shares references unknown child IDs: x"),
        (divided(json!({"a": 0}), &[plain("a")]), "shares.a: Number must be greater than 0"),
        (hank(&[plain("a"), plain("a")]), "Codon 2 (a): Duplicate codon ID \"a\""),
        (hank(&[repeat(&[plain("a"), plain("a")], json!({}))]), "Loop 'l' > Codon 2 (a): Duplicate codon ID \"a\" within loop"),
        (hank(&[plain("l"), repeat(&[plain("a")], json!({}))]), "Loop 2 (l): Duplicate loop ID \"l\""),
        (hank(&[plain("a#1"), repeat(&[plain("a")], json!({}))]), "Duplicate codon ID \"a#1\""),
        (hank(&[repeat(&[plain("a")], until_full.clone())]), "cannot contain codons with continuationMode \"fresh\""),
        (hank(&[plain("a"), continuing("b", json!({"model": "sonnet"}))]), "when model differs from previous codon"),
        (hank(&[repeat(&[continuing("a", json!({}))], until_full), next.clone()]), "\"continue-previous\" after a loop"),
        (hank(&[repeat(std::slice::from_ref(&exhausting), json!({})), next.clone()]), "\"continue-previous\" after a loop"),
        (hank(&[exhausting, next]), "\"continue-previous\" after a codon"),
        (running("  "), "Codon 1 (a), rig setup item 1: Empty command"),
        (copying("p.md", "/x"), "Invalid target path \"/x\": it is absolute"),
        (copying("p.md", "a/.."), "it is the workspace itself"),
        (copying("p.md", "a/../../x"), "it leaves the workspace"),
        (copying("p.md", "./read_only_data_source/x"), "belong to the runtime"),
        (copying("p.md", "x/.git/hooks"), "a .git or .hankweave component"),
    ]);
}

#[test]
#[rustfmt::skip]
fn bad_references_are_named_once() {
    let project = Project::new();
    project.write("prompts/plan.md", "Work.").write("nested/.gitignore", "").write(".cache/a", "");
    project.write("linked/a", "").write("broken.json", "{").write("wide.md", b"\xff\xfeW\0");
    project.write("matter.md", "---\nauthr: Ana\n---\nWork.");
    symlink("nowhere", project.path("linked/link")).unwrap();
    assert_errors(&project, &[
        (prompted(""), "promptFile cannot be an empty string; omit the field instead"),
        (prompted("/p.md"), "promptFile \"/p.md\" is an absolute or drive-qualified path"),
        (prompted("C:p.md"), "is an absolute or drive-qualified path"),
        (prompted("a\\p.md"), "contains a backslash"),
        (prompted("prompts/../../p.md"), "resolves outside the hank directory"),
        (prompted("linked/link/../a"), "passes through a symlink at \"linked/link\""),
        (prompted(".git/config"), "names git metadata (.git)"),
        (prompted("prompts/plna.md"), "did you mean \"prompts/plan.md\"?"),
        (prompted("prompts"), "prompts\" is not a regular file"),
        (prompted("wide.md"), "binary or UTF-16"),
        (prompted("matter.md"), "Invalid prompt frontmatter: Unknown frontmatter field(s): authr."),
        (with_root(json!({"globalSystemPromptFile": "g.md"})), "Global system prompt file not found: /"),
        (copying("absent", "x"), "absent\" does not exist"),
        (copying(".", "x"), "is the hank directory itself"),
        (copying("linked", "x"), "copy.from \"linked\" contains a symlink at \"linked/link\""),
        (copying("nested", "x"), "contains a nested .gitignore at \"nested/.gitignore\""),
        (copying(".cache", "x"), "is a directory excluded by the hank's ignore rules"),
        (watched(&[json!("s.json")]), "Codon 1 (a), sentinel 1: Sentinel config file not found: s.json"),
        (watched(&[json!("broken.json")]), "Failed to parse sentinel config file"),
        (watched(&[sentinel(json!({"id": "S"}))]), "ID must contain only lowercase letters"),
        (watched(&[sentinel(json!({"execution": {"strategy": "count"}}))]), "Invalid sentinel config: execution.threshold: Required"),
        (watched(&[sentinel(json!({"userPromptFile": "../x"}))]), "resolves outside the hank directory"),
        (watched(&[sentinel(json!({})), sentinel(json!({}))]), "Duplicate sentinel ID 's' in codon a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn doubtful_hanks_load_with_a_warning() {
    let project = Project::new();
    project.write("empty.md", "").write("large.md", "x".repeat(3 << 19));
    project.write("tree/.DS_Store", "").write("tree/a", "");
    let step = json!({"type": "copy", "copy": {"from": "tree/a", "to": "x"}});
    let check = json!({"type": "command", "command": {"run": "true"}, "allowFailure": true});
    let capped = |id, budget| codon(id, json!({"budget": budget}));
    let cases = [
        (hank(&[plain("a"), codon("b", json!({"name": "A"}))]), "Duplicate codon name \"A\""),
        (hank(&[repeat(&[plain("a")], json!({}))]), "loop codon defaults to 'onFailure: abort'"),
        (hank(&[repeat(&[codon("a", json!({"rigSetup": [step]}))], json!({}))]), "should use 'allowFailure: true'"),
        (one(json!({"rigSetup": [step, step]})), "Copy target \"x\" already exists and will be overwritten"),
        (one(json!({"promptFile": ["empty.md", "large.md"]})), "empty.md\" is empty"),
        (prompted("large.md"), "is large (1.50MB)"),
        (one(json!({"promptFile": "large.md"})), "promptText is ignored"),
        (copying("tree", "x"), "Copy source \"tree\": 1 entry excluded by the default ignore rules: .DS_Store"),
        (running("cd x && rm -rf ~"), "Potentially dangerous command detected"),
        (hank(&[continuing("a", json!({}))]), "but there's no previous codon"),
        (hank(&[plain("a"), continuing("b", json!({}))]), "doesn't checkpoint any files"),
        (hank(&[codon("a", json!({"onFailure": "ignore"})), continuing("b", json!({}))]), "This codon is set to 'onFailure: ignore'"),
        (hank(&[plain("a"), repeat(&[continuing("b", json!({"model": "sonnet"}))], json!({}))]), "continues on anthropic/claude-sonnet"),
        (one(json!({"onFailure": "retry", "retryConfig": {"maxAtempts": 2}})), "\"maxAtempts\" is ignored. Did you mean \"maxAttempts\"?"),
        (one(json!({"outputFiles": [{"copy": ["a"], "beforeCopy": [check]}]})), "\"allowFailure\" is ignored"),
        (one(json!({"outputFiles": [{"copy": ["a"], "beforeCopy": [check]}]})), "beforeCopy will not run"),
        (one(json!({"checkpointedFiles": ["../a"]})), "selects nothing"),
        (divided(json!({"a": 0.3}), &[capped("a", json!({"maxDollars": 5}))]),
            "Budget: 'a' has maxDollars $5.00 but its proportional allocation is only $3.00 (30% of $10.00). The cap will never be reached."),
        (divided(json!({"a": 0.3}), &[plain("a")]), "Budget: Shares sum to 30%, leaving 70% ($7.00) unallocated"),
        (divided(json!({"a": 1}), &[plain("a"), plain("b")]), "'b' has no share and shares sum to 100%"),
        (budgeted(json!({"maxTimeSeconds": 9}), &[codon("a", json!({"exhaustWithPrompt": "More."}))]), "is subject to a time budget"),
        (budgeted(json!({"maxDollars": 1}), &[codon("a", json!({"model": "ollama/x"}))]), "'a' is subject to a dollar budget but"),
        (one(json!({"onFailure": "retry", "budget": {"onExceeded": "fail"}})), "Budget-exceeded retries will likely fail again"),
        (budgeted(json!({"maxDollars": 1, "onExceeded": "fail"}), &[plain("a"), plain("b")]), "'b' has onExceeded: \"fail\" but is not first"),
        (hank(&[repeat(&[capped("a", json!({"maxTimeSeconds": 9}))], json!({"budget": {"maxTimeSeconds": 5}}))]),
            "'a' (in loop 'l') has maxTimeSeconds 9s but loop limit is 5s"),
    ];
    for (hank, expected) in cases {
        assert_has(&project.load(&hank).warnings.join("\n"), expected);
    }
}

#[test]
fn sound_hanks_that_the_reference_doubts_load_silently() {
    let hanks = [
        running("npm run format --check && rm -rf /tmp/x ~/cache"),
        one(json!({ "archiveOnSuccess": ["a..b"], "shimIdleTimeout": 30.0 })),
        divided(json!({ "a": 0.33, "b": 0.56, "c": 0.11 }), &[plain("a"), plain("b"), plain("c")]),
    ];
    for hank in hanks {
        assert_eq!(Project::new().load(&hank).warnings, [""; 0]);
    }
}

fn watched_by(changes: serde_json::Value) -> serde_json::Value {
    let mut config = json!({
        "id": "watch", "name": "Watch", "model": "haiku", "userPromptText": "Look.",
        "trigger": {"type": "event", "on": ["info"]}, "execution": {"strategy": "immediate"},
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    json!({"sentinels": [{"sentinelConfig": config, "settings": {"failCodonIfNotLoaded": true}}]})
}
