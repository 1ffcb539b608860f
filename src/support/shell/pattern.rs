//! The pattern in a rule such as `Bash(git push *)`, and the commands that it is tried on.

use regex::Regex;

use super::{Command, LONGEST_SCRIPT, Script, Word};
use crate::support::text::{is_listed, stars_as_regex};

/// Programs whose arguments may hold another command.
const RUNNERS: &str = "env sudo doas exec watch setsid ionice flock timeout nice nohup \
    stdbuf time command chroot taskset busybox coproc";
const XARGS_VALUES: &str =
    "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars";
const SHELLS: &str = "sh bash dash zsh ksh";
const DEEPEST_NESTING: usize = 4;
/// Every word after a runner may start a command, so the work would grow with a power of their
/// number. The first bound is reached by one runner with about 300 arguments.
const MOST_WORDS_IN_STARTS: usize = 50_000;
const MOST_INNER_BYTES: usize = DEEPEST_NESTING * LONGEST_SCRIPT;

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
        let start = stars_as_regex(start, ".*");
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

impl Command {
    /// Its words, and each run of them that it may start as a command of its own.
    pub fn starts(&self) -> impl Iterator<Item = &[Word]> {
        self.bounded_starts().0.into_iter()
    }

    /// The longest of them, and whether those are all.
    fn bounded_starts(&self) -> (Vec<&[Word]>, bool) {
        let (all, unwrapped) = (&self.words[..], self.unwrapped().len());
        // Each is a suffix of the words, so its length identifies it.
        let mut is_start = vec![false; unwrapped + 1];
        is_start[unwrapped] = true;
        let (mut starts, mut total) = (Vec::from_iter((unwrapped < all.len()).then_some(all)), 0);
        for length in (1..=unwrapped).rev() {
            if !is_start[length] {
                continue;
            }
            total += length;
            if total > MOST_WORDS_IN_STARTS {
                return (starts, false);
            }
            let words = &all[all.len() - length..];
            started_by(words).iter().for_each(|started| is_start[started.len()] = true);
            starts.push(words);
        }
        (starts, true)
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

fn started_by(words: &[Word]) -> Vec<&[Word]> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    let ends = (1..words.len()).map(|skip| (&words[skip - 1].text, &words[skip..]));
    match program.program() {
        "find" => ends
            .filter(|(before, _)| is_listed("-exec -execdir -ok -okdir", before))
            .map(|(_, end)| end)
            .collect(),
        "xargs" => {
            let mut operands = ends.filter(|(before, end)| {
                !end[0].text.starts_with('-') && !is_listed(XARGS_VALUES, before)
            });
            operands.next().map(|(_, end)| end).into_iter().collect()
        }
        "command" if arguments.first().is_some_and(|it| it.has_short_option(&['v', 'V'])) => {
            Vec::new()
        }
        name if is_listed(RUNNERS, name) => ends.map(|(_, end)| end).collect(),
        _ => Vec::new(),
    }
}

impl Script {
    /// Like `parse`, and also parses the scripts that are passed to `sh -c`, `eval` and `trap`.
    pub fn parse_deeply(source: &str) -> Self {
        let mut whole = Self::parse(source);
        let (mut read, mut bytes) = (0, 0);
        for _ in 0..DEEPEST_NESTING {
            let commands = &whole.commands[read..];
            // One that is repeated is read again, since `cd ..` twice leads further than once.
            let inner: Vec<_> = (commands.iter().flat_map(Command::starts).flat_map(inner_script))
                .take_while(|script| {
                    bytes += script.len() + 1;
                    bytes <= MOST_INNER_BYTES
                })
                .collect();
            read = whole.commands.len();
            for Self { commands, redirects, doubt } in inner.iter().map(|it| Self::parse(it)) {
                whole.commands.extend(commands);
                whole.redirects.extend(redirects);
                whole.doubt = whole.doubt.or(doubt);
            }
        }
        if bytes > MOST_INNER_BYTES || whole.commands.iter().any(|it| !it.bounded_starts().1) {
            whole.doubt = Some("it may start too many commands to check");
        }
        let is_fed_a_script = |command: &Command| {
            let Some((program, options)) = command.unwrapped().split_first() else { return false };
            let is_switch = |word: &Word| {
                word.has_short_option(&['s', 'e', 'u', 'x']) && !word.text.contains('c')
            };
            is_listed(SHELLS, program.program())
                && options.iter().all(is_switch)
                && !command.reads_pipe
        };
        if whole.commands.iter().any(is_fed_a_script) {
            whole.doubt = Some("it starts a shell that reads its commands from its input");
        }
        if whole.commands.len() > read {
            whole.doubt = Some("it is nested too deeply");
        }
        whole
    }
}

fn inner_script(words: &[Word]) -> Option<String> {
    let (program, arguments) = words.split_first()?;
    match program.program() {
        "eval" => Some(joined(arguments)),
        "trap" => {
            arguments.iter().find(|word| !word.text.starts_with('-')).map(|it| it.text.clone())
        }
        name if is_listed(SHELLS, name) => {
            let flag = arguments.iter().position(|word| word.has_short_option(&['c']))?;
            let is_script = |pair: &&[Word]| {
                !pair[1].text.starts_with(['-', '+']) && !pair[0].has_short_option(&['o', 'O'])
            };
            arguments[flag..].windows(2).find(is_script).map(|pair| pair[1].text.clone())
        }
        _ => None,
    }
}
