//! The pattern in a rule such as `Bash(git push *)`, and the commands that it is tried on.

use regex::Regex;

use super::{Command, Script, Word};

/// Programs whose arguments may hold another command.
const RUNNERS: &str = "env sudo doas exec xargs watch setsid ionice flock find timeout nice nohup \
    stdbuf time command chroot taskset busybox coproc";
const SHELLS: &str = "sh bash dash zsh ksh";
const DEEPEST_NESTING: usize = 4;

#[derive(Debug, Clone)]
pub struct Pattern {
    written: String,
    regex: Regex,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.written == other.written
    }
}

impl Pattern {
    pub fn new(written: &str) -> Result<Self, regex::Error> {
        // Commands are compared without their quoting.
        let plain = written.trim().replace(['"', '\''], "");
        let (start, end) = match plain.strip_suffix(":*").or(plain.strip_suffix(" *")) {
            Some(start) => (start, "( .*)?"),
            None => (&*plain, ""),
        };
        let start = start.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
        let regex = Regex::new(&format!("(?s)^{start}{end}$"))?;
        Ok(Self { written: written.trim().into(), regex })
    }

    pub fn is_exact(&self) -> bool {
        !self.written.contains('*')
    }

    pub fn is_whole(&self, source: &str) -> bool {
        self.is_exact() && self.written == source.trim()
    }

    pub fn matches(&self, line: &str) -> bool {
        self.regex.is_match(line)
    }
}

pub fn joined(words: &[Word]) -> String {
    words.iter().map(|word| &*word.text).collect::<Vec<_>>().join(" ")
}

pub fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

impl Command {
    /// Its words, and each run of them that it may start as a command of its own.
    pub fn starts(&self) -> impl Iterator<Item = &[Word]> {
        let words = self.unwrapped();
        let is_runner = words.first().is_some_and(|first| is_listed(RUNNERS, first.program()));
        let inner = (1..words.len()).filter(move |_| is_runner).map(move |skip| &words[skip..]);
        [&self.words[..], words].into_iter().chain(inner).filter(|words| !words.is_empty())
    }

    /// Each way of writing it that a rule which forbids something should recognise.
    pub fn spellings(&self) -> impl Iterator<Item = String> {
        self.starts().flat_map(|words| {
            let (program, mut rest) = (words[0].program(), &words[1..]);
            while let ("git", [option, after @ ..]) = (program, rest)
                && option.text.starts_with('-')
            {
                let takes_value = is_listed("-C -c --git-dir --work-tree", &option.text);
                rest = after.get(usize::from(takes_value)..).unwrap_or_default();
            }
            [joined(words), format!("{program} {}", joined(rest)).trim_end().to_owned()]
        })
    }
}

impl Script {
    /// With what it hands to `sh -c` and `eval` read as well.
    pub fn parse_deeply(source: &str) -> Self {
        let mut whole = Self::parse(source);
        let mut read = 0;
        for _ in 0..DEEPEST_NESTING {
            let commands = &whole.commands[read..];
            let mut inner: Vec<_> =
                commands.iter().flat_map(Command::starts).flat_map(handed).collect();
            inner.dedup();
            read = whole.commands.len();
            for Self { commands, redirects, doubt } in inner.iter().map(|it| Self::parse(it)) {
                whole.commands.extend(commands);
                whole.redirects.extend(redirects);
                whole.doubt = whole.doubt.or(doubt);
            }
        }
        if whole.commands.len() > read {
            whole.doubt = Some("it is nested too deeply");
        }
        whole
    }
}

fn handed(words: &[Word]) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    if program.text == "eval" {
        return Some(joined(arguments));
    }
    let is_option = |word: &Word| word.text.starts_with('-');
    let flag = arguments.iter().position(|word| is_option(word) && word.text.contains('c'))?;
    let script = arguments[flag..].iter().find(|word| !is_option(word))?;
    is_listed(SHELLS, program.program()).then(|| script.text.clone())
}
