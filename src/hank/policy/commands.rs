//! What a shell command line does, as far as its text tells.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::glob::{BadGlob, Glob};
use super::path::Target;
use crate::support::shell::{Command, Pattern, Script, Word, joined};
use crate::support::text::is_listed;

/// No argument makes one of these change anything.
const HARMLESS: &str = "ls cat head tail wc pwd echo grep egrep fgrep cd which stat du df basename \
    dirname realpath readlink cut tr nl tac diff cmp true false uname whoami id seq sleep set exit";
const READING_GIT: &str = "status log diff show blame ls-files rev-parse describe shortlog";
const FIND_ACTIONS: &str = "-exec -execdir -ok -okdir -delete -fprint -fprint0 -fprintf -fls";
/// They run what follows them, so a wildcard after one would allow anything.
const NEEDS_EXACT_RULE: &str = "watch setsid ionice flock";
const HARMLESS_VARIABLES: &str = "LANG LC_ALL LC_CTYPE TZ TERM COLUMNS NO_COLOR FORCE_COLOR CI \
    NODE_ENV RUST_LOG RUST_BACKTRACE PYTHONUNBUFFERED PYTHONDONTWRITEBYTECODE GOOS GOARCH CGO_ENABLED";

const READERS: &str = "cat head tail less more cut sort uniq wc nl tac od xxd hexdump strings \
    base64 diff cmp cp mv source .";
/// Readers whose first operand is a pattern or a program.
const SEARCHERS: &str = "grep egrep fgrep rg sed awk jq";
const STREAMS: &str = "/dev/null /dev/stdout /dev/stderr";
const MOST_PATHS: usize = 2000;
const MOST_FOLDERS: usize = 16;

pub struct Line {
    pub source: String,
    pub doubt: Option<&'static str>,
    /// What a rule that forbids a command is tried on.
    pub spellings: Vec<String>,
    pub read: Vec<Target>,
    pub edited: Vec<Target>,
    /// The part of `edited` that the shell itself opens.
    pub redirected: Vec<Target>,
    commands: Vec<Command>,
}

impl Line {
    pub fn read(source: &str, cwd: &Path, home: Option<&Path>) -> Self {
        let Script { commands, redirects, doubt } = Script::parse_deeply(source);
        let mut directories =
            WorkingDirectories { folders: vec![cwd.into()], is_uncertain: false, home };
        let mut edited = Vec::new();
        for command in &commands {
            // Resolve removals only in the likeliest directory, or `cd a && rm -r b` would also
            // count as removing `./b`.
            let likely = WorkingDirectories {
                folders: directories.folders.last().cloned().into_iter().collect(),
                ..directories
            };
            let removed = likely.targets(command.starts().flat_map(files_removed));
            edited.extend(removed.into_iter().map(|mut target| {
                target.takes_contents = true;
                target
            }));
            directories.follow(command.unwrapped());
        }

        let redirects = redirects.iter().filter(|it| !is_listed(STREAMS, &it.target.text));
        let redirected =
            |writes| redirects.clone().filter(move |it| it.writes == writes).map(|it| &it.target);
        let starts = || commands.iter().flat_map(Command::starts);
        let whole = source.trim().replace(['"', '\''], "");
        edited.extend(directories.targets(starts().flat_map(files_removed)));
        edited.extend(directories.targets(starts().flat_map(files_edited).chain(redirected(true))));
        edited.extend(
            starts()
                .filter_map(transfer)
                .flat_map(|(from, to)| directories.transfer_targets(&from, to)),
        );
        Self {
            source: source.into(),
            doubt,
            spellings: commands.iter().flat_map(Command::spellings).chain([whole]).collect(),
            read: directories.targets(starts().flat_map(files_read).chain(redirected(false))),
            edited,
            redirected: directories.targets(redirected(true)),
            commands,
        }
    }
}

