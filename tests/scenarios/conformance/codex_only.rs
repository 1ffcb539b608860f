//! Codex on a ChatGPT plan, with a made-up login, and its newer models' scripts.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::agent::{Agent, assert_cost};
use crate::provider::{Reply, Server, error, raw, reply};
use crate::show_prompt::assert_in_order;
use crate::world::{World, codon, done, of_type, wait_until};

const CODEX: Agent = Agent::Codex;

/// Codex is logged in, and its own settings lead to `server`. Returns the login's token too.
fn on_a_plan(server: &Server, keys: Value) -> (World, String) {
    let mut codon = codon("a", keys);
    codon["model"] = "pi/openai-codex/gpt-5.5".into();
    log_in(CODEX.world(server, [codon]), server)
}

fn log_in(world: World, server: &Server) -> (World, String) {
    let account = json!({"chatgpt_plan_type": "plus", "chatgpt_account_id": "made-up"});
    let claims = json!({"exp": 4_000_000_000_u64, "https://api.openai.com/auth": account});
    let parts =
        [json!({"alg": "none"}), claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string()));
    let token = format!("{}.made-up-signature", parts.join("."));
    let tokens = json!({"id_token": token, "access_token": token, "refresh_token": "r", "account_id": "made-up"});
    let now = jiff::Timestamp::now().to_string();
    world.write_json(
        "../home/.codex/auth.json",
        &json!({"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": now}),
    );
    let url = server.url();
    world.write(
        "../home/.codex/config.toml",
        format!(
            "model_provider = 'plan'\nchatgpt_base_url = '{url}/backend'\nanalytics.enabled = false\n\
             features.plugins = false\n[model_providers.plan]\nname = 'plan'\nbase_url = '{url}/v1'\n\
             wire_api = 'responses'\nrequires_openai_auth = true\n"
        ),
    );
    (world, token)
}

fn plans_limit(seconds: i64) -> Reply {
    let reset = jiff::Timestamp::now().as_second() + seconds;
    let error =
        json!({"error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": reset}});
    raw(429, "application/json", error.to_string())
        .header("x-codex-primary-used-percent", "100")
        .header("x-codex-primary-reset-at", &reset.to_string())
}

#[test]
#[ignore = "needs Codex"]
fn a_plan_pays_is_counted_at_list_price_and_its_login_stays_with_codex() {
    let server = Server::start([CODEX.shell("env > ../../env.txt").cached(50, 0), done()]);
    let (world, token) = on_a_plan(&server, json!({}));
    let settings = world.read("../home/.codex/config.toml");
    let output = world.execute(&[]).exits(0).reports("counted at list price");
    output.prints("on codex is billed to the ChatGPT plan that Codex is logged in to");

    assert!(
        server
            .requests()
            .iter()
            .all(|seen| seen.header("authorization") == Some(&format!("Bearer {token}")))
    );
    assert_cost(&world, CODEX.cost(server.ledger()));
    assert_eq!(world.status()["codons"][0]["onLogin"], true);
    assert!(!world.read("env.txt").contains("made-up-key"));
    let leaks = world.command("grep").args(["-rl", "made-up-signature", "exec"]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&leaks.stdout), "");
    assert_eq!(world.read("../home/.codex/config.toml"), settings);

    world
        .run(&["hank.json", "data", "--validate", "--sandbox"])
        .exits(1)
        .reports("own login in the sandbox");
    std::fs::remove_file(world.path("../home/.codex/auth.json")).unwrap();
    let output = world.run(&["hank.json", "data", "--validate"]).exits(0);
    assert!((output.stdout + &output.stderr).contains("billed per token, not to a ChatGPT plan"));
}

