//! What a codon does around its agent: rig steps before it, checks and output copies after it.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::hank::config::List;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RigStep {
    /// Copies a file or a tree from the hank directory into the workspace.
    Copy {
        copy: CopyPaths,
        /// Whether the next step runs even if this one fails.
        #[serde(default)]
        allow_failure: bool,
    },
    /// Runs a shell command.
    Command {
        command: Command,
        /// Whether the next step runs even if this one fails.
        #[serde(default)]
        allow_failure: bool,
        /// The same as command.timeoutSeconds, which wins.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct CopyPaths {
    /// A path inside the hank directory.
    pub from: String,
    /// The full name of the copy in the workspace. Whatever is there is replaced.
    #[schemars(length(min = 1))]
    pub to: String,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// A command line for the system shell.
    #[schemars(length(min = 1))]
    pub run: String,
    /// The workspace ("project", the default), or in a rig the target of its latest copy.
    #[serde(default)]
    pub working_directory: WorkingDirectory,
    /// Seconds after which the command is ended and fails. The default is no limit.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WorkingDirectory {
    #[default]
    Project,
    LastCopied,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OutputGroup {
    /// Globs of the files to copy.
    #[schemars(length(min = 1))]
    pub copy: Vec<String>,
    /// Commands that must succeed first.
    #[serde(default)]
    pub before_copy: List<BeforeCopy>,
    /// Whether the globs may match nothing. Otherwise that is a failed check.
    #[serde(default)]
    pub optional: bool,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum BeforeCopy {
    /// Runs a shell command in the workspace.
    Command {
        command: Command,
        /// The same as command.timeoutSeconds, which wins.
        #[schemars(extend("exclusiveMinimum" = 0))]
        timeout_seconds: Option<f64>,
    },
}

/// One check of a codon's work. It has one of run, files and json.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Check {
    /// A shell command that must succeed in the workspace.
    #[schemars(length(min = 1))]
    pub run: Option<String>,
    /// Seconds after which the command is ended and has failed. The default is 600.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub timeout_seconds: Option<f64>,
    /// Globs that must each match a file in the workspace.
    #[schemars(length(min = 1))]
    pub files: Option<Vec<String>>,
    /// A file in the workspace that must hold JSON.
    #[schemars(length(min = 1))]
    pub json: Option<String>,
    /// A JSON Schema file in the hank directory, which that JSON must fit.
    pub schema: Option<String>,
}
