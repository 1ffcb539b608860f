//! The box for a question that the run waits on.

use std::cell::Cell;

use ratatui::crossterm::event::KeyCode;
use ratatui::text::Line;

use super::dialog::Dialog;
use super::entry::arguments;
use super::text::wrap;
use crate::protocol::{Command, Question};
use crate::support::printable::{one_line, plain};

pub struct PermissionPrompt {
    pub request: String,
    pub title: String,
    /// Uncut, since a person must be able to see all that they allow.
    text: String,
    /// The scroll position. It is a `Cell` because drawing clamps it.
    first_row: Cell<usize>,
}

impl PermissionPrompt {
    pub fn new(question: &Question) -> Self {
        let Question { request_id, codon_id, reason, .. } = question;
        let (title, text) = match question.tool_name.as_ref().zip(question.tool_input.as_ref()) {
            Some((tool, input)) => (
                format!("Allow {tool}?"),
                format!("{}\n\nIt is asked because {reason}.", arguments(input).trim_end()),
            ),
            None => (format!("Start {codon_id}?"), reason.clone()),
        };
        let text = plain(&text).replace('\t', "    ");
        Self { request: request_id.clone(), title: one_line(&title), text, first_row: Cell::new(0) }
    }

    pub fn answer(self, key: KeyCode) -> (Option<Dialog>, Option<Command>) {
        let allows = match key {
            KeyCode::Char('y' | 'Y') => true,
            KeyCode::Char('n' | 'N') | KeyCode::Esc => false,
            _ => {
                let rows = match key {
                    KeyCode::Up => -1,
                    KeyCode::Down => 1,
                    KeyCode::PageUp => -10,
                    KeyCode::PageDown => 10,
                    _ => 0,
                };
                self.first_row.update(|row| row.saturating_add_signed(rows));
                return (Some(Dialog::PermissionPrompt(self)), None);
            }
        };
        (None, Some(Command::Answer { request: self.request, allows }))
    }

    /// Returns the rows in view, and the line that names the keys.
    pub fn rows(&self, width: usize, height: usize) -> (Vec<Line<'_>>, &'static str) {
        let rows = wrap(&self.text, width);
        self.first_row.update(|row| row.min(rows.len().saturating_sub(height)));
        let keys = match rows.len() > height {
            true => "y allows · n refuses · ↑↓ show more of it",
            false => "y allows · n refuses",
        };
        (rows.into_iter().skip(self.first_row.get()).map(Line::from).collect(), keys)
    }
}
