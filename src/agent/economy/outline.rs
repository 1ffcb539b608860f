//! The symbols of a source file with their line ranges. Patterns find them and indentation bounds
//! them, which is right for formatted code and needs no parser for each language.

use std::path::Path;
use std::sync::OnceLock;

use regex::Regex;

pub const MOST_SHOWN: usize = 30;
const SIGNATURE_CHARACTERS: usize = 100;
/// Deeper definitions are local ones.
const DEEPEST_INDENT: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Symbol {
    pub name: String,
    pub signature: String,
    /// Line numbers, counted from 1.
    pub first: usize,
    pub last: usize,
}

struct Language {
    extensions: &'static str,
    /// Matches a definition's line without its indent. The first group that matched is the name.
    pattern: &'static str,
    compiled: OnceLock<Regex>,
}

const fn language(extensions: &'static str, pattern: &'static str) -> Language {
    Language { extensions, pattern, compiled: OnceLock::new() }
}

static LANGUAGES: [Language; 7] = [
    language(
        "rs",
        r#"^(?:pub(?:\([a-z ]+\))? )?(?:(?:const|async|unsafe|extern "C") )*(?:fn|struct|enum|trait|union|macro_rules!) (\w+)|^(?:pub )?mod (\w+) \{|^impl(?:<[ -~]*?>)? ([\w:<>', &]*[\w>])"#,
    ),
    language("py pyi", r"^(?:async )?(?:def|class) (\w+)"),
    language("go", r"^func (?:\([ -(*-~]*\) )?(\w+)|^type (\w+)"),
    language(
        "js jsx mjs cjs ts tsx mts cts",
        r"^(?:export )?(?:default )?(?:abstract |async )?(?:function\*?|class|interface|enum) +([\w$]+)|^(?:export )?(?:const|let) ([\w$]+)(?::[ -<>-~]+)? = (?:async )?(?:function\b|\([ -(*-~]*\)(?::[ -<>-~]+)? =>|[\w$]+ =>)|^(?:(?:public|private|protected|static|async|get|set) )*([\w$]+)\([ -(*-~]*\)(?::[ -z|]+)? \{$",
    ),
    language(
        "java",
        r"^(?:[a-z]+ )*(?:class|interface|enum|record) (\w+)|^(?:public|private|protected|static) (?:[\w<>\[\],.? ]+ )?(\w+)\(",
    ),
    language("rb", r"^(?:def|class|module) ([\w.:?!=]+)"),
    language("php", r"^(?:[a-z]+ )*(?:function &?|class |interface |trait |enum )(\w+)"),
];

/// In the order of the file. Empty for a language that we do not know.
pub fn symbols(path: &Path, text: &str) -> Vec<Symbol> {
    let is_its = |language: &&Language| {
        language.extensions.split(' ').any(|known| path.extension().is_some_and(|it| it == known))
    };
    let Some(language) = LANGUAGES.iter().find(is_its) else { return Vec::new() };
    let pattern = (language.compiled).get_or_init(|| {
        Regex::new(&format!("(?-u){}", language.pattern)).expect("a fixed pattern")
    });

    let mut found: Vec<Symbol> = Vec::new();
    // The symbols that enclose the line: each one's indent, and its place in `found`.
    let mut open: Vec<(usize, usize)> = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let code = line.trim();
        if code.is_empty() {
            continue;
        }
        let indent = line.len() - line.trim_start().len();
        let goes_on = code.starts_with(['}', ')', ']', '{']) || ["end", "where"].contains(&code);
        open.retain(|&(depth, _)| indent > depth || (indent == depth && goes_on));
        let name = pattern.captures(code).filter(|_| indent <= DEEPEST_INDENT);
        let name = name.and_then(|groups| groups.iter().skip(1).flatten().next());
        if let Some(name) = name.filter(|name| !is_keyword(name.as_str())) {
            let signature = code.trim_end_matches(['{', ':', ' ']).chars();
            open.push((indent, found.len()));
            found.push(Symbol {
                name: name.as_str().chars().take(SIGNATURE_CHARACTERS).collect(),
                signature: signature.take(SIGNATURE_CHARACTERS).collect(),
                first: number,
                last: number,
            });
        }
        open.iter().for_each(|&(_, place)| found[place].last = number);
    }
    found
}

/// The `count` symbols with the most lines, in file order.
pub fn largest(mut symbols: Vec<Symbol>, count: usize) -> Vec<Symbol> {
    symbols.sort_by_key(|symbol| std::cmp::Reverse(symbol.last - symbol.first));
    symbols.truncate(count);
    symbols.sort_by_key(|symbol| symbol.first);
    symbols
}

/// `if (…) {` has the shape of a method.
fn is_keyword(name: &str) -> bool {
    ["if", "for", "while", "switch", "catch", "function"].contains(&name)
}

impl Symbol {
    pub fn by_name(&self) -> String {
        format!("{} {}-{}", self.name, self.first, self.last)
    }

    pub fn by_signature(&self) -> String {
        format!("{}-{} {}", self.first, self.last, self.signature)
    }
}
