//! Small models and their servers: calls that come as text, and prompts that are cut in silence.

use serde_json::{Value, json};

use crate::provider::{Server, raw, reply};
use crate::site::{Site, page};
use crate::world::{World, codon, done, shell};

const CALL: &str = r#"{"name": "Write", "arguments": {"file_path": "stray", "content": "x"}}"#;

fn on_ollama(url: &str, keys: Value) -> World {
    let mut world = World::new();
    let mut codon = codon("a", keys);
    codon["model"] = "ollama/small".into();
    world.write_hank(json!([codon]));
    world.set("OLLAMA_HOST", url);
    world
}

#[test]
fn a_call_that_comes_as_text_is_asked_for_again_and_never_run() {
    let texts = [
        "The Write tool can do it.\n\n```json\n§\n```\n\nThat creates the file.",
        "<tool_call>§</tool_call>",
        "<tool_call>\n{\"name\": \"Wri",
        "I saved it. <tool_call>§</tool_call>",
        "<tool_call>\n§\n</tool_call>\nThe file is written.",
        "<tool_call>Write\n<arg_key>file_path</arg_key><arg_value>stray</arg_value></tool_call>",
        "<function=Write>\n<parameter=file_path>stray</parameter>\n</function>",
        "<function_calls>\n<invoke name=\"Write\">\n</invoke>\n</function_calls>",
        "[TOOL_CALLS]Write[ARGS]{\"file_path\": \"stray\"}",
        "<|python_tag|>§",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>Write",
        "<|channel|>commentary to=functions.Write <|message|>{}",
        "§",
        "[{\"type\": \"function\", \"function\": §}]",
        "```json\n§\n```",
        "I'll write the file.\n\n```json\n§\n```",
        "[Write(file_path=\"stray\", content=\"x\")]",
        "```tool_code\nprint(default_api.Write(file_path='stray', content='x'))\n```",
        "<Write>\n<file_path>stray</file_path>\n</Write>",
        "Thought: save it.\nAction: Write\nAction Input: {}",
        "Now let me write the file:",
        "Here is the call that creates the file:\n\n```json\n§\n```",
        "Writing it.\n\n    <tool_call>§</tool_call>",
        r#"{"arguments": {"file_path": "stray", "content": "x"}, "name": "write_file"}"#,
    ];
    let lost_call =
        r#"data: {"choices":[{"delta":{"content":"Saving."},"finish_reason":"tool_calls"}]}"#;
    let strays = texts.map(|text| reply().text(text.replace('§', CALL)));
    let strays =
        strays.into_iter().chain([raw(200, "text/event-stream", format!("{lost_call}\n\n"))]);
    let server = Server::start([]);
    for (number, stray) in strays.enumerate() {
        server.push([stray, shell(&format!("touch real{number}"))]);
    }
    server.push([done()]);
    let world = on_ollama(&server.url(), json!({}));
    world.execute(&[]).exits(0);

    let requests = server.requests();
    let asked_again = requests.last().unwrap().user_texts().len() - 1;
    assert_eq!(asked_again, texts.len() + 1, "it ended at {:?}", texts.get(asked_again));
    assert!(requests[1].last_user_text().starts_with("No tool ran"));
    assert!(!world.exists("exec/agentRoot/stray"));
}

#[test]
fn a_model_that_only_writes_calls_as_text_fails() {
    let server = Server::start([reply().text(format!("<tool_call>{CALL}</tool_call>")).forever()]);
    on_ollama(&server.url(), json!({})).execute(&[]).exits(1).reports("a tool call as plain text");
    assert_eq!(server.requests().len(), 4);
}

#[test]
fn an_answer_that_quotes_a_call_ends_the_codon() {
    let texts = [
        "The parser now takes <tool_call> tags and [TOOL_CALLS].".into(),
        format!("Qwen writes `<tool_call>{CALL}</tool_call>`"),
        format!("The log had <tool_call>{CALL}</tool_call> in it, which was the cause."),
        format!("The failing line:\n\n> <tool_call>{CALL}</tool_call>"),
        r#"{"name": "Ada", "arguments": ["for", "against"]}"#.into(),
        "Write (the tool) was not needed. Findings:".into(),
    ];
    let server = Server::start(texts.iter().map(|text| reply().text(text)));
    let codons = (0..texts.len()).map(|number| codon(&format!("c{number}"), json!({})));
    World::serving(&server, codons).execute(&[]).exits(0);
    assert_eq!(server.requests().len(), texts.len());
}

