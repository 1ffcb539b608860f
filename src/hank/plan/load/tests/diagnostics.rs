//! How problems are shown, and input that is no hank at all.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

#[test]
fn one_pass_reports_every_stage_with_places_and_help() {
    let mut project = Project::new();
    project.env.remove("ANTHROPIC_API_KEY");
    project.write("hankweave.json", r#"{"prot": 1}"#).write("plan.md", "Work.");
    let hank = r#"{"hank": [
  {"id": "a", "name": "Café", "model": "haiku", "continuationMode": "fresh",
   "autoCompact": "true",
   "promptFile": "pln.md"},
  {"id": "a", "name": "B", "model": "haiku", "continuationMode": "fresh", "promptText": "x"}
]}"#;
    let text = project.load_text(hank).unwrap_err().to_string();
    let text = text.replace(project.dir.path().to_str().unwrap(), "");
    assert_has(
        &text,
        r#"Invalid hank file:

error: Codon "Café" (a) - autoCompact: Expected boolean, received string
 --> /hank.json:3:19
  |
3 |    "autoCompact": "true",
  |                   ^^^^^^
  |
  = help: remove the quotes
"#,
    );
    for expected in [
        "Invalid runtime config file /hankweave.json:",
        "did you mean \"port\"?",
        "Failed to load codon config from /hank.json: Codon configuration validation failed:",
        "Codon 1 (a): promptFile \"/pln.md\" does not exist\n --> /hank.json:4:18",
        "Duplicate codon ID \"a\"\n --> /hank.json:5:10",
        "Self-test failed for 1 model(s):",
        "No authentication found (set ANTHROPIC_API_KEY)\n --> /hank.json:2:40",
        "Found 5 problems.",
    ] {
        assert_has(&text, expected);
    }
}

#[test]
fn bad_json_gets_its_cause() {
    let cases: [(&[u8], &str); 10] = [
        (b"", "the file is empty"),
        (b"```json\n{}\n```", "Markdown code fence"),
        (b"{\"hank\": NaN}", "JSON has no NaN"),
        (b"{\"hank\": [1,\n]}", "hank.json:1:12"),
        (b"{\n// note\n}", "JSON has no comments"),
        ("{“hank”: []}".as_bytes(), "straight double quotes"),
        (b"{\"hank\": [\n", "the file ends early"),
        (b"\xff\xfe{\0}\0", "UTF-16"),
        (&[b'['; 100_000], "less than 128 deep"),
        (&vec![b' '; (8 << 20) + 1], "larger than the limit of 8 MiB"),
    ];
    for (text, expected) in cases {
        assert_has(&Project::new().load_text(text).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_missing_hank_and_a_directory_are_told_apart() {
    let Project { dir, env, flags, access } = &Project::new();
    for (hank, expected) in [("x.json", "Hank file not found: /"), (".", "not a regular file")] {
        let inputs = Inputs {
            hank: hank.as_ref(),
            machine: Machine { cwd: dir.path(), env, settings_files: &Default::default() },
            flags,
            access: *access,
        };
        assert_has(&load(inputs).unwrap_err().to_string(), expected);
    }
}

#[test]
fn a_repeated_key_is_refused() {
    let text = one(json!({})).to_string().replace("\"name\"", "\"name\":\"old\",\n\"name\"");
    let problems = Project::new().load_text(text).unwrap_err().to_string();
    assert_has(&problems, "Duplicate key \"name\"");
    assert_has(&problems, "hank.json:2:1");
}

#[test]
fn errors_show_neither_secrets_nor_control_characters() {
    let hank = one(json!({ "name": "\u{1b}[2J", "env": { "API_KEY": "hunter2", "N": 5 } }));
    let text = Project::new().load_text(hank.to_string()).unwrap_err().to_string();
    assert_has(&text, r#""API_KEY":"*******","N":5"#);
    assert!(!text.contains('\u{1b}'), "{text}");
}

#[test]
fn a_flood_of_problems_is_cut_short() {
    let text = Project::new().errors(&hank(&vec![json!(1); 500]));
    assert_eq!(text.matches("error: ").count(), 100);
    assert_has(&text, "Found 500 problems; the first 100 are shown.");
}

#[test]
fn a_fault_of_an_inline_sentinel_is_placed_in_the_hank() {
    let config = sentinel(json!({ "trigger": { "type": "event", "on": ["tool.reslt"] } }));
    let text = Project::new().errors(&one(json!({ "sentinels": [{ "sentinelConfig": config }] })));
    assert_has(&text, "Invalid event type");
    assert_has(&text, "  \"tool.reslt\"\n");
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(k, v)| pointers(v, format!("{at}/{k}"), all)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, v)| pointers(v, format!("{at}/{i}"), all));
        }
        _ => {}
    }
    all.push(at);
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

    #[test]
    fn a_damaged_hank_is_refused_or_loads_whole(place: prop::sample::Index, odd in 0..9usize) {
        let command = json!({ "type": "command", "command": { "run": "true" }, "timeoutSeconds": 1 });
        let rich = codon("a", json!({
            "rigSetup": [command], "env": { "A": "b" }, "checkpointedFiles": ["*"],
            "outputFiles": [{ "copy": ["a"], "beforeCopy": [command] }],
            "sentinels": [{ "sentinelConfig": sentinel(json!({})), "settings": {} }],
            "budget": { "maxTimeSeconds": 1 }
        }));
        let mut damaged = hank(&[rich, repeat(&[plain("b")], json!({ "budget": {} }))]);
        let mut all = Vec::new();
        pointers(&damaged, String::new(), &mut all);
        let oddities = json!([null, -1, 1e300, 0.5, "", "é\u{0}", [], [[]], {}]);
        *damaged.pointer_mut(place.get::<String>(&all)).unwrap() = oddities[odd].clone();
        match Project::new().load_text(damaged.to_string()) {
            Ok(loaded) => prop_assert_eq!(loaded.plan.codons().count(), 2),
            Err(problems) => prop_assert!(problems.to_string().contains("hank.json:1:"), "{problems}"),
        }
    }
}
