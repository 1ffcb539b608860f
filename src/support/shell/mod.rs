//! Reads a shell script far enough to tell what it runs and which files it redirects.

mod launches;
mod pattern;
#[cfg(test)]
mod tests;
mod tree;
mod word;

pub use launches::launches_only;
pub use pattern::{Pattern, joined};
pub use word::Word;

const LONGEST_SCRIPT: usize = 10_000;

#[derive(Debug, Default)]
pub struct Script {
    /// At any depth: in lists, pipelines, loops, functions and substitutions.
    pub commands: Vec<Command>,
    pub redirects: Vec<Redirect>,
    /// Why the script may do more than is listed here, if it may.
    pub doubt: Option<&'static str>,
}

#[derive(Debug, Clone, Default)]
pub struct Command {
    /// The `NAME=value` words before it. With no `words`, setting them is all that it does.
    pub assigns: Vec<String>,
    pub words: Vec<Word>,
    pub reads_pipe: bool,
    /// Its output goes to a file or a substitution.
    pub is_captured: bool,
}

#[derive(Debug)]
pub struct Redirect {
    pub target: Word,
    pub writes: bool,
}

impl Script {
    pub fn parse(source: &str) -> Self {
        if source.chars().count() > LONGEST_SCRIPT {
            return Self { doubt: Some("it is over 10,000 characters long"), ..Self::default() };
        }
        tree::read(source)
    }
}

impl Command {
    /// The words of the command proper, after wrappers such as `timeout 5`.
    pub fn unwrapped(&self) -> &[Word] {
        let mut words = &self.words[..];
        while let Some(rest) = wrapped(words).filter(|rest| !rest.is_empty()) {
            words = rest;
        }
        words
    }
}

/// What a wrapper runs. With an option that is not known here, it is not taken for a wrapper.
fn wrapped(words: &[Word]) -> Option<&[Word]> {
    let (wrapper, mut rest) = words.split_first()?;
    let (flags, valued, operands): (&[&str], &[&str], _) = match &*wrapper.text {
        "timeout" => (
            &["--foreground", "--preserve-status", "-v", "--verbose"],
            &["-k", "-s", "--kill-after", "--signal"],
            1,
        ),
        "nice" => (&[], &["-n", "--adjustment"], 0),
        "stdbuf" => (&[], &["-i", "-o", "-e"], 0),
        "time" | "command" => (&["-p"], &[], 0),
        "nohup" | "builtin" | "noglob" | "xargs" => (&[], &[], 0),
        _ => return None,
    };
    while let Some(option) = rest.first().map(|word| &*word.text).filter(|it| it.starts_with('-')) {
        let length = match valued.iter().find(|name| option.starts_with(**name)) {
            Some(name) if *name == option => 2,
            Some(_) => 1,
            None if option == "--" || flags.contains(&option) => 1,
            None => return None,
        };
        rest = rest.get(length..)?;
    }
    let rest = rest.get(operands..)?;
    // A variable among them could stand for any number of words.
    words[..words.len() - rest.len()].iter().all(Word::is_plain).then_some(rest)
}
