//! What decides that work is done or needed: `verify`, `when` and `unless`, and the end of a loop.

use std::path::PathBuf;
use std::sync::Arc;

use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

use super::Loader;
use super::codon::leaves_workspace;
use super::outline::{WrittenCodon, WrittenLoop};
use crate::hank::config::hank::{self, TerminateOn};
use crate::hank::config::{At, Document, List, Source, Stage};
use crate::hank::plan::{Check, Conditions, Globs, OutputGroup, Termination};
use crate::hank::schema::Validator;

/// Unlike a rig, a check runs code that the agent wrote, which may never end.
const DEFAULT_TIMEOUT_SECONDS: f64 = 600.0;

const INSIDE: &str = "give a relative path inside the workspace, with no '..'";

impl Loader<'_> {
    /// Adds the text of each schema to `fingerprint`.
    pub(super) fn checks(
        &mut self,
        codon: &WrittenCodon<'_>,
        outputs: &[OutputGroup],
        fingerprint: &mut String,
    ) -> Vec<Check> {
        let WrittenCodon { spec, at, label, .. } = codon;
        let list = at.key("verify");
        if spec.max_repairs.is_some()
            && list.value().is_none()
            && outputs.iter().all(|group| group.optional)
        {
            self.report.warn(format!(
                "{label}: maxRepairs has no effect without verify or a required output"
            ));
        }
        self.list_of_checks(&spec.verify, &list, &format!("{label}, check"), fingerprint)
    }

    /// Of the step at `at`.
    pub(super) fn conditions(
        &mut self,
        when: &List<hank::Check>,
        unless: &List<hank::Check>,
        at: &At<'_>,
        label: &str,
    ) -> Conditions {
        let mut text = String::new();
        let [when, unless] = [("when", when), ("unless", unless)].map(|(key, checks)| {
            let list = at.key(key);
            text.extend(list.value().map(|written| format!("{key}{written}")));
            self.list_of_checks(checks, &list, &format!("{label}, {key}"), &mut text)
        });
        let conditions = Conditions { when, unless };
        if !conditions.is_empty() {
            self.condition_texts.insert(at.pointer().into(), text);
        }
        conditions
    }

    fn list_of_checks(
        &mut self,
        checks: &List<hank::Check>,
        list: &At<'_>,
        label: &str,
        fingerprint: &mut String,
    ) -> Vec<Check> {
        let entries = list.entries(checks, self.report).into_iter();
        let check = |(index, at, check): (usize, _, _)| {
            self.check(check, &at, &format!("{label} {}: ", index + 1), fingerprint)
        };
        entries.filter_map(check).collect()
    }

    pub(super) fn termination(&mut self, repeated: &WrittenLoop<'_>) -> Termination {
        match &repeated.spec.terminate_on {
            TerminateOn::IterationLimit { limit } => Termination::Iterations(*limit),
            TerminateOn::ContextExceeded => Termination::ContextExceeded,
            TerminateOn::CommandSucceeds { run, limit, timeout_seconds } => {
                let at = repeated.at.key("terminateOn").key("run");
                let timeout = timeout_seconds.or(Some(DEFAULT_TIMEOUT_SECONDS));
                let lead = format!("{}, terminateOn: ", repeated.label);
                let command = self.shell_command(run, timeout, &at, &lead);
                Termination::CommandSucceeds { command, limit: *limit }
            }
        }
    }

    fn check(
        &mut self,
        check: &hank::Check,
        at: &At<'_>,
        lead: &str,
        fingerprint: &mut String,
    ) -> Option<Check> {
        let has = |key| at.key(key).value().is_some();
        for (key, owner) in [("timeoutSeconds", "run"), ("schema", "json")] {
            if has(key) && !has(owner) {
                let message = format!("{key} can only be used with \"{owner}\"");
                self.refuse_key(&at.key(key), &message, "remove it");
            }
        }
        if ["run", "files", "json"].into_iter().filter(|key| has(key)).count() != 1 {
            let message = "A check needs exactly one of \"run\", \"files\" and \"json\"";
            self.refuse_key(at, message, "give each its own entry, as in {\"run\": \"npm test\"}");
            return None;
        }
        if let Some(run) = &check.run {
            let timeout = check.timeout_seconds.or(Some(DEFAULT_TIMEOUT_SECONDS));
            return Some(Check::Run(self.shell_command(run, timeout, &at.key("run"), lead)));
        }
        if let Some(patterns) = &check.files {
            let required = patterns.iter().enumerate();
            let required = required.map(|(n, glob)| self.required(glob, &at.key("files").index(n)));
            return Some(Check::Files(required.flatten().collect()));
        }
        let path = check.json.as_ref()?;
        if leaves_workspace(path) || path.contains('\0') {
            self.refuse_key(&at.key("json"), "is not a path inside the workspace", INSIDE);
        }
        let schema = match &check.schema {
            Some(written) => self.schema(written, &at.key("schema"), lead, fingerprint)?,
            None => Validator::new(&Value::Bool(true)).ok()?,
        };
        Some(Check::Json { path: PathBuf::from(path), schema: Arc::new(schema) })
    }

    /// A glob that no file could match is refused, since its check would spend every repair.
    fn required(&mut self, pattern: &str, at: &At<'_>) -> Option<Globs> {
        let (message, help) = match Globs::new(&[pattern.to_owned()]) {
            _ if pattern.is_empty() || leaves_workspace(pattern) => {
                ("matches nothing inside the workspace".into(), INSIDE)
            }
            _ if pattern.starts_with('!') && !pattern.starts_with("!(") => (
                "is an exclusion, but each glob of a check must match a file".into(),
                "to require that a file is absent, use {\"run\": \"test ! -e FILE\"}",
            ),
            Ok(globs) => return Some(globs),
            Err(error) => (
                error.to_string(),
                "simplify it, or put a backslash before a character that is plain text",
            ),
        };
        self.refuse_key(at, &message, help);
        None
    }

    fn schema(
        &mut self,
        written: &str,
        at: &At<'_>,
        lead: &str,
        fingerprint: &mut String,
    ) -> Option<Validator> {
        let mut refuse = |message: String, help: &str| {
            self.report.error(Stage::Files, at, format!("{lead}schema {message}")).help(help);
            None
        };
        let path = match self.dir.resolve(written) {
            Ok(path) => path,
            Err(bad) => return refuse(bad.message, bad.help),
        };
        let source = match Source::read(&path) {
            Ok(source) => source,
            Err(fault) => {
                return refuse(format!("\"{written}\" {fault}"), &self.dir.help(&path, &fault));
            }
        };
        fingerprint.push_str(&source.text);
        let lead = format!("{lead}schema \"{written}\"");
        let unparsed = format!("{lead} is not valid JSON");
        let document = Document::parse(source, Stage::Files, &unparsed, self.report)?;
        let root = document.root();
        let error = match Validator::new(root.value()?) {
            Ok(validator) => return Some(validator),
            Err(error) => error,
        };
        if let ValidationErrorKind::Referencing(_) = error.kind() {
            let message = format!("{lead} refers to something that is not in the file: {error}");
            let help = "nothing is fetched; put what it needs under \"$defs\" in the same file";
            self.report.error(Stage::Files, at, message).help(help);
        } else {
            let pointer = error.instance_path().to_string();
            let place = document.at(pointer).place().or_else(|| at.place());
            let message = format!("{lead} is not a valid JSON Schema: {error}");
            self.report.error_in(Stage::Files, place, message).help("correct the schema");
        }
        None
    }
}
