//! `Grep`, with ripgrep's options under the names that Claude Code gives them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::types::{Types, TypesBuilder};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::call::{count, flag};
use super::excerpt::{Excerpt, add_note, without_line_end};
use super::files::open_regular;
use super::output::Output;
use super::scope::Scope;
use super::search::{MAX_PATHS, MORE_MATCHES, NO_MATCHES, Selection, display, files};
use super::tool::{Context, Definition, Tool};
use crate::support::secrets;
use crate::support::text::start_of;

const USUAL_LINES: usize = 250;
/// More than a result can hold.
const MAX_CONTEXT_LINES: u64 = 50_000;
const SHOWN_LINE_BYTES: usize = 400;
const SEARCHED_LINE_BYTES: usize = 32 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grep {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    #[serde(rename = "type")]
    file_type: Option<String>,
    output_mode: Option<OutputMode>,
    #[serde(default, deserialize_with = "flag")]
    files_only: bool,
    #[serde(default, deserialize_with = "flag", rename = "-i", alias = "ignore_case")]
    ignore_case: bool,
    #[serde(default = "yes", deserialize_with = "flag", rename = "-n")]
    line_numbers: bool,
    #[serde(default, deserialize_with = "flag", rename = "-o")]
    only_matching: bool,
    #[serde(default, deserialize_with = "count", rename = "-A")]
    after: Option<u64>,
    #[serde(default, deserialize_with = "count", rename = "-B")]
    before: Option<u64>,
    #[serde(default, deserialize_with = "count", rename = "-C")]
    around: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    context: Option<u64>,
    #[serde(default, deserialize_with = "flag")]
    multiline: bool,
    #[serde(default, deserialize_with = "count")]
    head_limit: Option<u64>,
    #[serde(default, deserialize_with = "count")]
    offset: Option<u64>,
}

fn yes() -> bool {
    true
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    Content,
    FilesWithMatches,
    Count,
}

impl Grep {
    fn mode(&self) -> OutputMode {
        let usual =
            if self.files_only { OutputMode::FilesWithMatches } else { OutputMode::Content };
        self.output_mode.unwrap_or(usual)
    }
}

impl Tool for Grep {
    const NAME: &'static str = "Grep";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Search files under path for a regular expression, as ripgrep does. output_mode \
             defaults to content. head_limit and offset page through the result.",
            &["pattern"],
            json!({"pattern": "string", "path": "string", "glob": "string", "type": "string",
                   "output_mode": {"type": "string", "enum": ["content", "files_with_matches", "count"]},
                   "-i": "boolean", "-A": "integer", "-B": "integer", "-C": "integer",
                   "multiline": "boolean", "head_limit": "integer", "offset": "integer"}),
        )
    }

    fn action(&self) -> String {
        "search".into()
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let stop = context.stop.clone();
        context.until_stopped(context.blocking(move |scope| grep(scope, &self, &stop))).await
    }
}

fn grep(scope: &Scope, call: &Grep, stop: &CancellationToken) -> io::Result<Output> {
    let (matcher, mut searcher) = (matcher(call)?, searcher(call));
    // Binary files are passed over, but for one that the call names.
    if call.path.as_ref().is_some_and(|path| scope.layout.workspace().join(path).is_file()) {
        searcher.set_binary_detection(BinaryDetection::none());
    }
    let types = call.file_type.as_deref().filter(|name| !name.is_empty()).map(types).transpose()?;
    let selection = Selection::of_list(call.glob.as_deref().unwrap_or_default(), types)?;
    let max_lines = match call.head_limit {
        Some(0) => usize::MAX,
        Some(limit) => limit as usize,
        None if call.mode() == OutputMode::Content => USUAL_LINES,
        None => MAX_PATHS,
    };
    let mut found = Found {
        call,
        matcher: &matcher,
        file: String::new(),
        count: 0,
        skipped: 0,
        shown: Excerpt::new(max_lines, scope.max_bytes),
        is_whole: true,
    };
    let (mut failure, mut failures) = (None, 0);
    let sandboxed = scope.sandbox.files();
    for path in files(scope, call.path.as_deref(), selection, stop)? {
        (found.file, found.count) = (display(scope, &path), 0);
        let searched = open_regular(&sandboxed, &path)
            .and_then(|file| search(&mut searcher, &matcher, file, &mut found));
        if let Err(error) = searched {
            failure.get_or_insert_with(|| format!("{}: {error}", found.file));
            failures += 1;
        } else if found.count > 0 {
            found.add(&format!("{}:{}", found.file, found.count));
        }
        if !found.is_whole {
            break;
        }
    }
    let mut text = found.conclude();
    if let Some(failure) = failure {
        add_note(&mut text, &format!("Could not search {failures} file(s), first {failure}"));
    }
    Ok(Output::text(text))
}

fn search(
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    file: File,
    found: &mut Found<'_>,
) -> io::Result<()> {
    let is_small = file.metadata()?.len() <= SEARCHED_LINE_BYTES as u64;
    if !found.call.multiline || found.call.pattern.contains(r"\r") || !is_small {
        return searcher.search_file(matcher, &file, found);
    }
    // `Read` shows CRLF as LF, so that is what a pattern across lines expects.
    let mut text = Vec::new();
    for line in BufReader::new(file).split(b'\n') {
        let line = line?;
        text.extend(line.strip_suffix(b"\r").unwrap_or(&line));
        text.push(b'\n');
    }
    searcher.search_slice(matcher, &text, found)
}

