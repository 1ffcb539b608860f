//! Claude Code keeps one growing transcript per session id. We keep a snapshot of it per attempt,
//! and restore the right one before each resume.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::agent::harness::Assignment;
use crate::agent::harness::outside::files::{copy, sync_with_folders};
use crate::agent::harness::outside::masking::{mask_folder, mask_transcript};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::protocol::{SessionId, file_name};
use crate::store::{Layout, resolve};
use crate::support::durable::sync_tree;

#[derive(Clone)]
pub struct Transcripts {
    projects: PathBuf,
    layout: Layout,
    is_sandboxed: bool,
    /// The path of this attempt's snapshot.
    snapshot: PathBuf,
}

impl Transcripts {
    pub fn new(config_folder: &Path, assignment: &Assignment) -> Self {
        Self {
            projects: config_folder.join("projects"),
            layout: assignment.layout.clone(),
            is_sandboxed: assignment.sandbox.policy().is_some(),
            snapshot: snapshot_path(&assignment.log),
        }
    }

    /// The conversation as this attempt will leave it.
    pub fn session(&self, id: SessionId) -> Session {
        let transcript = self.snapshot.strip_prefix(self.layout.root()).unwrap_or(&self.snapshot);
        Session::new(id, HarnessKind::Claude, transcript)
    }

    /// Makes `--resume` continue from exactly `session`. If it was `interrupted`, a live transcript
    /// that extends the snapshot is kept.
    pub fn restore(&self, session: &Session, interrupted: bool) -> io::Result<()> {
        let snapshot = self.layout.root().join(&session.transcript);
        let is_own = snapshot == self.snapshot;
        let live = self.live(&session.id);
        // A killed runtime left secrets unmasked. Mask them now, before offsets into the file are
        // taken.
        live.as_deref().map(|live| self.mask_session(live)).transpose()?;
        let restored = match (snapshot.is_file(), live) {
            (true, live) => {
                let live = live.unwrap_or_else(|| self.default_path(&session.id));
                if self.escapes_config_folder(&live) {
                    return Err(io::Error::other(format!("a link diverts {}", live.display())));
                }
                if !(interrupted && begins_with(&live, &snapshot).unwrap_or(false)) {
                    copy(&snapshot, &live)?;
                }
                sync_with_folders(&live)?;
                // An extension makes its attempt's snapshot stale. If the runtime is killed now,
                // recovery must use the live transcript.
                if is_own { fs::remove_file(&snapshot) } else { Ok(()) }
            }
            (false, Some(live)) if !is_own => copy(&live, &snapshot),
            // With no transcript at all, Claude Code reports the error itself.
            (false, _) => Ok(()),
        };
        restored.map_err(|error| {
            io::Error::other(format!("cannot restore {}: {error}", snapshot.display()))
        })
    }

    pub fn save(&self, id: &SessionId) -> io::Result<()> {
        let live = self.live(id).ok_or(io::Error::other("Claude Code left no transcript"))?;
        self.mask_session(&live)?;
        copy(&live, &self.snapshot)?;
        sync_tree(&live.with_extension(""))?;
        sync_with_folders(&live)
    }

    /// The folder beside a transcript holds those of subagents, and long tool results.
    fn mask_session(&self, live: &Path) -> io::Result<()> {
        if let Err(error) = mask_folder(&live.with_extension("")) {
            tracing::warn!("{error}");
        }
        mask_transcript(live)
    }

    /// The folder that holds the transcripts of the session's subagents.
    pub fn subagents(&self, id: &SessionId) -> Option<PathBuf> {
        Some(self.live(id)?.with_extension("").join("subagents"))
    }

    /// The path of Claude Code's own transcript. Every project folder is searched, as Claude Code
    /// does, because the execution may have moved.
    pub fn live(&self, id: &SessionId) -> Option<PathBuf> {
        let usual = self.default_path(id);
        let is_there = |path: &PathBuf| path.is_file() && !self.escapes_config_folder(path);
        if is_there(&usual) {
            return Some(usual);
        }
        let name = usual.file_name()?;
        let folders = fs::read_dir(&self.projects).ok()?.flatten();
        folders.map(|folder| folder.path().join(name)).find(is_there)
    }

    /// Whether a link leads `path` out of the config folder. A sandboxed agent can write there, and
    /// must not make us read or write outside it.
    fn escapes_config_folder(&self, path: &Path) -> bool {
        let folder = self.projects.parent().unwrap_or(&self.projects);
        self.is_sandboxed && !resolve(path).starts_with(resolve(folder))
    }

    fn default_path(&self, id: &SessionId) -> PathBuf {
        let workspace = self.layout.workspace();
        let workspace = workspace.canonicalize().unwrap_or(workspace);
        let mut project =
            workspace.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        project.truncate(200);
        self.projects.join(project).join(format!("{}.jsonl", file_name(id)))
    }
}

pub fn snapshot_path(log: &Path) -> PathBuf {
    log.with_extension("session.jsonl")
}

fn begins_with(path: &Path, start: &Path) -> io::Result<bool> {
    let mut bytes = BufReader::new(File::open(path)?).bytes();
    for expected in BufReader::new(File::open(start)?).bytes() {
        if bytes.next().transpose()? != Some(expected?) {
            return Ok(false);
        }
    }
    Ok(true)
}
