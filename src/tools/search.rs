//! `Grep` and `Glob`.

use std::io;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use grep_matcher::{LineTerminator, Matcher};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkBuilder;
use tokio_util::sync::CancellationToken;

use super::call::{Glob, Grep, Index};
use super::excerpt::{Excerpt, add_note, without_line_end};
use super::files::open_regular;
use super::{Output, Scope};
use crate::economy::Question;
use crate::policy::fixed_folder;
use crate::secrets;
use crate::text::start_of;

pub const MORE_MATCHES: &str = "There are more. Narrow the pattern or the path to see them.";
const MAX_PATHS: usize = 1000;
const MAX_FOUND_LINES: usize = 250;
const MAX_CONTEXT_LINES: u64 = 50;
const SHOWN_LINE_BYTES: usize = 400;
const SEARCHED_LINE_BYTES: usize = 32 << 20;

pub fn glob(scope: &Scope, call: &Glob, stop: &CancellationToken) -> io::Result<Output> {
    let mut shown = Excerpt::new(MAX_PATHS, scope.max_bytes);
    let is_whole = files(scope, call.path.as_deref(), Some(&call.pattern), stop)?
        .all(|path| shown.push(&display(scope, &path)));
    Ok(Output::text(conclude(shown, is_whole)))
}

pub fn grep(scope: &Scope, call: &Grep, stop: &CancellationToken) -> io::Result<Output> {
    let matcher = RegexMatcherBuilder::new()
        .case_insensitive(call.ignore_case)
        .multi_line(true)
        .crlf(true)
        .build(&call.pattern)
        .map_err(io::Error::other)?;
    let context = if call.files_only { 0 } else { call.context.unwrap_or(0) };
    let context = context.min(MAX_CONTEXT_LINES) as usize;
    let mut searcher = SearcherBuilder::new()
        .line_terminator(LineTerminator::crlf())
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(SEARCHED_LINE_BYTES))
        .before_context(context)
        .after_context(context)
        .build();
    let max_lines = if call.files_only { MAX_PATHS } else { MAX_FOUND_LINES };
    let mut found = Found {
        matcher: &matcher,
        files_only: call.files_only,
        file: String::new(),
        shown: Excerpt::new(max_lines, scope.max_bytes),
        is_whole: true,
    };
    let mut failure = None;
    let mut failures = 0;
    let sandboxed = scope.sandbox.files();
    for path in files(scope, call.path.as_deref(), call.glob.as_deref(), stop)? {
        found.file = display(scope, &path);
        let searched = open_regular(&sandboxed, &path)
            .and_then(|file| searcher.search_file(&matcher, &file, &mut found));
        if let Err(error) = searched {
            failure.get_or_insert_with(|| format!("{}: {error}", found.file));
            failures += 1;
        }
        if !found.is_whole {
            break;
        }
    }
    let mut text = conclude(found.shown, found.is_whole);
    if let Some(failure) = failure {
        add_note(&mut text, &format!("Could not search {failures} file(s), first {failure}"));
    }
    Ok(Output::text(text))
}

pub fn index(scope: &Scope, call: &Index) -> io::Result<Output> {
    let limits = scope.context.as_ref().and_then(|context| context.index.as_ref());
    let (path, files) = (call.path.as_deref().unwrap_or_default(), scope.sandbox.files());
    files.check_read(&scope.layout.workspace().join(path))?;
    let question = Question {
        layout: &scope.layout,
        limits: limits.ok_or(io::ErrorKind::Unsupported)?,
        path,
        words: call.query.as_deref().unwrap_or_default(),
        open: &|path| open_regular(&files, path).ok().filter(|_| !scope.hides(path)),
    };
    let mut index = scope.index.lock();
    Ok(Output::text(index.answer(&question)))
}

fn conclude(shown: Excerpt, is_whole: bool) -> String {
    let mut text = shown.into_text();
    if !is_whole {
        add_note(&mut text, MORE_MATCHES);
    } else if text.is_empty() {
        add_note(&mut text, "No matches.");
    }
    text
}

