//! Notes for a `Read` of a whole file: that it repeats an earlier read, or an outline if the file
//! is large.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{NOTE_START, outline};
use crate::support::{secrets, tokens};

const OUTLINED_FROM_TOKENS: usize = 500;
const SIGNATURES_FROM_TOKENS: usize = 2000;
const SIGNATURE_TOKENS: usize = 400;
const NAMED_SYMBOLS: usize = 5;

pub const WITHHELD: &str = "This file is unchanged since you read it above, so its text is not \
    repeated. Read it again to get it anyway.";
pub const REPEATED: &str = "This file is unchanged since you read it above.";

/// The whole-file reads that are still in the model's context.
#[derive(Default)]
pub struct Reads {
    /// Each file's last result, with any notes of ours.
    results: HashMap<PathBuf, String>,
}

impl Reads {
    /// Whether the last result for `path` contained exactly `text`. A result that was replaced by a
    /// note did not, so reading the file once more returns the text.
    pub fn repeats(&self, path: &Path, text: &str) -> bool {
        let rest = self.results.get(path).and_then(|earlier| earlier.strip_prefix(text));
        text.len() > WITHHELD.len()
            && rest.is_some_and(|rest| rest.is_empty() || rest.trim_start().starts_with(NOTE_START))
    }

    pub fn answered(&mut self, path: &Path, result: &str) {
        self.results.insert(path.to_owned(), result.to_owned());
    }
}

pub fn outline_note(path: &Path, source: &str) -> Option<String> {
    let tokens = tokens::of_code(source.len());
    if tokens < OUTLINED_FROM_TOKENS {
        return None;
    }
    // Before signatures are cut.
    let source = secrets::mask(source);
    let symbols = outline::largest(outline::symbols(path, &source), outline::MOST_SHOWN);
    let listed = if tokens <= SIGNATURES_FROM_TOKENS {
        let named = outline::largest(symbols, NAMED_SYMBOLS);
        named.iter().map(|symbol| format!("\n{}", symbol.by_name())).collect()
    } else {
        let list = |count| -> String {
            let chosen = outline::largest(symbols.clone(), count);
            chosen.iter().map(|symbol| format!("\n{}", symbol.by_signature())).collect()
        };
        let fits = |list: &String| tokens::of_code(list.len()) <= SIGNATURE_TOKENS;
        (1..=symbols.len()).rev().map(list).find(fits)?
    };
    (!listed.is_empty())
        .then(|| format!("Outline of its largest parts, to read by offset and limit:{listed}"))
}
