use super::*;
use crate::agent::harness::{Replay, log};
use crate::model::catalog::Api;
use crate::provider::Item;

#[tokio::test]
async fn works_to_a_final_reply_on_both_routes_and_only_appends() {
    for api in [Api::Anthropic, Api::OpenaiChat] {
        let write = json!({"file_path": "out.md", "content": "summary"});
        let server = Server::start([
            reply().thinking("Plan").text("Writing.").tool("Write", write),
            bash("cat out.md").tool("Read", json!({"file_path": "gone"})),
            done(),
        ]);
        let mut execution = Execution::live(&server);
        if api == Api::OpenaiChat {
            (execution.model.provider.api, execution.model.provider.base_url) =
                (api, server.url_v1());
        }
        let run = execution.run(execution.job("a")).await.succeeded();

        assert_eq!(execution.file("out.md").unwrap(), "summary");
        assert_eq!(
            run.outline(),
            "Started Spent Thinking Text ToolUse Replied ToolResult \
             Spent ToolUse ToolUse Replied ToolResult ToolResult Spent Text Replied"
        );
        run.matches_ledger(&server);
        let requests = server.requests();
        assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
        assert_eq!(requests[2].results()[1].0, "summary");

        let types: Vec<_> = run.log.iter().map(|line| line["type"].as_str().unwrap()).collect();
        assert_eq!(
            types.join(" "),
            "system system assistant user assistant user user assistant result"
        );
        let result = run.log.last().unwrap();
        assert_eq!((&result["subtype"], &result["num_turns"]), (&json!("success"), &json!(3)));
        assert!((result["total_cost_usd"].as_f64().unwrap() - 0.0006).abs() < 1e-12);
    }
}

#[tokio::test]
async fn only_the_workspaces_own_instructions_join_the_system_prompt() {
    let server = Server::start([done().forever()]);
    let execution = Execution::live(&server);
    let workspace = execution.layout.workspace();
    fs::write(execution.layout.root().join("AGENTS.md"), "From above").unwrap();
    fs::write(workspace.join("CLAUDE.md"), "\u{feff}Second\r\nchoice").unwrap();
    let job = Assignment { system_prompt: Some("The hank's.".into()), ..execution.job("a") };
    execution.run(job).await.succeeded();
    fs::write(workspace.join("AGENTS.md"), "First ".repeat(100_000)).unwrap();
    execution.run(execution.job("b")).await.succeeded();

    let [first, second] = &server.requests()[..] else { panic!() };
    assert!(
        first.system.ends_with("\n\nSecond\nchoice\n\nThe hank's.") && !first.mentions("above")
    );
    assert!(
        second.system.len() < 35_000 && second.mentions("Cut here") && second.mentions("Second")
    );
}

#[tokio::test]
async fn a_budget_stop_lets_paid_tools_run_and_sends_nothing_more() {
    let stop_on_spend = |report: &Report, stop: &Stop| {
        if matches!(report, Report::Spent(_)) {
            stop.spending.cancel();
        }
    };
    let server = Server::start([bash("echo x > made"), done(), reply().text("Half").cut()]);
    let execution = Execution::live(&server);
    let run = execution.watch(execution.job("a"), stop_on_spend).await;
    assert_eq!((&run.outcome.end, server.requests().len()), (&End::Stopped, 1));
    assert!(execution.file("made").is_some());
    assert_ne!(run.log.last().unwrap()["type"], "result");

    execution.watch(execution.job("final"), stop_on_spend).await.succeeded();
    let run = execution.watch(execution.job("retry"), stop_on_spend).await;
    assert_eq!((run.outcome.end, server.requests().len()), (End::Stopped, 3));
}

