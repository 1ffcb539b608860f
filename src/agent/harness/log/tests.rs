use serde::Deserialize;
use serde_json::json;

use super::*;
use crate::protocol::Time;

#[test]
fn what_is_unknown_in_a_line_loses_nothing_else() {
    let message = json!({
        "id": "any shape", "stop_reason": "pause_turn", "model": 7,
        "usage": {"input_tokens": 5, "cache_read_input_tokens": null},
        "content": [
            {"type": "hologram"}, 3, {"type": "text", "text": "hi"},
            {"type": "tool_result", "content": [{"type": "text", "text": "a"}, {"type": "image"}]},
        ],
    });
    let Line::Assistant(turn) = Entry::new(json!({"type": "assistant", "message": message})).line
    else {
        panic!("not read as an assistant line")
    };
    let result =
        Block::ToolResult { tool_use_id: "".into(), content: "a\n[image]".into(), is_error: false };
    let blocks = [Block::Other, Block::Other, Block::Text { text: "hi".into() }, result];
    assert_eq!(turn.message.content.0, blocks);
    assert_eq!(turn.message.usage.unwrap().input_tokens, 5);
    let unknown = json!({"type": "system", "subtype": "weather"});
    assert_eq!(Entry::new(unknown).line, Line::System(System::Other));
}

#[test]
fn half_of_a_character_does_not_lose_its_line() {
    let entry = Entry::parse(br#"{"a":"\ud83d\ude00 \\ud83d \ud83d"}"#).unwrap();
    assert_eq!(entry.json["a"], "😀 \\ud83d \u{fffd}");
}

#[test]
fn reading_goes_on_past_bad_lines_and_names_them() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let giant = "x".repeat(MAX_LINE_BYTES + 9);
    std::fs::write(&file, format!("\u{feff}{{}}\r\n\r\nnope\r\n{giant}\n{{\"torn")).unwrap();
    Writer::open(file.path()).unwrap().append(&Line::Result(ResultLine::default())).unwrap();

    let items: Vec<_> = Reader::open(file.path()).unwrap().collect();
    let [
        Ok(_),
        Err(ReadError::Malformed(3, _)),
        Err(ReadError::TooLong(4)),
        Err(ReadError::Malformed(5, _)),
        Ok(last),
    ] = &items[..]
    else {
        panic!("{items:?}")
    };
    assert_eq!(last.line, Line::Result(ResultLine::default()));
    assert!(Time::deserialize(&last.json["timestamp"]).is_ok());
}
