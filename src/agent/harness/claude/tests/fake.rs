//! A shell script stands in for Claude Code.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::assert_replays;
use crate::agent::harness::claude::Claude;
use crate::agent::harness::translate::samples::*;
use crate::agent::harness::{Assignment, Report};
use crate::hank::harnesses::Session;
use crate::hank::plan::Toolset;
use crate::model::catalog::{Api, Model};
use crate::protocol::{End, FaultKind};
use crate::support::process::Supervisor;
use crate::support::process::tests::{is_alive, pid_in};

fn fake(fixture: &TestExecution, script: &str) -> Claude {
    // Written by another process: a fork in a parallel test could hold our handle to it open, and
    // running it would then fail as "text file busy".
    let install = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
    let program = fixture.path("claude");
    let mut shell = std::process::Command::new("/bin/sh");
    assert!(shell.args(["-c", install]).arg(&program).arg(script).status().unwrap().success());
    Claude::new(&program, Supervisor::new(&program.to_string_lossy()))
}

fn print(lines: impl IntoIterator<Item = Value>) -> String {
    lines.into_iter().map(|line| format!("printf '%s\\n' '{line}'\n")).collect()
}

fn event(event: Value) -> Value {
    json!({"type": "stream_event", "event": event})
}

fn message_start(id: &str) -> Value {
    event(json!({"type": "message_start", "message": {"id": id, "usage": usage(100, 1)}}))
}

fn own_usage(cost: f64) -> Value {
    let usage = json!({"inputTokens": 100, "outputTokens": 20, "costUSD": cost});
    json!({"model_usage_since_last_result": {"claude-haiku-4-5": usage}})
}

fn continuing(fixture: &TestExecution, codon: &str, session: &Session) -> Assignment {
    Assignment { continues: Some(session.clone()), ..fixture.assignment(codon) }
}

const WAIT: &str = "while :; do sleep 0.05; done";

#[tokio::test]
async fn output_tokens_come_live_from_the_stream_and_count_once() {
    let fixture = TestExecution::new();
    let block = |text| says("m1", text, usage(100, 1));
    let delta = event(json!({"type": "message_delta", "usage": {"output_tokens": 20}}));
    let lines = [init(), message_start("m1"), block("a"), block("b"), delta, result(0.5)];
    let run = Run::of(&fake(&fixture, &print(lines)), fixture.assignment("a")).await.succeeded();
    assert_eq!(run.story(), "started spent text:a text:b spent replied");
    assert_eq!((run.live_tokens(), run.cost()), ((100, 20), 0.5));
    assert_replays(&run, fixture.assignment("a")).await;
}

#[tokio::test]
async fn several_results_become_one_that_leaves_out_earlier_calls() {
    let fixture = TestExecution::new();
    let (first, second) = (with(result(9.25), own_usage(0.25)), with(result(9.75), own_usage(0.5)));
    let lines = [init(), first, init(), says("m2", "woken", usage(100, 20)), second];
    let run = Run::of(&fake(&fixture, &print(lines)), fixture.assignment("a")).await.succeeded();
    assert_dollars(run.cost(), 0.75);
    assert_eq!(run.outcome.totals.as_ref().unwrap().tokens.output_tokens, 40);
    assert_replays(&run, fixture.assignment("a")).await;
}

#[tokio::test]
async fn an_older_release_resumes_without_the_new_flag_at_its_true_cost() {
    let fixture = TestExecution::new();
    let all_calls = json!({"modelUsage": {"claude-haiku-4-5": {"inputTokens": 900, "costUSD": 9}}});
    let script = format!(
        r#"case "$*" in *prompt-snapshot*)
             echo "error: unknown option '--system-prompt-snapshot'" >&2; exit 1;; esac
           {}"#,
        print([init(), with(result(9.0), all_calls)])
    );
    let claude = fake(&fixture, &script);
    let first = Run::of(&claude, fixture.assignment("a")).await;
    let second = Run::of(&claude, continuing(&fixture, "b", &first.session())).await.succeeded();
    assert_dollars(first.cost(), 9.0);
    assert_dollars(second.cost(), 0.0002);
}

#[tokio::test]
async fn a_silent_stream_times_out_and_its_input_is_paid_for() {
    let fixture = TestExecution::new();
    let script = format!(
        "sleep 600 & echo $! > pid\n{}{WAIT}",
        print([init(), calls("m0", "t0"), message_start("m1")])
    );
    let assignment = Assignment { idle_timeout: Duration::from_secs(2), ..fixture.assignment("a") };
    let run = Run::of(&fake(&fixture, &script), assignment).await;
    assert_eq!(run.fault().kind, FaultKind::Timeout);
    assert_eq!(run.fault().text, "Idle timeout: no events received for 2000ms");
    assert_eq!(run.live_tokens().0, 200);
    assert!(!is_alive(pid_in(&fixture.path("agentRoot/pid")).await));
    assert_replays(&run, fixture.assignment("a")).await;
}