#[tokio::test]
async fn a_stop_during_a_tool_keeps_the_round_and_runs_no_further_call() {
    let second = json!({"file_path": "late", "content": ""});
    let server = Server::start([bash("echo $$ > pid; sleep 600").tool("Write", second), done()]);
    let execution = Execution::live(&server);
    let (job, pid) = (execution.job("a"), execution.layout.workspace().join("pid"));
    let transcript = beside_log(&job.log, "transcript.jsonl");
    let stop_in_tool = |report: &Report, stop: &Stop| {
        if matches!(report, Report::Replied) {
            assert!(
                fs::read_to_string(&transcript).unwrap().contains("sleep 600") && !pid.exists()
            );
            let (pid, stop) = (pid.clone(), stop.clone());
            tokio::spawn(async move {
                crate::support::process::tests::pid_in(&pid).await;
                stop.now.cancel();
            });
        }
    };
    let run = execution.watch(job, stop_in_tool).await;
    assert_eq!((&run.outcome.end, execution.file("late")), (&End::Stopped, None));
    run.matches_ledger(&server);

    let next = Assignment { continues: Some(run.session()), ..execution.job("b") };
    execution.run(next).await.succeeded();
    let request = &server.requests()[1];
    assert!(request.mentions("Interrupted") && request.mentions("Not run"));
}

#[tokio::test]
async fn a_stop_ends_the_wait_before_a_retry() {
    let server = Server::start([error(429, "slow down").header("retry-after", "290")]);
    let execution = Execution::live(&server);
    let stop_on_notice = |report: &Report, stop: &Stop| {
        if let Report::Notice(text) = report {
            assert!(text.contains("retry 1/3 in 290.0s"), "{text}");
            stop.spending.cancel();
        }
    };
    let run = execution.watch(execution.job("a"), stop_on_notice);
    let run = tokio::time::timeout(Duration::from_secs(200), run).await.unwrap();
    assert_eq!((run.outcome.end, server.requests().len()), (End::Stopped, 1));
}

#[tokio::test]
async fn a_cut_stream_is_discarded_and_retried_with_its_spend_kept() {
    let server = Server::start([reply().thinking("fragment").cut(), error(529, "busy"), done()]);
    let execution = Execution::live(&server);
    let run = execution.run(execution.job("a")).await.succeeded();
    assert_eq!(run.outline(), "Started Spent Notice Notice Spent Text Replied");
    run.matches_ledger(&server);
    assert_eq!(server.requests()[2].items, [Item::User("Do a.".into())]);
}

#[tokio::test]
async fn a_silent_stream_times_out_after_bounded_retries() {
    let server = Server::start([reply().text("One delta").stall().forever()]);
    let execution = Execution::live(&server);
    let job = Assignment { idle_timeout: Duration::from_millis(200), ..execution.job("a") };
    let run = execution.run(job).await;
    run.failed(FaultKind::Timeout, "");
    assert_eq!(run.outline().matches("Notice").count(), 3);
}

#[tokio::test]
async fn a_quiet_tool_may_outlast_the_idle_limit() {
    let server = Server::start([bash("sleep 4; echo awake"), done()]);
    let execution = Execution::live(&server);
    let job = Assignment { idle_timeout: Duration::from_secs(3), ..execution.job("a") };
    execution.run(job).await.succeeded();
    assert_eq!(server.requests().pop().unwrap().results(), [("awake\n", false)]);
}

