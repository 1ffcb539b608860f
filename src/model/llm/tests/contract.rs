//! What every adapter does with a provider that works.

use super::*;

#[tokio::test]
async fn text_arrives_whole_with_the_tokens_of_the_servers_ledger() {
    for &api in APIS {
        let (server, client) = serve(api, [reply().text("héllo 🙂").usage(11, 41).cached(300, 50)]);
        let answer = work(&client, &[Message::user("hi")]).await;
        assert_eq!((answer.text().as_str(), answer.stop), ("héllo 🙂", StopReason::EndTurn));
        assert_eq!(usage(answer.tokens), server.ledger(), "{api:?}");
        assert_eq!((answer.tokens.total(), answer.tokens.output_tokens), (402, 41), "{api:?}");

        let seen = last(&server);
        assert_eq!((seen.system.as_str(), seen.last_user_text()), ("Be brief.", "hi"));
        assert_eq!(seen.tools, ["Read"]);
        assert_eq!(seen.model, model(api, &server).id);
        let (header, value) = match api {
            Api::Anthropic => ("x-api-key", KEY.into()),
            Api::Gemini => ("x-goog-api-key", KEY.into()),
            _ => ("authorization", format!("Bearer {KEY}")),
        };
        assert_eq!(seen.header(header), Some(value.as_str()));
    }
}

#[tokio::test]
async fn parallel_calls_and_their_reasoning_survive_storage_and_go_back() {
    for &api in APIS {
        let first = reply().thinking("Two files.").text("Reading.");
        let first = first.tool("Read", json!({"path": "a"})).tool("Read", json!({"path": "é"}));
        let (server, client) = serve(api, [first, reply().text("done")]);
        let mut messages = vec![Message::user("go")];
        let answer = work(&client, &messages).await;
        assert_eq!(answer.stop, StopReason::ToolUse);
        let [
            Block::Thinking { text, .. },
            Block::Text { .. },
            Block::ToolCall(a),
            Block::ToolCall(b),
        ] = &answer.blocks[..]
        else {
            panic!("{api:?}: {:?}", answer.blocks);
        };
        assert_eq!((text.as_str(), b.input()), ("Two files.", json!({"path": "é"})));
        assert_ne!(a.id, b.id);

        messages.push(answer.message());
        messages.push(result(b, vec![Part::text("no such file")], true));
        messages.push(result(a, vec![Part::text("alpha")], false));
        let stored: Vec<Message> = serde_json::from_value(json!(messages)).unwrap();
        assert_eq!(stored, messages);
        assert_eq!(work(&client, &stored).await.text(), "done");

        let [before, after] = &server.requests()[..] else { panic!("{:?}", server.refusals()) };
        assert!(after.extends(before), "{api:?}");
        let failure = match api {
            Api::OpenaiChat | Api::OpenaiResponses => ("Error: no such file", false),
            _ => ("no such file", true),
        };
        assert_eq!(after.results(), [("alpha", false), failure]);
        match api {
            Api::Gemini => {
                let call = &after.body["contents"][1]["parts"][1];
                assert_eq!(call["thoughtSignature"], json!(a.opaque.signature.as_ref().unwrap()));
            }
            _ => assert_eq!(after.items[1], Item::Thinking("Two files.".into()), "{api:?}"),
        }
    }
}

#[tokio::test]
async fn redacted_reasoning_goes_back() {
    for &api in APIS.iter().filter(|api| !matches!(api, Api::OpenaiChat | Api::Gemini)) {
        let (server, client) = serve(api, [reply().redacted_thinking().text("ok").forever()]);
        let answer = work(&client, &[Message::user("go")]).await;
        work(&client, &[Message::user("go"), answer.message(), Message::user("on")]).await;
        assert_eq!(last(&server).items[1], Item::Thinking(String::new()), "{api:?}");
    }
}

#[tokio::test]
async fn images_reach_a_model_that_reads_them() {
    let image = |bytes: &[u8]| Part::Image(Image::new("image/png", bytes));
    let sent = |seen: Seen| -> Vec<_> {
        let images = seen.items.into_iter().filter_map(|item| match item {
            Item::Image { media_type, base64 } => Some(format!("{media_type} {base64}")),
            _ => None,
        });
        images.collect()
    };
    for &api in APIS {
        let (server, seeing) = serve(api, [reply().tool("Read", json!({})).forever()]);
        let mut messages = vec![Message::User { content: vec![Part::text("look"), image(b"one")] }];
        let answer = work(&seeing, &messages).await;
        let call = answer.calls().next().unwrap();
        messages.extend([answer.message(), result(call, vec![image(b"two")], false)]);
        work(&seeing, &messages).await;
        assert_eq!(sent(last(&server)), ["image/png b25l", "image/png dHdv"], "{api:?}");

        work(&client(Model { attachment: false, ..model(api, &server) }), &messages).await;
        assert!(last(&server).mentions("An image is left out") && sent(last(&server)).is_empty());
    }
}

