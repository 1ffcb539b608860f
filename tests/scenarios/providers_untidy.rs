//! Whole runs on providers that damage a reply or refuse a request, and that should go on.

use serde_json::{Value, json};

use crate::provider::{Item, Reply, Seen, Server, error, raw, reply};
use crate::world::{World, codon, done, shell};

/// With `provider` reached at the server, and with these further settings.
fn at(provider: &str, server: &Server, item: Value, mut settings: Value) -> World {
    let mut world = World::serving(server, [item]);
    settings["baseUrl"] = server.url_v1().into();
    world.write_json("hankweave.json", &json!({"providers": {provider: settings}}));
    world.set("MISTRAL_API_KEY", "made-up-key").set("TOGETHER_API_KEY", "made-up-key");
    world
}

fn write_png(world: &World, name: &str, bytes: usize) {
    let mut content = b"\x89PNG\r\n\x1a\n".to_vec();
    content.extend(name.bytes());
    content.resize(bytes, 0);
    world.write(&format!("data/{name}"), content);
}

fn read(name: &str) -> Reply {
    reply().tool("Read", json!({"file_path": format!("read_only_data_source/{name}")}))
}

fn images(seen: &Seen) -> usize {
    seen.items.iter().filter(|item| matches!(item, Item::Image { .. })).count()
}

fn image_counts(server: &Server) -> Vec<usize> {
    server.requests().iter().map(images).collect()
}

