//! Keys stay away from tools, and secrets out of files, output and requests.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::provider::{Server, error, reply};
use crate::world::{Output, World, codon, done, of_type, shell, step};

const KEY: &str = "made-up-key-for-tests";
/// Any piece of `SECRET` that is long enough to be of use holds one of these.
const HALVES: [&str; 2] = ["zq7firsthalf", "zq7otherhalf"];
const SECRET: &str = r#"zq7firsthalf"/é\zq7otherhalf"#;
const MASK: &str = "[masked secret: DEPLOY_TOKEN]";
const IN_TWO_CHUNKS: &str = r#"printf %s "$DEPLOY_TOKEN" | head -c 9; sleep 0.2; printf '%s\n' "$DEPLOY_TOKEN" | tail -c +10"#;

/// Nothing that was printed or that lies in `.hankweave` holds a secret, but for files in `except`.
#[track_caller]
fn assert_nothing_leaked(world: &World, output: &Output, except: &[&str]) {
    let mut texts = vec![("output".to_owned(), format!("{}{}", output.stdout, output.stderr))];
    for entry in walkdir::WalkDir::new(world.path("exec/.hankweave")).into_iter().flatten() {
        let name = entry.path().display().to_string();
        if entry.file_type().is_file() && !except.iter().any(|part| name.contains(part)) {
            let bytes = fs::read(entry.path()).unwrap();
            let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
            texts.push((name, String::from_utf8_lossy(&bytes).into_owned()));
        }
    }
    for (name, text) in texts {
        for secret in HALVES.iter().chain([&KEY]) {
            assert!(!text.contains(secret), "{secret} is in {name}:\n{text:.3000}");
        }
    }
}

#[track_caller]
fn assert_no_model_saw_a_secret(server: &Server) {
    for request in server.requests() {
        let body = request.body.to_string();
        assert!(!HALVES.iter().chain([&KEY]).any(|secret| body.contains(secret)), "{body:.5000}");
    }
}