/// Whether every command of the line is harmless or matches one of the patterns.
pub fn allow(line: &Line, patterns: &[&Pattern]) -> bool {
    let is_allowed = |command: &Command| {
        let words = command.unwrapped();
        let needs_exact = words.first().is_some_and(|it| is_listed(NEEDS_EXACT_RULE, it.program()))
            || (words.first().is_some_and(|it| it.program() == "find") && !is_read_only(command));
        let matches = |text: &str| {
            patterns
                .iter()
                .any(|pattern| pattern.matches(text) && (pattern.is_exact() || !needs_exact))
        };
        let in_full = [&command.assigns[..], &[joined(&command.words)]].concat().join(" ");
        let sets_nothing_of_note =
            command.assigns.iter().all(|it| is_harmless(it, words.is_empty()));
        matches(in_full.trim_end())
            || (sets_nothing_of_note && (is_read_only(command) || matches(&joined(words))))
    };
    line.doubt.is_none() && line.commands.iter().all(is_allowed)
}

/// By custom, a script's own variables are in lower case and no program reads them.
fn is_harmless(assignment: &str, stands_alone: bool) -> bool {
    let name = assignment.split(['=', '+']).next().unwrap_or_default();
    is_listed(HARMLESS_VARIABLES, name)
        || (stands_alone
            && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()))
}

fn is_read_only(command: &Command) -> bool {
    let Some((program, arguments)) = command.unwrapped().split_first() else { return true };
    let lacks = |starts: &str| {
        !arguments.iter().any(|word| starts.split(' ').any(|start| word.text.starts_with(start)))
    };
    let are_all_known = command.words.iter().all(|word| word.is_plain() && word.text != "xargs");
    match &*program.text {
        name if is_listed(HARMLESS, name) => true,
        "export" => arguments.iter().all(|it| is_harmless(&it.text, false)),
        _ if !are_all_known => false,
        "find" => lacks(FIND_ACTIONS),
        "printf" | "test" => lacks("-v"),
        "command" => arguments.first().is_some_and(|it| it.text == "-v"),
        "rg" => lacks("--pre --hostname-bin"),
        "sort" => arguments.iter().all(|it| !it.text.starts_with('-') || !it.text.contains('o')),
        "git" => {
            arguments
                .iter()
                .find(|it| it.text != "--no-pager")
                .is_some_and(|it| is_listed(READING_GIT, &it.text))
                && lacks("--out --ext")
        }
        _ => false,
    }
}

/// The words that are neither options nor their values.
fn operands(words: &[Word]) -> Vec<&Word> {
    let takes_value = match words[0].program() {
        "head" | "tail" => "-n -c",
        "cut" => "-d -f -c -b",
        "sort" => "-k -t",
        "sed" => "-e",
        "awk" => "-F -v",
        "grep" | "egrep" | "fgrep" | "rg" => "-A -B -C -m -e -g -t",
        "cp" | "mv" => "-t",
        _ => "",
    };
    let options_end = words.iter().position(|word| word.text == "--").unwrap_or(words.len());
    let is_operand =
        |pair: &&[Word]| !pair[1].text.starts_with('-') && !is_listed(takes_value, &pair[0].text);
    let among_options = words[..options_end].windows(2).filter(is_operand).map(|pair| &pair[1]);
    among_options.chain(words.iter().skip(options_end + 1)).collect()
}

fn has_option(words: &[Word], letters: &[char], long: &str) -> bool {
    let is_long =
        |word: &Word| word.text.split('=').next().is_some_and(|name| is_listed(long, name));
    words.iter().any(|word| word.has_short_option(letters) || is_long(word))
}

fn files_read(words: &[Word]) -> Vec<&Word> {
    match words[0].program() {
        name if is_listed(READERS, name) => operands(words),
        name if is_listed(SEARCHERS, name) => {
            let is_given_apart = has_option(words, &['e', 'f'], "--regexp --expression --file");
            operands(words).into_iter().skip(usize::from(!is_given_apart)).collect()
        }
        _ => Vec::new(),
    }
}

fn files_edited(words: &[Word]) -> Vec<&Word> {
    match words[0].program() {
        "tee" | "touch" | "truncate" => operands(words),
        "sed" if has_option(words, &['i'], "--in-place") => files_read(words),
        _ => transfer(words).map(|(_, to)| to).into_iter().collect(),
    }
}

/// The sources and the destination of `cp` or `mv`.
fn transfer(words: &[Word]) -> Option<(Vec<&Word>, &Word)> {
    let mut sources = is_listed("cp mv", words[0].program()).then(|| operands(words))?;
    let named = words.windows(2).find(|pair| pair[0].text == "-t").map(|pair| &pair[1]);
    let to = named.or_else(|| sources.pop())?;
    Some((sources, to))
}

