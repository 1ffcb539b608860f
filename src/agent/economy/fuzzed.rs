//! Fuzz targets for telling what a command prints, and for shortening it.

use std::path::Path;

use super::family::Family;
use super::outline::symbols;
use super::repeats::{FIRST_LINES, folded, unusual_lines};
use super::shorten::{diff_by_file, head_errors_tail, hits_by_file};
use crate::support::fuzz::fuzz_target;
use crate::support::shell::Script;

fuzz_target!(fuzz_families, |line: &str| {
    assert!(Family::of(line) == Family::Unknown || Script::parse(line).doubt.is_none());
});

fuzz_target!(fuzz_shortening, rounds = 150, |text: &str| {
    const MAX_BYTES: usize = 1000;
    let plain = head_errors_tail(text, MAX_BYTES);
    assert!(plain.len() <= 2 * MAX_BYTES);
    if let Some(last) = text.lines().next_back().filter(|line| line.len() <= 100) {
        let forms = [Some(plain), hits_by_file(text, MAX_BYTES), diff_by_file(text, MAX_BYTES)];
        assert!(forms.iter().flatten().all(|short| short.ends_with(&format!("{last}\n"))));
    }
    let start: String = text.split_inclusive('\n').take(FIRST_LINES).collect();
    assert!(folded(text).is_none_or(|short| short.starts_with(&start)));
    // A heading, and at most ten lines.
    assert!(unusual_lines(text, "").lines().count() <= 11);
    assert_eq!(unusual_lines(text, text), "");
});

fuzz_target!(fuzz_outlines, rounds = 150, |text: &str| {
    let lines = text.lines().count();
    for file in ["a.rs", "a.py", "a.go", "a.ts", "a.java", "a.rb", "a.php"] {
        let found = symbols(Path::new(file), text);
        assert!(found.iter().all(|it| (1..=it.last).contains(&it.first) && it.last <= lines));
        assert!(found.is_sorted_by(|one, next| one.first < next.first));
    }
});