#[test]
fn a_stray_env_shows_no_key_and_no_secret() {
    let server = Server::start([
        shell("echo a; env"),
        shell(IN_TWO_CHUNKS),
        shell(r#"for i in $(seq 5000); do echo "$i $DEPLOY_TOKEN"; done"#),
        done(),
    ]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.set("DEPLOY_TOKEN", SECRET).set("HANKWEAVE_RUNTIME_TOKEN", "made-up-server-token");
    world.set("MONKEY", "a-long-and-harmless-value");
    let output = world.execute(&[]).exits(0);

    let requests = server.requests();
    let results = requests[3].results();
    for withheld in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "HANKWEAVE_RUNTIME_TOKEN"] {
        assert!(!results[0].0.contains(withheld), "{}", results[0].0);
    }
    assert!(results[0].0.contains(&format!("DEPLOY_TOKEN={MASK}\n")));
    assert!(results[0].0.contains("MONKEY=a-long-and-harmless-value\n"));
    assert_eq!(results[1].0, format!("{MASK}\n"));
    assert!(results[2].0.contains("All of it is in"));
    assert_eq!(of_type(&world.events(), "tool.result")[1]["result"], results[1].0);
    assert!(requests[3].extends(&requests[2]));
    assert_eq!(requests[0].header("x-api-key"), Some(KEY));
    assert_no_model_saw_a_secret(&server);
    assert_nothing_leaked(&world, &output, &[]);
    for private in ["exec", "exec/.hankweave"] {
        assert_eq!(fs::metadata(world.path(private)).unwrap().permissions().mode() & 0o77, 0);
    }
}

#[test]
fn a_key_that_is_asked_for_reaches_tools_and_is_still_masked() {
    let server = Server::start([shell("env | grep _API_KEY= | grep -v ^HANK | sort"), done()]);
    let own = codon("a", json!({"env": {"XAI_API_KEY": "xai-1234"}}));
    let mut world = World::serving(&server, []);
    world.write_json(
        "hank.json",
        &json!({"requirements": {"env": ["GROQ_API_KEY"]}, "hank": [own]}),
    );
    world.set("GROQ_API_KEY", "groq-1234").set("HANKWEAVE_ZAI_API_KEY", "zai-12345");
    world.execute(&[]).exits(0);
    let line = |name| format!("{name}_API_KEY=[masked secret: {name}_API_KEY]\n");
    assert_eq!(server.requests()[1].results()[0].0, ["GROQ", "XAI", "ZAI"].map(line).concat());
}

#[test]
fn files_are_read_masked_and_never_written_so() {
    let edit = |old: &str, new: &str| json!({"file_path": "app.env", "old_string": old, "new_string": new});
    let server = Server::start([
        shell(
            r#"printf 'A=%s\nB=1\n' "$DEPLOY_TOKEN" > app.env; printf 'x%385s%s%999s' '' "$DEPLOY_TOKEN" '' > long"#,
        ),
        reply()
            .tool("Read", json!({"file_path": "app.env"}))
            .tool("Grep", json!({"pattern": "^x", "path": "long"}))
            .tool("Write", json!({"file_path": "app.env", "content": format!("A={MASK}\nB=2\n")}))
            .tool("Edit", edit("B=1", &format!("B={MASK}")))
            .tool("Edit", edit(&format!("{MASK}\nB=1"), &format!("{MASK}\nB=2")))
            .tool("Edit", edit("B=1", "B=2")),
        done(),
    ]);
    let world = World::serving(&server, [codon("a", json!({"env": {"DEPLOY_TOKEN": SECRET}}))]);
    let output = world.execute(&[]).exits(0);

    let requests = server.requests();
    let results = &requests[2].results()[1..];
    assert_eq!(results[0].0, format!("A={MASK}\nB=1\n"));
    let refused: Vec<_> = results.iter().map(|(_, is_error)| *is_error).collect();
    assert_eq!(refused, [false, false, true, true, true, false]);
    assert!(results[2].0.contains("only stands for a value"), "{results:?}");
    assert!(results[4].0.contains("where you are shown its mask"), "{results:?}");
    assert_eq!(world.read("exec/agentRoot/app.env"), format!("A={SECRET}\nB=2\n"));
    assert_no_model_saw_a_secret(&server);
    // The agent put the secret into its own files, which a checkpoint saves byte for byte.
    assert_nothing_leaked(&world, &output, &[".hankweavecheckpoints/objects"]);
}

#[test]
fn rigs_checks_prompts_sentinels_and_failures_are_masked() {
    let server = Server::answering(|request| match request.system.as_str() {
        "Watch." => reply().text(format!("I made up {SECRET}")),
        _ if request.mentions("Do b.") => error(400, format!("No use for {SECRET}")),
        _ => reply().text(format!("I made up {SECRET}")),
    });
    let watcher = json!({
        "id": "w", "name": "W", "model": "anthropic/claude-haiku-4-5",
        "trigger": {"type": "event", "on": ["assistant.action"]},
        "execution": {"strategy": "immediate"},
        "conversational": {"trimmingStrategy": {"type": "maxTurns", "maxTurns": 5}},
        "systemPromptText": "Watch.", "userPromptText": "<%= JSON.stringify(it.events) %>",
    });
    let first = json!({
        "promptText": format!("Use {SECRET}."),
        "rigSetup": [step(IN_TWO_CHUNKS), step(&format!("echo '{SECRET}' >&2"))],
        "verify": [{"run": format!("test -e seen || {{ touch seen; {IN_TWO_CHUNKS}; false; }}")}],
        "sentinels": [{"sentinelConfig": watcher}],
    });
    let mut world = World::serving(&server, [codon("a", first), codon("b", json!({}))]);
    world.set("DEPLOY_TOKEN", SECRET);
    let output = world.execute(&[]).exits(1).reports(&format!("No use for {MASK}"));

    let requests = server.requests();
    let asked = |text: &str| requests.iter().any(|it| it.last_user_text().contains(text));
    assert!(asked(&format!("Use {MASK}.")) && asked("The checks of your work failed"));
    assert!(asked(&format!("I made up {MASK}")), "the sentinel was not called");
    assert_eq!(of_type(&world.events(), "rig.output")[0]["line"], MASK);
    assert_no_model_saw_a_secret(&server);
    assert_nothing_leaked(&world, &output, &[]);
    // The masked log still tells a resume what is done.
    world.execute(&[]).exits(1);
    assert_eq!(world.attempts(), ["a completed", "b failed", "b failed"]);
}

#[test]
#[ignore = "needs Claude Code"]
fn what_we_keep_of_claude_code_is_masked_and_can_be_continued() {
    let server = Server::start([shell(&format!("{IN_TWO_CHUNKS}; env")), done(), done()]);
    let env = json!({"DEPLOY_TOKEN": SECRET});
    let next = codon("b", json!({"continuationMode": "continue-previous"}));
    let world = World::serving(&server, [codon("a", json!({"env": env})), next]).with_claude_code();
    let output = world.execute(&[]).exits(0);

    let requests = server.requests();
    assert!(requests[1].results()[0].0.starts_with(MASK));
    assert_eq!(requests[2].results(), requests[1].results());
    assert_no_model_saw_a_secret(&server);
    assert_nothing_leaked(&world, &output, &[]);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_writes_no_mask_into_a_file_and_keeps_no_secret_in_its_own() {
    let server = Server::answering(|seen| {
        let task =
            json!({"description": "d", "prompt": "SUBTASK", "subagent_type": "general-purpose"});
        let is_subagent = seen.user_texts().iter().any(|text| text.trim() == "SUBTASK");
        match (is_subagent, seen.results().len()) {
            (true, 0) => shell(r#"for i in $(seq 5000); do echo "$i $DEPLOY_TOKEN"; done"#),
            (false, 0) => reply().tool("Write", json!({"file_path": "a.env", "content": MASK})),
            (false, 1) => reply().tool("Agent", task),
            _ => done(),
        }
    });
    let env = json!({"env": {"DEPLOY_TOKEN": SECRET}});
    let world = World::serving(&server, [codon("a", env)]).with_claude_code();
    let output = world.execute(&[]).exits(0);

    let requests = server.requests();
    assert!(requests[1].results()[0].0.contains("only stands for a value"));
    assert!(!world.exists("exec/agentRoot/a.env"));
    assert!(requests.iter().any(|seen| seen.mentions(&format!("1 {MASK}"))));
    assert_no_model_saw_a_secret(&server);
    assert_nothing_leaked(&world, &output, &[]);
}

#[test]
fn short_passwords_and_connection_strings_are_masked_and_ordinary_words_are_not() {
    let show = r#"env; echo "<$DB_PASSWORD $MYSQL_PWD $PGPASSWORD>"; echo "at sunrise in $PWD""#;
    let server = Server::start([shell(show), done()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    let project = world.path("");
    world.set("PWD", &project).set("OLDPWD", &project).set("SMTP_PASSWORD", "sunrise");
    world.set("DB_PASSWORD", HALVES[0]).set("MYSQL_PWD", "s3cr3t").set("PGPASSWORD", "hunter2");
    world.set("ORDERS", format!("Server=db;User Id=sa;Password={};Encrypt=true", HALVES[1]));
    let output = world.execute(&[]).exits(0);

    let requests = server.requests();
    let shown = requests[1].results()[0].0;
    let masks =
        ["DB_PASSWORD", "MYSQL_PWD", "PGPASSWORD"].map(|it| format!("[masked secret: {it}]"));
    for expected in [
        format!("<{}>", masks.join(" ")),
        "ORDERS=Server=db;User Id=sa;Password=[masked secret: ORDERS];Encrypt=true\n".into(),
        "SMTP_PASSWORD=[masked secret: SMTP_PASSWORD]\n".into(),
        format!("at sunrise in {}\n", world.path("exec/agentRoot").display()),
    ] {
        assert!(shown.contains(&expected), "{expected} is not in {shown}");
    }
    assert_no_model_saw_a_secret(&server);
    assert_nothing_leaked(&world, &output, &[]);
}

#[test]
fn secrets_in_the_env_files_of_the_data_are_masked() {
    let server = Server::start([shell("(cd read_only_data_source; cat app/.env .env.*)"), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let [first, second] = HALVES;
    world.write("data/app/.env", format!("PORT=8080\nexport DB_PASSWORD=\"{first}\"\n"));
    world.write("data/.env.example", "API_KEY=your-key-goes-here-1\n");
    world.write("data/.env.local", format!("URL=mysql://app:{second}@db/x # mine\n"));
    world.execute(&[]).exits(0);
    assert_eq!(
        server.requests()[1].results()[0].0,
        "PORT=8080\nexport DB_PASSWORD=\"[masked secret: DB_PASSWORD]\"\n\
         API_KEY=your-key-goes-here-1\nURL=mysql://app:[masked secret: URL]@db/x # mine\n"
    );
}

#[test]
#[cfg(feature = "aws")]
fn a_key_that_the_aws_chain_found_is_masked() {
    let server = Server::start([shell("cat ~/.aws/credentials"), done()]);
    let model = json!({"model": "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"});
    let mut world = World::serving(&server, [codon("a", model)]);
    let keys = format!("aws_access_key_id = AKIDMADEUP\naws_secret_access_key = {}", HALVES[0]);
    world.write("../home/.aws/credentials", format!("[default]\n{keys}\n"));
    let output = world.set("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url()).execute(&[]).exits(0);
    assert!(server.requests()[1].mentions("= [masked secret: AWS_SECRET_ACCESS_KEY]"));
    assert_nothing_leaked(&world, &output, &[]);
}
