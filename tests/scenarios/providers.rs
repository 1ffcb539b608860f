//! Whole runs on each provider's API, with costs checked against the scripted server's own ledger.

use serde_json::{Value, json};

use crate::provider::{Dialect, Item, Reply, Seen, Server, reply};
use crate::world::{World, codon, done, fixture, of_type, shell};

const BEDROCK_HAIKU: &str = "us.anthropic.claude-haiku-4-5-20251001-v1:0";

#[track_caller]
fn assert_dollars(found: &Value, expected: f64) {
    assert!(
        expected > 0.0 && (found.as_f64().unwrap() - expected).abs() < 1e-9,
        "{found} is not {expected}"
    );
}

fn one_tool_call(seen: &Seen) -> Reply {
    if seen.follows_tool() { done() } else { shell("echo made > made.txt") }
}

fn answer_for_the_digest(seen: &Seen) -> Reply {
    let work = |command| match seen.follows_tool() {
        false => reply().thinking("A plan.").tool("Bash", json!({ "command": command })),
        true => done(),
    };
    let reply = match seen.model.as_str() {
        "claude-sonnet-5" => work("cut -d, -f2 read_only_data_source/tickets.csv | tee groups.md"),
        "gpt-5.6-sol" => work("echo 'Login fails.' | tee digest.md"),
        "gemini-3.8-flash" => work("echo 'Export drops rows.' | tee -a digest.md"),
        "claude-haiku-4-5" => reply().text(format!("Saw {}", seen.last_user_text().trim())),
        _ => reply().text(r#"{"clarity": 4, "advice": "Name the tickets."}"#),
    };
    // No two replies cost the same, so one that is lost cannot be made up for by one counted twice.
    let n = seen.number as u64 + 1;
    reply.usage(1000 * n, 70 * n).cached(3000 * n, 110 * n)
}

#[test]
fn a_hank_on_three_apis_with_two_sentinels_costs_what_the_server_counted() {
    let server = Server::answering(answer_for_the_digest);
    let world = World::serving(&server, []);
    let [hank, data] =
        ["hank.json", "data"].map(|name| fixture(&format!("mixed-providers/{name}")));
    let report =
        world.run(&[&hank, &data, "--validate"]).exits(0).prints("sentinel  registry  $1/$5 per M");
    assert!(!report.stdout.contains("Warnings"), "{}", report.stdout);
    assert!(server.requests().is_empty());
    let output = world.run(&[&hank, &data, "--headless", "-e", "exec", "-o", "out"]).exits(0);

    assert_eq!(world.attempts(), ["sort completed", "draft completed", "check completed"]);
    assert_eq!(world.read("out/digest.md"), "Login fails.\nExport drops rows.\n");
    let story = world.read("out/notes/story.md");
    assert_eq!(story.matches("\n---\nSaw - Bash worked: ").count(), 3, "{story}");
    let grade = json!({"clarity": 4, "advice": "Name the tickets."});
    assert_eq!(world.read("out/notes/grades.ndjson"), format!("{grade}\n"));
    assert_eq!(world.read("out/notes/grade.json"), format!("{grade:#}"));

    let requests = server.requests();
    assert_eq!((requests.len(), server.refusals()), (10, vec![]));
    let last_of = |model: &str| requests.iter().rfind(|seen| seen.model == model).unwrap();
    for (model, dialect) in [
        ("claude-sonnet-5", Dialect::Anthropic),
        ("gpt-5.6-sol", Dialect::Responses),
        ("gemini-3.8-flash", Dialect::Gemini),
    ] {
        assert_eq!(last_of(model).dialect, dialect);
    }
    assert!(last_of("gpt-5.6-sol").items.iter().any(|item| matches!(item, Item::Thinking(_))));
    assert_eq!(last_of("gpt-5.6-sol").body["reasoning"]["effort"], "high");
    assert!(last_of("claude-haiku-4-5").system.contains("\"Check the digest\""));
    let grading = last_of("gpt-5.4-mini");
    assert!(grading.mentions("Login fails.") && grading.tools.is_empty());
    assert_eq!(grading.schema.as_ref().unwrap()["required"], json!(["clarity", "advice"]));

    // The makers' list prices, written out so that the product's catalog is checked too.
    let flash =
        if jiff::Timestamp::now() < "2027-01-01T00:00Z".parse().unwrap() { 0.75 } else { 1.5 };
    let agents = [
        server.ledger_of("claude-sonnet-5").cost(2.0, 10.0, 0.2, 2.5),
        server.ledger_of("gpt-5.6-sol").cost(5.0, 30.0, 0.5, 6.25),
        server.ledger_of("gemini-3.8-flash").cost(flash, 5.0 * flash, flash / 10.0, flash),
    ];
    let sentinels = server.ledger_of("claude-haiku-4-5").cost(1.0, 5.0, 0.1, 1.25)
        + server.ledger_of("gpt-5.4-mini").cost(0.75, 4.5, 0.075, 0.75);
    let total = agents.iter().sum::<f64>() + sentinels;

    let (state, events) = (world.state(), world.events());
    let records = state["runs"][0]["codons"].as_array().unwrap();
    for (record, expected) in records.iter().zip(agents) {
        assert_dollars(&record["finalCost"], expected);
    }
    let stored = records.iter().map(|record| record["sentinels"]["totalCost"].as_f64().unwrap());
    assert_dollars(&stored.sum::<f64>().into(), sentinels);
    let announced =
        of_type(&events, "sentinel.output").into_iter().map(|it| it["cost"].as_f64().unwrap());
    assert_dollars(&announced.sum::<f64>().into(), sentinels);
    assert_dollars(&of_type(&events, "budget.summary")[0]["totals"]["actualDollars"], total);
    output.reports(&format!("${total:.4} (${sentinels:.4} of it beside the agents)"));
}

#[test]
fn ollama_needs_no_key_and_says_that_it_counts_nothing() {
    let server = Server::answering(one_tool_call);
    let mut world = World::serving(&server, [codon("a", json!({"model": "ollama/qwen3:8b"}))]);
    world.set("OLLAMA_HOST", format!("127.0.0.1:{}", server.port()));
    world.execute(&[]).exits(0).prints("'ollama/qwen3:8b' has no known price and counts as $0");
    let seen = &server.requests()[1];
    assert_eq!((&*seen.path, &*seen.model), ("/v1/chat/completions", "qwen3:8b"));
    assert_eq!(seen.header("authorization"), None);
    assert_eq!(world.state()["runs"][0]["codons"][0]["finalCost"], 0.0);

    let events = world.events();
    let started = events.iter().position(|event| event["type"] == "codon.started").unwrap();
    let notice = "Codon a runs ollama/qwen3:8b (no known price; it counts as $0)";
    assert_eq!(events[started + 1]["data"]["message"], notice);
}

#[test]
fn openai_codex_runs_on_the_api_and_says_how_it_is_billed() {
    let server = Server::answering(one_tool_call);
    let model = json!({"model": "pi/openai-codex/gpt-5.6-sol-xhigh"});
    let mut world = World::serving(&server, [codon("a", model)]);
    world.execute(&[]).exits(0).prints("billed per token, not to a ChatGPT plan");
    let seen = &server.requests()[0];
    assert_eq!(
        (seen.dialect, &seen.body["reasoning"]["effort"]),
        (Dialect::Responses, &json!("xhigh"))
    );
    assert_eq!(seen.header("authorization"), Some("Bearer made-up-key-for-tests"));
    let cost = server.ledger().cost(5.0, 30.0, 0.0, 0.0);
    assert_dollars(&world.state()["runs"][0]["codons"][0]["finalCost"], cost);

    world.set("OPENAI_API_KEY", "");
    world.run(&["hank.json", "data", "--validate"]).exits(1).reports("Set OPENAI_API_KEY");
}

#[test]
fn a_provider_of_pis_models_file_runs_with_its_key_headers_and_price() {
    let server = Server::answering(one_tool_call);
    let mut world = World::serving(&server, [codon("a", json!({"model": "pi/lab/Org/Tiny-1"}))]);
    let file = json!({"providers": {"lab": {
        "baseUrl": server.url_v1(), "api": "openai-completions", "apiKey": "$LAB_KEY",
        "headers": {"X-Team": "docs"}, "compat": {"supportsStore": false},
        "models": [{"id": "Org/Tiny-1", "cost": {"input": 3, "output": 7}}],
    }}});
    let saved = format!("\u{feff}// Mine\n{file:#}").replace('\n', "\r\n");
    world.write("../home/.pi/agent/models.json", &saved);
    world.execute(&[]).exits(1).reports("Set LAB_KEY");
    world.set("LAB_KEY", "made-up-lab-key").execute(&[]).exits(0).prints("Pi's models.json");

    let seen = &server.requests()[0];
    assert_eq!((seen.dialect, &*seen.model), (Dialect::Chat, "Org/Tiny-1"));
    assert_eq!(seen.header("authorization"), Some("Bearer made-up-lab-key"));
    assert_eq!(seen.header("x-team"), Some("docs"));
    let cost = server.ledger().cost(3.0, 7.0, 0.0, 0.0);
    assert_dollars(&world.state()["runs"][0]["codons"][0]["finalCost"], cost);
    assert_eq!(world.read("../home/.pi/agent/models.json"), saved);
}

fn on_bedrock(server: &Server) -> World {
    let model = json!({"model": format!("amazon-bedrock/{BEDROCK_HAIKU}")});
    let mut world = World::serving(server, [codon("a", model)]);
    world.set("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", server.url());
    world
}

#[test]
fn bedrock_runs_with_a_bearer_token() {
    let server = Server::answering(|seen| one_tool_call(seen).cached(900, 80));
    let mut world = on_bedrock(&server);
    world.execute(&[]).exits(1).reports("No AWS credentials found for Bedrock.");
    world.set("AWS_BEARER_TOKEN_BEDROCK", "made-up-token").execute(&[]).exits(0);
    let seen = &server.requests()[1];
    assert_eq!((seen.dialect, &*seen.model), (Dialect::Bedrock, BEDROCK_HAIKU));
    assert_eq!(seen.header("authorization"), Some("Bearer made-up-token"));
    let cost = server.ledger().cost(1.1, 5.5, 0.11, 1.375);
    assert_dollars(&world.state()["runs"][0]["codons"][0]["finalCost"], cost);
}

#[test]
#[cfg(feature = "aws")]
fn bedrock_signs_with_the_keys_and_region_of_a_profile() {
    let server = Server::answering(one_tool_call);
    let mut world = on_bedrock(&server);
    let keys = "[work]\naws_access_key_id = AKIDMADEUP\naws_secret_access_key = made-up\n";
    world.write("../home/.aws/credentials", keys);
    world.write("../home/.aws/config", "[profile work]\nregion = eu-west-1\n");
    world.set("AWS_PROFILE", "work").execute(&[]).exits(0);
    let requests = server.requests();
    let signature = requests[0].header("authorization").unwrap();
    assert!(signature.starts_with("AWS4-HMAC-SHA256 Credential=AKIDMADEUP/"), "{signature}");
    assert!(signature.contains("/eu-west-1/bedrock/aws4_request"), "{signature}");
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_runs_a_bedrock_model_at_bedrocks_price() {
    let server = Server::answering(one_tool_call);
    let mut world = on_bedrock(&server).with_claude_code();
    world.set("AWS_BEARER_TOKEN_BEDROCK", "made-up-token");
    world.execute(&[]).exits(0).reports("on Claude Code");
    assert_eq!(world.read("exec/agentRoot/made.txt"), "made\n");
    for seen in server.requests() {
        assert!(seen.path.starts_with("/model/us.anthropic.claude-haiku-4-5"), "{}", seen.path);
        assert_eq!(seen.header("authorization"), Some("Bearer made-up-token"));
        assert_eq!(seen.header("x-api-key"), None);
    }
    let cost = server.ledger().cost(1.1, 5.5, 0.11, 1.375);
    assert_dollars(&world.state()["runs"][0]["codons"][0]["finalCost"], cost);
}

#[test]
fn claude_code_is_left_its_own_login_when_the_user_asks_for_that() {
    let mut world = World::serving(&Server::start([]), [codon("a", json!({}))]);
    let program = world.path("claude");
    world.write(
        "claude",
        "#!/bin/sh\necho \"${CLAUDE_CONFIG_DIR-usual}\" > \"$HOME/folder\"\nexit 1\n",
    );
    std::fs::set_permissions(&program, std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .unwrap();
    world.set("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE", program).set("ANTHROPIC_API_KEY", "");
    world.set("HW_INTERNAL_CLAUDE_LEGACY_AUTH", "1").execute(&[]).exits(1);
    assert_eq!(world.read("../home/folder"), "usual\n");
}
