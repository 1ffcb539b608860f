//! What events do not say of each attempt: whether a rollback undid it, and which commit each of its
//! checkpoints follows.

use std::collections::HashSet;

use serde::Serialize;

use super::fact::Verdict;
use super::history::{Attempt, History};
use crate::protocol::{CheckpointType, RunId, Sha};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lineage {
    run_id: RunId,
    /// Its place among the attempts of its run, from 0.
    index: usize,
    name: String,
    rolled_back: bool,
    interrupted: bool,
    not_run: bool,
    /// Oldest first.
    checkpoints: Vec<Link>,
}

#[derive(Debug, Serialize)]
struct Link {
    r#type: CheckpointType,
    sha: Sha,
    /// The files as the step found them. `None` if nothing was tracked yet.
    from: Option<Sha>,
}

impl History {
    /// Oldest first.
    pub fn lineage(&self) -> Vec<Lineage> {
        let line: HashSet<_> = self.line().map(|attempt| attempt.id).collect();
        let runs = self.attempts.chunk_by(|one, other| one.run == other.run);
        runs.flat_map(|attempts| attempts.iter().enumerate())
            .map(|(index, attempt)| Lineage {
                run_id: self.run_of(attempt).id.clone(),
                index,
                name: attempt.opening.name.clone(),
                rolled_back: !line.contains(&attempt.id),
                interrupted: matches!(attempt.verdict(), Some(Verdict::Interrupted(_))),
                not_run: attempt.was_not_run(),
                checkpoints: self.links(attempt),
            })
            .collect()
    }

    fn links(&self, attempt: &Attempt) -> Vec<Link> {
        let prepared_by = attempt.opening.prepared_by;
        let mut from = if prepared_by.is_some() && prepared_by != attempt.parent {
            attempt.rig_checkpoint.clone()
        } else {
            let baseline = attempt.tracking.as_ref().and_then(|it| it.baseline.clone());
            baseline.or_else(|| self[attempt.parent?].files.clone())
        };
        // A rig that was taken over is listed with the attempt that ran it.
        (attempt.checkpoints())
            .filter(|(kind, _)| prepared_by.is_none() || *kind != CheckpointType::RigSetup)
            .map(|(kind, sha)| Link {
                r#type: kind,
                sha: sha.clone(),
                from: from.replace(sha.clone()),
            })
            .collect()
    }
}
