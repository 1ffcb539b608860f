//! The operator's rules, which follow `hankweave.json` while a run goes on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::Rules;
use crate::hank::config::{Layers, ReadFault, Report, SettingsFile, Source, Stage};

#[derive(Debug, Default)]
pub struct LiveRules {
    file: Option<PathBuf>,
    home: Option<PathBuf>,
    /// From the environment, which does not change.
    variables: Rules,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The hash of the file as it was last read, or why it could not be. `None` while there is none.
    seen: Option<String>,
    rules: Arc<Rules>,
}

impl LiveRules {
    pub fn read(layers: &Layers<'_>, is_judged: bool, report: &mut Report) -> Self {
        let ([_, variables, written], root) = layers.operator();
        let (file, home, at) = (layers.file_path(), layers.home(), root.key("permissions"));
        let mut read = |layer: &SettingsFile| {
            Rules::read(
                &layer.guardrails.permissions,
                &at,
                home.as_deref(),
                Stage::Settings,
                report,
            )
        };
        let mut variables = read(variables);
        variables.is_judged = is_judged;
        let state =
            State { seen: layers.hash.clone(), rules: Arc::new(variables.over(&read(written))) };
        Self { file: Some(file), home, variables, state: Mutex::new(state) }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.state().rules.clone()
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Reloads the rules if the file has changed, and returns the notice for the operator.
    pub fn refresh(&self) -> Option<String> {
        let (file, mut state) = (self.file.as_ref()?, self.state());
        let read = Source::read(file);
        let seen = match &read {
            Ok(source) => Some(source.hash.clone()),
            Err(ReadFault::Missing) => None,
            Err(fault) => Some(fault.to_string()),
        };
        if seen == state.seen {
            return None;
        }
        state.seen = seen;
        let mut report = Report::default();
        let rules = SettingsFile::parse(file, &read, &mut report).map(|(written, document)| {
            let at = document.root().key("permissions");
            Rules::read(
                &written.guardrails.permissions,
                &at,
                self.home.as_deref(),
                Stage::Settings,
                &mut report,
            )
        });
        // A missing file keeps the old rules, since an editor may remove it for a moment while
        // saving.
        let fault = match (report.finish(), rules) {
            (Ok(warnings), Some(rules)) => {
                state.rules = Arc::new(self.variables.over(&rules));
                let notice = "Reloaded the permission rules from hankweave.json".to_owned();
                return Some([notice].into_iter().chain(warnings).collect::<Vec<_>>().join(". "));
            }
            (Ok(_), None) => "it is gone".into(),
            (Err(problems), _) => problems.in_one_line(),
        };
        Some(format!(
            "Keeping the earlier permission rules, because hankweave.json is not valid: {fault}"
        ))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}
