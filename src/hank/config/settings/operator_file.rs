//! One of the operator's two settings files, as it was read: the project's, or the user's own.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::SettingsFile;
use crate::hank::config::context::adapt_openwolf_keys;
use crate::hank::config::{At, Document, ReadFault, Report, Source, Stage, dotted};

/// Hawa Code's own variables, less their prefix, each with what there is instead.
const OF_HAWA_CODE: [(&str, &str); 6] = [
    ("AUTO_MODE_ACCEPTEDITS", "write autoMode.acceptEdits"),
    ("USER_AGENT", HEADERS),
    ("AUTH_DISABLED", HEADERS),
    ("X_API_KEY_DISABLED", HEADERS),
    ("LAZY_TOOL", "a codon's \"tools\" chooses what is offered"),
    ("FIX_SCHEMA", "arguments are always repaired where that loses nothing"),
];
const HEADERS: &str = "providers.<id>.headers sets or omits a header";

#[derive(Debug, Default)]
pub struct OperatorFile {
    /// Where it is looked for. `None` for a user with no home.
    pub path: Option<PathBuf>,
    /// False if there is no such file, or after an error that leaves nothing of it.
    pub is_read: bool,
    /// See [`OperatorFile::version_of`].
    pub version: Option<String>,
    pub keys: SettingsFile,
    document: Document,
}

impl OperatorFile {
    pub fn parse(path: &Path, read: &Result<Source, ReadFault>, report: &mut Report) -> Self {
        let (stage, errors_before) = (Stage::SettingsFile, report.error_count());
        let mut file =
            Self { path: Some(path.into()), version: Self::version_of(read), ..Self::default() };
        let lead = format!("Failed to load runtime config from {}", path.display());
        let document = match read {
            Ok(source) => Document::parse(source.clone(), stage, &lead, report),
            Err(ReadFault::Missing) => None,
            Err(fault) => {
                report
                    .error_in(stage, None, format!("{lead}: it {fault}"))
                    .help("fix or remove it");
                None
            }
        };
        let Some(mut document) = document else { return file };
        adapt_openwolf_keys(&mut document, report);
        document.rewrite(write_variables_as_text);
        file.keys = document.decode(stage, &dotted, report).unwrap_or_default();
        (file.document, file.is_read) = (document, true);
        file.check_variables(report);
        if report.error_count() > errors_before {
            file.head_its_errors(report);
        }
        file
    }

    /// The file's hash, or why it cannot be read. `None` while there is no file.
    pub fn version_of(read: &Result<Source, ReadFault>) -> Option<String> {
        match read {
            Ok(source) => Some(source.hash.clone()),
            Err(ReadFault::Missing) => None,
            Err(fault) => Some(fault.to_string()),
        }
    }

    pub fn root(&self) -> At<'_> {
        self.document.root()
    }

    pub(super) fn folder(&self) -> &Path {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/"))
    }

    pub(super) fn head_its_errors(&self, report: &mut Report) {
        if let Some(path) = &self.path {
            let heading = format!("Invalid runtime config file {}:", path.display());
            report.heading(Stage::SettingsFile, heading);
        }
    }

    fn check_variables(&self, report: &mut Report) {
        for (name, value) in &self.keys.env {
            let at = self.root().key("env").key(name);
            let mut refuse = |fault: &str, help: &str| {
                report.error(Stage::SettingsFile, &at, format!("env: {name:?} {fault}")).help(help);
            };
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                refuse("cannot be a variable", "a name has no =, and neither part has a NUL");
            } else if name.starts_with("HANKWEAVE_") {
                refuse(
                    "is read before this file",
                    "write a setting as its key, and any other variable without HANKWEAVE_",
                );
            } else if let Some(own) = name.strip_prefix("HAWA_CODE_") {
                let known = OF_HAWA_CODE.iter().find(|(known, _)| *known == own);
                let instead = known.map(|(_, instead)| format!(": {instead}")).unwrap_or_default();
                let message = format!("env.{name} is set, but Hankweave does not read it{instead}");
                report.warn_in(at.place(), message);
            }
        }
    }
}

/// Hawa Code's files give a switch as `true`.
fn write_variables_as_text(file: &mut Value) {
    let variables = file.get_mut("env").and_then(Value::as_object_mut);
    for value in variables.into_iter().flat_map(|all| all.values_mut()) {
        if value.is_boolean() || value.is_number() {
            *value = value.to_string().into();
        }
    }
}
