//! Which managed executions `--prune` deletes.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::protocol::{ExecutionState, ExecutionView, RunState, Time};
use crate::runtime::read_brief_view;
use crate::store::{DeliveryRecord, Observed, is_managed_folder, resolve};
use crate::workspace::collected_outputs;
use crate::workspace::repository::WorkingClone;

const USUAL_AGE: Duration = Duration::from_hours(30 * 24);

#[derive(Debug, Clone, PartialEq)]
pub struct Criteria {
    older_than: Duration,
    /// So many of each hank's newest executions stay, whatever their age.
    keep: usize,
    include: Vec<Protected>,
}

/// What is spared unless `--include` names it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protected {
    Unfinished,
    Undelivered,
}

/// Why an execution stays although it is old enough.
pub enum Spared {
    Running,
    Protected(Protected),
    /// Another execution has its hank or its data there.
    Needed,
}

pub struct Candidate {
    pub observed: Observed,
    pub state: ExecutionState,
    pub last_active: Time,
}

#[derive(Default)]
pub struct Choice {
    pub going: Vec<Candidate>,
    pub spared: Vec<(PathBuf, Spared)>,
    /// The hanks and data of all the executions that stay.
    needed: Vec<PathBuf>,
}

impl Criteria {
    pub fn new(older_than: Option<Duration>, keep: Option<usize>, include: &[Protected]) -> Self {
        let usual = if keep.is_some() { Duration::ZERO } else { USUAL_AGE };
        let older_than = older_than.unwrap_or(usual);
        Self { older_than, keep: keep.unwrap_or(0), include: include.to_vec() }
    }

    pub(super) fn is_old(&self, time: Time) -> bool {
        Time::now().since(time) >= self.older_than
    }

    fn spares(&self, Candidate { observed, state, .. }: &Candidate) -> Option<Spared> {
        let protection = match state {
            _ if observed.owner().is_some() => return Some(Spared::Running),
            ExecutionState::Ended(RunState::Completed) if is_delivered(observed) => {
                return None;
            }
            ExecutionState::Ended(RunState::Completed) => Protected::Undelivered,
            _ => Protected::Unfinished,
        };
        (!self.include.contains(&protection)).then_some(Spared::Protected(protection))
    }
}

/// Whether it gave outputs or a branch, and all that it gave is still there.
fn is_delivered(observed: &Observed) -> bool {
    let Ok(clone) = WorkingClone::of(&observed.layout) else { return false };
    let branch = clone.as_ref().and_then(WorkingClone::is_still_delivered);
    match DeliveryRecord(&observed.layout).holds() {
        Some(holds) => holds && branch != Some(false),
        None => branch == Some(true) && clone.is_some_and(|it| has_every_output(&it, observed)),
    }
}

/// A branch lacks the outputs that git ignores, and those whose `beforeCopy` waits for `-o`.
fn has_every_output(clone: &WorkingClone, observed: &Observed) -> bool {
    let Some(plan) = observed.plan() else { return false };
    let mut groups = plan.iter().filter_map(|it| it.codon.output_files.as_array()).flatten();
    groups.all(|group| group["beforeCopy"][0].is_null())
        && collected_outputs(&observed.layout)
            .is_ok_and(|paths| clone.has_delivered(&paths).unwrap_or(false))
}

pub fn choose(managed_root: &Path, criteria: &Criteria) -> Choice {
    let candidate = |observed| {
        let ExecutionView { state, last_active, .. } = read_brief_view(&observed);
        Candidate { last_active: last_active.max(observed.meta.last_used), observed, state }
    };
    let mut all: Vec<_> = Observed::managed(managed_root).into_iter().map(candidate).collect();
    all.sort_by_key(|it| std::cmp::Reverse(it.last_active));

    let (mut choice, mut counts) = (Choice::default(), HashMap::new());
    for it in all {
        let root = it.observed.layout.root().to_owned();
        let count = counts.entry(it.observed.meta.hank_argument()).or_insert(0);
        *count += 1;
        if *count <= criteria.keep || !criteria.is_old(it.last_active) || !is_managed_folder(&root)
        {
            choice.keep(&it);
        } else if let Some(why) = criteria.spares(&it) {
            choice.keep(&it);
            choice.spared.push((root, why));
        } else {
            choice.going.push(it);
        }
    }
    // One that stays for this reason may need yet another.
    while let Some(index) =
        choice.going.iter().position(|it| choice.needs(it.observed.layout.root()))
    {
        let it = choice.going.remove(index);
        choice.keep(&it);
        choice.spared.push((it.observed.layout.root().to_owned(), Spared::Needed));
    }
    choice
}

impl Choice {
    fn keep(&mut self, Candidate { observed: Observed { meta, .. }, .. }: &Candidate) {
        let paths = [&meta.hank_path, &meta.bundle_path, &meta.data_path];
        self.needed.extend(paths.into_iter().flatten().map(|path| resolve(path)));
    }

    /// Whether an execution that stays reads something at or under `path`, which holds no symlink.
    pub fn needs(&self, path: &Path) -> bool {
        self.needed.iter().any(|needed| needed.starts_with(path))
    }
}

impl fmt::Display for Criteria {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let minutes = self.older_than.as_secs() / 60;
        let age = match minutes {
            0 => "of any age".to_owned(),
            _ if minutes.is_multiple_of(1440) => format!("older than {}d", minutes / 1440),
            _ if minutes.is_multiple_of(60) => format!("older than {}h", minutes / 60),
            _ => format!("older than {minutes}m"),
        };
        match self.keep {
            0 => write!(f, "({age})"),
            keep => write!(f, "({age}, keeping each hank's newest {keep})"),
        }
    }
}

impl fmt::Display for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "it is running",
            Self::Protected(Protected::Unfinished) => "it is unfinished (--include unfinished)",
            Self::Protected(Protected::Undelivered) => {
                "its results may exist nowhere else (--include undelivered)"
            }
            Self::Needed => "another execution has its hank or data there",
        })
    }
}
