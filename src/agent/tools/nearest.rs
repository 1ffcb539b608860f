//! The part of a file that a failed `Edit` most likely meant.

use std::collections::HashMap;

use crate::support::text::start_of;

const LEAST_LIKENESS: f64 = 0.4;
const SHOWN_BYTES: usize = 2400;
// These three bound the work on a large file.
const COMPARED_LINES: usize = 40;
const COMPARED_BYTES: usize = 200;
const SEARCHED_LINES: usize = 50_000;

/// Its line numbers and its text, if anything is like `wanted`.
pub fn nearest_match(text: &str, wanted: &str) -> Option<String> {
    let wanted: Vec<_> = wanted.trim_matches('\n').lines().collect();
    let compared = &wanted[..wanted.len().min(COMPARED_LINES)];
    let lines = || text.lines().enumerate();
    let start = best_by_equal_lines(lines(), compared).or_else(|| {
        let (place, longest) = compared.iter().enumerate().max_by_key(|(_, it)| it.trim().len())?;
        let scored = lines().take(SEARCHED_LINES).map(|(at, line)| (likeness(line, longest), at));
        let (score, at) = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
        (score >= LEAST_LIKENESS).then(|| at.saturating_sub(place))
    })?;
    let found: Vec<_> = text.lines().skip(start).take(wanted.len()).collect();
    let place = match found.len() {
        1 => format!("line {}", start + 1),
        count => format!("lines {}-{}", start + 1, start + count),
    };
    Some(format!("{place}:\n{}", start_of(&found.join("\n"), SHOWN_BYTES)))
}

/// The start at which most text is equal, indentation aside. A lone `}` is not enough.
fn best_by_equal_lines<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    wanted: &[&str],
) -> Option<usize> {
    let mut places = HashMap::<_, Vec<_>>::new();
    for (place, line) in wanted.iter().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        places.entry(line.trim()).or_default().push(place);
    }
    let mut equal_bytes = HashMap::<_, usize>::new();
    let equal = lines.filter_map(|(at, line)| Some((at, places.get_key_value(line.trim())?)));
    for (at, (line, places)) in equal.take(SEARCHED_LINES) {
        for place in places {
            *equal_bytes.entry(at.saturating_sub(*place)).or_default() += line.len();
        }
    }
    let (start, bytes) =
        equal_bytes.into_iter().max_by_key(|&(start, bytes)| (bytes, usize::MAX - start))?;
    let all: usize = wanted.iter().map(|line| line.trim().len()).sum();
    (bytes * 4 >= all).then_some(start)
}

fn likeness(one: &str, other: &str) -> f64 {
    let [one, other] =
        [one.trim(), other.trim()].map(|line| &line[..line.floor_char_boundary(COMPARED_BYTES)]);
    strsim::sorensen_dice(one, other)
}
