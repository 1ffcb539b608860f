use std::fs;

use serde_json::json;

use crate::agent::sentinel::history::History;
use crate::hank::plan::sentinel::Trimming;
use crate::model::llm::Message;

#[test]
fn trimming_keeps_the_newest_whole_turns() {
    let mut history = History::default();
    for question in ["first..", "second.", "third.."] {
        // Two tokens for the question and eight for its answer.
        history.push(question.into(), "answer".into(), 8);
    }
    for (trimming, turns) in [
        (Trimming::MaxTurns { max_turns: 2 }, 2),
        (Trimming::MaxTokens { max_tokens: 30 }, 3),
        (Trimming::MaxTokens { max_tokens: 29 }, 2),
        (Trimming::MaxTokens { max_tokens: 9 }, 0),
    ] {
        let mut trimmed = history.clone();
        trimmed.trim(trimming);
        assert_eq!(trimmed.messages("m"), history.messages("m")[6 - 2 * turns..], "{trimming:?}");
    }
}

#[test]
fn a_stored_history_may_have_bare_messages_and_a_few_bad_entries() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("history.json");
    let stored = json!([
        {"message": {"role": "assistant", "content": "left by trimming"}, "tokens": 3},
        {"message": {"role": "user", "content": "q"}, "tokens": 90_000},
        {"role": "assistant", "content": "a"},
        17,
        {"role": "user", "content": "never answered"},
    ]);
    fs::write(&file, stored.to_string()).unwrap();
    let (mut history, copy) = History::read(&file).unwrap();
    assert_eq!(fs::read_to_string(copy.unwrap()).unwrap(), stored.to_string());
    history.trim(Trimming::MaxTokens { max_tokens: 2 });
    let messages = history.messages("m");
    assert_eq!((messages.len(), &messages[0]), (2, &Message::user("q")));
}

#[test]
fn each_damage_to_a_history_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("history.json");
    let damages = ["[{\"role\":", r#"[1, {"role": "user", "content": "q"}]"#];
    let copies = damages.map(|damaged| {
        fs::write(&file, damaged).unwrap();
        let (history, copy) = History::read(&file).unwrap();
        assert_eq!(history.messages("m"), []);
        history.save(&file).unwrap();
        assert_eq!(History::read(&file).unwrap().1, None);
        copy.unwrap()
    });
    assert_eq!(copies.map(|copy| fs::read_to_string(copy).unwrap()), damages);
    assert!(History::read(folder.path()).is_err(), "an error in reading is no damage");
}
