//! The rules of one of the operator's files, which follow that file while a run goes on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::Rules;
use crate::hank::config::{Layers, OperatorFile, Report, Source, Stage};

#[derive(Debug, Default)]
pub struct LiveRules {
    file: Option<PathBuf>,
    home: Option<PathBuf>,
    /// From the environment, which does not change.
    variables: Rules,
    is_users: bool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Of the file as it was last read.
    version: Option<String>,
    /// The `permissions` key that gave the rules. `None` while the file is faulty.
    written: Option<Value>,
    rules: Arc<Rules>,
}

impl LiveRules {
    /// The project's rules with the variables', and the user's. `are_judged` is in that order.
    pub fn read(layers: &Layers<'_>, are_judged: [bool; 2], report: &mut Report) -> [Self; 2] {
        let (home, at) = (layers.home(), layers.project.root().key("permissions"));
        let keys = &layers.variables.guardrails.permissions;
        let variables = Rules::read(keys, &at, home.as_deref(), Stage::Settings, report);
        [0, 1].map(|index| {
            let file = layers.files()[index];
            let mut live = Self {
                file: file.path.clone(),
                home: home.clone(),
                variables: variables.clone(),
                is_users: index == 1,
                state: Mutex::default(),
            };
            live.variables.is_judged = are_judged[index];
            live.state = Mutex::new(live.state_of(file, report));
            live
        })
    }

    fn state_of(&self, file: &OperatorFile, report: &mut Report) -> State {
        let (keys, at) = (&file.keys.guardrails.permissions, file.root().key("permissions"));
        let own = Rules::read(keys, &at, self.home.as_deref(), Stage::Settings, report);
        let rules = match self.is_users {
            true => own.lifted_by(&self.variables),
            false => self.variables.over(&own),
        };
        let written = Some(at.value().cloned().unwrap_or_default());
        State { version: file.version.clone(), written, rules: Arc::new(rules) }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.state.lock().rules.clone()
    }

    pub(super) fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Reloads the rules if they have changed, and returns the notice for the operator.
    pub(super) fn refresh(&self) -> Option<String> {
        let (path, mut state) = (self.file.as_ref()?, self.state.lock());
        let read = Source::read(path);
        if OperatorFile::version_of(&read) == state.version {
            return None;
        }
        let mut report = Report::default();
        let file = OperatorFile::parse(path, &read, &mut report);
        let new = self.state_of(&file, &mut report);
        let name = if self.is_users { path.to_string_lossy() } else { "hankweave.json".into() };
        // A missing file keeps the old rules, since an editor may remove it for a moment while
        // saving.
        let fault = match report.finish() {
            Ok(warnings) if file.is_read => {
                let is_news = std::mem::replace(&mut *state, new).written != state.written;
                let notice = format!("Reloaded the permission rules from {name}");
                return is_news.then(|| [vec![notice], warnings].concat().join(". "));
            }
            Ok(_) => "it is gone".into(),
            Err(problems) => problems.in_one_line(),
        };
        (state.version, state.written) = (file.version, None);
        Some(format!("Keeping the earlier permission rules, because {name} is not valid: {fault}"))
    }
}
