//! Tells the lines of a text that differ only in their numbers from those that say something new.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};

use super::shorten::bounded;

/// A longer line is judged by its words.
const WIDEST_LINE: usize = 400;
const MOST_UNUSUAL: usize = 10;
/// Where more than one piece in this many is one of a kind, none of them stands out.
const PIECES_PER_UNUSUAL: usize = 20;
/// [`folded`] keeps these, whatever they are like.
pub const FIRST_LINES: usize = 30;
const LAST_LINES: usize = 5;
/// Source code repeats a few lines everywhere.
const SHORTEST_FOLD: usize = 10;

/// Equal for texts that differ only in their numbers.
fn pattern(text: &str) -> u64 {
    let mut hash = DefaultHasher::new();
    let words = text.split(|it: char| it.is_ascii_digit()).filter(|word| !word.is_empty());
    for word in words {
        hash.write(word.as_bytes());
        hash.write_u8(0xff);
    }
    hash.finish()
}

/// The lines of a repetitive `text` that are like no other and that `shown` lacks, under a heading.
pub fn unusual_lines(text: &str, shown: &str) -> String {
    let pieces = || {
        (1..).zip(text.lines()).flat_map(|(number, line)| {
            let ends_piece =
                move |it: char| line.len() > WIDEST_LINE && matches!(it, ',' | ';' | ' ');
            line.split_inclusive(ends_piece).map(move |piece| (number, piece))
        })
    };
    let mut counts = HashMap::<_, usize>::new();
    pieces().for_each(|(_, piece)| *counts.entry(pattern(piece)).or_default() += 1);
    let unusual = counts.values().filter(|count| **count == 1).count();
    if unusual * PIECES_PER_UNUSUAL > counts.values().sum() {
        return String::new();
    }
    let missing = pieces().filter(|(_, it)| counts[&pattern(it)] == 1 && !shown.contains(it));
    let listed = missing
        .take(MOST_UNUSUAL)
        .map(|(number, piece)| format!("{number}: {}\n", bounded(piece, WIDEST_LINE / 2)));
    let listed: String = listed.collect();
    if listed.is_empty() { listed } else { format!("[Unlike the other lines:]\n{listed}") }
}

/// `text` without its long runs of lines that are like earlier ones, unless that keeps over a third.
pub fn folded(text: &str) -> Option<String> {
    let (lines, mut seen) = (Vec::from_iter(text.split_inclusive('\n')), HashSet::new());
    let middle = FIRST_LINES..lines.len().saturating_sub(LAST_LINES);
    let is_repeat =
        |(at, line): (usize, &&str)| !seen.insert(pattern(line)) && middle.contains(&at);
    let repeats: Vec<_> = lines.iter().enumerate().map(is_repeat).collect();
    let (mut short, mut start) = (String::new(), 0);
    for run in repeats.chunk_by(|one, next| one == next) {
        let end = start + run.len();
        if run[0] && run.len() >= SHORTEST_FOLD {
            let _ = writeln!(short, "[… lines {}-{end} left out …]", start + 1);
        } else {
            short.extend(lines[start..end].iter().copied());
        }
        start = end;
    }
    (short.len() * 3 <= text.len()).then_some(short)
}

#[test]
fn only_what_repeats_is_left_out() {
    let row =
        |number| if number == 70 { "70,lost\n".into() } else { format!("{number},{number}.5\n") };
    let rows: String = (1..=900).map(row).collect();
    let short = folded(&rows).unwrap();
    assert!(short.contains("30,30.5\n[… lines 31-69 left out …]\n70,lost\n[… lines 71-895 left"));
    assert_eq!(unusual_lines(&rows, ""), "[Unlike the other lines:]\n70: 70,lost\n");
    assert_eq!(unusual_lines(&rows, &short), "");

    let source = include_str!("shorten.rs");
    assert_eq!((folded(source), unusual_lines(source, "")), (None, String::new()));
}