#[tokio::test]
async fn a_quiet_tool_and_an_announced_wait_are_not_idleness() {
    let retry = json!({"type": "system", "subtype": "api_retry", "retry_delay_ms": 60_000});
    let after = async |line| {
        let fixture = TestExecution::new();
        let script = format!("{}sleep 3\n{}", print([init(), line]), print([result(0.1)]));
        let idle_timeout = Duration::from_secs(2);
        Run::of(&fake(&fixture, &script), Assignment { idle_timeout, ..fixture.assignment("a") })
            .await
    };
    let (tool, wait) = tokio::join!(after(calls("m1", "t1")), after(retry));
    tool.succeeded();
    assert_eq!(wait.succeeded().story(), "started notice");
}

#[tokio::test]
async fn a_program_that_never_exits_is_ended_and_its_result_kept() {
    let fixture = TestExecution::new();
    let script = format!(
        "trap '' INT TERM; sleep 600 & echo $! > pid\n{}while :; do echo {{}}; sleep 0.05; done",
        print([init(), result(0.5)])
    );
    let run = Run::of(&fake(&fixture, &script), fixture.assignment("a")).await.succeeded();
    assert_eq!((run.cost(), run.outcome.exit_code), (0.5, 0));
    assert!(!is_alive(pid_in(&fixture.path("agentRoot/pid")).await));
}

#[tokio::test]
async fn a_background_process_outlives_a_healthy_call_but_not_the_runtime() {
    let fixture = TestExecution::new();
    let claude = fake(&fixture, &format!("sleep 600 & echo $! > pid\n{}", print([result(0.5)])));
    Run::of(&claude, fixture.assignment("a")).await.succeeded();
    let server = pid_in(&fixture.path("agentRoot/pid")).await;
    assert!(is_alive(server));
    claude.supervisor.end_all().await;
    assert!(!is_alive(server));
}

#[tokio::test]
async fn a_stop_keeps_the_cost_and_is_never_a_success() {
    let fixture = TestExecution::new();
    let script = format!(
        "bye() {{ {} exit 0; }}; trap bye INT\n{}{WAIT}",
        print([result(0.5)]),
        print([init(), calls("m1", "t1")])
    );
    let run = Run::watched(&fake(&fixture, &script), fixture.assignment("a"), |report, stop| {
        if matches!(report, Report::ToolUse { .. }) {
            stop.spending.cancel();
        }
    })
    .await;
    assert_eq!((&run.outcome.end, run.cost()), (&End::Stopped, 0.5));
}

#[tokio::test]
async fn a_refused_key_fails_at_its_second_retry() {
    let fixture = TestExecution::new();
    let retry =
        |n| json!({"type": "system", "subtype": "api_retry", "attempt": n, "error_status": 401});
    let script = format!("{}{WAIT}", print([init(), retry(1), retry(2)]));
    let run = Run::of(&fake(&fixture, &script), fixture.assignment("a")).await;
    assert_eq!(run.fault().kind, FaultKind::Auth);
    assert_replays(&run, fixture.assignment("a")).await;
}

#[tokio::test]
async fn a_crash_is_told_with_the_end_of_stderr() {
    let fixture = TestExecution::new();
    let crash = "seq 50000 >&2; echo out of luck >&2; exit 3";
    let early = Run::of(&fake(&fixture, crash), fixture.assignment("a")).await;
    let text = &early.fault().text;
    assert!(text.starts_with("Codon process exited before establishing a session (exit code 3): "));
    assert!(text.ends_with("out of luck") && text.len() < 5000 && early.reports.is_empty());

    let woken = print([init(), result(0.1), says("m2", "woken", usage(1, 1))]);
    let late = Run::of(&fake(&fixture, &(woken + crash)), fixture.assignment("b")).await;
    assert_eq!((late.fault().kind, late.outcome.exit_code), (FaultKind::NoResult, 3));

    let absent = Claude::new(fixture.path("absent"), Supervisor::new("absent"));
    assert_eq!(Run::of(&absent, fixture.assignment("c")).await.fault().kind, FaultKind::Setup);
}

#[tokio::test]
async fn noise_a_giant_line_and_a_missing_last_newline_lose_nothing_else() {
    let fixture = TestExecution::new();
    let giant = "head -c 70000000 /dev/zero; echo";
    let script = format!("echo hello\n{}{giant}\nprintf %s '{}'", print([init()]), result(0.5));
    let run = Run::of(&fake(&fixture, &script), fixture.assignment("a")).await.succeeded();
    assert_eq!(run.story(), "started notice");
    assert_eq!(fixture.read(fixture.assignment("a").log).lines().count(), 3);
}

