//! A run whose workspace is a clone of the data: what is refused, the clone, and the jobs that
//! commit and make the branch.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use super::job_runner::JobRunner;
use super::{Goal, RunSpec};
use crate::engine::CommitJob;
use crate::hank::config::Machine;
use crate::hank::config::hank::Workspace;
use crate::hank::plan::Loaded;
use crate::protocol::{Branch, CodonState};
use crate::store::{Dialog, ExecutionRequest, Layout, RepositoryState, resolve};
use crate::support::printable::{one_line, plain};
use crate::support::secrets;
use crate::support::text::single_spaced;
use crate::workspace::repository::{Source, WorkingClone, check_branch_name};

const MOST_NAMED: usize = 8;
/// A larger file of a hank is no prompt or script.
const LARGEST_TEXT: u64 = 1 << 20;

impl RunSpec {
    /// Whether this start clones the data, or goes on in a clone.
    pub(super) fn clones_data(&self, loaded: &Loaded) -> bool {
        self.goal == Goal::Run
            && (self.branch.is_some() || loaded.workspace == Some(Workspace::Repository))
    }
}

fn read_source(request: &ExecutionRequest, machine: Machine<'_>) -> Result<Source> {
    Source::read(request.data.path(), machine.env, &request.written_by_run())
}

pub(super) fn state(
    request: &ExecutionRequest,
    machine: Machine<'_>,
    loaded: &Loaded,
) -> Result<RepositoryState> {
    ensure!(
        request.data.text().is_none(),
        "A branch needs a git repository as the data, not text."
    );
    let source = read_source(request, machine)?;
    // A change to one of these is an edit of the hank.
    let hank_files: Vec<_> = request.hank_files.iter().map(|file| resolve(file)).collect();
    Ok(RepositoryState {
        head: source.head(),
        uncommitted: source.digest_of_changes(&hank_files),
        is_in_workspace: request.flags.copy || names_the_data(loaded),
    })
}

/// A second checkout inside the clone would be copied at each start with all that it ignores, and
/// test runners would find every test twice. So only a hank that asks for it gets it.
fn names_the_data(loaded: &Loaded) -> bool {
    let files = loaded.own_files.iter().flat_map(WalkDir::new).flatten();
    let is_text = |path: &Path| {
        path.metadata().is_ok_and(|found| found.is_file() && found.len() <= LARGEST_TEXT)
    };
    let mut texts = files.filter(|it| is_text(it.path())).flat_map(|it| fs::read(it.path()));
    texts.any(|text| {
        let has = |word: &str| memchr::memmem::find(&text, word.as_bytes()).is_some();
        has(Layout::DATA_LINK) || has("DATA_DIR%>")
    })
}

/// Refuses a run that could not end in its branch.
pub(super) fn check(spec: &RunSpec, machine: Machine<'_>, loaded: &Loaded) -> Result<()> {
    ensure!(
        !spec.opening.writable_data,
        "--writable-data cannot be used with a branch: the run works in a clone, and leaves your checkout alone."
    );
    spec.branch.as_deref().map(check_branch_name).transpose()?;
    let request = spec.execution_request(machine, Some(loaded))?;
    let resumed = match &spec.execution {
        _ if spec.opening.start_new => None,
        None => request.managed_to_resume(),
        named => named.clone(),
    };
    let clone = resumed.map_or(Ok(None), |at| WorkingClone::of(&Layout::new(at)))?;
    let source = read_source(&request, machine)?;
    if clone.is_none() {
        source.check_can_be_cloned()?;
    }
    let name = spec.branch.as_deref().or(clone.as_ref().map(WorkingClone::branch));
    name.map_or(Ok(()), |name| source.check_branch_is_free(name, clone.as_ref()))
}

/// Makes the clone unless the execution has it, and says what the run starts from.
pub(super) fn provide(
    spec: &RunSpec,
    machine: Machine<'_>,
    loaded: &Loaded,
    layout: &Layout,
    dialog: &mut dyn Dialog,
) -> Result<()> {
    let mut request = spec.execution_request(machine, Some(loaded))?;
    request.directory = Some(layout.root().into());
    let (path, signature) = (resolve(spec.data.path()), request.signature()?);
    let mut notes = Vec::new();
    let clone = if let Some(mut clone) = WorkingClone::of(layout)? {
        clone.aim_at(&path, spec.branch.as_deref())?;
        notes.extend((clone.signature() != signature).then(|| {
            "Your HEAD or working tree has changed since. This execution keeps to what it cloned; --start-new takes them as they are now.".to_owned()
        }));
        clone
    } else {
        let name = spec.branch.clone().unwrap_or_else(|| made_up_name(loaded));
        let (clone, changes) =
            WorkingClone::make(layout, read_source(&request, machine)?, &name, &signature)
                .with_context(|| format!("Cannot clone {}", path.display()))?;
        notes.extend(listed(changes.files.iter()).map(|names| {
            let count = changes.files.len();
            format!("{count} uncommitted file(s) come along as a first commit: {names}.")
        }));
        notes.extend(
            listed(changes.nested.iter()).map(|names| {
                format!("Untracked repositories inside it do not come along: {names}.")
            }),
        );
        clone
    };
    let (shown, base, name) = (path.display(), clone.base(), clone.branch());
    let heading = format!("The workspace is a clone of {shown} at {base}, for the branch {name}.");
    [heading].iter().chain(&notes).for_each(|line| dialog.notice(&one_line(line)));
    Ok(())
}

fn listed<'a>(paths: impl ExactSizeIterator<Item = &'a PathBuf>) -> Option<String> {
    let more = (paths.len() > MOST_NAMED).then(|| "and more".to_owned());
    let names = paths.take(MOST_NAMED).map(|path| path.display().to_string());
    names.chain(more).reduce(|all, name| format!("{all}, {name}"))
}

fn made_up_name(loaded: &Loaded) -> String {
    let title = loaded.summary.meta.as_ref().map_or("run", |meta| &meta.name).to_lowercase();
    let words = title.split(|letter: char| !letter.is_alphanumeric()).filter(|it| !it.is_empty());
    let start: String = words.flat_map(|word| word.chars().chain(['-'])).take(40).collect();
    format!("hankweave/{start}{:06x}", fastrand::u32(..1 << 24))
}

/// These block.
impl JobRunner {
    pub(super) fn commit(&self, job: &CommitJob) -> Result<()> {
        self.working_clone()?.commit(&commit_message(job))
    }

    pub(super) fn make_branch(&self) -> Result<Option<Branch>> {
        let mut clone = self.working_clone()?;
        clone.publish().with_context(|| format!("The branch {} was not written", clone.branch()))
    }

    /// None if there is no clone, or a step has broken it, which its commit then reports.
    pub(super) fn files_that_git_tracks(&self) -> Vec<PathBuf> {
        self.working_clone().and_then(|clone| clone.tracked_files()).unwrap_or_default()
    }

    fn working_clone(&self) -> Result<WorkingClone> {
        WorkingClone::of(&self.context.layout)?.context("The record of the clone is missing")
    }
}

fn commit_message(job: &CommitJob) -> String {
    let said = secrets::mask(job.said.as_deref().unwrap_or_default());
    let state = match job.state {
        CodonState::Completed => String::new(),
        state => format!(": {}", state.label()),
    };
    let message = format!("{}{state}\n\n{said}", single_spaced(&job.name));
    format!("{}\n", plain(message.trim_end()))
}