fn matcher(call: &Grep) -> io::Result<RegexMatcher> {
    let mut builder = RegexMatcherBuilder::new();
    builder.case_insensitive(call.ignore_case).multi_line(true).crlf(true);
    if call.multiline {
        builder.line_terminator(None).dot_matches_new_line(true);
    } else {
        // Makes a pattern with a line break an error, instead of silently matching nothing.
        builder.line_terminator(Some(b'\n')).crlf(true);
    }
    builder.build(&call.pattern).map_err(|error| match error.kind() {
        grep_regex::ErrorKind::NotAllowed(_) => io::Error::other(format!("{error}; set multiline")),
        _ => io::Error::other(error),
    })
}

fn searcher(call: &Grep) -> Searcher {
    let context = |one_side: Option<u64>| match call.mode() {
        OutputMode::Content => {
            let both_sides = call.context.max(call.around);
            let lines = one_side.filter(|lines| *lines > 0).or(both_sides);
            lines.unwrap_or(0).min(MAX_CONTEXT_LINES) as usize
        }
        _ => 0,
    };
    SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(SEARCHED_LINE_BYTES))
        .multi_line(call.multiline)
        .before_context(context(call.before))
        .after_context(context(call.after))
        .build()
}

fn types(name: &str) -> io::Result<Types> {
    let types = TypesBuilder::new().add_defaults().select(name).build();
    types.map_err(|error| io::Error::other(format!("{error}; use glob instead of type")))
}

struct Found<'a> {
    call: &'a Grep,
    matcher: &'a RegexMatcher,
    file: String,
    /// The matches in the current file, in `count` mode.
    count: u64,
    skipped: u64,
    shown: Excerpt,
    is_whole: bool,
}

impl Found<'_> {
    /// Returns whether the search should go on.
    fn add(&mut self, entry: &str) -> bool {
        if self.skipped < self.call.offset.unwrap_or(0) {
            self.skipped += 1;
        } else {
            self.is_whole = self.is_whole && self.shown.push(entry);
        }
        self.is_whole
    }

    /// `lines` is masked already: a secret that a cut split would no longer be recognised.
    fn show(&mut self, first: u64, mark: char, lines: &[u8]) -> bool {
        (first..).zip(lines.split_inclusive(|byte| *byte == b'\n')).all(|(number, line)| {
            let text = self.around_match(without_line_end(line));
            self.add(&match self.call.line_numbers {
                true => format!("{}{mark}{number}{mark}{text}", self.file),
                false => format!("{}{mark}{text}", self.file),
            })
        })
    }

    fn show_only_matches(&mut self, first: u64, lines: &[u8]) -> bool {
        let (matcher, mut number, mut counted) = (self.matcher, first, 0);
        let _ = matcher.find_iter(lines, |found| {
            number += memchr::memchr_iter(b'\n', &lines[counted..found.start()]).count() as u64;
            counted = found.start();
            self.show(number, ':', &lines[found])
        });
        self.is_whole
    }

    /// Cuts a long line to the part around the match.
    fn around_match(&self, line: &[u8]) -> String {
        let at = self.matcher.find(line).ok().flatten().map_or(0, |found| found.start());
        let from = at
            .saturating_sub(SHOWN_LINE_BYTES / 4)
            .min(line.len().saturating_sub(SHOWN_LINE_BYTES));
        let window = &line[from..line.len().min(from + 2 * SHOWN_LINE_BYTES)];
        let gap = if from > 0 { "…" } else { "" };
        format!("{gap}{}", start_of(&String::from_utf8_lossy(window), SHOWN_LINE_BYTES))
    }

    fn conclude(self) -> String {
        let next = self.skipped + self.shown.lines() as u64;
        let mut text = self.shown.into_text();
        if !self.is_whole {
            let ways = format!("Go on with offset={next}, or narrow the search to see them.");
            add_note(&mut text, &format!("{MORE_MATCHES} {ways}"));
        } else if next == 0 {
            add_note(&mut text, NO_MATCHES);
        } else if text.is_empty() {
            add_note(&mut text, &format!("There are only {next}, all before that offset."));
        }
        text
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, found: &SinkMatch) -> io::Result<bool> {
        let first = found.line_number().unwrap_or_default();
        Ok(match self.call.mode() {
            OutputMode::FilesWithMatches => {
                self.add(&self.file.clone());
                false
            }
            OutputMode::Count if self.call.multiline => {
                // Matches on adjacent lines arrive in one call.
                let mut matches = 0;
                let _ = self.matcher.find_iter(found.bytes(), |_| {
                    matches += 1;
                    true
                });
                self.count += matches.max(1);
                true
            }
            OutputMode::Count => {
                self.count += 1;
                true
            }
            OutputMode::Content if self.call.only_matching => {
                self.show_only_matches(first, &secrets::mask_bytes(found.bytes()))
            }
            OutputMode::Content => self.show(first, ':', &secrets::mask_bytes(found.bytes())),
        })
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        let number = line.line_number().unwrap_or_default();
        Ok(self.show(number, '-', &secrets::mask_bytes(line.bytes())))
    }
}
