//! The short forms of a command's output. Each keeps the errors and the last lines, and counts what
//! it leaves out.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::Regex;

const FIRST_LINES: usize = 80;
const LAST_LINES: usize = 30;
const ERROR_LINES: usize = 20;
const HITS_PER_FILE: usize = 3;
const HIT_BYTES: usize = 200;
const OTHER_LINES: usize = 5;
const TRAILING_LINES: usize = 3;

/// Matches error lines in program output, but not the word "error" in prose or code.
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"(?x-u)
        \b(ERROR|FATAL|CRITICAL|FAIL|FAILED|FAILURE|PANIC|Traceback)\b
        | \b([Ee]rror|[Ff]atal|panic|[A-Za-z]+(Error|Exception))(\[\w+\]|\ [A-Z]+\d+)?:(\ |$)
        | panicked\ at | level=(error|fatal) | \x22(error|fatal)\x22[,}] | ^not\ ok
        | No\ such\ file | Permission\ denied | command\ not\ found";
    Regex::new(source).expect("a fixed pattern")
});

/// Matches a search hit: `path:12:text`, or `path:text` where the first part is clearly a path. It
/// does not match a time of day.
static HIT: LazyLock<Regex> = LazyLock::new(|| {
    let source = r"^(?:([^:]*[^:\d]|[^:]*/[^:]*):\d+:|([^\s:]*(?:/[^\s:]+|\.[A-Za-z]+)):)";
    Regex::new(source).expect("a fixed pattern")
});

/// The start, the errors in the middle and the end, in about `max_bytes` bytes.
pub fn head_errors_tail(text: &str, max_bytes: usize) -> String {
    let count = text.lines().count();
    let width = (max_bytes / 4 / count.clamp(1, 4)).max(100);
    let mut last = lines_that_fit(text.lines().rev().take(LAST_LINES), width, max_bytes / 4);
    last.reverse();
    let before_last = count - last.len();
    let first =
        lines_that_fit(text.lines().take(FIRST_LINES.min(before_last)), width, max_bytes / 2);

    let mut short = first.concat();
    if first.len() < before_last {
        let (from, to) = (first.len() + 1, before_last);
        let middle = (1..).zip(text.lines()).take(to).skip(from - 1);
        let errors: Vec<_> = middle.filter(|(_, line)| ERROR.is_match(line)).collect();
        let _ = writeln!(short, "[… lines {from}-{to} left out …]");
        short += &error_lines(&errors, width, max_bytes / 4);
    }
    short + &last.concat()
}

/// The first and the last error lines: the first often give the cause, and the last the outcome.
fn error_lines(errors: &[(usize, &str)], width: usize, max_bytes: usize) -> String {
    if errors.is_empty() {
        return String::new();
    }
    let numbered = |(number, line): &(usize, &str)| format!("{number}: {}", bounded(line, width));
    let half = ERROR_LINES / 2;
    let mut shown =
        lines_that_fit(errors.iter().take(half).map(numbered), usize::MAX, max_bytes / 2);
    let later = errors[shown.len()..].iter().rev().take(half);
    shown.extend(lines_that_fit(later.map(numbered), usize::MAX, max_bytes / 2).into_iter().rev());
    let heading = format!("[{} of the {} that look like errors:]", shown.len(), errors.len());
    format!("{heading}\n{}[… the last lines:]\n", shown.concat())
}

