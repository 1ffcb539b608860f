//! The stored form of a transcript, and the repair of any transcript on its way out.

use std::collections::HashSet;

use super::*;
use crate::model::llm::repair::{Turn, repair};

#[test]
fn the_stored_form_does_not_change() {
    let stored = json!([
        {"role": "user", "content": [
            {"type": "text", "text": "go"},
            {"type": "image", "media_type": "image/png", "base64": "AA=="},
        ]},
        {"role": "assistant", "model": "a/b", "content": [
            {"type": "thinking", "text": "", "opaque": {"signature": "s", "encrypted": "e"}},
            {"type": "text", "text": "ok", "opaque": {"id": "i", "phase": "commentary"}},
            {"type": "tool_call", "id": "1", "name": "Read", "arguments": {"path": "a"}},
            {"type": "tool_call", "id": "2", "name": "Read", "arguments": "{\"pa"},
        ]},
        {"role": "tool", "call_id": "1", "content": [], "is_error": true},
    ]);
    let messages: Vec<Message> = serde_json::from_value(stored.clone()).unwrap();
    assert_eq!(json!(messages), stored);
}

/// Messages in any order, with every flaw that a crash or a weak model leaves behind.
fn tangle(random: &mut fastrand::Rng) -> Vec<Message> {
    let long = "x".repeat(70);
    let ids = ["a", "b", "c00000001", "", "functions.Read:0", &long];
    let texts = ["words", "", " \n"];
    let pick = |random: &mut fastrand::Rng, from: &[&str]| random.choice(from).unwrap().to_string();
    let block = |random: &mut fastrand::Rng| match random.u8(..4) {
        0 => Block::text(pick(random, &texts)),
        1 => Block::Thinking {
            text: "foreign".into(),
            opaque: Opaque { signature: Some("forged".into()), ..Opaque::default() },
        },
        _ => Block::ToolCall(ToolCall::new(
            pick(random, &ids),
            pick(random, &["Read", "", "read file!"]),
            Arguments::parse(&pick(random, &["{}", "{", "[1]"])),
        )),
    };
    let message = |random: &mut fastrand::Rng| match random.u8(..3) {
        0 => Message::user(pick(random, &texts)),
        1 => Message::Assistant {
            model: "other/model".into(),
            content: (0..random.u8(..4)).map(|_| block(random)).collect(),
        },
        _ => Message::Tool(ToolResult {
            call_id: pick(random, &ids),
            content: vec![Part::text(pick(random, &texts))],
            is_error: random.bool(),
        }),
    };
    (0..random.u8(..10)).map(|_| message(random)).collect()
}

#[tokio::test]
async fn any_transcript_is_accepted_and_a_longer_one_only_appends() {
    let mut random = fastrand::Rng::with_seed(7);
    for &api in APIS {
        let (server, client) = serve(api, [reply().thinking("hm").text("ok").forever()]);
        for _ in 0..40 {
            let mut messages = tangle(&mut random);
            let answer = work(&client, &messages).await;
            let before = last(&server);
            messages.push(answer.message());
            messages.extend(tangle(&mut random));
            work(&client, &messages).await;
            let after = last(&server);
            assert!(after.extends(&before), "{api:?}: {messages:#?}");
            // A client that has written none of it before sends the same.
            work(&super::client(model(api, &server)), &messages).await;
            assert_eq!(last(&server).items, after.items, "{api:?}");
        }
        assert_eq!(server.refusals(), [""; 0]);
    }
}

#[test]
fn an_unanswered_call_is_closed_and_a_model_keeps_its_own_odd_ids() {
    let model = Model::sample();
    let call = |id| ToolCall::new(id, "Read", Arguments::parse("{}"));
    let content = vec![Block::ToolCall(call("functions.Read:0")), Block::ToolCall(call("b"))];
    let messages = [
        Message::user("go"),
        Message::Assistant { model: model.full_id(), content },
        result(&call("functions.Read:0"), vec![Part::text("kept")], false),
        Message::user("next"),
    ];
    let turns = repair(&messages, &model, &HashSet::new());
    let [_, _, Turn::User { results, parts }] = &turns[..] else { panic!("{turns:?}") };
    let answers: Vec<_> = results.iter().map(|it| (it.call_id.as_str(), it.is_error)).collect();
    assert_eq!(answers, [("functions.Read:0", false), ("b", true)]);
    assert_eq!(parts, &[Part::text("next")]);
}