struct Found<'a> {
    matcher: &'a RegexMatcher,
    files_only: bool,
    file: String,
    shown: Excerpt,
    is_whole: bool,
}

impl Found<'_> {
    fn show(&mut self, number: Option<u64>, mark: char, line: &[u8]) -> bool {
        // A secret that the cut below split would no longer be recognised.
        let line = &*secrets::mask_bytes(without_line_end(line));
        // Of a long line, the part around the match is what was asked for.
        let at = self.matcher.find(line).ok().flatten().map_or(0, |found| found.start());
        let from = at
            .saturating_sub(SHOWN_LINE_BYTES / 4)
            .min(line.len().saturating_sub(SHOWN_LINE_BYTES));
        let window = &line[from..line.len().min(from + 2 * SHOWN_LINE_BYTES)];
        let text = start_of(&String::from_utf8_lossy(window), SHOWN_LINE_BYTES);
        let (number, gap) = (number.unwrap_or_default(), if from > 0 { "…" } else { "" });
        self.is_whole = self.shown.push(&format!("{}{mark}{number}{mark}{gap}{text}", self.file));
        self.is_whole
    }
}

impl Sink for Found<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        if self.files_only {
            self.is_whole = self.shown.push(&self.file);
            return Ok(false);
        }
        Ok(self.show(line.line_number(), ':', line.bytes()))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.show(line.line_number(), '-', line.bytes()))
    }
}

fn display(scope: &Scope, path: &Path) -> String {
    path.strip_prefix(scope.layout.workspace()).unwrap_or(path).display().to_string()
}

/// The regular files under `path` that match `pattern`, by name, with the data source last.
fn files(
    scope: &Scope,
    path: Option<&str>,
    pattern: Option<&str>,
    stop: &CancellationToken,
) -> io::Result<impl Iterator<Item = PathBuf>> {
    let workspace = scope.layout.workspace();
    let base = workspace.join(path.unwrap_or_default());
    base.metadata().map_err(|error| io::Error::other(format!("{}: {error}", base.display())))?;
    let (folder, matcher) = compile(pattern.filter(|text| !text.is_empty()).unwrap_or("*"))?;
    let root: PathBuf = base.join(folder).components().collect();
    let sandboxed = scope.sandbox.files();
    sandboxed.check_read(&root)?;

    let mut walk = WalkBuilder::new(&root);
    // As a root of its own the data is entered although it is a link, and whatever ignores it.
    let data = scope.layout.data_link();
    if root == workspace {
        walk.add(&data);
    }
    // Ignore files above the search, or in the user's home, would make runs differ by machine.
    walk.hidden(false)
        .parents(false)
        .git_global(false)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.depth() == 0 || (entry.file_name() != ".git" && entry.path() != data)
        });
    let stop = stop.clone();
    let paths = walk.build().take_while(move |_| !stop.is_cancelled()).flatten();
    Ok(paths.map(ignore::DirEntry::into_path).filter(move |path| {
        let is_named = *path == root;
        (is_named || matcher.is_match(path.strip_prefix(&root).unwrap_or(path)))
            && path.is_file()
            && sandboxed.check_read(path).is_ok()
            && (is_named || !scope.hides(path))
    }))
}

/// Splits off the folders that a pattern names outright, so that it may be absolute or lead into an
/// ignored folder. A pattern with no `/` matches at any depth.
fn compile(pattern: &str) -> io::Result<(&str, GlobMatcher)> {
    let (folder, rest) = pattern.split_at(fixed_folder(pattern).len());
    let rest = if pattern.contains('/') { rest.to_owned() } else { format!("**/{rest}") };
    let glob = GlobBuilder::new(&rest).literal_separator(true).build().map_err(io::Error::other)?;
    Ok((folder, glob.compile_matcher()))
}