/// The first hits of each file, and how many it has. `None` if `text` is no list of hits.
pub fn hits_by_file(text: &str, max_bytes: usize) -> Option<String> {
    let mut files: Vec<(&str, usize, Vec<&str>)> = Vec::new();
    let mut places = HashMap::new();
    let (mut hits, mut others, mut errors) = (0, Vec::new(), Vec::new());
    let mut other_count = 0;
    for line in text.lines() {
        let Some(path) = HIT.captures(line).and_then(|hit| hit.get(1).or(hit.get(2))) else {
            other_count += 1;
            let kept = if ERROR.is_match(line) { &mut errors } else { &mut others };
            kept.extend((kept.len() < OTHER_LINES).then_some(line));
            continue;
        };
        let place = *places.entry(path.as_str()).or_insert(files.len());
        if place == files.len() {
            files.push((path.as_str(), 0, Vec::new()));
        }
        let (_, count, first) = &mut files[place];
        first.extend((*count < HITS_PER_FILE).then_some(&line[path.end() + 1..]));
        (*count, hits) = (*count + 1, hits + 1);
    }
    if hits <= other_count {
        return None;
    }

    let entries = |shown: usize| {
        files.iter().map(move |(path, count, first)| {
            let lines =
                first.iter().take(shown).map(|hit| format!("\n {}", bounded(hit, HIT_BYTES)));
            format!("{} ({count}){}", bounded(path, HIT_BYTES), lines.collect::<String>())
        })
    };
    let max_bytes = max_bytes * 3 / 4;
    let fits =
        |shown: &usize| lines_that_fit(entries(*shown), usize::MAX, max_bytes).len() == files.len();
    let shown = (1..=HITS_PER_FILE).rev().find(fits).unwrap_or(0);
    let listed = lines_that_fit(entries(shown), usize::MAX, max_bytes);

    let mut short =
        format!("[{hits} hits in {} files, by file:]\n{}", files.len(), listed.concat());
    if listed.len() < files.len() {
        let _ = writeln!(short, "[… and {} more files …]", files.len() - listed.len());
    }
    if other_count > 0 {
        let kept = lines_that_fit(
            errors.into_iter().chain(others).take(OTHER_LINES),
            HIT_BYTES,
            max_bytes,
        );
        let _ = write!(short, "[{} of {other_count} other lines:]\n{}", kept.len(), kept.concat());
    }
    Some(short + &last_lines(text))
}

/// The commit messages, and a count for each file in place of its diff. `None` if there is no diff.
pub fn diff_by_file(text: &str, max_bytes: usize) -> Option<String> {
    let mut summary = String::new();
    let mut open: Option<(&str, usize, usize)> = None;
    let mut has_diff = false;
    let mut in_hunks = false;
    for line in text.lines().chain([""]) {
        let path = line
            .strip_prefix("diff --git ")
            .map(|names| names.rsplit_once(" b/").map_or(names, |(_, path)| path));
        let ends_diff = path.is_some() || line.is_empty() || line.starts_with("commit ");
        if let Some((path, added, removed)) = open.take_if(|_| ends_diff) {
            let _ = writeln!(summary, "{path}: +{added} -{removed} lines");
        }
        match (path, &mut open) {
            (Some(path), _) => (open, has_diff, in_hunks) = (Some((path, 0, 0)), true, false),
            (None, Some((_, added, removed))) => {
                in_hunks |= line.starts_with("@@");
                *added += usize::from(in_hunks && line.starts_with('+'));
                *removed += usize::from(in_hunks && line.starts_with('-'));
            }
            (None, None) => summary += &format!("{line}\n"),
        }
    }
    has_diff.then(|| {
        let summary = summary.trim_end();
        let fits = summary.len() <= max_bytes * 3 / 4;
        let summary = if fits {
            format!("{summary}\n")
        } else {
            head_errors_tail(summary, max_bytes * 3 / 4)
        };
        summary + &last_lines(text)
    })
}

fn last_lines(text: &str) -> String {
    let mut last = lines_that_fit(text.lines().rev().take(TRAILING_LINES), HIT_BYTES, usize::MAX);
    last.reverse();
    format!("[… the last lines:]\n{}", last.concat())
}

/// The lines that fit in `max_bytes`, each with its newline. The first line is always included.
fn lines_that_fit(
    lines: impl Iterator<Item = impl AsRef<str>>,
    width: usize,
    max_bytes: usize,
) -> Vec<String> {
    let mut used = 0;
    let fits = |line: &String| {
        let is_first = used == 0;
        used += line.len();
        is_first || used <= max_bytes
    };
    lines.map(|line| bounded(line.as_ref(), width) + "\n").take_while(fits).collect()
}

/// Both ends of a line that is wider than `width` bytes.
pub fn bounded(line: &str, width: usize) -> String {
    if line.len() <= width.saturating_add(30) {
        return line.to_owned();
    }
    let start = line.floor_char_boundary(width / 3 * 2);
    let end = line.ceil_char_boundary(line.len() - width / 3);
    format!("{}[… {} bytes …]{}", &line[..start], end - start, &line[end..])
}
