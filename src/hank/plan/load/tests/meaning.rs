//! What a sound hank becomes.

use std::path::Path;
use std::time::Duration;

use super::*;
use crate::hank::plan::{CopySource, OnExceeded, OnFailure, RigAction};

#[test]
fn files_saved_on_windows_mean_the_same() {
    let hank = changed(
        one(json!({
            "promptText": "-", "promptFile": ["a é.md", "b.md"], "appendSystemPromptFile": "b.md"
        })),
        json!({ "globalSystemPromptText": "Be brief." }),
    );
    let read = |save: fn(&str) -> String| {
        let project = Project::new();
        project.write("a é.md", save("---\nname: Plan\n---\n\nRead <%DATA_DIR%>.\n"));
        project.write("b.md", save("---\nname: Other\n---\n<!-- note -->\nWrite.\n"));
        let loaded = project.load_text(save(&format!("{hank:#}"))).unwrap();
        let codon = nth(&loaded, 0);
        let system = codon
            .working_agent()
            .system_prompt
            .as_ref()
            .unwrap()
            .render(Path::new("/w"), &Default::default())
            .unwrap();
        assert_eq!(codon.summary.prompt_lines, 12);
        (
            codon.working_agent().prompt.render(Path::new("/w"), &Default::default()).unwrap(),
            system.text,
            codon.digests.clone(),
        )
    };
    let (user, system, _) = &read(str::to_owned);
    assert_eq!(user.text, "Read /w/read_only_data_source.\n\nWrite.");
    assert_eq!(user.metadata.as_ref().unwrap().name.as_deref(), Some("Plan"));
    assert_eq!(read(|text| text.replace('\n', "\r")), read(str::to_owned));
    assert_eq!(system, "Be brief.\n\n---\nname: Other\n---\nWrite.\n");
    assert_eq!(read(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))), read(str::to_owned));
}

#[test]
fn a_prompt_file_is_read_again_at_each_launch() {
    let project = Project::new();
    let loaded = project.write("p.md", "Old").load(&one(json!({ "promptFile": "p.md" })));
    let render =
        || nth(&loaded, 0).working_agent().prompt.render(Path::new("/w"), &Default::default());
    project.write("p.md", "New");
    assert_eq!(render().unwrap().text, "New");
    fs::remove_file(project.path("p.md")).unwrap();
    assert_has(&render().unwrap_err().to_string(), "p.md\" does not exist");
}

#[test]
fn rig_commands_know_their_directory_and_time_limit() {
    let project = Project::new();
    let command = json!({ "run": "make", "workingDirectory": "lastCopied" });
    let loaded = project.write("tpl/a", "").load(&one(json!({ "rigSetup": [
        { "type": "command", "command": command, "timeoutSeconds": 2 },
        { "type": "copy", "copy": { "from": "./tpl/", "to": "./x/../app" } },
        { "type": "command", "command": changed(command.clone(), json!({ "timeoutSeconds": 0.5 })) },
    ]})));
    let steps = nth(&loaded, 0).rig.iter().map(|step| match &step.action {
        RigAction::Command(command) => (command.directory.clone(), command.timeout),
        RigAction::Copy { from, .. } => (from.clone(), None),
    });
    let expected = [
        ("".into(), Some(Duration::from_secs(2))),
        (project.path("tpl"), None),
        ("app".into(), Some(Duration::from_millis(500))),
    ];
    assert_eq!(steps.collect::<Vec<_>>(), expected);
    assert_eq!(loaded.own_files, [project.path("hank.json"), project.path("tpl")]);
}

#[test]
fn the_hanks_gitignore_replaces_the_default_ignore_rules() {
    let project = Project::new();
    for name in ["t/a.txt", "t/.DS_Store", "t/node_modules/c", "t/.git/HEAD"] {
        project.write(name, "");
    }
    let files = || match CopySource::list(project.dir.path(), &project.path("t")).unwrap() {
        CopySource::Tree(tree) => tree.files,
        CopySource::File => panic!("it is a directory"),
    };
    assert_eq!(files(), [Path::new("a.txt")]);
    project.write(".gitignore", "\u{feff}/t/*.txt\r\n");
    assert_eq!(files(), [Path::new(".DS_Store"), Path::new("node_modules/c")]);
}

