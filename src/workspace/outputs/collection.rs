//! `.hankweave/outputs/`: each attempt's outputs as it left them, whatever later codons do to the
//! workspace. A file is stored once, under its hash, and each attempt has a list.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::matches::{Matches, Source};
use crate::store::{Layout, StoredPath};
use crate::support::digest::{copy_hashing, sha256_of};
use crate::support::durable::{create_folders, replace_file, sync_each};
use crate::workspace::CommandContext;
use crate::workspace::files::{self, at};
use crate::workspace::shell::StepError;

pub struct Collection {
    folder: PathBuf,
}

/// One group of one attempt.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Collected {
    pub files: BTreeMap<StoredPath, Content>,
    pub folders: Vec<StoredPath>,
    /// Names the `beforeCopy` commands that ran first, so that new globs do not run them again.
    #[serde(default)]
    pub commands: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    File { sha256: String, mode: u32 },
    Link(StoredPath),
}

impl Content {
    /// `None` for anything but a file or a link.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        Ok(match files::stat(path)? {
            Some(found) if found.is_symlink() => Some(Self::Link(StoredPath(fs::read_link(path)?))),
            Some(found) if found.is_file() => {
                let sha256 = sha256_of(files::open(path)?.0)?.0;
                Some(Self::File { sha256, mode: found.permissions().mode() & 0o777 })
            }
            _ => None,
        })
    }

    /// Ignores modes, which some mounts do not keep.
    pub fn has_same_bytes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { sha256: one, .. }, Self::File { sha256: other, .. }) => one == other,
            _ => self == other,
        }
    }
}

impl Collection {
    pub fn of(layout: &Layout) -> Self {
        Self { folder: layout.private().join("outputs") }
    }

    /// Where an attempt's saved files are laid out, to be collected.
    pub fn scratch(&self) -> PathBuf {
        self.folder.join("unpacked")
    }

    fn list_path(&self, attempt: usize) -> PathBuf {
        self.folder.join(format!("attempt-{attempt}.json"))
    }

    /// The groups that were collected, by their keys.
    pub fn list(&self, attempt: usize) -> io::Result<BTreeMap<String, Collected>> {
        let path = self.list_path(attempt);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes.map_err(at(&path))?).map_err(|error| {
                io::Error::other(format!(
                    "{} is damaged ({error}). Move it aside to collect these outputs again",
                    path.display()
                ))
            }),
        }
    }

    /// Of every attempt.
    pub fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten() {
            let name = entry?.file_name();
            let number =
                name.to_str().and_then(|it| it.strip_prefix("attempt-")?.strip_suffix(".json"));
            if let Some(attempt) = number.and_then(|it| it.parse().ok()) {
                let files = self.list(attempt)?.into_values().flat_map(|it| it.files.into_keys());
                paths.extend(files.map(|StoredPath(path)| path));
            }
        }
        Ok(paths)
    }

    pub fn write_list(&self, attempt: usize, list: &BTreeMap<String, Collected>) -> io::Result<()> {
        let path = self.list_path(attempt);
        replace_file(&path, &serde_json::to_vec(list)?).map_err(at(&path))
    }

    /// The files' bytes are synced here, and their names with the list.
    pub fn save(
        &self,
        matches: Matches,
        commands: String,
        context: &CommandContext,
    ) -> Result<Collected, StepError> {
        create_folders(&self.folder).map_err(at(&self.folder))?;
        let folders = matches.folders.into_iter().map(StoredPath).collect();
        let mut files = BTreeMap::new();
        for (name, source) in matches.files {
            context.check_cancelled()?;
            let content = match source {
                Source::File(path) => self.save_file(&path)?,
                Source::Link { target, .. } => Content::Link(StoredPath(target)),
            };
            files.insert(StoredPath(name), content);
        }
        let stored = files.values().filter_map(|content| match content {
            Content::File { sha256, .. } => Some(self.folder.join(sha256)),
            Content::Link(_) => None,
        });
        sync_each(&self.folder, &Vec::from_iter(stored))?;
        Ok(Collected { files, folders, commands })
    }

    fn save_file(&self, path: &Path) -> io::Result<Content> {
        let (source, stamp) = files::open(path)?;
        let mode = source.metadata()?.permissions().mode() & 0o777;
        let mut staged = files::stage(&self.folder, "output", |path| File::create_new(path))?;
        // Bounded, because a background process may still be appending.
        let (sha256, _) =
            copy_hashing(source.take(stamp.size), &mut staged).map_err(at(&self.folder))?;
        staged.persist(self.folder.join(&sha256))?;
        Ok(Content::File { sha256, mode })
    }

    /// Whether it has an undamaged copy.
    pub fn holds(&self, content: &Content) -> bool {
        let Content::File { sha256, .. } = content else { return false };
        Content::at(&self.folder.join(sha256))
            .ok()
            .flatten()
            .is_some_and(|it| it.has_same_bytes(content))
    }

    /// Writes `content` durably at the free path `to`. `fallback_source` is tried if the stored
    /// copy is damaged.
    pub fn copy_out(&self, content: &Content, fallback_source: &Path, to: &Path) -> io::Result<()> {
        let (sha256, mode) = match content {
            Content::Link(StoredPath(target)) => return symlink(target, to).map_err(at(to)),
            Content::File { sha256, mode } => (sha256, *mode),
        };
        let stored = self.folder.join(sha256);
        for (source, _) in [&*stored, fallback_source].into_iter().flat_map(files::open) {
            let mut copy = File::create_new(to).map_err(at(to))?;
            // Some mounts have no permissions to set, and the bytes matter more.
            let _ = copy.set_permissions(Permissions::from_mode(mode));
            let copied = copy_hashing(source, &mut copy).and_then(|(found, _)| {
                copy.sync_all()?;
                Ok(found == *sha256)
            });
            if matches!(copied, Ok(true)) {
                return Ok(());
            }
            files::remove(to)?;
            copied.map_err(at(to))?;
        }
        Err(io::Error::other(format!(
            "{}, the saved copy of {}, is damaged or gone. --from runs its codon again",
            stored.display(),
            fallback_source.display()
        )))
    }
}
