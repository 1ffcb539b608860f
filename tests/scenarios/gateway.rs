//! Claude Code behind the gateway: what it is given, what is booked, and where a limit stops it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{PATIENCE, World, codon, done, of_type, shell, wait_until};

const KEY: &str = "made-up-key-for-tests";
/// Input tokens that cost $0.10 on Haiku.
const DIME: u64 = 100_000;

/// It shows its environment and waits, while the test makes its requests for it.
const FAKE: &str = r#"#!/bin/sh
init() { echo '{"type": "system", "subtype": "init", "session_id": "s-1"}'; }
test -e "$HOME/late" || init
env > "$HOME/env.new" && mv "$HOME/env.new" "$HOME/env"
until test -e "$HOME/end"; do sleep 0.05; done
! test -e "$HOME/late" || init
echo '{"type": "result", "subtype": "success", "total_cost_usd": 0.01}'
"#;

struct Fake {
    env: String,
}

impl Fake {
    fn install(world: &mut World) {
        world.write("claude", FAKE);
        let program = world.path("claude");
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        world.set("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE", program);
    }

    fn started(world: &World) -> Self {
        Self { env: wait_until("the fake", || fs::read_to_string(world.path("../home/env")).ok()) }
    }

    fn variable(&self, name: &str) -> &str {
        self.env.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
    }

    fn send(&self, text: &str) -> TcpStream {
        let address = self.variable("ANTHROPIC_BASE_URL").trim_start_matches("http://");
        let mut socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let messages = json!([{"role": "user", "content": text}]);
        let body = json!({
            "model": "claude-haiku-4-5", "max_tokens": 32_000, "stream": true, "messages": messages,
        });
        let (key, body) = (self.variable("ANTHROPIC_API_KEY"), body.to_string());
        let head = format!("POST /v1/messages HTTP/1.1\r\nconnection: close\r\nx-api-key: {key}");
        write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        socket
    }
}

fn is_answered(mut socket: TcpStream) -> bool {
    let mut response = String::new();
    socket.read_to_string(&mut response).is_ok() && response.contains("message_stop")
}

fn pausing_at(dollars: f64, server: &Server) -> World {
    let world = World::serving(server, []);
    let overrides = json!({"budget": {"maxDollars": dollars, "onExceeded": "pause"}});
    world
        .write_json("hank.json", &json!({"overrides": overrides, "hank": [codon("a", json!({}))]}));
    world
}

/// The cost of each entry of the ledger.
fn booked(world: &World) -> Vec<f64> {
    let events = world.events();
    let entries = of_type(&events, "token.usage").into_iter().filter(|it| it["isTotal"] != true);
    entries.map(|entry| entry["totalCost"].as_f64().unwrap()).collect()
}

#[track_caller]
fn assert_each_reply_is_booked_once(world: &World, server: &Server) {
    let (entries, owed) = (booked(world), server.ledger().cost(1.0, 5.0, 0.0, 0.0));
    assert_eq!(entries.len(), server.requests().len());
    for cost in [entries.iter().sum(), world.cost()] {
        assert!((cost - owed).abs() < 1e-9, "${cost} is not ${owed}");
    }
}

