use super::*;
use crate::hank::harnesses::HarnessKind;

fn after(execution: &Execution, session: &Session, codon: &str) -> Assignment {
    Assignment { continues: Some(session.clone()), ..execution.job(codon) }
}

#[tokio::test]
async fn continuing_keeps_the_id_and_neither_changes_nor_copies_the_earlier_file() {
    let server = Server::start([done().forever()]);
    let execution = Execution::live(&server);
    let saved = |session: &Session| {
        fs::read_to_string(execution.layout.root().join(&session.transcript)).unwrap()
    };
    let first = execution.run(execution.job("a")).await.succeeded().session();
    let before = saved(&first);
    let second = execution.run(after(&execution, &first, "b")).await.succeeded().session();
    execution.run(after(&execution, &second, "c")).await.succeeded();
    execution.run(after(&execution, &first, "redo")).await.succeeded();

    assert_eq!((&second.id, saved(&first)), (&first.id, before));
    assert!(first.transcript.is_relative() && !saved(&second).contains("Do a."));
    let requests = server.requests();
    assert!(requests[2].extends(&requests[1]) && requests[1].extends(&requests[0]));
    assert_eq!(requests[2].user_texts(), ["Do a.", "Do b.", "Do c."]);
    assert_eq!(requests[3].user_texts(), ["Do a.", "Do redo."]);
}

#[tokio::test]
async fn an_extension_appends_and_keeps_its_system_prompt() {
    let server = Server::start([bash("echo New rule > AGENTS.md"), done(), done()]);
    let execution = Execution::live(&server);
    let session = execution.run(execution.job("a")).await.succeeded().session();
    let more = Assignment { turn: 1, prompt: "More.".into(), ..after(&execution, &session, "a") };
    let run = execution.run(more).await.succeeded();

    assert_eq!((run.session(), run.spent().input_tokens), (session, 100));
    assert_eq!(run.log.iter().filter(|line| line["type"] == "result").count(), 2);
    let requests = server.requests();
    assert!(requests[2].extends(&requests[1]) && requests[2].last_user_text() == "More.");
}

#[tokio::test]
async fn a_killed_agents_transcript_loads_and_its_open_call_is_not_run_again() {
    let calls = bash("echo one >> effects; echo first")
        .tool("Bash", json!({"command": "echo two >> effects; echo é"}));
    let server = Server::start([calls, done().forever()]);
    let execution = Execution::live(&server);
    let session = execution.run(execution.job("a")).await.succeeded().session();
    let path = execution.layout.root().join(&session.transcript);
    let text = fs::read_to_string(&path).unwrap();
    // Inside a character of the second result, and with no mirror to mend it from.
    crate::store::mirror::discard(&path).unwrap();
    fs::write(&path, &text.as_bytes()[..=text.rfind('é').unwrap()]).unwrap();

    for codon in ["b", "a", "a"] {
        execution.run(after(&execution, &session, codon)).await.succeeded();
        let request = server.requests().pop().unwrap();
        let [first, second] = request.results()[..] else { panic!("{:?}", request.items) };
        assert!(first == ("first\n", false) && second.1 && second.0.starts_with("Interrupted"));
    }
    assert_eq!(execution.file("effects").unwrap(), "one\ntwo\n");
}

#[tokio::test]
async fn a_session_that_cannot_be_continued_fails_before_any_request() {
    let server = Server::start([]);
    let execution = Execution::live(&server);
    let header =
        json!({"hankweave_transcript": 1, "session": "s", "continues": "circle", "system": ""});
    for (name, text) in [
        ("newer", "{\"hankweave_transcript\":3}\n".to_owned()),
        ("circle", format!("{header}\n")),
        ("damaged", format!("{header}\nnonsense\n{{}}\n")),
    ] {
        fs::write(execution.layout.root().join(name), text).unwrap();
    }
    let cases = [
        (HarnessKind::Claude, "s.jsonl", "written by Claude Code"),
        (HarnessKind::Builtin, ".hankweave/logs/pi-sessions/s.jsonl", "Pi harness"),
        (HarnessKind::Builtin, "gone", "is missing"),
        (HarnessKind::Builtin, "newer", "newer Hankweave"),
        (HarnessKind::Builtin, "circle", "continues itself"),
        (HarnessKind::Builtin, "damaged", "damaged at line 2"),
    ];
    for (number, (harness, path, words)) in cases.into_iter().enumerate() {
        let session = Session::new("s".into(), harness, path);
        let run = execution.run(after(&execution, &session, &number.to_string())).await;
        let kind = if number < 2 { FaultKind::Setup } else { FaultKind::Storage };
        run.failed(kind, words);
    }
    assert!(server.requests().is_empty());
}
