//! The settled turns of a conversation as JSON, so that each request writes only what is new.

use serde_json::Value;

use crate::model::llm::api::Adapter;
use crate::model::llm::prompt::Prompt;
use crate::model::llm::repair::Turn;

/// For one model.
#[derive(Default)]
pub struct WrittenTurns {
    /// Those of the last request.
    turns: Vec<Turn>,
    /// The items of the settled ones, each followed by a comma.
    json: String,
    /// Where each of those turns ends in `json`.
    ends: Vec<usize>,
}

impl WrittenTurns {
    /// The text of the whole request. `body` has the turns that are not settled, after `leading`
    /// items of its own.
    pub fn request(
        &mut self,
        adapter: &dyn Adapter,
        prompt: Prompt,
        body: &Value,
        leading: usize,
    ) -> String {
        let settled = &prompt.turns[..prompt.settled_turns()];
        let same = self.turns.iter().zip(settled).take_while(|(old, new)| old == new).count();
        self.ends.truncate(same);
        self.json.truncate(self.ends.last().copied().unwrap_or(0));
        for turn in &settled[self.ends.len()..] {
            push_items(&mut self.json, &adapter.items(turn, false, &prompt));
            self.ends.push(self.json.len());
        }
        self.turns = prompt.turns;

        let key = adapter.list_key();
        let mut text = String::from("{");
        for (name, value) in body.as_object().into_iter().flatten().filter(|it| it.0 != key) {
            text += &format!("\"{name}\":{value},");
        }
        text += &format!("\"{key}\":[");
        let items = body[key].as_array().map_or(&[][..], Vec::as_slice);
        push_items(&mut text, &items[..leading]);
        let mut end = String::new();
        push_items(&mut end, &items[leading..]);
        [&text, &self.json, end.trim_end_matches(','), "]}"].concat()
    }
}

fn push_items(text: &mut String, items: &[Value]) {
    items.iter().for_each(|item| *text += &format!("{item},"));
}