#[tokio::test]
async fn a_pdf_goes_as_a_document_only_where_both_the_model_and_the_api_take_one() {
    let document = Document { base64: "cGRm".into(), pages: 1, text: "Its text.".into() };
    let attached = Item::Image { media_type: "application/pdf".into(), base64: "cGRm".into() };
    for &api in APIS {
        let (server, _) = serve(api, [reply().tool("Read", json!({})).forever()]);
        let id = match api {
            Api::Anthropic | Api::Bedrock => "claude-haiku-4-5",
            Api::OpenaiChat | Api::OpenaiResponses => "gpt-5.4",
            Api::Gemini => "gemini-3.8-flash",
        };
        for reads_pdfs in [true, false] {
            let client = client(Model { id: id.into(), reads_pdfs, ..model(api, &server) });
            let mut messages = vec![Message::user("look")];
            let answer = work(&client, &messages).await;
            let content = vec![Part::text("[Pages]"), Part::Document(document.clone())];
            messages
                .extend([answer.message(), result(answer.calls().next().unwrap(), content, false)]);
            work(&client, &messages).await;
            let (seen, is_attached) = (last(&server), reads_pdfs && api != Api::Bedrock);
            assert_eq!(seen.items.contains(&attached), is_attached, "{api:?}");
            assert_eq!(seen.mentions("Its text."), !is_attached, "{api:?}");
        }
    }
}

#[tokio::test]
async fn structured_output_is_asked_for_and_comes_as_bare_json() {
    let schema = json!({
        "type": "object",
        "properties": {"score": {"type": "number"}},
        "required": ["score"],
        "additionalProperties": false,
    });
    for &api in APIS {
        let (server, client) = serve(api, [reply().text("```json\n{\"score\":1}\n```")]);
        let messages = &[Message::user("rate")];
        let request = Request { messages, schema: Some(&schema), ..Request::default() };
        assert_eq!(replied(ask(&client, request).await).text(), r#"{"score":1}"#);
        assert_eq!(last(&server).schema.as_ref(), Some(&schema), "{api:?}");
    }
}

#[tokio::test]
async fn arguments_cut_by_the_output_limit_are_kept_raw_and_never_sent_back() {
    // Gemini withholds such a call.
    for &api in APIS.iter().filter(|&&api| api != Api::Gemini) {
        for fragment in [r#"{"path": "half"#, ""] {
            let script = [reply().raw_tool("Read", fragment).max_tokens(), reply().text("ok")];
            let (server, client) = serve(api, script);
            let answer = work(&client, &[Message::user("go")]).await;
            assert_eq!(answer.stop, StopReason::MaxTokens);
            let call = answer.calls().next().unwrap();
            assert_eq!(call.arguments, Arguments::Unparsable(fragment.into()), "{api:?}");

            let told = result(call, vec![Part::text("cut")], true);
            work(&client, &[Message::user("go"), answer.message(), told]).await;
            assert!(!last(&server).mentions("half"), "{api:?}");
        }
    }
}

#[tokio::test]
async fn a_refusal_and_an_empty_reply_are_replies() {
    for &api in APIS {
        let (_server, client) = serve(api, [reply().refusal(), reply()]);
        assert_eq!(replied(hello(&client).await).stop, StopReason::Refusal, "{api:?}");
        let empty = replied(hello(&client).await);
        assert_eq!((empty.text().as_str(), empty.stop), ("", StopReason::EndTurn), "{api:?}");
    }
}

#[tokio::test]
async fn a_conversation_moves_between_any_two_apis() {
    for &from in APIS {
        let first = reply().thinking("private").text("Reading.").tool("Read", json!({}));
        let (_server, writer) = serve(from, [first]);
        let answer = work(&writer, &[Message::user("go")]).await;
        let told = result(answer.calls().next().unwrap(), vec![Part::text("alpha")], false);
        let messages = [Message::user("go"), answer.message(), told];
        for &to in APIS.iter().filter(|&&to| to != from) {
            let (server, reader) = serve(to, [reply().text("ok")]);
            work(&reader, &messages).await;
            let [seen] = &server.requests()[..] else { panic!("{from:?} to {to:?} was refused") };
            assert!(
                seen.mentions("Reading.") && seen.mentions("alpha") && !seen.mentions("private")
            );
        }
    }
}

#[tokio::test]
async fn reasoning_that_the_provider_refuses_is_left_out_from_then_on() {
    for &api in APIS.iter().filter(|&&api| api != Api::OpenaiChat) {
        let first = reply().thinking("stale").tool("Read", json!({}));
        let refusal = error(400, "Invalid `signature` in `thinking` block");
        let (server, client) = serve(api, [first, refusal, reply().text("ok").forever()]);
        let mut messages = vec![Message::user("go")];
        messages.push(work(&client, &messages).await.message());
        for _ in 0..2 {
            assert_eq!(work(&client, &messages).await.text(), "ok");
        }
        let requests = server.requests();
        assert_eq!(requests.len(), 4, "{api:?}");
        assert_ne!(requests[1].body, requests[2].body, "{api:?}");
        assert_eq!(requests[2].body, requests[3].body);
        assert!(!requests[2].mentions("stale"));
    }
}
