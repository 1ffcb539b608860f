//! The box in which a person writes a message for the working agent.

use std::path::PathBuf;

use ratatui::crossterm::event::KeyCode;
use ratatui::text::Line;

use super::dialog::Dialog;
use super::open_branch::OpenBranch;
use super::text::wrap;
use crate::protocol::{AgentMessage, CodonId, Command};
use crate::support::printable::{one_line, plain};

/// It stays open if its codon ends, so that what is typed next is not taken for keys.
pub struct MessageBox {
    /// It has one of these two.
    pub codon: Option<CodonId>,
    branch: Option<PathBuf>,
    pub title: String,
    text: String,
}

impl MessageBox {
    pub fn new(codon: CodonId) -> Self {
        let title = one_line(&format!("Message for {codon}"));
        Self { title, codon: Some(codon), branch: None, text: String::new() }
    }

    pub fn for_branch(branch: &OpenBranch) -> Self {
        let title = format!("Message for branch {}", branch.name());
        Self { title, codon: None, branch: Some(branch.directory.clone()), text: String::new() }
    }

    pub fn paste(&mut self, text: &str) {
        self.text += &text.replace("\r\n", "\n").replace('\r', "\n");
    }

    pub fn answer(mut self, key: KeyCode) -> (Option<Dialog>, Option<Command>) {
        match key {
            KeyCode::Esc => return (None, None),
            KeyCode::Enter if !self.text.trim().is_empty() && !self.is_too_long() => {
                return (
                    None,
                    Some(Command::Say { text: self.text, message_id: None, branch: self.branch }),
                );
            }
            KeyCode::Backspace => _ = self.text.pop(),
            KeyCode::Char(typed) => self.text.push(typed),
            _ => {}
        }
        (Some(Dialog::Message(self)), None)
    }

    /// Returns the last rows that fit, and the line that names the keys.
    pub fn rows(&self, width: usize, height: usize) -> (Vec<Line<'static>>, &'static str) {
        let shown = format!("{}▏", plain(&self.text).replace('\t', "    "));
        let rows = wrap(&shown, width);
        let last = &rows[rows.len().saturating_sub(height)..];
        let keys = match self.is_too_long() {
            true => "Too long to send · Esc cancels",
            false => "Enter sends · Esc cancels",
        };
        (last.iter().map(|row| Line::from(row.to_string())).collect(), keys)
    }

    fn is_too_long(&self) -> bool {
        self.text.len() > AgentMessage::MAX_BYTES
    }
}
