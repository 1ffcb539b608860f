//! The earlier turns of a conversational sentinel. Reading and saving block.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::instance::Context;
use crate::hank::plan::sentinel::Trimming;
use crate::model::llm::{Block, Message};
use crate::protocol::file_name;
use crate::store::keep_copy;
use crate::support::durable::{create_folders, replace_file};
use crate::support::paths::folder_of;

#[derive(Debug, Clone, Default)]
pub struct History {
    /// Questions with their answers, oldest first.
    turns: Vec<[Entry; 2]>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Entry {
    message: Content,
    tokens: Option<u64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "role", content = "content", rename_all = "lowercase")]
enum Content {
    User(String),
    Assistant(String),
}

impl Entry {
    /// A provider's count for a question covers all that went before it, so a question is always
    /// estimated.
    fn weight(&self) -> u64 {
        match (&self.message, self.tokens) {
            (Content::Assistant(_), Some(tokens @ 1..)) => tokens,
            (Content::User(text) | Content::Assistant(text), _) => estimate(text),
        }
    }
}

fn estimate(text: &str) -> u64 {
    crate::support::tokens::of_prose(text.chars().count()) as u64
}

impl History {
    /// The history's file, or `None` if persistence is off.
    pub fn file(sentinel_id: &str, context: &Context) -> Option<PathBuf> {
        let codon: Vec<_> = context.codon_id.split('#').map(file_name).collect();
        let name = format!("sentinels/history/{sentinel_id}-codon-{}.json", codon.join("#"));
        context.settings.enable_persistence.then(|| context.layout.private().join(name))
    }

    /// What can be used of the file, and where a copy of it was kept if it is damaged.
    pub fn read(file: &Path) -> io::Result<(Self, Option<PathBuf>)> {
        let bytes = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Default::default()),
            bytes => bytes?,
        };
        let (history, is_whole) = Self::parse(&bytes).unwrap_or_default();
        Ok((history, if is_whole { None } else { keep_copy(file)? }))
    }

    /// Bad entries are skipped, unless they are more than a fifth of all. It also says whether there
    /// were none.
    fn parse(bytes: &[u8]) -> Option<(Self, bool)> {
        let stored: Vec<Value> = serde_json::from_slice(bytes).ok()?;
        let entry = |value| {
            let bare =
                || Content::deserialize(value).map(|message| Entry { message, tokens: None });
            Entry::deserialize(value).or_else(|_| bare()).ok()
        };
        let entries: Vec<_> = stored.iter().filter_map(entry).collect();
        let turns = entries.array_windows().filter(|[question, answer]| {
            matches!(
                (&question.message, &answer.message),
                (Content::User(_), Content::Assistant(_))
            )
        });
        (entries.len() * 5 >= stored.len() * 4)
            .then(|| (Self { turns: turns.cloned().collect() }, entries.len() == stored.len()))
    }

    pub fn save(&self, file: &Path) -> io::Result<()> {
        create_folders(folder_of(file))?;
        replace_file(file, &serde_json::to_vec_pretty(self.turns.as_flattened())?)
    }

    pub fn push(&mut self, question: String, answer: String, answer_tokens: u64) {
        self.turns.push([
            Entry { tokens: Some(estimate(&question)), message: Content::User(question) },
            Entry { tokens: Some(answer_tokens), message: Content::Assistant(answer) },
        ]);
    }

    /// Drops whole turns, so that a conversation never opens with an answer.
    pub fn trim(&mut self, trimming: Trimming) {
        let mut used = 0_u64;
        let fits = |[question, answer]: &&[Entry; 2]| {
            let (weight, limit) = match trimming {
                Trimming::MaxTurns { max_turns } => (1, max_turns),
                Trimming::MaxTokens { max_tokens } => {
                    (question.weight().saturating_add(answer.weight()), max_tokens)
                }
            };
            used = used.saturating_add(weight);
            used <= limit
        };
        let kept = self.turns.iter().rev().take_while(fits).count();
        self.turns.drain(..self.turns.len() - kept);
    }

    /// `model` is the sentinel's model, to which the earlier answers are attributed.
    pub fn messages(&self, model: &str) -> Vec<Message> {
        let message = |entry: &Entry| match &entry.message {
            Content::User(text) => Message::user(text),
            Content::Assistant(text) => {
                Message::Assistant { model: model.into(), content: vec![Block::text(text)] }
            }
        };
        self.turns.as_flattened().iter().map(message).collect()
    }
}
