//! What `--replay` plays.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::read_history;
use crate::engine::RecordedChecks;
use crate::protocol::CodonId;
use crate::store::Layout;

pub struct Recording {
    /// For each codon, the agent logs of each of its tries.
    pub logs: HashMap<CodonId, Vec<Vec<PathBuf>>>,
    pub checks: RecordedChecks,
}

impl Recording {
    pub fn read(directory: &Path) -> anyhow::Result<Self> {
        let layout = Layout::new(directory);
        ensure!(layout.private().is_dir(), "Not an execution directory: {}", directory.display());
        let history = read_history(&layout)?;
        let (mut logs, checks) = (history.logs_to_replay(), history.checks_to_replay());
        ensure!(
            !logs.is_empty() || checks.has_steps(),
            "No valid codon log files found in replay directory {}",
            directory.display()
        );
        for (resumes, log) in logs.values_mut().flatten().flat_map(|one| one.iter_mut().enumerate())
        {
            *log = directory.join(&log);
            crate::agent::harness::log::check(log)?;
            // A resume that had only checks left to run wrote no log.
            ensure!(
                log.is_file() || resumes > 0,
                "Replay mode requires all codon logs to be present, and {} is not",
                log.display()
            );
        }
        Ok(Self { logs, checks })
    }
}