/// The paths that a command removes, each with all its contents.
fn files_removed(words: &[Word]) -> Vec<&Word> {
    match words[0].program() {
        "rm" => operands(words),
        "mv" => transfer(words).map(|(sources, _)| sources).unwrap_or_default(),
        _ => Vec::new(),
    }
}

/// Every folder that the line may be in at some point, since a `cd` may fail or be undone.
struct WorkingDirectories<'a> {
    folders: Vec<PathBuf>,
    is_uncertain: bool,
    home: Option<&'a Path>,
}

impl WorkingDirectories<'_> {
    fn follow(&mut self, words: &[Word]) {
        if !words.first().is_some_and(|first| is_listed("cd pushd", &first.text)) {
            return;
        }
        let folder = operands(words).first().copied();
        self.is_uncertain |= !folder.is_some_and(Word::is_plain);
        let path = self.expand_home(folder.map_or("~", |folder| &folder.text));
        // Past the limit, follow only the path on which every `cd` succeeds.
        let skipped = if self.folders.len() < MOST_FOLDERS { 0 } else { self.folders.len() - 1 };
        self.is_uncertain |= skipped > 0;
        let further: Vec<_> = self.folders[skipped..].iter().map(|from| from.join(&path)).collect();
        self.folders.extend(further);
        if self.folders.len() > 4 * MOST_FOLDERS {
            self.folders.remove(2 * MOST_FOLDERS);
        }
    }

    fn expand_home(&self, text: &str) -> PathBuf {
        let path = Path::new(text);
        let rest = ["~", "$HOME", "${HOME}"].into_iter().find_map(|it| path.strip_prefix(it).ok());
        rest.zip(self.home).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
    }

    /// Where `sources` land if `to` is a folder.
    fn transfer_targets(&self, sources: &[&Word], to: &Word) -> Vec<Target> {
        let mut folders = self.targets([to].into_iter());
        folders.retain(|folder| to.text.ends_with('/') || folder.real.is_dir());
        let spelt_out = |&word: &&Word| match word.text.strip_suffix("/.") {
            Some(folder) => ["*", ".*"]
                .map(|all| Word { text: format!("{folder}/{all}"), is_glob: true, ..word.clone() })
                .into(),
            None => vec![word.clone()],
        };
        let sources = self.targets(sources.iter().flat_map(spelt_out).collect::<Vec<_>>().iter());
        let names: BTreeSet<_> =
            sources.iter().filter_map(|source| source.named.file_name()).collect();
        let inside =
            |folder: &Target| names.iter().map(|name| folder.named.join(name)).collect::<Vec<_>>();
        folders.iter().flat_map(inside).take(MOST_PATHS).map(|path| Target::of(&path)).collect()
    }

    fn targets<'w>(&self, words: impl Iterator<Item = &'w Word>) -> Vec<Target> {
        let mut targets = Vec::new();
        for word in words {
            let path = self.expand_home(&word.text);
            let is_uncertain = !word.is_plain()
                || word.text.starts_with('~')
                || (self.is_uncertain && path.is_relative());
            for named in self.folders.iter().map(|folder| folder.join(&path)) {
                let found = if word.is_glob { expand_glob(&named) } else { Vec::new() };
                for path in found.iter().chain([&named]) {
                    let mut target = Target::of(path);
                    target.is_uncertain = is_uncertain;
                    targets.push(target);
                }
            }
        }
        targets
    }
}

fn expand_glob(pattern: &Path) -> Vec<PathBuf> {
    pattern.iter().fold(vec![PathBuf::new()], |folders, name| {
        let text = name.to_string_lossy();
        let glob = match text.contains(['*', '?', '[']).then(|| Glob::new(&text)) {
            None | Some(Err(BadGlob::Malformed)) => {
                return folders.iter().map(|folder| folder.join(name)).collect();
            }
            // It may match any file, so the rules are tried on all.
            Some(Err(BadGlob::TooIntricate)) => None,
            Some(Ok(glob)) => Some(glob),
        };
        let entries = folders.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let matching = entries.filter(|entry| {
            let name = entry.file_name();
            let is_shown = text.starts_with('.') || !name.as_encoded_bytes().starts_with(b".");
            glob.as_ref().is_none_or(|glob| is_shown && glob.is_match(Path::new(&name)))
        });
        matching.take(MOST_PATHS).map(|entry| entry.path()).collect()
    })
}
