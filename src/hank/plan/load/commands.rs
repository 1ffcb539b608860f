//! A codon's rig steps and output groups.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::Loader;
use super::outline::WrittenCodon;
use crate::hank::config::hank::{self, BeforeCopy, Command, WorkingDirectory};
use crate::hank::config::{At, Stage, seconds};
use crate::hank::plan::copy_source::{CopyFault, Tree};
use crate::hank::plan::{CopySource, OutputGroup, RigAction, RigStep, ShellCommand};
use crate::store::Layout;
use crate::support::digest::{Sha256, sha256_of};

/// Commands that wipe a root, a home or a disk, and not those that merely start like them.
static DANGEROUS: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"rm -(rf|fr) (/|~/?)\*?($|[ \t\n;&|])",
        "> ?/dev/sda",
        r"(?i-u:\bformat [a-z]:|del /s /q c:)",
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});

/// The default timeout of a `beforeCopy` command in a run with a time limit.
const BEFORE_COPY_SECONDS: f64 = 600.0;

impl Loader<'_> {
    /// Adds the contents of what is copied to `fingerprint`.
    pub(super) fn rig(
        &mut self,
        codon: &WrittenCodon<'_>,
        fingerprint: &mut Sha256,
    ) -> Vec<RigStep> {
        let mut steps = Vec::new();
        let mut last_copied = PathBuf::new();
        for (index, at, step) in
            codon.at.key("rigSetup").entries(&codon.spec.rig_setup, self.report)
        {
            let lead = format!("{}, rig setup item {}: ", codon.label, index + 1);
            let (action, &allow_failure) = match step {
                hank::RigStep::Copy { copy, allow_failure } => {
                    let from = self.copy_source(&copy.from, &at.key("copy").key("from"), &lead);
                    fingerprint.update(self.source_hashes.get(&from).map_or("", String::as_str));
                    last_copied = self.copy_target(&copy.to, &at.key("copy").key("to"), &lead);
                    (RigAction::Copy { from, to: last_copied.clone() }, allow_failure)
                }
                hank::RigStep::Command { command, allow_failure, timeout_seconds } => {
                    let mut shell = self.command(command, *timeout_seconds, &at, &lead);
                    if command.working_directory == WorkingDirectory::LastCopied {
                        shell.directory = last_copied.clone();
                    }
                    (RigAction::Command(shell), allow_failure)
                }
            };
            steps.push(RigStep { action, allow_failure });
        }
        if codon.in_loop() && steps.iter().any(|step| !step.allow_failure) {
            self.report.warn(format!(
                "{}: rigSetup in loop codon should use 'allowFailure: true', since each step runs \
                 again in every iteration",
                codon.label
            ));
        }
        steps
    }

    pub(super) fn outputs(&mut self, codon: &WrittenCodon<'_>) -> Vec<OutputGroup> {
        let mut groups = Vec::new();
        let written = codon.at.key("outputFiles").entries(&codon.spec.output_files, self.report);
        for (index, at, group) in written {
            let lead = format!("{}, output group {}: ", codon.label, index + 1);
            let mut before_copy = Vec::new();
            for (_, at, step) in at.key("beforeCopy").entries(&group.before_copy, self.report) {
                let BeforeCopy::Command { command, timeout_seconds } = step;
                if command.working_directory != WorkingDirectory::Project {
                    let at = at.key("command").key("workingDirectory");
                    let help = "remove the key, and use `cd` in the command";
                    self.refuse_key(&at, "beforeCopy commands can only run in 'project'", help);
                }
                // The run's time limit does not stop these commands, since outputs are delivered
                // after a budget stop too. So they get a timeout of their own.
                let bound = self.settings.max_seconds.map(|_| BEFORE_COPY_SECONDS);
                before_copy.push(self.command(command, timeout_seconds.or(bound), &at, &lead));
            }
            if !before_copy.is_empty() && self.settings.output_directory.is_none() {
                self.report.warn(format!(
                    "{lead}beforeCopy will not run, because no output directory is set (--output)"
                ));
            }
            let copy = self.globs(&group.copy, &at.key("copy"));
            groups.push(OutputGroup { before_copy, copy, optional: group.optional });
        }
        groups
    }

    fn command(
        &mut self,
        command: &Command,
        step_timeout: Option<f64>,
        step: &At<'_>,
        lead: &str,
    ) -> ShellCommand {
        let timeout = command.timeout_seconds.or(step_timeout);
        self.shell_command(&command.run, timeout, &step.key("command").key("run"), lead)
    }

    pub(super) fn shell_command(
        &mut self,
        run: &str,
        timeout_seconds: Option<f64>,
        at: &At<'_>,
        lead: &str,
    ) -> ShellCommand {
        if run.trim().is_empty() {
            let message = format!("{lead}Empty command");
            self.report.error(Stage::Rules, at, message).help("give a command, or remove the step");
        } else if run.contains('\0') {
            self.refuse_key(at, "contains an invalid character (NUL)", "remove that character");
        } else if DANGEROUS.is_match(run) {
            self.report.warn(format!("{lead}Potentially dangerous command detected: \"{run}\""));
        }
        ShellCommand {
            run: run.into(),
            directory: PathBuf::new(),
            timeout: timeout_seconds.map(seconds),
        }
    }

    fn copy_source(&mut self, written: &str, at: &At<'_>, lead: &str) -> PathBuf {
        let mut refuse = |message: String, help: &str| {
            self.report.error(Stage::Files, at, format!("{lead}{message}")).help(help);
            PathBuf::new()
        };
        let from = match self.dir.resolve(written) {
            Ok(from) => from,
            Err(bad) => return refuse(format!("copy.from {}", bad.message), bad.help),
        };
        let source_path = format!("source path \"{}\"", from.display());
        if from == self.dir.path {
            let help = "move what the agent needs into a subdirectory, and copy that";
            return refuse(format!("{source_path} is the hank directory itself"), help);
        }
        if self.source_hashes.contains_key(&from) {
            return from;
        }
        let listed = CopySource::list(&self.dir.path, &from);
        match listed.and_then(|source| Ok((content_hash(&from, &source)?, source))) {
            Ok((hash, source)) => {
                self.source_hashes.insert(from.clone(), hash);
                if let CopySource::Tree(tree) = source {
                    self.warn_of_exclusions(&from, &tree, lead);
                }
                from
            }
            Err(fault @ CopyFault::Missing) => {
                refuse(format!("{source_path} {fault}"), &self.dir.help_for_missing(&from))
            }
            Err(fault) => {
                let help = match fault {
                    CopyFault::Ignored => "give the hank directory a .gitignore that keeps it",
                    CopyFault::NestedGitignore(_) => "move its rules to the hank's own .gitignore",
                    CopyFault::Unreadable(..) => "check its permissions",
                    _ => "replace it with a regular file, or list it in the hank's .gitignore",
                };
                refuse(format!("copy.from \"{written}\" {fault}"), help)
            }
        }
    }

    fn warn_of_exclusions(&mut self, from: &Path, tree: &Tree, lead: &str) {
        if let Some(exclusions) = tree.exclusions() {
            let source = self.dir.relative(from);
            self.report.warn(format!("{lead}Copy source \"{source}\": {exclusions}"));
        }
    }

    fn copy_target(&mut self, written: &str, at: &At<'_>, lead: &str) -> PathBuf {
        match workspace_path(written) {
            Ok(to) => {
                if !self.copy_targets.insert(to.clone()) {
                    self.report.warn(format!(
                        "{lead}Copy target \"{written}\" already exists and will be overwritten"
                    ));
                }
                to
            }
            Err(reason) => {
                let message = format!("{lead}Invalid target path \"{written}\": {reason}");
                let help = "give the full name of the copy inside the workspace, such as \"app\"";
                self.report.error(Stage::Rules, at, message).help(help);
                PathBuf::new()
            }
        }
    }
}

