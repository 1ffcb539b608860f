//! From events to answers, over real HTTP.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{AMPLE, Bench, Sentinels, say};
use crate::protocol::{Event, EventBody, FileAction, FileSource, FileUpdate, UnloadReason};
use crate::provider::{Item, Server, error, reply, silence};

fn echo() -> (Server, Bench) {
    let server = Server::answering(|seen| reply().text(format!("re {}", seen.last_user_text())));
    let bench = Bench::new(server.url());
    (server, bench)
}

fn scripted(script: impl IntoIterator<Item = crate::provider::Reply>) -> (Server, Bench) {
    let server = Server::start(script);
    let bench = Bench::new(server.url());
    (server, bench)
}

#[tokio::test]
async fn a_match_becomes_a_request_events_spend_state_and_files() {
    let (server, mut bench) = scripted([reply().text("fine").usage(1000, 200)]);
    let system = "<%= [it.codon.id, it.codon.name, typeof it.codon.description, it.sentinel.name, \
                  it.world.currentTime - it.codon.startTime >= 0] %>";
    let output = json!({"file": "notes/log.md", "lastValueFile": "last.md"});
    let sentinels = bench.run(json!({"systemPromptText": system, "output": output}), &["hi"]).await;
    let mut state = json!(sentinels.states()[0]);
    sentinels.unload(UnloadReason::CodonComplete).await;

    let [seen] = &server.requests()[..] else { panic!() };
    assert_eq!(seen.system, "fix#2,Fix it,undefined,Notes,true");
    assert_eq!(seen.items, [Item::User("hi".into())]);
    assert_eq!(seen.header("x-api-key"), Some(&*bench.key));
    assert_eq!(
        (&seen.body["max_tokens"], seen.body["temperature"].as_f64()),
        (&json!(8192), Some(0.0))
    );
    assert!(seen.tools.is_empty());

    let model = "anthropic/claude-haiku-4-5";
    let event = |name: &str, mut data: Value| {
        (data["sentinelId"], data["codonId"]) = ("notes".into(), "fix#2".into());
        json!({"type": format!("sentinel.{name}"), "data": data})
    };
    let loaded = json!({"model": model, "triggerType": "event", "executionStrategy": "immediate",
        "conversational": false, "source": "inline"});
    let triggered =
        json!({"triggerNumber": 1, "strategy": "immediate", "eventCount": 1, "queueSize": 0});
    let output = json!({"triggerNumber": 1, "outputType": "text", "content": "fine", "cost": 0.002,
        "tokens": {"input": 1000, "output": 200}, "eventCount": 1});
    let unloaded = json!({"reason": "codon-complete", "finalCost": 0.002, "llmCallCount": 1});
    let expected =
        [("loaded", loaded), ("triggered", triggered), ("output", output), ("unloaded", unloaded)];
    assert_eq!(bench.events(), expected.map(|(name, data)| event(name, data)));
    assert_eq!(bench.spent(), [server.ledger().cost(1.0, 5.0, 0.0, 0.0)]);

    for time in ["loadedAt", "lastLlmCallAt"] {
        assert!(state.as_object_mut().unwrap().remove(time).unwrap().is_string());
    }
    let expected = json!({"id": "notes", "model": model, "llmCallCount": 1, "failedLLMCalls": 0,
        "totalTriggers": 1, "totalCost": 0.002, "status": "active"});
    assert_eq!(state, expected);
    assert_eq!(bench.read("agentRoot/notes/log.md"), "\n---\nfine\n");
    assert_eq!(bench.read(".hankweave/sentinels/outputs/notes/last.md"), "fine");
}

#[tokio::test]
async fn a_drain_flushes_a_partial_batch_and_a_second_drain_takes_later_events() {
    let (_server, mut bench) = echo();
    let count = json!({"execution": {"strategy": "count", "threshold": 2}});
    let sentinels = bench.run(count, &["a", "b", "c"]).await;
    say(&sentinels, &["d"]);
    sentinels.drain(AMPLE).await;
    sentinels.unload(UnloadReason::Shutdown).await;
    say(&sentinels, &["late", "later"]);
    sentinels.drain(AMPLE).await;
    assert_eq!(bench.field("sentinel.output", "content"), ["re a,b", "re c", "re d"]);
    assert_eq!(bench.field("sentinel.output", "eventCount"), [2, 1, 1]);
    assert_eq!(bench.field("sentinel.unloaded", "reason"), ["shutdown"]);
}

