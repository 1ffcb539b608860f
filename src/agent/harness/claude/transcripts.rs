//! Claude Code keeps one growing transcript per session id. We keep a snapshot of it per attempt,
//! and restore the right one before each resume.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use crate::agent::harness::Assignment;
use crate::agent::harness::log::Entry;
use crate::hank::harnesses::{HarnessKind, Session};
use crate::protocol::{SessionId, file_name};
use crate::store::{Layout, resolve};
use crate::support::secrets;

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
            snapshot: assignment.log.with_extension("session.jsonl"),
        }
    }

    /// The conversation as this attempt will leave it.
    pub fn session(&self, id: SessionId) -> Session {
        let transcript = self.snapshot.strip_prefix(self.layout.root()).unwrap_or(&self.snapshot);
        Session { id, harness: HarnessKind::Claude, transcript: transcript.into() }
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
        copy(&live, &self.snapshot)
    }

    /// The folder beside a transcript holds those of subagents, and long tool results.
    fn mask_session(&self, live: &Path) -> io::Result<()> {
        let folder = walkdir::WalkDir::new(live.with_extension("")).follow_root_links(false);
        for file in folder.into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
            let masked = match file.path().extension().and_then(|it| it.to_str()) {
                Some("jsonl") => mask_transcript(file.path()),
                Some("txt" | "json") => mask_in_place(file.path(), masked_text),
                _ => Ok(()),
            };
            if let Err(error) = masked {
                tracing::warn!("cannot mask {}: {error}", file.path().display());
            }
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

fn begins_with(path: &Path, start: &Path) -> io::Result<bool> {
    let mut bytes = BufReader::new(File::open(path)?).bytes();
    for expected in BufReader::new(File::open(start)?).bytes() {
        if bytes.next().transpose()? != Some(expected?) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) fn mask_transcript(path: &Path) -> io::Result<()> {
    mask_in_place(path, masked_entry)
}

/// Signed reasoning stays as it is, since the provider refuses a conversation in which it changed.
fn masked_entry(line: &[u8]) -> Option<Vec<u8>> {
    let entry = secrets::is_in(line).then(|| Entry::parse(line).ok())??;
    let mut blocks = entry.json["message"]["content"].as_array().into_iter().flatten();
    let is_signed = blocks.any(|block| block.get("signature").is_some());
    (!is_signed).then(|| entry.json.to_string().into_bytes())
}

fn masked_text(line: &[u8]) -> Option<Vec<u8>> {
    secrets::is_in(line).then(|| secrets::mask_bytes(line).into_owned())
}

/// `masked` gives `None` for a line that stays as it is.
fn mask_in_place(path: &Path, masked: fn(&[u8]) -> Option<Vec<u8>>) -> io::Result<()> {
    let lines = || io::Result::Ok(BufReader::new(File::open(path)?).split(b'\n'));
    if !lines()?.map_while(Result::ok).any(|line| masked(&line).is_some()) {
        return Ok(());
    }
    replace(path, |file| {
        let mut file = BufWriter::new(file);
        for line in lines()? {
            let line = line?;
            file.write_all(&masked(&line).unwrap_or(line))?;
            file.write_all(b"\n")?;
        }
        file.flush()
    })
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    replace(to, |file| io::copy(&mut File::open(from)?, file).map(drop))
}

/// A crash leaves the old file or the whole new one.
fn replace(to: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = to.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    fill(file.as_file_mut())?;
    file.as_file().sync_data()?;
    file.persist(to)?;
    Ok(())
}