#[test]
fn claude_code_is_given_no_key_and_its_closing_total_lowers_nothing() {
    let in_headers = json!({"headers": {"x-api-key": KEY, "x-team-token": "made-up-team-token"}});
    let cases: [(&[_], Value, _); 4] = [
        (&[("ANTHROPIC_API_KEY", KEY)], json!({}), "x-api-key"),
        (&[("ANTHROPIC_AUTH_TOKEN", KEY)], json!({}), "authorization"),
        (&[("ANTHROPIC_LAB", KEY)], json!({"apiKeyEnv": "ANTHROPIC_LAB"}), "x-api-key"),
        (
            &[
                ("ANTHROPIC_API_KEY", "made-up-unused"),
                ("ANTHROPIC_CUSTOM_HEADERS", "a: made-up-1"),
            ],
            in_headers,
            "x-api-key",
        ),
    ];
    for (variables, provider, header) in cases {
        let server = Server::start([done().usage(DIME, 0)]);
        let own = json!({"env": {"XAI_API_KEY": "asked-for-1", "DB_PASSWORD": "hunter2"}});
        let mut world = World::serving(&server, [codon("a", own)]);
        world.write_json("hankweave.json", &json!({"providers": {"anthropic": provider}}));
        world.unset("ANTHROPIC_API_KEY");
        world
            .set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login")
            .set("ANTHROPIC_ADMIN_KEY", "made-up-2");
        variables.iter().for_each(|(name, value)| _ = world.set(name, value));
        Fake::install(&mut world);
        let running = world.start(&[]);

        let fake = Fake::started(&world);
        assert!(!fake.env.contains("made-up"), "{}", fake.env);
        assert_eq!(fake.variable("XAI_API_KEY"), "asked-for-1");
        assert!(is_answered(fake.send(&format!("{KEY} hunter2"))));
        world.write("../home/end", "");
        running.wait().exits(0);

        let seen = &server.requests()[0];
        assert!(seen.header(header).unwrap().ends_with(KEY));
        assert!(!seen.mentions(KEY) && seen.mentions("[masked secret: DB_PASSWORD]"));
        assert_each_reply_is_booked_once(&world, &server);
    }
}

#[test]
fn requests_made_together_pass_the_ceiling_by_one_reply() {
    let server = Server::answering(|_| done().usage(100, 20_000));
    let mut world = pausing_at(0.15, &server);
    Fake::install(&mut world);
    let running = world.start(&[]);
    let fake = Fake::started(&world);
    let sockets = ["a", "b", "c", "d"].map(|text| fake.send(text));
    running.wait().exits(75);
    assert_eq!(sockets.map(is_answered).iter().filter(|it| **it).count(), 2);
    assert_eq!(server.requests().len(), 2);
    assert_each_reply_is_booked_once(&world, &server);
}

#[test]
fn requests_far_from_the_ceiling_go_together_and_a_cut_reply_is_booked() {
    let server = Server::start([reply().text("half").stall(), done()]);
    let mut world = pausing_at(5.0, &server);
    Fake::install(&mut world);
    let running = world.start(&[]);
    let fake = Fake::started(&world);
    let mut stalled = fake.send("a");
    let mut received = Vec::new();
    while !String::from_utf8_lossy(&received).contains("text_delta") {
        let mut byte = [0];
        stalled.read_exact(&mut byte).unwrap();
        received.extend(byte);
    }
    assert!(is_answered(fake.send("b")));
    world.write("../home/end", "");
    running.wait().exits(0);
    assert_eq!(booked(&world).len(), 2);
}

#[test]
fn a_request_before_the_session_begins_is_booked_after_it() {
    let server = Server::start([done().usage(DIME, 0)]);
    let mut world = World::serving(&server, [codon("a", json!({}))]);
    world.write("../home/late", "");
    Fake::install(&mut world);
    let running = world.start(&[]);
    assert!(is_answered(Fake::started(&world).send("Are you there?")));
    world.write("../home/end", "");
    running.wait().exits(0);
    assert_eq!(of_type(&world.events(), "codon.started")[0]["sessionId"], "s-1");
    assert_each_reply_is_booked_once(&world, &server);
}

#[test]
#[ignore = "needs Claude Code"]
fn env_on_claude_code_shows_no_key() {
    let server = Server::start([shell("env | tee env.txt").thinking(KEY), done()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]).with_claude_code();
    world
        .set("ANTHROPIC_AUTH_TOKEN", "made-up-token-1")
        .set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-2");
    world.execute(&[]).exits(0).reports("on Claude Code");

    let env = world.read("exec/agentRoot/env.txt");
    assert!(
        env.contains("ANTHROPIC_API_KEY=hankweave-stand-in-") && !env.contains("made-up"),
        "{env}"
    );
    let requests = server.requests();
    assert!(requests[1].results()[0].0.contains("ANTHROPIC_API_KEY="));
    // The model's own signed words are the one place where the key may stand.
    assert_eq!(requests[1].body.to_string().matches("made-up").count(), 1);
    assert!(requests[1].extends(&requests[0]) && server.refusals().is_empty());
    assert_eq!(requests[1].header("x-api-key"), Some(KEY));
    assert_each_reply_is_booked_once(&world, &server);
}