/// A copy replaces whatever is at its target, so the target must be nothing of ours or the user's.
pub(super) fn workspace_path(written: &str) -> Result<PathBuf, &'static str> {
    let mut path = PathBuf::new();
    for component in Path::new(written).components() {
        match component {
            Component::RootDir | Component::Prefix(_) => return Err("it is absolute"),
            Component::ParentDir if !path.pop() => return Err("it leaves the workspace"),
            Component::Normal(name) => path.push(name),
            _ => {}
        }
    }
    // macOS folds case.
    let is_one_of = |name: &std::ffi::OsStr, reserved: [&str; 2]| {
        reserved.iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
    };
    match path.iter().next() {
        None => Err("it is the workspace itself"),
        Some(first) if is_one_of(first, [Layout::DATA_LINK, Layout::ARCHIVE]) => {
            Err("read_only_data_source and rigArchive belong to the runtime")
        }
        _ if path.iter().any(|name| is_one_of(name, [".git", ".hankweave"])) => {
            Err("it has a .git or .hankweave component")
        }
        _ if written.contains('\0') => Err("it contains an invalid character (NUL)"),
        _ => Ok(path),
    }
}

/// Reading every file also proves that the copy can.
fn content_hash(from: &Path, source: &CopySource) -> Result<String, CopyFault> {
    let mut hash = Sha256::default();
    let mut add_file = |name: &Path, path: PathBuf| {
        let read = || {
            let file = File::open(&path)?;
            Ok((file.metadata()?.permissions().mode() & 0o111 != 0, sha256_of(file)?.0))
        };
        let (executable, content) = read().map_err(|e| CopyFault::Unreadable(path.clone(), e))?;
        hash.update(format!("{}\0{executable}\0{content}\0", name.display()));
        Ok(())
    };
    match source {
        CopySource::File => add_file(Path::new(""), from.to_owned())?,
        CopySource::Tree(tree) => {
            tree.files.iter().try_for_each(|name| add_file(name, from.join(name)))?;
            tree.directories.iter().for_each(|dir| hash.update(format!("{}/\0", dir.display())));
        }
    }
    Ok(hash.hex())
}
