//! What varies in a command's output though nothing has changed.

use std::sync::{LazyLock, Once};

use regex_automata::meta::Regex;

static NOISE: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        // Durations, with a unit or a label.
        r"\b(\d+(\.\d+)? ?(([num]|(?u:µ))?s|(nano|micro|milli)?sec(ond)?s?|m|min(ute)?s?|h))+\b",
        r"\b(duration|elapsed|took|time)\w*[ [:punct:]]{1,4}\d[\d.:]*",
        // Times of day, and since 1970.
        r"\d\d?:\d\d:\d\d([.,]\d+)?|\d\d[_-]\d\d[_-]\d\d[_.]\d+Z",
        r"\b[12]\d{9}(\d{3}){0,3}(\.\d+)?\b",
        // Process ids, and counts of tries.
        r"\b(p?pid|process|thread|node|attempt|try|retry|seed)[ [:punct:]]{1,4}\d+|' \(\d+\)|\w\[\d+\]:|==\d+==",
        // Temporary names, and the files in which harnesses keep long output.
        r"(/tmp|/T)/[\w.-]+|\bte?mp[._-]?\w{6,}|\bpytest-\d+|(-output|/tool-results)/\w+\.txt",
        // Memory addresses, request ids and ports.
        r"\b0x[0-9a-f]{6,}|\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b",
        r"(localhost|127\.0\.0\.1):\d{5}",
    ];
    // Without Unicode's classes it is small and quick to compile.
    compile(&format!("(?i-u){}", kinds.join("|")))
});

/// A word with a digit, or with a capital after a small letter as in a random name.
static NUMBERS: LazyLock<Regex> = LazyLock::new(|| compile(r"(?-u) *\w*(\d|[a-z][A-Z])\w*"));

/// Compiles the patterns on another core, while the first request is under way.
pub fn prepare() {
    static ONCE: Once = Once::new();
    let compile_both = || [&NOISE, &NUMBERS].map(LazyLock::force);
    ONCE.call_once(|| _ = std::thread::Builder::new().spawn(compile_both));
}

pub fn without_noise(text: &str) -> String {
    replace_all(&NOISE, text, "~")
}

pub fn without_numbers(text: &str) -> String {
    replace_all(&NUMBERS, text, "#")
}

/// These patterns have no literal to search for, and finding that out is most of their compiling.
fn compile(pattern: &str) -> Regex {
    let config = Regex::config().auto_prefilter(false).onepass(false);
    Regex::builder().configure(config).build(pattern).expect("a pattern")
}

fn replace_all(pattern: &Regex, text: &str, mark: &str) -> String {
    let kept: Vec<_> = pattern.split(text).map(|span| &text[span]).collect();
    kept.join(mark)
}