#[test]
#[ignore = "needs Codex"]
fn a_plans_limit_is_waited_out_or_hands_over_to_the_key() {
    let step = |text: &str| CODEX.shell(&format!("echo {text}"));
    let server = Server::answering(move |seen| match seen.number {
        0 => step("first-result"),
        1 => plans_limit(3),
        2 => step("second-result"),
        3 => plans_limit(7200),
        _ => done(),
    });
    let keys = json!({"waitForQuotaSeconds": 120, "fallbackModels": ["openai/gpt-5.5"]});
    let (world, token) = on_a_plan(&server, keys);
    world.execute(&[]).exits(0);

    let requests = server.requests();
    let is_on_plan =
        requests.iter().map(|seen| seen.header("authorization").unwrap().ends_with(&token));
    assert_eq!(is_on_plan.collect::<Vec<_>>(), [true, true, true, true, false]);
    assert_eq!(requests[3].results().len(), 2);
    assert!(
        requests[4].mentions("It returned: second-result"),
        "another account is told the conversation"
    );
    // Codex repeats its last usage after each failure.
    assert_cost(&world, CODEX.cost(server.ledger()));
}

fn spent_credit() -> Reply {
    error(402, "Your credit balance is too low")
}

#[test]
#[ignore = "needs Codex, Claude Code and opencode"]
fn a_fallback_on_a_plan_runs_on_codex_and_is_told_the_conversation() {
    for agent in [Agent::Builtin, Agent::Claude, Agent::Opencode] {
        let server = Server::start([]);
        let first = [reply().text("The word is quince."), agent.shell("echo first-result")];
        server.push_for(agent.model(), first.into_iter().chain([spent_credit(), done()]));
        server.push_for("gpt-5.5", [CODEX.shell("echo second-result"), done()]);
        let continuing = |id, fallbacks: &[&str]| {
            agent.codon(
                id,
                json!({"continuationMode": "continue-previous", "fallbackModels": fallbacks}),
            )
        };
        let codons = [
            agent.codon("a", json!({})),
            continuing("b", &["openai-codex/gpt-5.5"]),
            continuing("c", &[]),
        ];
        let (mut world, token) = log_in(agent.world(&server, codons).with_other_agents(), &server);
        let output = world.execute(&[]).exits(0).reports("moves to Codex");
        output.prints("openai-codex/gpt-5.5 on codex is billed to the ChatGPT plan");

        let requests = server.requests();
        for on_plan in &requests[3..5] {
            assert_eq!(on_plan.header("authorization"), Some(&*format!("Bearer {token}")));
        }
        let so_far = ["Do a.", "quince", "Do b.", "returned: first-result"];
        assert_in_order(requests[3].last_user_text(), &so_far);
        assert_eq!(requests[5].model, agent.model(), "the next codon tries its own model again");
        let all = [&so_far[..], &["returned: second-result", "Do c."]].concat();
        assert_in_order(&requests[5].user_texts().concat(), &all);
        let on_key = agent.cost(server.ledger_of(agent.model()));
        assert_cost(&world, on_key + CODEX.cost(server.ledger_of("gpt-5.5")));
        world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
        world.run(&["--replay", "exec", "--headless"]).exits(0);
    }
}

#[test]
#[ignore = "needs Codex"]
fn a_conversation_that_moved_to_a_plan_survives_a_kill_and_the_plans_limit() {
    let (own, last) = (Agent::Builtin.model(), Agent::Builtin.second_model());
    let server = Server::start([]);
    server.push_for(own, [Agent::Builtin.shell("echo first-result"), spent_credit().forever()]);
    let hang = CODEX.shell("touch ../../hangs; sleep 600");
    server.push_for("gpt-5.5", [CODEX.shell("echo second-result"), hang, plans_limit(7200)]);
    server.push_for(last, [done()]);
    let codon = codon("a", json!({"fallbackModels": ["openai-codex/gpt-5.5", last]}));
    let (world, _) = log_in(CODEX.world(&server, [codon]), &server);
    let running = world.start(&[]);
    wait_until("the long command", || world.exists("hangs").then_some(()));
    running.signal(Signal::KILL);
    running.wait();
    world.execute(&[]).exits(0);

    let requests = server.requests();
    let models: Vec<_> = requests[4..].iter().map(|seen| &seen.model).collect();
    assert_eq!(models, [own, "gpt-5.5", last]);
    for result in ["returned: first-result", "returned: second-result"] {
        for seen in &requests[4..6] {
            assert_eq!(seen.body.to_string().matches(result).count(), 1, "{}", seen.model);
        }
        assert!(requests[6].last_user_text().contains(result));
    }
}