#[test]
fn raw_tabs_and_line_breaks_in_a_call_reach_the_file() {
    let arguments = "{}{\"file_path\": \"Makefile\", \"content\": \"all:\n\techo\n\"}";
    let server = Server::start([reply().raw_tool("Write", arguments), done()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    assert_eq!(world.read("exec/agentRoot/Makefile"), "all:\n\techo\n");
}

#[test]
fn a_server_with_no_finish_reason_runs_with_the_setting_that_the_error_names() {
    let server = Server::answering(|seen| {
        let function = json!({"name": "Bash", "arguments": r#"{"command": "echo made >> log"}"#});
        let delta = match seen.follows_tool() {
            true => json!({"content": "Done."}),
            false => json!({"tool_calls": [{"index": 0, "id": "a", "function": function}]}),
        };
        let chunk = json!({"choices": [{"delta": delta}]});
        raw(200, "text/event-stream", format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    });
    let item = || codon("a", json!({"model": "lab/tiny"}));
    let world = at("lab", &server, item(), json!({"api": "openai-chat"}));
    world.execute(&[]).exits(1).reports(r#"set "sendsFinishReason": false for provider 'lab'"#);
    assert!(!world.exists("exec/agentRoot/log"));

    let world =
        at("lab", &server, item(), json!({"api": "openai-chat", "sendsFinishReason": false}));
    world.execute(&[]).exits(0);
    assert_eq!(world.read("exec/agentRoot/log"), "made\n");
}

#[test]
fn mistral_reads_an_image() {
    let server = Server::start([read("a.png"), shell("true"), done()]);
    let item = codon("a", json!({"model": "mistral/mistral-medium-latest"}));
    let world = at("mistral", &server, item, json!({}));
    write_png(&world, "a.png", 100);
    world.execute(&[]).exits(0);
    assert_eq!(image_counts(&server), [0, 1, 1]);
    assert!(server.requests()[2].extends(&server.requests()[1]));
}

#[test]
fn a_dense_file_fits_a_model_whose_output_limit_is_its_window() {
    let server = Server::answering(|seen| {
        let reply =
            if seen.follows_tool() { done() } else { shell("cat read_only_data_source/a.csv") };
        reply.usage(seen.tokens(), 20)
    });
    let server = server.with_window(32_768);
    let world = World::serving(&server, [codon("a", json!({"model": "gpt-4-32k"}))]);
    world.write("data/a.csv", "1024,2048,4096,8192,163\n".repeat(500));
    world.execute(&[]).exits(0);
    assert!(server.requests()[1].tokens() > 12_000);
}

#[test]
fn an_account_that_may_not_have_summaries_is_asked_for_them_once() {
    let server = Server::answering(|seen| match seen.body["reasoning"].get("summary") {
        Some(_) => error(400, "Your organization must be verified to generate reasoning summaries"),
        None if seen.follows_tool() => done(),
        None => reply().thinking("Kept.").tool("Bash", json!({"command": "true"})),
    });
    let items = ["a", "b"].map(|id| codon(id, json!({"model": "gpt-5-mini-low"})));
    World::serving(&server, items).execute(&[]).exits(0);
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[4].body["reasoning"]), (5, &json!({"effort": "low"})));
    assert!(requests[4].mentions("Kept."));
}

#[test]
fn a_sentinels_temperature_is_not_sent_to_a_model_marked_as_taking_none() {
    const FIXED: &str = "moonshotai/Kimi-K3";
    let server = Server::start([done()]);
    server.push_for(FIXED, [reply().text("Seen.").forever()]);
    let sentinel = json!({
        "id": "s", "name": "S", "model": format!("together/{FIXED}"), "userPromptText": "Look.",
        "trigger": {"type": "event", "on": ["assistant.action"]},
        "execution": {"strategy": "immediate"}, "llmParams": {"temperature": 0.3},
    });
    let item = codon("a", json!({"sentinels": [{"sentinelConfig": sentinel}]}));
    at("together", &server, item, json!({})).execute(&[]).exits(0);
    let seen = server.requests().into_iter().find(|seen| seen.model == FIXED).unwrap();
    assert_eq!(seen.body.get("temperature"), None);
}

#[test]
fn old_images_are_dropped_when_a_request_has_too_many_bytes() {
    let names: Vec<_> = (0..4).map(|number| format!("{number}.png")).collect();
    let server = Server::answering(|seen| match seen.results().len() {
        _ if images(seen) > 2 => error(413, "Request exceeds the maximum size"),
        read_so_far @ 0..4 => read(&format!("{read_so_far}.png")),
        _ => done(),
    });
    let world = World::serving(&server, [codon("a", json!({}))]);
    names.iter().for_each(|name| write_png(&world, name, 100));
    world.execute(&[]).exits(0);
    assert_eq!(image_counts(&server), [0, 1, 2, 3, 1, 2]);
    let requests = server.requests();
    let dropped = requests[5].results().into_iter().map(|(text, _)| text.contains("Image removed"));
    assert_eq!(dropped.collect::<Vec<_>>(), [true, true, false, false]);
}

#[test]
fn ten_large_screenshots_stay_within_the_providers_limit_on_bytes() {
    // A sixteenth of 32 MB and of 3 MB, since a debug build is slow to write so much JSON.
    const LIMIT: usize = 2_000_000;
    const SCREENSHOT: usize = 3 << 16;
    let server = Server::answering(|seen| match seen.results().len() {
        _ if images(seen) * SCREENSHOT * 4 / 3 > LIMIT => error(413, "Request too large"),
        read_so_far @ 0..10 => read(&format!("{read_so_far}.png")),
        _ => done(),
    });
    let world = World::serving(&server, [codon("a", json!({}))]);
    (0..10).for_each(|number| write_png(&world, &format!("{number}.png"), SCREENSHOT));
    world.execute(&[]).exits(0);
    assert_eq!(image_counts(&server), [0, 1, 2, 3, 4, 5, 6, 7, 8, 4, 5, 6]);
}

fn crash() -> Reply {
    error(500, "Internal error").header("retry-after", "0")
}

#[test]
fn a_server_that_fails_on_any_image_gets_none_also_after_a_resume() {
    let server = Server::answering(|seen| if images(seen) > 0 { crash() } else { done() });
    server.push([read("a.png"), error(401, "The key has expired")]);
    let later = codon("b", json!({"continuationMode": "continue-previous"}));
    let world = World::serving(&server, [codon("a", json!({})), later]);
    write_png(&world, "a.png", 100);
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(0);
    assert_eq!(image_counts(&server), [0, 1, 1, 1, 0, 1, 0]);
}

#[test]
fn an_outage_costs_no_image() {
    for (crashes, images) in [(4, &[0, 1, 1, 0, 1, 1][..]), (2, &[0, 1, 1, 0, 1])] {
        let server = Server::start([read("a.png")]);
        server.push((0..crashes).map(|_| crash()).chain([done().forever()]));
        let world = World::serving(&server, [codon("a", json!({}))]);
        write_png(&world, "a.png", 100);
        assert!(!world.execute(&[]).exits(0).stderr.contains("without earlier images"));
        assert_eq!(image_counts(&server), images);
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_thinks_at_low_effort() {
    let server = Server::start([done()]);
    let world = World::serving(&server, [codon("a", json!({"model": "sonnet-low"}))]);
    world.with_claude_code().execute(&[]).exits(0);
    assert_eq!(server.requests()[0].body["output_config"]["effort"], "low");
}

#[test]
fn a_body_that_ends_with_no_finish_reason_is_not_paid_for_as_an_outage() {
    let event = r#"data: {"choices":[{"delta":{"content":"Done."}}]}"#;
    let server = Server::start([raw(200, "text/event-stream", format!("{event}\n\n")).forever()]);
    let world =
        at("lab", &server, codon("a", json!({"model": "lab/tiny"})), json!({"api": "openai-chat"}));
    world.execute(&[]).exits(1).reports("sendsFinishReason");
    assert!(server.requests().len() <= 4);
}
