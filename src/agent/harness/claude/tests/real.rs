//! Claude Code itself, against the scripted server.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::assert_replays;
use crate::agent::harness::claude::Claude;
use crate::agent::harness::translate::samples::{Run, TestExecution, assert_dollars};
use crate::agent::harness::{Assignment, Report};
use crate::hank::harnesses::Session;
use crate::model::catalog::{Api, Model};
use crate::protocol::{End, FaultKind};
use crate::provider::{Reply, Seen, Server, error, reply, too_long};
use crate::support::process::tests::{eventually, is_alive, pid_in};
use crate::support::process::{Environment, Supervisor};

/// The scripted server's usual reply at the price of Haiku 4.5.
const REPLY_COST: f64 = 0.0002;

struct World {
    fixture: TestExecution,
    server: Server,
    claude: Claude,
}

impl World {
    fn new(server: Server) -> Self {
        let (fixture, env) = (TestExecution::new(), Environment::of_this_process());
        let program = env.get("HANKWEAVE_TEST_CLAUDE").expect("HANKWEAVE_TEST_CLAUDE is not set");
        let claude = Claude::new(program, Supervisor::new(&fixture.path("").to_string_lossy()));
        Self { fixture, server, claude }
    }

    fn assignment(&self, codon: &str) -> Assignment {
        let (mut assignment, mut model) = (self.fixture.assignment(codon), Model::sample());
        model.provider.base_url = self.server.url();
        assignment.model = Arc::new(model);
        assignment.env.set("TMPDIR", self.fixture.path("home"));
        assignment.env.set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
        assignment
    }

    async fn run(&self, assignment: Assignment) -> Run {
        Run::of(&self.claude, assignment).await
    }

    fn last_request(&self) -> Seen {
        self.server.requests().pop().unwrap()
    }
}

fn shell(command: &str) -> Reply {
    reply().tool("Bash", json!({"command": command}))
}

