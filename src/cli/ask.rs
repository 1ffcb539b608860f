//! Yes-or-no questions, which never keep an unattended run waiting.

use std::io::{self, BufRead, IsTerminal};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::print;
use crate::store::{Answer, Dialog};
use crate::support::clock::Instant;
use crate::support::process::Environment;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_ANSWER: u64 = 1024;
const CI_VARIABLES: [&str; 6] =
    ["CI", "GITHUB_ACTIONS", "GITLAB_CI", "JENKINS", "CIRCLECI", "TRAVIS"];

/// The person who started this command, if there is one.
pub struct User {
    is_present: bool,
}

impl User {
    pub fn new(headless: bool, environment: &Environment) -> Self {
        let at_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        Self { is_present: !headless && at_terminal && !is_automated(environment) }
    }
}

impl Dialog for User {
    fn notice(&mut self, text: &str) {
        print::out(text);
    }

    fn warn(&mut self, text: &str) {
        print::err(format!("WARNING: {text}"));
    }

    fn is_attended(&self) -> bool {
        self.is_present
    }

    fn ask(&mut self, question: &str) -> Answer {
        if !self.is_present {
            Answer::Unattended
        } else if confirm(&format!("{question} [y/N] ")) {
            Answer::Yes
        } else {
            Answer::No
        }
    }
}

fn is_automated(environment: &Environment) -> bool {
    environment.get("NODE_ENV") == Some("test")
        || CI_VARIABLES.iter().any(|name| environment.get(name).is_some())
}

/// Shows `prompt` and reads a line from stdin, a terminal or a pipe. After a timeout a thread is
/// still reading stdin, so on "no" the caller must end the command.
pub fn confirm(prompt: &str) -> bool {
    print::prompt(prompt);
    let answer = answer_within(ANSWER_TIMEOUT, || io::stdin().lock());
    if answer.is_none() || !io::stdin().is_terminal() {
        print::out("");
    }
    answer == Some(true)
}

fn answer_within<R: BufRead>(
    timeout: Duration,
    input: impl FnOnce() -> R + Send + 'static,
) -> Option<bool> {
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || {
        let line = input().take(LONGEST_ANSWER).lines().next()?.ok()?;
        sender.send(matches!(line.trim().to_lowercase().as_str(), "y" | "yes")).ok()
    });
    let asked = Instant::now();
    loop {
        match answer.recv_timeout(timeout.saturating_sub(asked.elapsed())) {
            Err(mpsc::RecvTimeoutError::Timeout) if asked.elapsed() < timeout => {}
            answered => return answered.ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_y_and_yes_agree() {
        let answer = |typed: &'static str| answer_within(ANSWER_TIMEOUT, || typed.as_bytes());
        for typed in ["y\n", "YES\r\n", " Yes "] {
            assert_eq!(answer(typed), Some(true), "{typed:?}");
        }
        for typed in ["\n", "n\n", "yes please\n", "\ny\n"] {
            assert_eq!(answer(typed), Some(false), "{typed:?}");
        }
        assert_eq!(answer(""), None);
    }

    #[test]
    fn silence_is_no_answer() {
        let (reader, _writer) = io::pipe().unwrap();
        assert_eq!(answer_within(Duration::from_millis(20), || io::BufReader::new(reader)), None);
    }

    #[test]
    fn nobody_is_asked_in_ci_or_a_headless_run() {
        let with = |name, value| is_automated(&Environment::from_iter([(name, value)]));
        assert!(with("GITLAB_CI", "1") && with("NODE_ENV", "test"));
        assert!(!with("CI", "") && !with("NODE_ENV", "production"));
        assert_eq!(User::new(true, &Environment::default()).ask("Go on?"), Answer::Unattended);
    }
}
