//! Classifies a command line by the kind of output that it prints.

use crate::hank::config::{Governor, GovernorMode};
use crate::support::shell::{Command, Script};
use crate::support::text::is_listed;

/// When one line has commands of several families, the later variant wins, because less of its
/// output can safely be dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    GrepFlood,
    GitShow,
    FilePrint,
    Unknown,
    Build,
    Test,
}

/// Commands that print almost nothing, and so do not affect the family.
const QUIET: &str =
    "cd pushd popd echo printf pwd set export unset true : sleep mkdir touch wc ls exit";
/// Commands that, after a pipe, do not change the family of the output.
const FILTERS: &str = "cat head tail sed awk grep egrep rg sort uniq cut tr tee nl column";
const MANAGERS: &str = "npm pnpm yarn bun go cargo mvn gradle gradlew dotnet";
const LAUNCHERS: &str = "npx bunx python python3 uv poetry bundle";

impl Family {
    pub fn of(line: &str) -> Self {
        let script = Script::parse(line);
        let mut families = Vec::new();
        for command in script.commands.iter().filter(|command| !command.is_captured) {
            let words: Vec<_> = command.unwrapped().iter().map(|word| &*word.text).collect();
            let Some(program) = command.unwrapped().first().map(|word| word.program()) else {
                continue;
            };
            if command.reads_pipe && is_listed(FILTERS, program) && !takes_paths(command) {
                continue;
            }
            if command.reads_pipe {
                families.pop();
            }
            families
                .push((!is_listed(QUIET, program)).then(|| Self::of_program(program, &words[1..])));
        }
        let found = families.into_iter().flatten().max();
        found.filter(|_| script.doubt.is_none()).unwrap_or(Self::Unknown)
    }

    fn of_program(program: &str, arguments: &[&str]) -> Self {
        let mut operands = arguments.iter().copied().filter(|word| !word.starts_with('-'));
        let mut task = || operands.find(|word| !matches!(*word, "run" | "exec"));
        match program {
            "grep" | "egrep" | "fgrep" | "rg" | "ag" => Self::GrepFlood,
            "cat" | "head" | "tail" | "sed" | "awk" | "nl" => Self::FilePrint,
            "jest" | "vitest" | "pytest" | "phpunit" | "rspec" => Self::Test,
            "tsc" | "make" | "webpack" | "vite" => Self::Build,
            "git" => Self::of_git(arguments),
            _ if is_listed(LAUNCHERS, program) => {
                task().map_or(Self::Unknown, |launched| Self::of_program(launched, &[]))
            }
            _ if is_listed(MANAGERS, program) => match task() {
                Some("test" | "nextest") => Self::Test,
                Some("build" | "compile" | "package") => Self::Build,
                _ => Self::Unknown,
            },
            _ => Self::Unknown,
        }
    }

    fn of_git(arguments: &[&str]) -> Self {
        match arguments {
            ["-C" | "-c", _, rest @ ..] | ["--no-pager" | "-P", rest @ ..] => Self::of_git(rest),
            ["grep", ..] => Self::GrepFlood,
            ["show" | "diff", ..] => Self::GitShow,
            ["log", rest @ ..] if rest.iter().any(|it| is_listed("-p --patch", it)) => {
                Self::GitShow
            }
            _ => Self::Unknown,
        }
    }

    pub fn mode(self, governor: &Governor) -> GovernorMode {
        match self {
            Self::GrepFlood => governor.grep_flood,
            Self::GitShow => governor.git_show,
            Self::FilePrint => governor.file_print,
            Self::Unknown => governor.unknown,
            Self::Build => governor.build,
            Self::Test => governor.test,
        }
    }
}

fn takes_paths(command: &Command) -> bool {
    command.words.first().is_some_and(|word| word.text == "xargs")
}