#[tokio::test]
async fn a_session_is_the_conversation_as_its_attempt_left_it() {
    let fixture = TestExecution::new();
    let script = format!(
        r#"live=$(ls "$CLAUDE_CONFIG_DIR"/projects/*/s-1.jsonl) || {{
             mkdir -p "$CLAUDE_CONFIG_DIR/projects/p"; live=$CLAUDE_CONFIG_DIR/projects/p/s-1.jsonl; }}
           cut -d' ' -f3 | sed 's/.*/{{"&":0}}/' >> "$live"; ls ../.hankweave/runs/1 > seen
           {}"#,
        print([init(), result(0.1)])
    );
    let claude = fake(&fixture, &script);
    let resume_prompt = async |codon, from: &Session| {
        Run::of(&claude, continuing(&fixture, codon, from)).await.succeeded().session()
    };
    let a = Run::of(&claude, fixture.assignment("a")).await.session();
    let b = resume_prompt("b", &a).await;
    let c = resume_prompt("c", &a).await;
    let read = |it: &Session| fixture.read(&it.transcript).replace(['{', '"', ':', '0', '}'], "");
    let texts = [&a, &b, &c].map(read);
    assert_eq!(texts, ["a\n", "a\nb\n", "a\nc\n"]);

    // While an extension runs, a kill must find no stale snapshot.
    assert_eq!(resume_prompt("c", &c).await, c);
    assert!(!fixture.read("agentRoot/seen").contains("c-claude.session"));

    // A kill before the snapshot.
    crate::store::mirror::discard(&fixture.path(&c.transcript)).unwrap();
    std::fs::remove_file(fixture.path(&c.transcript)).unwrap();
    let d = resume_prompt("d", &c).await;
    assert_eq!([&c, &d].map(read), ["a\nc\nc\n", "a\nc\nc\nd\n"]);
}

#[tokio::test]
async fn the_environment_names_the_provider_and_the_folder() {
    let fixture = TestExecution::new();
    let claude = fake(&fixture, r#"env > env; echo "$*" > args"#);
    let start = async |assignment| {
        Run::of(&claude, assignment).await;
        fixture.read("agentRoot/env") + &fixture.read("agentRoot/args")
    };
    std::fs::create_dir(fixture.path("home/.claude")).unwrap();
    let users = r#"{"awsAuthRefresh": "renew", "outputStyle": "odd"}"#;
    std::fs::write(fixture.path("home/.claude/settings.json"), users).unwrap();

    let seen = start(fixture.assignment("a")).await;
    let folder = fixture.path(".hankweave/claude");
    assert!(seen.contains(&format!("CLAUDE_CONFIG_DIR={}\n", folder.display())));
    assert!(seen.contains("ANTHROPIC_API_KEY=hankweave-stand-in-") && !seen.contains("renew"));
    assert!(!seen.contains("made-up") && !seen.contains("127.0.0.1:0"));

    let mut login = fixture.assignment("a");
    login.env.set("HW_INTERNAL_CLAUDE_LEGACY_AUTH", "1");
    login.env.remove("ANTHROPIC_API_KEY");
    let seen = start(login).await;
    assert!(seen.contains("ANTHROPIC_BASE_URL=http://127.0.0.1:0\n"));
    assert!(!seen.contains("CLAUDE_CONFIG_DIR") && !seen.contains("stand-in"));

    let mut model = Model::sample();
    model.provider.id = "gateway".into();
    model.provider.key_variable = None;
    let seen =
        start(Assignment { model: Arc::new(model.clone()), ..fixture.assignment("a") }).await;
    assert!(!seen.contains("made-up"));

    (model.provider.api, model.provider.region) = (Api::Bedrock, Some("eu-west-1".into()));
    let seen = start(Assignment { model: Arc::new(model), ..fixture.assignment("a") }).await;
    assert!(
        seen.contains("CLAUDE_CODE_USE_BEDROCK=1\n") && seen.contains("AWS_REGION=eu-west-1\n")
    );
    assert!(seen.contains(r#""awsAuthRefresh":"renew""#) && !seen.contains("outputStyle"));
}

#[tokio::test]
async fn a_reply_that_no_hook_came_before_is_cut_where_rules_need_hooks() {
    let fixture = TestExecution::new();
    let mut assignment = fixture.assignment("a");
    assignment.toolset = Arc::new(Toolset { picked: Some(Vec::new()), ..Toolset::default() });
    let claude = fake(&fixture, &(print([init(), message_start("m1")]) + WAIT));
    let End::Failed(fault) = Run::of(&claude, assignment).await.outcome.end else {
        panic!("it went on without its gate")
    };
    assert_eq!(fault.kind, FaultKind::Setup);
    assert!(fault.text.contains("disableAllHooks"), "{}", fault.text);
}