#[test]
fn the_digests_follow_the_codon_its_prompts_and_its_rig_sources() {
    let project = Project::new();
    project.write("p.md", "Work.").write("tpl/a", "1");
    let mut hank = copying("tpl", "x");
    hank["hank"][0]["promptFile"] = "p.md".into();
    let fingerprint = |hank: &Value| format!("{:?}", nth(&project.load(hank), 0).digests);
    let mut seen = vec![fingerprint(&hank)];

    hank.sort_all_objects();
    project.write("tpl/.DS_Store", "");
    assert_eq!(fingerprint(&hank), seen[0]);
    for (file, text) in [("p.md", "Rest."), ("tpl/a", "2"), ("tpl/b", "")] {
        project.write(file, text);
        seen.push(fingerprint(&hank));
    }
    hank["hank"][0]["autoCompact"] = true.into();
    seen.push(fingerprint(&hank));
    assert_eq!(seen.iter().collect::<std::collections::BTreeSet<_>>().len(), 5);
}

/// Executions store the digest, so a key that moved in or out of it would outdate finished work.
#[test]
fn the_definition_digest_keeps_its_stored_form() {
    let around_the_work = json!({
        "type": "codon", "description": "d", "budget": { "maxDollars": 1 }, "onFailure": "retry",
        "retryConfig": {}, "verify": [{ "run": "true" }], "maxRepairs": 1, "shimIdleTimeout": 9,
        "fallbackModels": [], "waitForQuotaSeconds": 1, "requireApproval": true,
        "checkpointedFiles": ["a"], "outputFiles": [{ "copy": ["a"] }],
        "autoCompact": true, "permissions": { "deny": ["Bash"] }
    });
    let mut hank = one(around_the_work);
    hank["overrides"] = json!({
        "budget": { "maxDollars": 2 }, "shimIdleTimeout": 9, "fallbackModels": [],
        "waitForQuotaSeconds": 1, "sentinel": {}, "dataHashTimeLimit": 1, "sandbox": {}
    });
    let counted = concat!(
        r#"{"autoCompact":true,"id":"a","model":"haiku","permissions":{"deny":["Bash"]},"#,
        r#""verify":[{"run":"true"}]}{"sandbox":{}}"#,
    );
    let loaded = Project::new().load(&hank);
    assert_eq!(nth(&loaded, 0).digests.definition, crate::support::digest::short(counted));
}

#[test]
fn the_record_has_defaults_absolute_paths_and_no_secrets() {
    let project = Project::new();
    let env = json!({ "API_KEY": "0123456789abcdefwxyz", "PUBLIC_KEY": "p", "MY_TOKEN": "short" });
    let loaded =
        project.write("p.md", "x").load(&one(json!({ "promptFile": ["p.md"], "env": env })));
    let record = &nth(&loaded, 0).record;
    assert_eq!((&record["type"], &record["maxExtensions"]), (&json!("codon"), &json!(100)));
    assert_eq!(record["promptFile"], json!([project.path("p.md")]));
    assert_eq!(record["model"]["modelId"], "claude-haiku-4-5");
    assert_eq!(
        record["env"],
        json!({ "API_KEY": "••••••wxyz (20 chars)", "PUBLIC_KEY": "p", "MY_TOKEN": "•••••• (5 chars)" })
    );
}

#[test]
fn a_codon_inherits_on_exceeded_and_gets_the_default_retries() {
    let children = [plain("b"), codon("c", json!({ "budget": { "onExceeded": "fail" } }))];
    let items = [
        codon("a", json!({ "onFailure": "retry" })),
        repeat(&children, json!({ "budget": { "onExceeded": "complete" } })),
    ];
    let hank = json!({ "overrides": { "budget": { "onExceeded": "fail" } }, "hank": items });
    let loaded = Project::new().load(&hank);
    let on_exceeded = [0, 1, 2].map(|index| nth(&loaded, index).caps.on_exceeded);
    assert_eq!(on_exceeded, [OnExceeded::Fail, OnExceeded::Complete, OnExceeded::Fail].map(Some));
    let (delay, max_delay) = (Duration::from_secs(1), Duration::from_secs(60));
    assert_eq!(nth(&loaded, 0).on_failure, OnFailure::Retry { max_retries: 3, delay, max_delay });
}

#[test]
fn a_sentinel_file_reads_its_prompts_from_its_own_directory() {
    let project = Project::new();
    let config = sentinel(json!({ "userPromptFile": "../prompts/s.md" }));
    project.write("watch/s.json", config.to_string()).write("prompts/s.md", "Why?");
    let entry =
        json!({ "sentinelConfig": "watch/s.json", "settings": { "failCodonIfNotLoaded": true } });
    let loaded = project.load(&one(json!({ "sentinels": [entry] })));
    let [sentinel] = &nth(&loaded, 0).sentinels[..] else { panic!("one was written") };
    assert!(sentinel.required && sentinel.watch.is_ok());
    assert!(loaded.own_files.contains(&project.path("prompts/s.md")));
}
