//! The globs of rules and of commands, in which `*` stays within a name.

use std::path::Path;

use globset::{ErrorKind, GlobBuilder};
use regex::bytes::{Regex, RegexBuilder};

#[derive(Debug, Clone)]
pub struct Glob(Regex);

pub enum BadGlob {
    Malformed,
    TooIntricate,
}

impl Glob {
    pub fn new(text: &str) -> Result<Self, BadGlob> {
        let glob = GlobBuilder::new(text).literal_separator(true).build();
        let glob = glob.map_err(|error| match error.kind() {
            ErrorKind::TooManyNestedAlternates => BadGlob::TooIntricate,
            _ => BadGlob::Malformed,
        })?;
        // globset's own matcher panics if this fails.
        let regex = RegexBuilder::new(glob.regex()).dot_matches_new_line(true).build();
        regex.map(Self).map_err(|_| BadGlob::TooIntricate)
    }

    pub fn is_match(&self, path: &Path) -> bool {
        self.0.is_match(path.as_os_str().as_encoded_bytes())
    }
}