#[test]
fn a_report_of_finished_work_may_show_a_call_in_a_code_block() {
    let report =
        format!("The parser takes:\n\n```\n<tool_call>{CALL}</tool_call>\n```\n\nIts tests pass.");
    let server = Server::start([shell("true"), reply().text(report)]);
    World::serving(&server, [codon("a", json!({}))]).execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_script_may_end_with_any_text() {
    let world = World::new();
    world.write_hank(json!([codon("a", json!({}))]));
    let line =
        json!({"type": "assistant", "message": {"content": [{"type": "text", "text": CALL}]}});
    world.write("replies/a.jsonl", line.to_string());
    world.execute(&["--script", "replies"]).exits(0);
}

#[test]
fn a_prompt_that_the_server_cut_fails_and_its_reply_is_not_acted_on() {
    for answer in [reply().text("What shall I do?"), shell("touch a")] {
        let server = Server::start([answer.usage(2050, 10)]);
        let world = on_ollama(&server.url(), json!({"promptText": "word ".repeat(11_000)}));
        let output = world.execute(&[]).exits(1);
        output.reports("read only 2050 tokens").reports("OLLAMA_CONTEXT_LENGTH");
        assert!(!world.exists("exec/agentRoot/a"));
    }
    // Long, but few tokens.
    let server = Server::start([done().usage(1500, 10)]);
    let prompt = format!("a{}b\n", " -".repeat(40)).repeat(300);
    on_ollama(&server.url(), json!({"promptText": prompt})).execute(&[]).exits(0);
}

/// Ollama with a window of 4,096. Each reply is a command, or else text, and the count of its prompt.
/// Text that ends in `~` was followed by a call, which is counted and not sent.
fn ollama(replies: &'static [(&'static str, u64)]) -> Site {
    let (is_loaded, number) = (std::cell::Cell::new(false), std::cell::Cell::new(0));
    Site::start(move |visit| {
        if visit.path().starts_with("/api/") {
            is_loaded.set(is_loaded.get() || visit.path() == "/api/generate");
            let model = json!({"name": "small:latest", "context_length": 4096});
            let models = Vec::from_iter(is_loaded.get().then_some(model));
            return page(200, "Server: test", &json!({"models": models}).to_string());
        }
        let (said, count) = replies[number.replace(number.get() + 1)];
        let delta = match said.strip_prefix('$') {
            Some(command) => {
                let arguments = json!({"command": command}).to_string();
                json!({"tool_calls": [{"index": 0, "function": {"name": "Bash", "arguments": arguments}}]})
            }
            None => json!({"content": said.trim_end_matches('~')}),
        };
        let written = if said.ends_with('~') { 44 } else { 10 };
        let usage = json!({"prompt_tokens": count, "completion_tokens": written});
        let chunk = json!({"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage});
        page(200, "Content-Type: text/event-stream", &format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    })
}

fn chats(site: &Site) -> Vec<String> {
    let visits = site.visits().into_iter().filter(|visit| visit.path().starts_with("/v1/"));
    visits.map(|visit| visit.body).collect()
}

#[test]
fn ollamas_window_is_learnt_and_kept_to() {
    let site = ollama(&[]);
    let world = on_ollama(&site.url, json!({"promptText": "word ".repeat(11_000)}));
    world.execute(&[]).exits(1).reports("window of 4096 tokens").reports("OLLAMA_CONTEXT_LENGTH");
    assert!(chats(&site).is_empty());

    // Too few words to show that half is missing.
    let site = ollama(&[("Done.", 2050)]);
    let world = on_ollama(&site.url, json!({"promptText": "a[1]; ".repeat(900)}));
    world.execute(&[]).exits(1).reports("the server cut it to make room");

    // The start of the prompt is cut off; an old message is dropped; the digits would not fit.
    let overflows = [
        &[("Done.", 4096)][..],
        &[("$seq 200", 3000), ("Done.", 3050)],
        &[("$seq 100000 100199", 3000)],
    ];
    for replies in overflows {
        let site = ollama(replies);
        on_ollama(&site.url, json!({})).execute(&[]).exits(1).reports("OLLAMA_CONTEXT_LENGTH");
        assert_eq!(chats(&site).len(), replies.len());
        let first: Value = serde_json::from_str(&chats(&site)[0]).unwrap();
        assert!((512..3500).contains(&first["max_tokens"].as_u64().unwrap()));
    }

    let site = ollama(&[("$seq 9000", 2800), ("I counted.", 1500), ("Done.", 1500)]);
    let world = on_ollama(&site.url, json!({"autoCompact": true}));
    world.execute(&[]).exits(0).reports("Compacted the context");
    assert!(chats(&site)[2].contains("I counted.") && chats(&site)[2].len() < 10_000);
}

#[test]
fn a_call_that_ollama_swallowed_is_asked_for_again() {
    let site = ollama(&[
        ("~", 900),
        ("I am saving the file.~", 1000),
        ("$touch a", 1100),
        ("Done.", 1200),
    ]);
    let world = on_ollama(&site.url, json!({}));
    world.execute(&[]).exits(0);
    assert_eq!(chats(&site).pop().unwrap().matches("No tool ran").count(), 2);
    assert!(world.exists("exec/agentRoot/a"));
}