#[tokio::test]
async fn a_call_cut_by_the_output_limit_is_not_run_even_if_it_parses() {
    let whole = json!({"file_path": "first", "content": "whole"});
    let server = Server::start([
        reply()
            .tool("Write", whole)
            .raw_tool("Write", r#"{"file_path":"f","content":"ha"#)
            .max_tokens(),
        reply().tool("Write", json!({"file_path": "f", "content": "ha"})).max_tokens(),
        done(),
    ]);
    let execution = Execution::live(&server);
    execution.run(execution.job("a")).await.succeeded().matches_ledger(&server);
    assert_eq!((execution.file("first").as_deref(), execution.file("f")), (Some("whole"), None));
    let request = &server.requests()[2];
    assert!(
        request.results()[1..]
            .iter()
            .all(|(text, failed)| *failed && text.contains("output limit"))
    );
}

#[tokio::test]
async fn a_model_that_cannot_be_used_fails_by_name_after_a_bound() {
    for (answer, words, requests) in [
        (reply().raw_tool("Bash", r#"{"a":"#), "not valid JSON", 4),
        (reply(), "was empty", 4),
        (reply().thinking("Only thought"), "was empty", 4),
        (reply().text("And so").max_tokens(), "cut by the output limit", 4),
        (bash("touch ran").refusal(), "refused", 1),
    ] {
        let server = Server::start([answer.forever()]);
        let execution = Execution::live(&server);
        let run = execution.run(execution.job("a")).await;
        run.failed(FaultKind::Unusable, words);
        run.matches_ledger(&server);
        assert_eq!((server.requests().len(), execution.file("ran")), (requests, None), "{words}");
    }
}

#[tokio::test]
async fn a_model_that_repeats_itself_is_warned_and_then_stopped() {
    let server = Server::start([reply().tool("Read", json!({"file_path": "gone"})).forever()]);
    let execution = Execution::live(&server);
    execution.run(execution.job("a")).await.failed(FaultKind::Unusable, "stuck");
    assert!(server.requests().pop().unwrap().mentions("same calls"));
}

#[tokio::test]
async fn slips_between_useful_replies_do_not_add_up() {
    let rounds =
        (0..5).flat_map(|n| [reply(), reply().text("So").max_tokens(), bash(&format!(": {n}"))]);
    let server = Server::start(rounds.chain([done()]));
    let execution = Execution::live(&server);
    execution.run(execution.job("a")).await.succeeded().matches_ledger(&server);
}

#[tokio::test]
async fn an_image_is_shown_and_dropped_if_the_provider_refuses_it() {
    let server = Server::start([
        reply().tool("Read", json!({"file_path": "bad.png"})),
        error(400, "Could not process image"),
        done(),
    ]);
    let execution = Execution::live(&server);
    fs::write(execution.layout.workspace().join("bad.png"), b"\x89PNG").unwrap();
    execution.run(execution.job("a")).await.succeeded();
    let has_image =
        |seen: &provider::Seen| seen.items.iter().any(|item| matches!(item, Item::Image { .. }));
    assert_eq!(server.requests().iter().map(has_image).collect::<Vec<_>>(), [false, true, false]);
}

#[tokio::test]
async fn a_missing_key_is_a_failure_with_a_result_line() {
    let server = Server::start([done()]);
    let execution = Execution::live(&server);
    let run = execution.run(Assignment { env: plain_env(), ..execution.job("a") }).await;
    run.failed(FaultKind::Auth, "ANTHROPIC_API_KEY");
    assert_eq!((&run.log[1]["is_error"], server.requests().len()), (&json!(true), 0));
}

#[tokio::test]
async fn replay_gives_the_same_end_whatever_the_words_suggest() {
    for answer in
        [done(), too_long(), error(401, "Try again later"), reply().text("timeout").refusal()]
    {
        let server = Server::start([bash("true"), answer]);
        let execution = Execution::live(&server);
        let job = execution.job("a");
        let live = execution.run(job.clone()).await;
        assert!(
            log::Reader::open(&job.log)
                .unwrap()
                .all(|entry| entry.unwrap().line != log::Line::Other)
        );

        let env = [("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0")].into_iter().collect();
        let replay = Replay::new([("a".into(), vec![vec![job.log.clone()]])].into(), &env);
        let again = Assignment { log: execution.job("again").log, ..job };
        let (unheard, _) = Reporter::channel();
        let replayed = replay.run(again, unheard, Stop::default()).await;
        assert_eq!(replayed.end, live.outcome.end);
        assert_eq!(replayed.totals.unwrap().tokens, live.spent());
    }
}
