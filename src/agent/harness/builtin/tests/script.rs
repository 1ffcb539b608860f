use super::*;

impl Execution {
    fn scripted(files: &[(&str, &[Value])]) -> Self {
        let execution = Self::at("run");
        let folder = execution.scripts();
        fs::create_dir(&folder).unwrap();
        for (name, lines) in files {
            let lines: String = lines.iter().map(|line| format!("{line}\r\n\r\n")).collect();
            fs::write(folder.join(name), format!("\u{feff}{lines}")).unwrap();
        }
        execution.following(folder)
    }

    fn following(self, folder: PathBuf) -> Self {
        Self { harness: Builtin::scripted(self.harness.supervisor, folder), ..self }
    }

    fn scripts(&self) -> PathBuf {
        self.home.path().join("scripts")
    }
}

fn says(text: &str) -> Value {
    json!({"type": "assistant", "message": {"content": text}})
}

fn runs(command: &str) -> Value {
    let call = json!({"type": "tool_use", "name": "Bash", "input": {"command": command}});
    json!({"type": "assistant", "message": {"content": [call]}})
}

fn with(mut line: Value, key: &str, value: Value) -> Value {
    line["message"][key] = value;
    line
}

fn last_words(run: Run) -> String {
    run.succeeded().log.last().unwrap()["result"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_hand_written_script_runs_its_tools_with_no_key() {
    let execution = Execution::scripted(&[(
        "a.jsonl",
        &[says("First."), runs("echo x > made"), says("Done.")],
    )]);
    let run =
        execution.run(Assignment { env: plain_env(), ..execution.job("a") }).await.succeeded();
    assert_eq!(run.outline(), "Started Text ToolUse Replied ToolResult Text Replied");
    assert_eq!(execution.file("made").unwrap(), "x\n");
}

#[tokio::test]
async fn lines_with_one_id_are_one_reply_priced_once() {
    let usage = json!({"input_tokens": 1_000_000, "output_tokens": 100_000});
    let part = |line| with(with(line, "id", json!("msg_1")), "usage", usage.clone());
    let lines = [part(says("Two calls.")), part(runs("true")), part(runs("true")), says("Done.")];
    let execution = Execution::scripted(&[("a.jsonl", &lines)]);
    let run = execution.run(execution.job("a")).await.succeeded();
    assert!(run.outline().starts_with("Started Spent Text ToolUse ToolUse Replied"));
    assert_eq!(run.outcome.totals.unwrap().cost, 1.5);
}

#[tokio::test]
async fn the_most_specific_file_wins() {
    let names = [
        "r#2.jsonl",
        "r-2.jsonl",
        "r-3.jsonl",
        "r-4-claude.log",
        "r-4.2-claude.log",
        "r.jsonl",
        "r.3.jsonl",
    ];
    let lines = names.map(|name| [says(name)]);
    let files: Vec<_> = names.iter().zip(&lines).map(|(name, lines)| (*name, &lines[..])).collect();
    for (codon, retries, expected) in [
        ("r#2", 0, "r#2.jsonl"),
        ("r#3", 0, "r-3.jsonl"),
        ("r#4", 0, "r-4-claude.log"),
        ("r#4", 1, "r-4.2-claude.log"),
        ("r#5", 1, "r.jsonl"),
        ("r#5", 2, "r.3.jsonl"),
    ] {
        let execution = Execution::scripted(&files);
        let run = execution.run(Assignment { retries, ..execution.job(codon) }).await;
        assert_eq!(last_words(run), expected);
    }
}

#[tokio::test]
async fn result_lines_part_the_extensions_and_give_failures() {
    let failure = |text| json!({"type": "result", "is_error": true, "result": text});
    let boundary = json!({"type": "system", "subtype": "compact_boundary"});
    let lines = [
        says("Zero."),
        json!({"type": "result"}),
        boundary,
        says("One."),
        json!({"type": "result", "subtype": "success"}),
        says("Two."),
        failure("Rate limit reached; retry after 2s"),
        failure("Prompt is too long"),
    ];
    let execution = Execution::scripted(&[("a.jsonl", &lines)]);
    let turn = async |turn| {
        execution.run(Assignment { turn, auto_compact: true, ..execution.job("a") }).await
    };
    assert_eq!(last_words(turn(0).await), "Zero.");
    assert!(turn(1).await.succeeded().outcome.compacted);
    let limited = turn(2).await;
    assert_eq!(
        limited.failed(FaultKind::RateLimit, "reached").retry_after,
        Some(Duration::from_secs(2))
    );
    turn(3).await.failed(FaultKind::ContextFull, "too long");
    turn(4)
        .await
        .failed(FaultKind::Local, "a.jsonl:15: it has no replies for extension or repair 4");
}

#[tokio::test]
async fn a_faulty_script_is_never_a_success() {
    let unnamed = json!([{"type": "tool_use", "input": {}}]);
    let cases: [(&[Value], &str); 8] = [
        (&[], "a.jsonl: it has no"),
        (&[says("So"), json!("text")], "a.jsonl: line 3 is not a JSON object"),
        (&[json!({"type": "asistant", "message": {}}), says("Done.")], "a.jsonl:1: \"type\""),
        (&[json!({"type": "assistant", "content": "Done."})], "a.jsonl:1: message.content"),
        (&[with(says(""), "content", unnamed), says("Done.")], "a.jsonl:1: a block"),
        (&[with(says("Done."), "usage", json!({"input_tokens": "5"}))], "a.jsonl:1: the counts"),
        (&[runs("true")], "a.jsonl:1: it ends while"),
        (
            &[runs("true"), json!({"type": "result", "subtype": "success"})],
            "a.jsonl:3: it ends while",
        ),
    ];
    for (lines, words) in cases {
        let execution = Execution::scripted(&[("a.jsonl", lines)]);
        let run = execution.run(execution.job("a")).await;
        assert!(!run.failed(FaultKind::Local, words).failure().retriable);
        execution.run(execution.job("b")).await.failed(FaultKind::Local, "No script for codon b");
    }
}

#[test]
fn the_check_names_every_problem_at_once() {
    let execution = Execution::scripted(&[
        ("a.jsonl", &[says("Done.")]),
        ("l-0-claude.log", &[says("Done.")]),
        ("bad.jsonl", &[json!(1)]),
    ]);
    let folder = execution.scripts();
    check_script(&folder, ["a", "a#0", "l", "l#0"]).unwrap();
    let problems = check_script(&folder, ["a", "bad", "c#0"]).unwrap_err().to_string();
    let [malformed, missing] = problems.lines().collect::<Vec<_>>()[..] else {
        panic!("{problems}")
    };
    assert!(malformed.contains("bad.jsonl: line 1") && missing.ends_with("c.jsonl."));
    assert!(check_script(&folder.join("gone"), ["a"]).unwrap_err().to_string().contains("not one"));
}

#[tokio::test]
async fn a_past_run_plays_in_the_new_workspace_and_leaves_the_old_one_alone() {
    let server = Server::start([]);
    let old = Execution::live(&server);
    let (workspace, logs) = (old.layout.workspace(), old.layout.run_folder(&"1".into()));
    let neighbour = format!("{}2", old.layout.root().display());
    server.push([
        reply().tool("Write", json!({"file_path": workspace.join("a"), "content": neighbour})),
        bash(&format!("cd {} && echo x >> b", workspace.display())),
        done(),
    ]);
    let recorded = old.run(old.job("r#0")).await.succeeded();

    let new = Execution::at("again").following(logs.clone());
    let played = new.run(new.job("r#0")).await.succeeded();
    assert_eq!((played.outline(), played.spent()), (recorded.outline(), recorded.spent()));
    assert_eq!((new.file("a").unwrap(), new.file("b").unwrap()), (neighbour, "x\n".into()));
    assert_eq!(old.file("b").unwrap(), "x\n");

    let spaced = Execution::at("with space").following(logs);
    spaced.run(spaced.job("r#0")).await.failed(FaultKind::Local, "a shell would misread");
}

#[tokio::test]
async fn subagents_and_claude_codes_own_lines_are_skipped() {
    let mut subagent = runs("touch wrong");
    subagent["parent_tool_use_id"] = json!("toolu_1");
    let lines = [
        subagent,
        json!({"type": "rate_limit_event", "rate_limit_info": {}}),
        with(says("Done."), "id", json!("msg_1")),
        json!({"type": "system", "subtype": "usage", "message": {"id": "msg_1", "usage": {"output_tokens": 7}}}),
        with(says("No response requested."), "model", json!("<synthetic>")),
    ];
    let execution = Execution::scripted(&[("a-claude.log", &lines)]);
    let run = execution.run(execution.job("a")).await;
    assert_eq!((run.spent().output_tokens, execution.file("wrong")), (7, None));
    assert_eq!(last_words(run), "Done.");
}
