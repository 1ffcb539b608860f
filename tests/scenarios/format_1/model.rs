//! The model that the frozen executions were made with. It answers from the conversation alone.

use crate::provider::{Item, Reply, Seen, Server};
use crate::world::{done, shell};

/// The scripted server's usual reply at the price of Haiku 4.5.
pub const REPLY_COST: f64 = 0.0002;

/// The requests of one whole execution.
pub const REQUESTS: [&str; 8] = [
    "draft: call",
    "draft: close",
    "revise#0: call",
    "revise#0: close",
    "revise#1: call",
    "revise#1: close",
    "report: call",
    "report: close",
];

const WORK: [(&str, &str); 3] = [
    ("draft", "cat kit/title.txt read_only_data_source/notes.txt >> draft.md"),
    ("revise", "echo revised $HANKWEAVE_ITERATION | tee -a draft.md > scratch/note.txt"),
    ("report", "cat draft.md rigs.txt >> report.md"),
];

/// Which of [`REQUESTS`] it is. A lost message gives the name of an earlier one.
pub fn name_of(seen: &Seen) -> String {
    let (mut prompts, mut calls) = (Vec::new(), 0);
    for item in &seen.items {
        match item {
            Item::User(text) => {
                if let Some((id, _)) =
                    WORK.iter().find(|(id, _)| text.contains(&format!("Do {id}.")))
                {
                    prompts.push(*id);
                    calls = 0;
                }
            }
            Item::Call { .. } => calls += 1,
            _ => {}
        }
    }
    let codon = match prompts[..] {
        ["draft", "revise"] => "revise#0".into(),
        ["draft", "revise", "revise"] => "revise#1".into(),
        _ => prompts.join(" "),
    };
    let failed = seen.results().last().is_some_and(|(_, is_error)| *is_error);
    let wanted = match (calls, failed) {
        (0, _) => "call",
        (1, true) => "call again",
        _ => "close",
    };
    format!("{codon}: {wanted}")
}

pub fn answer(seen: &Seen) -> Reply {
    let name = name_of(seen);
    let work = WORK.iter().find(|(id, _)| name.starts_with(id) && name.contains("call"));
    work.map_or_else(done, |(_, command)| shell(command))
}

pub fn requests(server: &Server) -> Vec<String> {
    server.requests().iter().map(name_of).collect()
}
