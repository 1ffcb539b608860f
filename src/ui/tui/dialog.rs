//! The boxes that take the keyboard until they are answered.

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Padding, Paragraph};

use super::branch_list::BranchPicker;
use super::connection::Checkpoint;
use super::entry::clock;
use super::message_box::MessageBox;
use super::pager::Pager;
use super::permission::PermissionPrompt;
use super::text::{clean, fit, wrap};
use crate::protocol::{CodonId, Command, RollbackTarget};
use crate::support::printable::one_line;

const WIDTH: u16 = 68;
/// The border and the padding, across and down.
const FRAME: (u16, u16) = (6, 4);

pub enum Dialog {
    Branches(Box<BranchPicker>),
    Confirm(Confirm),
    PermissionPrompt(PermissionPrompt),
    /// Each key with what it does.
    Help(Vec<(&'static str, &'static str)>),
    Message(MessageBox),
    Pager(Pager),
    RollbackMenu,
    Checkpoints(Checkpoints),
}

/// A yes-or-no question. Only `y` agrees, so that a stray Enter does no harm.
pub struct Confirm {
    pub title: String,
    pub text: String,
    pub yes: Command,
    /// The codon that it is about. The question is withdrawn once `yes` would act on another.
    pub codon: Option<CodonId>,
}

pub struct Checkpoints {
    /// Newest first. `None` until the server has answered.
    listed: Option<Vec<Checkpoint>>,
    /// False where the list is only to be read.
    pub can_pick: bool,
    selected: usize,
    /// The digits of a checkpoint's number so far.
    typed: usize,
}

impl Confirm {
    pub fn new(title: &str, text: &str, yes: Command) -> Self {
        Self { title: one_line(title), text: clean(text), yes, codon: None }
    }

    fn rollback(to: &str, target: RollbackTarget) -> Dialog {
        let text = format!(
            "The workspace goes back to {to}, and the run goes on from there. The files as they are now are saved first."
        );
        let command = Command::Rollback { target, auto_restart: true };
        Dialog::Confirm(Self::new("Roll back", &text, command))
    }
}

impl Dialog {
    pub fn checkpoints(can_pick: bool) -> (Option<Self>, Option<Command>) {
        let list = Checkpoints { listed: None, can_pick, selected: 0, typed: 0 };
        (Some(Self::Checkpoints(list)), Some(Command::ListCheckpoints { run: None }))
    }

    /// What is shown next, and what is sent.
    pub fn answer(self, key: KeyCode) -> (Option<Self>, Option<Command>) {
        let cancels = matches!(key, KeyCode::Esc | KeyCode::Char('c' | 'q'));
        match (self, key) {
            (Self::Confirm(confirm), KeyCode::Char('y' | 'Y')) => (None, Some(confirm.yes)),
            (Self::Confirm(_), KeyCode::Char('n' | 'N') | KeyCode::Enter) | (Self::Help(_), _) => {
                (None, None)
            }
            (Self::PermissionPrompt(prompt), key) => prompt.answer(key),
            (Self::Message(message), key) => message.answer(key),
            (Self::Pager(pager), key) => (pager.answer(key).map(Self::Pager), None),
            _ if cancels => (None, None),
            (Self::RollbackMenu, KeyCode::Char('1')) => {
                let to = "the last codon that completed";
                (Some(Confirm::rollback(to, RollbackTarget::LastSuccess)), None)
            }
            (Self::RollbackMenu, KeyCode::Char('2')) => Self::checkpoints(true),
            (Self::Checkpoints(list), key) => (list.answer(key), None),
            (dialog, _) => (Some(dialog), None),
        }
    }