#[tokio::test]
async fn timers_fire_without_a_drain() {
    for strategy in ["debounce", "timeWindow"] {
        let (_server, mut bench) = echo();
        let sentinels =
            bench.load(json!({"execution": {"strategy": strategy, "milliseconds": 5}})).await;
        say(&sentinels, &["a"]);
        bench.wait_for("sentinel.output").await;
        assert_eq!(bench.field("sentinel.triggered", "strategy"), [strategy]);
    }
}

#[tokio::test]
async fn sentinel_events_never_trigger_and_can_be_turned_off() {
    let (server, mut bench) = echo();
    let off = json!({"lifecycle": false, "triggers": false});
    let all = json!({"trigger": {"type": "event", "on": ["*"]}, "reportToWebsocket": off});
    let sentinels = bench.run(all, &["a"]).await;
    for report in bench.heard() {
        if let super::Report::Event(body) = report {
            sentinels.offer(&Event::now(*body.clone()));
        }
    }
    sentinels.drain(AMPLE).await;
    assert_eq!(server.requests().len(), 1);
    assert_eq!((bench.events().len(), bench.field("sentinel.output", "content").len()), (1, 1));
}

#[tokio::test]
async fn conditions_and_templates_see_a_files_content() {
    let (_server, mut bench) = echo();
    let condition = json!({"operator": "matches", "path": "content", "value": "TODO"});
    let sentinels = bench.load(json!({
        "trigger": {"type": "event", "on": ["file.updated"], "conditions": [condition]},
        "userPromptText": "<%= Object.entries(it.events[0].data).at(-1) %>",
    }));
    let sentinels = sentinels.await;
    fs::write(bench.path("agentRoot/a.md"), "done").unwrap();
    fs::write(bench.path("agentRoot/b é.md"), "TODO é").unwrap();
    for path in ["a.md", "gone.md", "b é.md"] {
        sentinels.offer(&Event::now(EventBody::FileUpdated(FileUpdate {
            path: path.into(),
            filename: path.into(),
            action: FileAction::Created,
            sha256: String::new(),
            bytes: 0,
            source: FileSource::CodonStart,
        })));
    }
    sentinels.drain(AMPLE).await;
    assert_eq!(bench.field("sentinel.output", "content"), ["re content,TODO é"]);
}

#[tokio::test]
async fn a_jsonl_log_gets_a_name_of_its_own() {
    let (_server, bench) = echo();
    bench.run(json!({"output": {"format": "jsonl"}}), &["a\nb", "c"]).await;
    let mut files = fs::read_dir(bench.path(".hankweave/sentinels/outputs/notes")).unwrap();
    let file = files.next().unwrap().unwrap();
    let name = file.file_name().into_string().unwrap();
    assert!(name.starts_with("notes-fix-2-") && name.ends_with(".jsonl"), "{name}");
    let log = fs::read_to_string(file.path()).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((lines.len(), &lines[0]["text"]), (2, &json!("re a\nb")));
    assert!(lines[0]["timestamp"].is_string() && lines[0]["sentinelId"] == "notes");
}

#[tokio::test]
async fn structured_answers_are_checked_and_written_as_json() {
    let schema = "z.object({ n: z.number() })";
    for (structured, bad, good, recorded) in [
        (
            json!({"output": "object", "schemaStr": schema}),
            "{}",
            "```json\n{\"n\":1,\"x\":2}\n```",
            json!({"n": 1}),
        ),
        (
            json!({"output": "array", "schemaStr": schema}),
            "[1]",
            r#"{"elements":[{"n":1}]}"#,
            json!([{"n": 1}]),
        ),
        (
            json!({"output": "enum", "enumValues": ["up"]}),
            "Sure!",
            r#"{"result":"up"}"#,
            json!("up"),
        ),
    ] {
        let (server, mut bench) = scripted([reply().text(bad), reply().text(good)]);
        let output = json!({"file": "./log.ndjson", "lastValueFile": "./last.json"});
        bench.run(json!({"structuredOutput": structured, "output": output}), &["a", "b"]).await;
        assert_eq!(server.requests()[0].schema.as_ref().unwrap()["type"], "object");
        assert_eq!(bench.field("sentinel.error", "errorType"), ["llm-call-failed"]);
        assert_eq!(bench.spent().len(), 2);
        assert_eq!(bench.read("agentRoot/log.ndjson"), format!("{recorded}\n"));
        assert_eq!(bench.read("agentRoot/last.json"), format!("{recorded:#}"));
        assert_eq!(bench.field("sentinel.output", "outputType"), ["structured"]);
        assert_eq!(bench.field("sentinel.output", "content"), [recorded]);
    }
}

