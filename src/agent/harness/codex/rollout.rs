//! The file in which Codex saves a thread.

use std::path::PathBuf;

use crate::agent::harness::log::Reader;

pub struct Rollout {
    pub id: String,
    pub path: PathBuf,
    pub user_messages: String,
    /// The thread's last running total, by which a repeated report of usage is known.
    pub total_tokens: u64,
}

impl Rollout {
    /// It blocks. `None` if the file is missing, or damaged before its last line.
    pub fn read(id: &str, path: PathBuf) -> Option<Self> {
        let (mut user_messages, mut total_tokens, mut is_torn) = (String::new(), 0, false);
        for entry in Reader::open(&path).ok()? {
            if std::mem::replace(&mut is_torn, entry.is_err()) {
                return None;
            }
            let Ok(entry) = entry else { continue };
            let row = &entry.json["payload"];
            if row["role"] == "user" {
                let parts = row["content"].as_array().into_iter().flatten();
                user_messages.extend(parts.filter_map(|part| part["text"].as_str()));
            }
            let total = &row["info"]["total_token_usage"]["total_tokens"];
            total_tokens = total.as_u64().unwrap_or(total_tokens);
        }
        Some(Self { id: id.into(), path, user_messages, total_tokens })
    }
}
