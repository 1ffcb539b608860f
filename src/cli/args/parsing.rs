//! Makes `Args` from a command line, and again when flags are added to it or taken away.

use std::error::Error;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::error::ContextKind;
use clap::{CommandFactory, FromArgMatches};

use super::{Args, UsageError, words};
use crate::hank::{bundle, remote};

impl Args {
    /// `arguments` starts with the program's name. Positionals end up in `hank` and `data`, where
    /// they beat `--config` and `--data`.
    pub fn parse_from(
        arguments: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Self, UsageError> {
        let arguments: Vec<OsString> = arguments.into_iter().skip(1).map(Into::into).collect();
        let mut command = Self::command();
        command.build();
        let words = words::sort(&command, arguments)?;
        Self::of_words(command, words)
    }

    /// With further flags that it does not have yet, each as `--long` or `--long=value`.
    pub fn with_flags(&self, flags: Vec<String>) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        words.flags.extend(flags.into_iter().map(OsString::from));
        Self::of_words(Self::command(), words)
    }

    /// With `directory` as the value of `-e`.
    pub fn with_execution(&self, directory: &Path) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        let mut flag = OsString::from("--execution=");
        flag.push(directory);
        words.flags.retain(|word| words::split(word).0 != "--execution");
        words.flags.push(flag);
        Self::of_words(Self::command(), words)
    }

    /// Without the flags of these long names.
    pub fn without(&self, flags: &[&str]) -> Result<Self, UsageError> {
        let mut words = self.words.clone();
        words.flags.retain(|word| flags.iter().all(|flag| words::split(word).0 != *flag));
        Self::of_words(Self::command(), words)
    }

    /// Each flag's long name, with its dashes, and its value. That of a switch is empty.
    pub fn written_flags(&self) -> impl Iterator<Item = (&str, &OsStr)> {
        self.words.flags.iter().filter_map(|word| {
            let (name, value) = words::split(word);
            Some((name.to_str()?, value.unwrap_or_default()))
        })
    }

    fn of_words(command: clap::Command, words: words::SortedArguments) -> Result<Self, UsageError> {
        let matches = command.try_get_matches_from(&words.flags).map_err(invalid_value)?;
        let mut args = Self::from_arg_matches(&matches).map_err(invalid_value)?;
        args.words = words.clone();
        args.warnings = words.warnings;
        if args.ignore_data_mismatch {
            args.warnings.push("!  --ignore-data-mismatch is deprecated. Use --force.".into());
        }
        args.place(words.positionals)?;
        if !(args.version || args.help) {
            args.check_combination()?;
        }
        // The terminal UI would write to stdout.
        args.headless |= args.json && args.is_plain_run();
        Ok(args)
    }

    fn place(&mut self, positionals: Vec<OsString>) -> Result<(), UsageError> {
        match positionals.as_slice() {
            [] => {}
            [hank] if names_a_hank(&hank.to_string_lossy()) => self.hank = Some(hank.into()),
            [data] => self.data = Some(data.into()),
            [hank, data] => (self.hank, self.data) = (Some(hank.into()), Some(data.into())),
            _ => {
                return Err(UsageError(
                    "Too many positional arguments. Expected at most a hank and its data.".into(),
                ));
            }
        }
        Ok(())
    }
}

fn names_a_hank(argument: &str) -> bool {
    argument.ends_with(".json")
        || bundle::is_bundle(argument.as_ref())
        || remote::is_remote(argument)
}

fn invalid_value(error: clap::Error) -> UsageError {
    let part = |kind| error.get(kind).map(ToString::to_string);
    UsageError(
        match (part(ContextKind::InvalidArg), part(ContextKind::InvalidValue), error.source()) {
            (Some(usage), Some(value), Some(why)) => {
                let flag = usage.split(' ').next().unwrap_or_default();
                format!("Invalid {flag} value: \"{value}\" ({why})")
            }
            _ => format!("Invalid arguments: {}.", error.kind()),
        },
    )
}