    pub fn draw(&self, frame: &mut Frame) {
        let area = frame.area();
        let width = usize::from(WIDTH.min(area.width).saturating_sub(FRAME.0));
        // Leaves out the blank row and the row of keys.
        let height = usize::from(area.height.saturating_sub(FRAME.1 + 2));
        let choice =
            |key: &str, what: &str| Line::from(vec![fit(key, 16).bold(), what.to_owned().into()]);
        let (title, mut lines, keys): (_, Vec<Line>, _) = match self {
            Self::Confirm(Confirm { title, text, .. }) => {
                let rows = wrap(text, width).into_iter().map(Line::from);
                (&**title, rows.collect(), "Continue? (y/N)")
            }
            Self::PermissionPrompt(prompt) => {
                let (rows, keys) = prompt.rows(width, height);
                (&*prompt.title, rows, keys)
            }
            Self::Message(message) => {
                let (rows, keys) = message.rows(width, height);
                (&*message.title, rows, keys)
            }
            Self::Branches(picker) => return picker.draw(frame),
            Self::Pager(pager) => return pager.draw(frame),
            Self::Help(keys) => {
                let rows = keys.iter().map(|(key, what)| choice(key, what));
                ("Keys", rows.collect(), "Any key closes this")
            }
            Self::RollbackMenu => {
                let rows =
                    ["1  To the last codon that completed", "2  To a checkpoint from the list"];
                ("Roll back", rows.map(Line::from).into(), "1 or 2 chooses · c cancels")
            }
            Self::Checkpoints(list) if list.can_pick => {
                ("Roll back to", list.rows(width, height), "↑↓ or a number, then Enter · c cancels")
            }
            Self::Checkpoints(list) => {
                ("Checkpoints", list.rows(width, height), "↑↓ scroll · c closes")
            }
        };
        lines.truncate(height);
        lines.extend([Line::default(), Line::from(keys).bold()]);
        let is_question = matches!(self, Self::Confirm(_) | Self::PermissionPrompt(_));
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(if is_question { Style::new().yellow() } else { Style::new().cyan() })
            .title(format!(" {title} ").bold())
            .padding(Padding::symmetric(2, 1));
        let rows = Constraint::Length(lines.len() as u16 + FRAME.1);
        let place: Rect = area.centered(Constraint::Length(WIDTH), rows);
        frame.render_widget(Clear, place);
        frame.render_widget(Paragraph::new(lines).block(block), place);
    }
}

impl Checkpoints {
    /// Only once, since a list that changed under the cursor could make Enter pick another.
    pub fn fill(&mut self, listed: Vec<Checkpoint>) {
        if self.listed.is_none() {
            self.selected = listed.iter().position(|it| !it.rolled_back).unwrap_or(0);
            self.listed = Some(listed);
        }
    }

    fn answer(mut self, key: KeyCode) -> Option<Dialog> {
        let listed = self.listed.as_deref().unwrap_or_default();
        let typed = std::mem::take(&mut self.typed);
        let selected = match key {
            KeyCode::Enter => {
                let picked = listed.get(self.selected).filter(|_| self.can_pick)?;
                let Checkpoint { codon_id, checkpoint_type, sha, .. } = picked;
                let to = format!("{codon_id} ({checkpoint_type}, {sha:.8})");
                return Some(Confirm::rollback(&to, RollbackTarget::Checkpoint(sha.clone())));
            }
            KeyCode::Up => self.selected.saturating_sub(1),
            KeyCode::Down => self.selected + 1,
            KeyCode::PageUp => self.selected.saturating_sub(10),
            KeyCode::PageDown => self.selected + 10,
            KeyCode::Char(digit @ '0'..='9') => {
                let digit = usize::from(digit as u8 - b'0');
                self.typed =
                    Some(typed * 10 + digit).filter(|it| *it <= listed.len()).unwrap_or(digit);
                self.typed.saturating_sub(1)
            }
            _ => self.selected,
        };
        self.selected = selected.min(listed.len().saturating_sub(1));
        Some(Dialog::Checkpoints(self))
    }

    fn rows(&self, width: usize, height: usize) -> Vec<Line<'static>> {
        let listed = match self.listed.as_deref() {
            None => return vec!["Asking the server…".dim().into()],
            Some([]) => return vec!["There is no checkpoint yet.".into()],
            Some(listed) => listed,
        };
        let first = (self.selected + 1).saturating_sub(height);
        let rows = listed.iter().enumerate().skip(first).take(height).map(|(index, checkpoint)| {
            let undone = if checkpoint.rolled_back { " (rolled back)" } else { "" };
            let row = format!(
                "{:>3}  {}  {:9}  {:.8}  {}",
                index + 1,
                fit(&(one_line(&checkpoint.codon_id) + undone), width.saturating_sub(36)),
                checkpoint.checkpoint_type.to_string(),
                one_line(&checkpoint.sha),
                clock(checkpoint.timestamp),
            );
            if index == self.selected { Line::from(row.reversed()) } else { Line::from(row) }
        });
        rows.collect()
    }
}
