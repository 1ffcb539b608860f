//! Sorts arguments into flags and positionals by rules that differ from clap's: short flags do not
//! combine, there is no `--`, and the first of a repeated flag wins, but for `--param`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Command};

/// Displays as the whole line for stderr. The exit code is 1.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Error: {0}")]
pub struct UsageError(pub String);

#[derive(Debug, Clone, Default)]
pub struct SortedArguments {
    /// As `--long` or `--long=value`.
    pub flags: Vec<OsString>,
    pub positionals: Vec<OsString>,
    pub warnings: Vec<String>,
}

pub fn sort(command: &Command, arguments: Vec<OsString>) -> Result<SortedArguments, UsageError> {
    let mut words = SortedArguments::default();
    let mut seen = Vec::new();
    let mut rest = arguments.into_iter().peekable();
    while let Some(word) = rest.next() {
        if !looks_like_a_flag(&word) {
            words.positionals.push(word);
            continue;
        }
        let (name, attached) = split(&word);
        let name = name.to_string_lossy();
        let Some((flag, long)) = find(command, &name) else {
            return Err(UsageError(format!(
                "Unknown argument '{}'. Run with --help for available options.",
                word.display()
            )));
        };

        let value_count = flag.get_num_args().unwrap_or_default();
        let value = match attached {
            Some(_) if !value_count.takes_values() => {
                return Err(UsageError(format!("Flag '{name}' does not take a value.")));
            }
            Some(value) => {
                let warning = format!("!  '{name}=VALUE' is deprecated. Write '{name} VALUE'.");
                words.warnings.push(warning);
                Some(value.to_owned())
            }
            // Text may start with a dash, as a Markdown list does.
            None if matches!(long, "input" | "say") => {
                rest.next_if(|next| find(command, &next.to_string_lossy()).is_none())
            }
            None => rest.next_if(|next| value_count.takes_values() && !looks_like_a_flag(next)),
        };
        let value = value.filter(|value| !value.is_empty());
        if value.is_none() && value_count.min_values() > 0 {
            return Err(UsageError(format!("Flag '{name}' requires a value.")));
        }

        if !seen.contains(&long) || long == "param" {
            seen.push(long);
            let mut written = OsString::from(format!("--{long}"));
            written.extend(value.iter().flat_map(|value| [OsStr::new("="), value]));
            words.flags.push(written);
        } else if value.is_some() {
            words.warnings.push(format!("!  '{name}' is given twice. The first value is used."));
        }
    }
    Ok(words)
}

/// The two parts of `--name=value`.
pub fn split(word: &OsStr) -> (&OsStr, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default(), parts.next())
}

fn looks_like_a_flag(word: &OsStr) -> bool {
    word.as_bytes().starts_with(b"-") && word != "-"
}

/// The flag that `name` spells, and its long name.
fn find<'a>(command: &'a Command, name: &str) -> Option<(&'a Arg, &'a str)> {
    let is_spelled = |flag: &&Arg| match name.strip_prefix("--") {
        Some(long) => {
            flag.get_long() == Some(long)
                || flag.get_all_aliases().is_some_and(|a| a.contains(&long))
        }
        None => flag.get_short().is_some_and(|short| name == format!("-{short}")),
    };
    let flag = command.get_arguments().find(is_spelled)?;
    Some((flag, flag.get_long()?))
}

/// The modes that can be typed as a first word, as in `hankweave status`.
const VERBS: &[&str] = &[
    "attach",
    "cleanup",
    "diff",
    "help",
    "init",
    "list",
    "models",
    "notes",
    "prune",
    "report",
    "say",
    "show-prompt",
    "transcript",
    "status",
    "validate",
    "view",
];

/// `word` as the flag of a mode, unless it is no such verb or a file in `cwd` has that name.
pub fn verb_as_flag(word: &OsStr, cwd: &Path) -> Option<OsString> {
    let verb = VERBS.iter().find(|verb| word == **verb)?;
    cwd.join(verb).symlink_metadata().is_err().then(|| format!("--{verb}").into())
}