#[test]
#[ignore = "needs Claude Code"]
#[cfg(feature = "aws")]
fn on_bedrock_the_gateway_signs_and_commands_get_only_the_codons_own_key() {
    let server = Server::start([shell("env > env.txt"), done()]);
    let model = json!({
        "model": "amazon-bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0",
        "env": {"AWS_SECRET_ACCESS_KEY": "the-codons-own"},
    });
    let mut world = World::serving(&server, [codon("a", model)]).with_claude_code();
    world.set("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url());
    world.set("AWS_ACCESS_KEY_ID", "AKIDMADEUP").set("AWS_SECRET_ACCESS_KEY", "made-up-secret");
    world.execute(&[]).exits(0).reports("on Claude Code");

    let env = world.read("exec/agentRoot/env.txt");
    assert!(!env.contains("made-up") && !env.contains("AKIDMADEUP"), "{env}");
    assert!(env.contains("AWS_SECRET_ACCESS_KEY=the-codons-own\n"), "{env}");
    let signature = server.requests()[1].headers["authorization"].clone();
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDMADEUP/"), "{signature}");
    assert_eq!(booked(&world).len(), 2);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_login_stays_claude_codes_own_and_out_of_its_commands() {
    let server = Server::start([shell("env"), done()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]).with_claude_code();
    world.unset("ANTHROPIC_API_KEY");
    world.set("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login").execute(&[]).exits(0);
    let seen = &server.requests()[1];
    assert_eq!(seen.header("authorization"), Some("Bearer made-up-login"));
    assert!(seen.mentions(&server.url()) && !seen.mentions("made-up"));
    assert!((world.cost() - server.ledger().cost(1.0, 5.0, 0.0, 0.0)).abs() < 1e-9);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_passes_the_ceiling_by_one_reply_and_goes_on_with_nothing_repeated() {
    let work = |word| shell(&format!("sleep 1; echo {word} | tee -a log")).usage(100, 20_000);
    let server = Server::start([work("one"), work("two"), work("three"), done()]);
    let world = pausing_at(0.15, &server).with_claude_code();
    world.execute(&[]).exits(75);
    assert_eq!((server.requests().len(), &*world.read("exec/agentRoot/log")), (2, "one\ntwo\n"));

    world.execute(&["--max-cost", "1"]).exits(0).reports("Resuming inside codon a");
    let requests = server.requests();
    let results = requests[2].results();
    assert!(results[1].0.starts_with("two") && !requests[2].mentions("results were lost"));
    assert_eq!((requests.len(), &*world.read("exec/agentRoot/log")), (4, "one\ntwo\nthree\n"));
    assert_each_reply_is_booked_once(&world, &server);
}

#[test]
#[ignore = "needs Claude Code"]
fn subagents_side_by_side_are_held_at_the_ceiling_and_the_codon_is_not_done() {
    for in_background in [false, true] {
        let server = Server::answering(move |seen| {
            let task = json!({
                "description": "d", "prompt": "SUBTASK", "subagent_type": "general-purpose",
                "run_in_background": in_background,
            });
            match seen.user_texts().iter().any(|text| text.trim() == "SUBTASK") {
                true => shell("sleep 1").usage(100, 20_000),
                false if seen.results().is_empty() => {
                    (0..3).fold(reply(), |reply, _| reply.tool("Agent", task.clone()))
                }
                false => done(),
            }
        });
        let world = pausing_at(0.15, &server).with_claude_code();
        world.execute(&[]).exits(75);
        assert_eq!(server.ledger().output / 20_000, 2);
        assert_each_reply_is_booked_once(&world, &server);
    }
}
