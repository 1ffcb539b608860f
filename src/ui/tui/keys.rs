//! What each key does.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::Role;
use super::app::App;
use super::dialog::{Confirm, Dialog};
use crate::protocol::{Command, Phase};

const CONTROL_KEYS: [(&str, &str); 6] = [
    ("n", "Start the next codon"),
    ("a", "Run the last codon again"),
    ("s", "Skip the running codon"),
    ("f", "Force the running codon to stop"),
    ("r", "Roll back"),
    ("q, Ctrl-C", "Stop the run; once more forces it"),
];
const VIEW_KEYS: [(&str, &str); 5] = [
    ("l", "List the checkpoints"),
    ("d", "Show or hide the details of tool calls"),
    ("↑ ↓ PgUp PgDn", "Scroll the activity"),
    ("Home, End", "Go to the oldest entry, or follow the newest"),
    ("Ctrl-L", "Draw the screen anew"),
];

#[derive(Debug, PartialEq)]
pub enum Action {
    Send(Command),
    /// Send SIGINT, as Ctrl-C does outside raw mode.
    Interrupt,
    Leave,
    Redraw,
}

impl App {
    pub fn press(&mut self, key: KeyEvent) -> Option<Action> {
        self.refusal = None;
        let code = match (key.code, key.modifiers - KeyModifiers::SHIFT) {
            (code, KeyModifiers::NONE) => code,
            (KeyCode::Char('l'), KeyModifiers::CONTROL) => return Some(Action::Redraw),
            (KeyCode::Char('c'), KeyModifiers::CONTROL) => match self.role {
                _ if self.dialog.is_some() => KeyCode::Esc,
                Role::Owner => return Some(Action::Interrupt),
                Role::Watcher => return Some(Action::Leave),
            },
            _ => return None,
        };
        if let Some(dialog) = self.dialog.take() {
            return self.show(dialog.answer(code));
        }
        match code {
            KeyCode::Up => self.feed.up(1),
            KeyCode::Down => self.feed.down(1),
            KeyCode::PageUp => self.feed.up(self.feed.page()),
            KeyCode::PageDown => self.feed.down(self.feed.page()),
            KeyCode::Home => self.feed.show_oldest(),
            KeyCode::End => self.feed.follow(),
            KeyCode::Char(letter) => return self.letter(letter.to_ascii_lowercase()),
            _ => {}
        }
        None
    }

    fn letter(&mut self, letter: char) -> Option<Action> {
        match (letter, self.role) {
            ('d', _) => self.feed.detailed ^= true,
            ('l', _) => return self.show(Dialog::checkpoints(false)),
            ('?' | 'h', Role::Owner) => {
                self.dialog = Some(Dialog::Help([&CONTROL_KEYS[..], &VIEW_KEYS].concat()))
            }
            ('?' | 'h', Role::Watcher) => {
                let leave = [("q, Ctrl-C", "Leave; the run goes on")];
                self.dialog = Some(Dialog::Help([&leave[..], &VIEW_KEYS].concat()));
            }
            ('q', Role::Watcher) => return Some(Action::Leave),
            ('n' | 'a' | 's' | 'f' | 'r', Role::Watcher) => {
                self.refusal = Some(format!("Read-only mode: command '{letter}' not available"));
            }
            ('n' | 'a' | 'r', _) if self.phase() != Some(Phase::Idle) => {
                self.refusal = Some("The run is busy. Stop its codon with f first.".into());
            }
            ('n', _) => return Some(Action::Send(Command::Next)),
            ('r', _) => self.dialog = Some(Dialog::RollbackMenu),
            ('a' | 's' | 'f' | 'q', _) => match self.question(letter) {
                Some(confirm) => self.dialog = Some(Dialog::Confirm(confirm)),
                None if letter == 'a' => self.refusal = Some("No codon has run yet.".into()),
                None => self.refusal = Some("No codon is running.".into()),
            },
            _ => {}
        }
        None
    }

    /// The confirmation for a key. `None` if the key acts on a codon and there is none.
    fn question(&self, letter: char) -> Option<Confirm> {
        let about_work = |verb: &str, text, command| {
            let codon = self.at_work()?;
            let confirm = Confirm::new(&format!("{verb} {}", codon.name), text, command);
            Some(Confirm { codon: Some(codon.id.clone()), ..confirm })
        };
        match letter {
            'a' => Some(Confirm::new(
                &format!("Run {} again", self.current()?.name),
                "It starts anew on the files as it first found them, and is paid for again.",
                Command::Redo,
            )),
            's' => about_work(
                "Skip",
                "Its agent stops, its files stay as they are, and the run moves on.",
                Command::Skip,
            ),
            'f' => about_work(
                "Stop",
                "Its agent stops and the codon counts as failed. The run then waits for you.",
                Command::ForceStop { reason: Some("User requested from TUI".into()) },
            ),
            _ if self.phase() == Some(Phase::Stopping) => Some(Confirm::new(
                "Force the exit",
                "The run is stopping already. This ends it at once, as a crash would.",
                Command::ForceShutdown { reason: None },
            )),
            _ => Some(Confirm::new(
                "Stop the run",
                "The work so far is saved, and the same command resumes it.",
                Command::Shutdown { reason: None },
            )),
        }
    }

    fn show(&mut self, (dialog, command): (Option<Dialog>, Option<Command>)) -> Option<Action> {
        self.dialog = dialog;
        if let Some(Command::Answer { request, .. }) = &command {
            self.forget_questions(|open| open == request);
        }
        command.map(Action::Send)
    }
}
