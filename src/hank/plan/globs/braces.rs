//! Brace expansion: `{a,b}`, `{1..3}` and `{a..c}`.

const MAX_EXPANSIONS: usize = 1000;
const TOO_MANY: &str = "its braces expand to more than 1000 patterns";

pub fn expand(pattern: &str) -> Result<Vec<String>, &'static str> {
    let mut done = Vec::new();
    let mut pending = vec![pattern.to_owned()];
    while let Some(pattern) = pending.pop() {
        match first_group(&pattern) {
            Some((before, choices, after)) => {
                pending.extend(choices.iter().map(|choice| format!("{before}{choice}{after}")));
            }
            None => done.push(pattern),
        }
        if done.len() + pending.len() > MAX_EXPANSIONS {
            return Err(TOO_MANY);
        }
    }
    Ok(done)
}

/// Braces that hold neither a comma nor a range are plain text.
fn first_group(pattern: &str) -> Option<(&str, Vec<String>, &str)> {
    // For each open brace, its offset and those of its commas.
    let mut open: Vec<Vec<usize>> = Vec::new();
    let mut bytes = pattern.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (byte, open.last_mut()) {
            (b'\\', _) => _ = bytes.next(),
            (b'{', _) => open.push(vec![at]),
            (b',', Some(marks)) => marks.push(at),
            (b'}', Some(marks)) => {
                marks.push(at);
                let parts: Vec<_> = marks.windows(2).map(|m| &pattern[m[0] + 1..m[1]]).collect();
                let choices = match parts[..] {
                    [only] => range(only),
                    _ => Some(parts.into_iter().map(str::to_owned).collect()),
                };
                if let Some(choices) = choices {
                    return Some((&pattern[..marks[0]], choices, &pattern[at + 1..]));
                }
                open.pop();
            }
            _ => {}
        }
    }
    None
}

fn range(text: &str) -> Option<Vec<String>> {
    let (from, rest) = text.split_once("..")?;
    let (to, step) = match rest.split_once("..") {
        Some((to, step)) => (to, step.parse::<usize>().ok()?.max(1)),
        None => (rest, 1),
    };
    if let (Ok(a), Ok(b)) = (from.parse::<i64>(), to.parse::<i64>()) {
        let padded = [from, to].iter().any(|end| end.len() > 1 && end.starts_with('0'));
        let width = if padded { from.len().max(to.len()) } else { 0 };
        let numbers = (a.min(b)..=a.max(b)).step_by(step).take(MAX_EXPANSIONS + 1);
        return Some(numbers.map(|number| format!("{number:0width$}")).collect());
    }
    let letter = |end: &str| end.parse::<char>().ok().filter(char::is_ascii_alphabetic);
    let (a, b) = (letter(from)?, letter(to)?);
    Some((a.min(b)..=a.max(b)).step_by(step).map(String::from).collect())
}