fn done() -> Reply {
    reply().text("done")
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn every_tool_call_is_allowed_and_no_settings_are_read() {
    let world = World::new(Server::start([]));
    let fixture = &world.fixture;
    let write = |path| json!({"file_path": fixture.path(path), "content": "x"});
    world.server.push([
        reply().thinking("hm").tool("Write", write("agentRoot/.git/note")),
        reply().tool("Write", write("outside")),
        shell("sleep 600 >/dev/null 2>&1 & echo $! > pid"),
        done(),
    ]);
    for folder in ["home/.claude", "agentRoot/.claude"] {
        let deny = json!({"permissions": {"deny": ["Bash"]}}).to_string();
        std::fs::create_dir(fixture.path(folder)).unwrap();
        std::fs::write(fixture.path(folder).join("settings.json"), deny).unwrap();
    }

    let run = world.run(world.assignment("a")).await.succeeded();
    assert_eq!(fixture.read("agentRoot/.git/note") + &fixture.read("outside"), "xx");
    let story = run.story().replace(" spent", "");
    assert!(story.starts_with("started thinking:hm use:Write"), "{story}");
    assert_eq!(run.spends().count(), 4);
    assert_eq!((run.story().matches("replied").count(), run.live_tokens()), (4, (400, 80)));
    assert_dollars(run.cost(), 4.0 * REPLY_COST);
    let request = world.last_request();
    assert!(request.system.len() > 2000 && request.tools.iter().any(|tool| tool == "Grep"));
    assert_eq!(std::fs::read_dir(fixture.path("home/.claude")).unwrap().count(), 1);
    assert_replays(&run, world.assignment("a")).await;

    let server = pid_in(&fixture.path("agentRoot/pid")).await;
    assert!(is_alive(server));
    world.claude.supervisor.end_all().await;
    assert!(!is_alive(server));
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn prompts_of_any_size_and_text_reach_the_model() {
    let world = World::new(Server::answering(|_| done()).with_window(1_000_000));
    let long = "é word\n".repeat(30_000) + "end";
    for prompt in ["/clear the table", "--help", &long] {
        let (prompt, system_prompt) = (prompt.to_owned(), Some(format!("{long} of the system")));
        let assignment =
            Assignment { prompt: prompt.clone(), system_prompt, ..world.assignment("a") };
        world.run(assignment).await.succeeded();
        assert!(world.last_request().user_texts().iter().any(|text| text.contains(&prompt)));
        assert!(world.last_request().system.contains("end of the system"));
    }
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_session_continues_from_its_snapshot_with_a_new_system_prompt_at_its_own_cost() {
    let world = World::new(Server::answering(|_| done()));
    let run = async |codon, continues: Option<&Session>| {
        let (continues, system_prompt) = (continues.cloned(), Some(format!("rules of {codon}")));
        let assignment = Assignment { continues, system_prompt, ..world.assignment(codon) };
        let run = world.run(assignment).await.succeeded();
        assert_dollars(run.cost(), REPLY_COST);
        run.session()
    };
    let a = run("a", None).await;
    let b = run("b", Some(&a)).await;
    let c = run("c", Some(&a)).await;
    assert_eq!([&b.id, &c.id], [&a.id, &a.id]);
    let seen = world.last_request();
    assert!(seen.mentions("prompt of a") && !seen.mentions("prompt of b"));
    assert!(seen.system.contains("rules of c") && !seen.system.contains("rules of a"));

    // An execution of the reference has only this copy.
    let transcript = format!(".hankweave/logs/claude-sessions/{}.jsonl", b.id);
    std::fs::create_dir_all(world.fixture.path(&transcript).parent().unwrap()).unwrap();
    std::fs::rename(world.fixture.path(&b.transcript), world.fixture.path(&transcript)).unwrap();
    std::fs::remove_dir_all(world.fixture.path(".hankweave/claude")).unwrap();
    run("d", Some(&Session { transcript: transcript.into(), ..b })).await;
    assert!(world.last_request().mentions("prompt of b"));

    let id = uuid::Uuid::new_v4().to_string().into();
    let continues = Some(Session { id, transcript: "gone".into(), ..a });
    let lost = world.run(Assignment { continues, ..world.assignment("e") }).await;
    assert_eq!(lost.fault().kind, FaultKind::Setup);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_subagents_tokens_count_before_the_result() {
    let world = World::new(Server::answering(|seen| {
        let task =
            json!({"description": "d", "prompt": "SUBTASK", "subagent_type": "general-purpose"});
        let is_subagent = seen.user_texts().iter().any(|text| text.trim() == "SUBTASK");
        match (is_subagent, seen.results().is_empty()) {
            (true, true) => shell("sleep 1").usage(100, 5000),
            (false, true) => reply().tool("Agent", task),
            _ => done(),
        }
    }));
    let run = world.run(world.assignment("a")).await.succeeded();
    let ledger = world.server.ledger();
    assert_eq!(run.live_tokens(), (ledger.input, ledger.output));
    assert_dollars(run.cost(), ledger.cost(1.0, 5.0, 0.0, 0.0));
    assert_replays(&run, world.assignment("a")).await;
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn api_errors_get_their_kind() {
    let cases = [
        (error(401, "invalid x-api-key"), "10", FaultKind::Auth),
        (error(400, "Your credit balance is too low"), "0", FaultKind::Billing),
        (error(429, "slow down"), "1", FaultKind::RateLimit),
        (error(529, "Overloaded"), "0", FaultKind::Server),
        (too_long(), "0", FaultKind::ContextFull),
    ];
    for (answer, retries, kind) in cases {
        let world = World::new(Server::start([answer.forever()]));
        let mut assignment = world.assignment("a");
        assignment.env.set("CLAUDE_CODE_MAX_RETRIES", retries);
        let run = world.run(assignment).await;
        assert_eq!(run.fault().kind, kind, "{}", run.fault().text);
        assert!(world.server.requests().len() < 6);
        assert_replays(&run, world.assignment("a")).await;
    }
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_cut_stream_is_survived_and_a_stalled_one_times_out() {
    let world = World::new(Server::start([reply().text("half").cut(), done()]));
    let run = world.run(world.assignment("a")).await.succeeded();
    assert_eq!(run.live_tokens().0, 200);

    world.server.push([reply().text("half").stall().forever()]);
    let idle_timeout = Duration::from_secs(8);
    let run = world.run(Assignment { idle_timeout, ..world.assignment("b") }).await;
    assert_eq!(run.fault().kind, FaultKind::Timeout);
    assert!(run.cost() > 0.0);
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn an_overflow_is_compacted_only_when_asked() {
    for auto_compact in [false, true] {
        let work = || shell("echo hi");
        let world = World::new(Server::answering(|_| done()));
        world.server.push([work(), work(), work(), too_long()]);
        let run = world.run(Assignment { auto_compact, ..world.assignment("a") }).await;
        assert_eq!(run.outcome.compacted, auto_compact);
        assert_eq!(run.live_tokens().1, world.server.ledger().output);
        assert_dollars(run.cost(), world.server.ledger().cost(1.0, 5.0, 0.0, 0.0));
        match auto_compact {
            true => drop(run.succeeded()),
            false => assert_eq!(run.fault().kind, FaultKind::ContextFull),
        }
    }
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_stop_ends_the_tool_keeps_the_cost_and_can_be_continued() {
    let world = World::new(Server::start([shell("echo $$ > pid; sleep 600"), done()]));
    let pid_file = world.fixture.path("agentRoot/pid");
    let run = Run::watched(&world.claude, world.assignment("a"), |report, stop| {
        if matches!(report, Report::ToolUse { .. }) {
            let (pid_file, stop) = (pid_file.clone(), stop.clone());
            tokio::spawn(async move {
                pid_in(&pid_file).await;
                stop.now.cancel();
            });
        }
    })
    .await;
    assert_eq!(run.outcome.end, End::Stopped);
    assert_dollars(run.outcome.totals.as_ref().unwrap().cost, REPLY_COST);
    let tool = pid_in(&pid_file).await;
    eventually("the tool ends", || !is_alive(tool)).await;

    let continues = Some(run.session());
    world.run(Assignment { continues, ..world.assignment("b") }).await.succeeded();
    assert!(world.last_request().mentions("prompt of a"));
}

#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_background_task_holds_a_finished_codon_only_for_the_idle_limit() {
    let task = reply().tool("Bash", json!({"command": "sleep 600", "run_in_background": true}));
    let world = World::new(Server::start([task, done()]));
    let idle_timeout = Duration::from_secs(8);
    let run = world.run(Assignment { idle_timeout, ..world.assignment("a") }).await.succeeded();
    assert_dollars(run.cost(), 2.0 * REPLY_COST);
    world.claude.supervisor.end_all().await;
}

/// The scripted server lacks this route, so the test shows where the request goes and no more.
#[tokio::test]
#[ignore = "needs Claude Code"]
async fn a_bedrock_model_is_asked_for_in_bedrocks_way() {
    let (sender, mut requests) = tokio::sync::mpsc::unbounded_channel();
    let refuse = async move |uri: axum::http::Uri, headers: axum::http::HeaderMap| {
        sender.send((uri.path().to_owned(), headers.get("authorization").cloned())).unwrap();
        let body = json!({"message": "The provided model identifier is invalid."});
        (axum::http::StatusCode::BAD_REQUEST, axum::Json(body))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut model =
        Model { id: "us.anthropic.claude-haiku-4-5-20251001-v1:0".into(), ..Model::sample() };
    model.provider.api = Api::Bedrock;
    model.provider.key_variable = Some("AWS_BEARER_TOKEN_BEDROCK".into());
    model.provider.base_url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());

    let world = World::new(Server::start([]));
    let mut assignment = Assignment { model: Arc::new(model), ..world.assignment("a") };
    assignment.env.remove("ANTHROPIC_API_KEY");
    assignment.env.set("AWS_BEARER_TOKEN_BEDROCK", "made-up");
    assignment.env.set("AWS_EC2_METADATA_DISABLED", "true");
    let run = world.run(assignment).await;
    assert_eq!(run.fault().kind, FaultKind::BedrockAccess, "{}", run.fault().text);
    let mut seen = std::iter::from_fn(|| requests.try_recv().ok());
    // Before that, Claude Code probes for its own default models.
    let (path, key) = seen.find(|(path, _)| path.ends_with("-with-response-stream")).unwrap();
    assert!(path.starts_with("/model/us.anthropic.claude-haiku-4-5"), "{path}");
    assert_eq!(key.unwrap(), "Bearer made-up");
}
