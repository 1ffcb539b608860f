//! Real providers, for real money. It is compiled only with the `live-tests` feature.

use std::collections::BTreeMap;

use super::*;
use crate::model::catalog::Catalog;

#[tokio::test]
async fn each_named_model_calls_a_tool_reads_its_result_and_follows_a_schema() {
    let env = Environment::of_this_process();
    let names = env.get("HANKWEAVE_LIVE_MODELS").expect("name models in HANKWEAVE_LIVE_MODELS");
    let (catalog, _) = Catalog::new(&env, None, &BTreeMap::new(), &[]);
    for name in names.split(',').map(str::trim) {
        println!("{name}");
        let model = Arc::new(Model::clone(&catalog.resolve(name).unwrap().model));
        let client = Client::new(model.clone(), &env).unwrap();

        let task = "Read the file notes.txt with your tool, then tell me the password in it.";
        let mut messages = vec![Message::user(task)];
        let first = work(&client, &messages).await;
        assert_eq!(first.stop, StopReason::ToolUse, "{first:?}");
        messages.push(first.message());
        let notes = || vec![Part::text("The password is heliotrope.")];
        messages.extend(first.calls().map(|call| result(call, notes(), false)));
        let second = work(&client, &messages).await;
        assert!(second.text().to_lowercase().contains("heliotrope"), "{second:?}");

        let schema = json!({"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]});
        let messages = &[Message::user("What is the sum of 2 and 3?")];
        let request = Request { messages, schema: Some(&schema), ..Request::default() };
        let third = replied(ask(&client, request).await);
        assert_eq!(serde_json::from_str::<Value>(&third.text()).unwrap()["sum"], 5);

        for tokens in [first.tokens, second.tokens, third.tokens] {
            println!("  {tokens:?} ${:.5}", model.cost(tokens));
            assert!(tokens.output_tokens > 0 && tokens.total() > tokens.output_tokens);
        }
    }
}
