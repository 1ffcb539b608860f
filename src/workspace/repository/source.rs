//! The user's repository. Nothing here writes to it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use git2::{ErrorCode, ObjectType, Oid, Repository, RepositoryOpenFlags};

use super::user_config::UserConfig;
use super::{Changes, NO_CEILINGS};
use crate::store::{Kind, Stamp, resolve};
use crate::support::digest::Sha256;
use crate::support::process::Environment;
use crate::workspace::checkpoint::configure_libgit2;

pub struct Source {
    /// With no symlink in it.
    pub(super) path: PathBuf,
    pub(super) repository: Repository,
    pub(super) config: UserConfig,
    pub(super) head: Oid,
    pub(super) changes: Changes,
}

impl Source {
    /// Untracked files at or under one of `left_out` count as ignored.
    pub fn read(path: &Path, env: &Environment, left_out: &[PathBuf]) -> Result<Self> {
        let (repository, path) = (open(path)?, resolve(path));
        let config = UserConfig::apply(&repository, env)?;
        let head = match repository.head() {
            Err(error) if error.code() == ErrorCode::UnbornBranch => {
                bail!("{} has no commit to start a branch from. Make one first.", path.display())
            }
            head => head?.peel_to_commit()?.id(),
        };
        let leaves_out = |name: &Path| {
            let file = path.join(name);
            super::is_ours(name) || left_out.iter().any(|ours| file.starts_with(ours))
        };
        let changes = Changes::of(&repository, leaves_out)?;
        Ok(Self { path, repository, config, head, changes })
    }

    pub fn head(&self) -> String {
        self.head.to_string()
    }

    /// A hash of the uncommitted work, but for that at or under one of `exempt`.
    pub fn digest_of_changes(&self, exempt: &[PathBuf]) -> String {
        let mut hash = Sha256::default();
        for name in &self.changes.files {
            let file = self.path.join(name);
            if exempt.iter().any(|it| file.starts_with(it)) {
                continue;
            }
            let kind = file.symlink_metadata().ok().as_ref().and_then(Stamp::of).map(|it| it.kind);
            let content = match kind {
                None => None,
                Some(Kind::Symlink) => fs::read_link(&file).ok().map(|to| format!("{to:?}")),
                Some(_) => Oid::hash_file(ObjectType::Blob, &file).ok().map(|id| id.to_string()),
            };
            hash.update(name.as_os_str().as_bytes());
            hash.update(format!("\0{kind:?} {content:?}\0"));
        }
        hash.hex()
    }
}

pub(super) fn open(path: &Path) -> Result<Repository> {
    configure_libgit2();
    let shown = path.display();
    path.metadata().with_context(|| format!("Cannot read the repository {shown}"))?;
    Repository::open_ext(path, RepositoryOpenFlags::NO_SEARCH, NO_CEILINGS).map_err(|error| {
        if error.code() != ErrorCode::NotFound && path.is_dir() {
            return anyhow!(
                "Cannot open the repository {shown}: {}. SHA-256 ids, reftable and partial clones are not supported.",
                error.message()
            );
        }
        match Repository::discover(path).ok().as_ref().and_then(Repository::workdir) {
            Some(top) => anyhow!(
                "{shown} is a subfolder or file of a git repository, and a branch needs the whole of it. Give {} as the data, and name the subfolder in the prompt.",
                resolve(top).display()
            ),
            None => anyhow!("{shown} is not a git repository, and this run is to make a branch."),
        }
    })
}