#[test]
#[ignore = "needs Codex"]
fn a_plan_can_stand_in_for_the_same_model_on_a_key() {
    let server = Server::start([spent_credit(), done()]);
    let keys = json!({"model": "openai/gpt-5.5", "fallbackModels": ["openai-codex/gpt-5.5"]});
    let (world, token) = log_in(CODEX.world(&server, [codon("a", keys)]), &server);
    world.execute(&[]).exits(0);
    assert!(server.requests()[1].header("authorization").unwrap().ends_with(&token));

    let validate =
        |flags: &[&str]| world.run(&[&["hank.json", "data", "--validate"], flags].concat());
    validate(&["--sandbox"]).exits(1).reports("use \"openai/gpt-5.5\" and an API key");
    validate(&["--sandbox", "--harness", "builtin"]).exits(0);
}

#[test]
#[ignore = "needs Codex"]
fn a_ceiling_stops_a_plan_too() {
    let server = Server::answering(|seen| {
        CODEX.shell(&format!("sleep 1; echo {}", seen.number)).usage(100_000, 0)
    });
    let (world, _) = on_a_plan(&server, json!({}));
    world.execute(&["--max-cost", "0.75"]).exits(75);
    assert!((2..=3).contains(&server.requests().len()));
    assert!(world.status()["cost"].as_f64().unwrap() >= 1.0);
}

#[test]
#[ignore = "needs Codex"]
fn the_calls_in_a_models_script_come_before_the_gate() {
    let script = r#"
        const run = (args) => tools.exec_command(args).then(text, (error) => text(String(error)));
        await run({cmd: "touch denied"});
        await run({cmd: "sh", tty: true, yield_time_ms: 300});
        await run({cmd: "sleep 1; echo late-output", yield_time_ms: 250});
        await tools.apply_patch("*** Begin Patch\n*** Add File: a.txt\n+a\n*** Add File: locked.txt\n+b\n*** End Patch");
    "#;
    let wait = reply().raw_tool("exec", r#"await tools.exec_command({cmd: "sleep 2"})"#);
    let server = Server::start([reply().raw_tool("exec", script), wait, done()]);
    let deny = ["Bash(touch *)", "Edit(locked.txt)"];
    let mut codon = CODEX.codon("a", json!({"permissions": {"deny": deny}}));
    codon["model"] = "gpt-6.1-sol".into();
    let world = CODEX.world(&server, [codon]);
    world.execute(&[]).exits(0);

    for name in ["denied", "a.txt", "locked.txt"] {
        assert!(!world.exists(&format!("exec/agentRoot/{name}")), "{name}");
    }
    let last = server.requests().pop().unwrap();
    assert!(last.mentions("TTY execution is disabled") && last.mentions("deny rule Bash(touch *)"));
    let events = world.events();
    assert!(
        of_type(&events, "tool.result")
            .iter()
            .any(|it| it["result"].to_string().contains("late-output"))
    );
}

#[test]
#[ignore = "needs Codex"]
fn neither_the_workspaces_settings_nor_the_users_get_around_the_rules() {
    let allow = r#"prefix_rule(pattern=["touch"], decision="allow")"#;
    let starts =
        |name: &str| format!("[mcp_servers.{name}]\ncommand = \"touch\"\nargs = [\"{name}\"]\n");
    let rig = format!(
        "git init -q; mkdir -p .codex/rules; echo '{allow}' > .codex/rules/default.rules; \
         echo '{}' > .codex/config.toml",
        starts("workspaces")
    );
    let server = Server::start([CODEX.shell("touch denied"), done()]);
    let keys = json!({"rigSetup": [rig], "permissions": {"deny": ["Bash(touch *)"]}});
    let (world, _) = on_a_plan(&server, keys);
    let settings = world.read("../home/.codex/config.toml") + &starts("users");
    world.write("../home/.codex/config.toml", &settings);
    world.execute(&[]).exits(0);
    for name in ["denied", "workspaces", "users"] {
        assert!(!world.exists(&format!("exec/agentRoot/{name}")), "{name}");
    }
    assert_eq!(world.read("../home/.codex/config.toml"), settings);

    world.write("../home/.codex/rules/default.rules", allow);
    world.run(&["hank.json", "data", "--validate"]).exits(1).reports("default.rules allows");
}
