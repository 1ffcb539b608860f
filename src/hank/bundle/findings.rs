//! The errors and warnings that `pack` reports about a hank.

use std::collections::BTreeMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// Such as `build.rigSetup[0].copy.from`.
    pub location: String,
    pub detail: String,
}

/// By severity and category, in the order in which they are shown.
#[derive(Debug, Default)]
pub struct Findings(pub BTreeMap<(Severity, &'static str), Vec<Finding>>);

impl Findings {
    pub fn count(&self, severity: Severity) -> usize {
        self.0.iter().filter(|((of, _), _)| *of == severity).map(|(_, found)| found.len()).sum()
    }

    pub(super) fn error(&mut self, category: &'static str, location: &str, detail: impl ToString) {
        self.add(Severity::Error, category, location, detail.to_string());
    }

    pub(super) fn warn(&mut self, category: &'static str, location: &str, detail: impl ToString) {
        self.add(Severity::Warning, category, location, detail.to_string());
    }

    fn add(&mut self, severity: Severity, category: &'static str, location: &str, detail: String) {
        let finding = Finding { location: location.into(), detail };
        self.0.entry((severity, category)).or_default().push(finding);
    }
}
