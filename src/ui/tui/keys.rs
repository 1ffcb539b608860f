//! What each key does.

use std::path::PathBuf;
use std::time::Duration;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::Role;
use super::app::App;
use super::branch_list::{BranchPicker, Picked};
use super::dialog::{Confirm, Dialog};
use super::entry::Whole;
use super::message_box::MessageBox;
use super::pager::Pager;
use crate::protocol::{BranchQuery, CodonId, Command, Phase};
use crate::support::clock::Instant;
use crate::support::printable::one_line;

/// Longer than the pause before a held key repeats.
const TIME_TO_READ: Duration = Duration::from_millis(750);

const CONTROL_KEYS: [(&str, &str); 7] = [
    ("m", "Give the working agent a message"),
    ("n", "Start the next codon"),
    ("a", "Run the last codon again"),
    ("s", "Skip the running codon"),
    ("f", "Force the running codon to stop"),
    ("r", "Roll back"),
    ("q, Ctrl-C", "Stop the run; once more forces it"),
];
const VIEW_KEYS: [(&str, &str); 7] = [
    ("b, Esc", "List the branches and open one; go back"),
    ("l", "List the checkpoints"),
    ("o", "Read all of the last long output in view"),
    ("d", "Show or hide the details of tool calls"),
    ("↑ ↓ PgUp PgDn", "Scroll the activity"),
    ("Home, End", "Go to the oldest entry, or follow the newest"),
    ("Ctrl-L", "Draw the screen anew"),
];

#[derive(Debug, PartialEq)]
pub enum Action {
    /// With the codon that it is meant for, if any.
    Send(Command, Option<CodonId>),
    /// Of the branch in this directory, or else of the run.
    ListBranches(Option<PathBuf>, BranchQuery),
    /// With the command's id.
    FollowBranch(Option<PathBuf>, String),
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
        if self.repeats_a_yes(code) {
            self.refusal = Some("This is another question. Read it, then press y again.".into());
            return None;
        }
        if let Some(dialog) = self.dialog.take() {
            let codon = match dialog {
                Dialog::Branches(picker) => return self.pick(picker.answer(code)),
                Dialog::Confirm(ref it) => it.codon.clone(),
                Dialog::Message(ref it) => it.codon.clone(),
                _ => None,
            };
            return self.show(dialog.answer(code)).map(|command| Action::Send(command, codon));
        }
        let feed = self.shown_feed();
        match code {
            KeyCode::Up => feed.up(1),
            KeyCode::Down => feed.down(1),
            KeyCode::PageUp => feed.up(feed.page()),
            KeyCode::PageDown => feed.down(feed.page()),
            KeyCode::Home => feed.show_oldest(),
            KeyCode::End => feed.follow(),
            KeyCode::Esc => return self.close_branch(),
            KeyCode::Char(letter) => return self.letter(letter.to_ascii_lowercase()),
            _ => {}
        }
        None
    }

    /// Pasted text is never keys.
    pub fn paste(&mut self, text: &str) {
        if let Some(Dialog::Message(message)) = &mut self.dialog {
            message.paste(text);
        }
    }

    /// A key that bounces or is held must not allow what nobody has seen.
    fn repeats_a_yes(&mut self, code: KeyCode) -> bool {
        let is_asked = matches!(self.dialog, Some(Dialog::PermissionPrompt(_)));
        if !matches!(code, KeyCode::Char('y' | 'Y')) || !(is_asked || self.last_yes.is_some()) {
            self.last_yes = None;
            return false;
        }
        let before = self.last_yes.replace(Instant::now());
        is_asked && before.is_some_and(|at| at.elapsed() < TIME_TO_READ)
    }

    fn pick(&mut self, picked: Picked) -> Option<Action> {
        match picked {
            Picked::Nothing(picker) => self.dialog = Some(Dialog::Branches(picker)),
            Picked::Branch(directory) => return Some(self.open_branch(Some(directory))),
            Picked::Closed => {}
        }
        None
    }

    fn open_output(&mut self) {
        let mut execution = self.execution.clone();
        execution.extend(self.branch_directory());
        let Some(Whole { log, call }) = self.shown_feed().last_whole_in_view().cloned() else {
            self.refusal = Some("No output so far is cut short.".into());
            return;
        };
        match (self.read_output)(&execution, &log, call.as_deref()) {
            Ok(text) => self.dialog = Some(Dialog::Pager(Pager::new(&text))),
            Err(error) => self.refusal = Some(one_line(&format!("Cannot read it: {error}"))),
        }
    }

    fn letter(&mut self, letter: char) -> Option<Action> {
        match (letter, self.role) {
            ('d', _) => self.shown_feed().detailed ^= true,
            ('o', _) => self.open_output(),
            ('b', _) => {
                let picker = BranchPicker::new(self.branch_directory(), self.show_costs);
                self.dialog = Some(Dialog::Branches(Box::new(picker)));
            }
            ('l', _) => {
                return self.show(Dialog::checkpoints(false)).map(|it| Action::Send(it, None));
            }
            ('?' | 'h', Role::Owner) => {
                self.dialog = Some(Dialog::Help([&CONTROL_KEYS[..], &VIEW_KEYS].concat()))
            }
            ('?' | 'h', Role::Watcher) => {
                let leave = [("q, Ctrl-C", "Leave; the run goes on")];
                self.dialog = Some(Dialog::Help([&leave[..], &VIEW_KEYS].concat()));
            }
            ('q', Role::Watcher) => return Some(Action::Leave),
            ('m' | 'n' | 'a' | 's' | 'f' | 'r', Role::Watcher) => {
                self.refusal = Some(format!("Read-only mode: command '{letter}' not available"));
            }
            ('n' | 'a' | 'r', _) if self.phase() != Some(Phase::Idle) => {
                self.refusal = Some("The run is busy. Stop its codon with f first.".into());
            }
            ('n', _) => match self.target(&Command::Next) {
                Some(codon) => return Some(Action::Send(Command::Next, Some(codon.clone()))),
                None => self.refusal = Some("No codon is left to start.".into()),
            },
            ('m', _) if let Some(branch) = &self.branch => {
                self.dialog = Some(Dialog::Message(MessageBox::for_branch(branch)))
            }
            ('m', _) => match self.live().and_then(|live| live.targets.say.clone()) {
                Some(codon) => self.dialog = Some(Dialog::Message(MessageBox::new(codon))),
                None => self.refusal = Some("No agent is at work.".into()),
            },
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
            let codon = self.target(&command)?;
            let name = self.codon(codon).map_or(&**codon, |it| &it.name);
            let again = if command == Command::Redo { " again" } else { "" };
            let confirm = Confirm::new(&format!("{verb} {name}{again}"), text, command);
            Some(Confirm { codon: Some(codon.clone()), ..confirm })
        };
        match letter {
            'a' => about_work(
                "Run",
                "It starts anew on the files as it first found them, and is paid for again.",
                Command::Redo,
            ),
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

    fn show(&mut self, (dialog, command): (Option<Dialog>, Option<Command>)) -> Option<Command> {
        self.dialog = dialog;
        if let Some(Command::Answer { request, .. }) = &command {
            self.forget_questions(|open| open == request);
        }
        command
    }
}