#[tokio::test]
async fn sentinels_of_three_providers_work_side_by_side() {
    let (server, mut bench) = scripted([reply().text(r#"{"result":"up"}"#).forever()]);
    let models = ["anthropic/claude-haiku-4-5", "openai/gpt-5.4-mini", "google/gemini-2.5-flash"];
    let sentinels = models.map(|model| {
        let structured = json!({"output": "enum", "enumValues": ["up", "down"]});
        json!({"id": model.split('/').next(), "model": model, "structuredOutput": structured})
    });
    let sentinels = bench.try_load(&sentinels).await.unwrap();
    say(&sentinels, &["a"]);
    sentinels.drain(AMPLE).await;
    assert_eq!(bench.field("sentinel.output", "content"), ["up"; 3]);
    assert!(server.requests().iter().all(|seen| seen.schema.is_some()));
    assert!(sentinels.states().iter().all(|state| state.total_cost > 0.0));
}

#[tokio::test]
async fn a_conversation_is_trimmed_skips_failures_and_survives_a_reload() {
    let text = |text| reply().text(text);
    let (server, mut bench) =
        scripted([text("A"), text("B"), error(400, "no"), text("D"), text("E")]);
    let trimming = json!({"type": "maxTurns", "maxTurns": 1});
    let chat = json!({"systemPromptText": "s", "conversational": {"trimmingStrategy": trimming}});
    bench.run(chat.clone(), &["a", "b", "c"]).await;
    bench.run(chat.clone(), &["d"]).await;
    let stored = bench.read(".hankweave/sentinels/history/notes-codon-fix#2.json");
    let newest = json!({"message": {"role": "assistant", "content": "D"}, "tokens": 20});
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap()[3], newest);
    bench.context.settings.enable_persistence = false;
    bench.run(chat, &["e"]).await;

    let requests = server.requests();
    let asked: Vec<_> = requests.iter().map(|seen| seen.user_texts().concat()).collect();
    assert_eq!(asked, ["a", "ab", "bc", "bd", "e"]);
    assert_eq!(requests[3].items[1], Item::Assistant("B".into()));
    assert_eq!(bench.read(".hankweave/sentinels/history/notes-codon-fix#2.json"), stored);
}

#[tokio::test]
async fn retries_are_bounded_and_a_cut_reply_is_paid_for() {
    let busy = || error(429, "busy").header("retry-after", "0");
    let (server, mut bench) =
        scripted([busy(), reply().text("ok"), busy(), reply().text("cu").cut()]);
    bench.run(json!({"llmParams": {"maxRetries": 1}}), &["a", "b"]).await;
    assert_eq!(server.requests().len(), 4);
    assert_eq!(bench.field("sentinel.output", "content"), ["ok"]);
    assert_eq!(bench.field("sentinel.error", "retriable"), [true]);
    let spent = bench.spent();
    assert_eq!(spent.len(), 2);
    assert!((spent[0] + spent[1] - server.ledger().cost(1.0, 5.0, 0.0, 0.0)).abs() < 1e-12);
}

#[tokio::test]
async fn only_a_success_resets_the_count_of_failures() {
    let (server, mut bench) = scripted([error(400, "no"), reply().text("ok")]);
    let sentinels = bench.run(json!({}), &["1", "2", "3", "4", "5", "6"]).await;
    sentinels.unload(UnloadReason::CodonComplete).await;
    assert_eq!(server.requests().len(), 5);
    assert_eq!(bench.field("sentinel.error", "consecutiveFailureCount"), [1, 1, 2, 3]);
    assert_eq!(bench.field("sentinel.unloaded", "reason"), ["consecutive-failures"]);
    let state = &sentinels.states()[0];
    assert_eq!(
        (state.failed_llm_calls, state.unload_reason),
        (4, Some(UnloadReason::ConsecutiveFailures))
    );
}

#[tokio::test]
async fn a_template_error_is_reported_and_only_a_limit_is_fatal() {
    let template = "<% const m = it.events[0].data.message %>\
                    <%= m == 'big' ? new ArrayBuffer(300 << 20) : m == 'bad' ? nope : m %>";
    for (unload, answers, unloads) in [(true, 1, 1), (false, 2, 0)] {
        let (_server, mut bench) = echo();
        let changes =
            json!({"userPromptText": template, "errorHandling": {"unloadOnFatalError": unload}});
        bench.run(changes, &["bad", "a", "big", "b"]).await;
        assert_eq!(bench.field("sentinel.error", "errorType"), ["template-render-failed"; 2]);
        assert_eq!(bench.field("sentinel.output", "content").len(), answers);
        assert_eq!(bench.field("sentinel.unloaded", "errorType"), vec!["resource"; unloads]);
    }
}

#[tokio::test]
async fn a_model_without_tool_calling_is_asked_for_structure_only_on_request() {
    for (unload, requests) in [(true, 0), (false, 1)] {
        let (server, mut bench) = scripted([reply().text(r#"{"result":"up"}"#)]);
        let mut plan = bench.plan(&json!({
            "structuredOutput": {"output": "enum", "enumValues": ["up"]},
            "errorHandling": {"unloadOnFatalError": unload},
        }));
        let watch = Arc::get_mut(plan.watch.as_mut().unwrap()).unwrap();
        Arc::make_mut(&mut watch.model).tool_call = false;
        let sentinels = Sentinels::load(&[plan], bench.context.clone()).await.unwrap();
        say(&sentinels, &["a"]);
        sentinels.drain(AMPLE).await;
        assert_eq!(server.requests().len(), requests);
        assert_eq!(
            bench.field("sentinel.unloaded", "errorType"),
            vec!["configuration"; 1 - requests]
        );
    }
}

#[tokio::test]
async fn a_prompt_or_an_answer_may_be_empty() {
    let (server, mut bench) = scripted([reply().forever()]);
    let trimming = json!({"type": "maxTurns", "maxTurns": 5});
    let chat = json!({"systemPromptText": "s", "conversational": {"trimmingStrategy": trimming}});
    bench.run(chat, &["", "b"]).await;
    assert_eq!(server.refusals(), [""; 0]);
    assert_eq!(bench.field("sentinel.output", "content"), [""; 2]);
}

#[tokio::test]
async fn a_link_made_later_cannot_lead_an_answer_out_of_the_workspace() {
    let (_server, mut bench) = echo();
    let output = json!({"file": "notes/deep/log.md", "lastValueFile": "./last.md"});
    let sentinels = bench.load(json!({"output": output})).await;
    fs::create_dir(bench.path("outside")).unwrap();
    fs::remove_dir_all(bench.path("agentRoot/notes")).unwrap();
    symlink("../outside", bench.path("agentRoot/notes")).unwrap();
    say(&sentinels, &["a"]);
    sentinels.drain(AMPLE).await;
    assert_eq!(fs::read_dir(bench.path("outside")).unwrap().count(), 0);
    assert_eq!(bench.field("sentinel.error", "errorType"), ["file-write-failed"]);
    assert_eq!(bench.read("agentRoot/last.md"), "re a");
}

#[tokio::test]
async fn no_call_starts_once_the_ceiling_is_reached() {
    let (server, mut bench) = echo();
    let sentinels = bench.run(json!({}), &["a"]).await;
    bench.context.ceiling_reached.cancel();
    say(&sentinels, &["b", "c"]);
    sentinels.drain(AMPLE).await;
    assert_eq!(server.requests().len(), 1);
    let said = "Sentinel notes makes no more calls, because the run's budget is spent.";
    assert_eq!(bench.field("error", "message"), [said]);
}

#[tokio::test]
async fn a_silent_model_holds_nothing_up_and_every_loss_is_said() {
    let (_server, mut bench) = scripted([silence()]);
    let sentinels = bench.load(json!({})).await;
    say(&sentinels, &["first"]);
    bench.wait_for("sentinel.triggered").await;
    say(&sentinels, &["more"; 101]);
    bench.wait_for("error").await;
    sentinels.drain(Duration::from_millis(50)).await;
    // Nothing else runs on this test's one thread meanwhile, so the inbox fills.
    say(&sentinels, &["flood"; 10_005]);
    sentinels.unload(UnloadReason::CodonComplete).await;

    let said = json!(bench.field("error", "message")).to_string();
    for part in [
        "its oldest waiting calls are dropped",
        "did not finish within 0.05 s; 100 waiting call(s) were dropped",
        "was unloaded before its model answered",
        "event(s) that came too fast to test",
        "1 call(s) never made",
    ] {
        assert!(said.contains(part), "{part} in {said}");
    }
    assert_eq!(bench.field("sentinel.unloaded", "reason"), ["codon-complete"]);
}
