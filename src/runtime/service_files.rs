//! Which files belong to a restarted service, and so stay when its start script's changes are undone.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::support::process::Survivors;

/// Tells the files that a service keeps for itself from those that a script changed on the way to
/// starting it. Putting the first kind back would break the service. Paths are absolute.
pub struct OwnFiles {
    workspace: PathBuf,
    began: SystemTime,
    pids: HashSet<i32>,
    /// The files that services have open. The flag is true for a standard stream, which is a log.
    open: Vec<(PathBuf, bool)>,
    /// Folders that belong wholly to a service, such as a database's data folder with its pid file.
    folders: Vec<PathBuf>,
}

impl OwnFiles {
    pub fn of<'a>(
        services: impl Iterator<Item = &'a Survivors> + Clone,
        workspace: PathBuf,
        began: SystemTime,
    ) -> Self {
        let pids = services.clone().flat_map(Survivors::pids).collect();
        let open = services.clone().flat_map(Survivors::open_files).collect();
        let mut own = Self { workspace, began, pids, open, folders: Vec::new() };
        let is_own = |folder: &PathBuf| {
            let mut files = fs::read_dir(folder).into_iter().flatten().flatten();
            *folder != own.workspace
                && folder.starts_with(&own.workspace)
                && own.is_older(folder)
                && files.any(|file| own.is_pid_file(&file.path()))
                && own.open.iter().any(|(file, is_log)| !is_log && file.starts_with(folder))
        };
        own.folders = services.flat_map(Survivors::directories).filter(is_own).collect();
        own
    }

    /// `saved` is the size that `path` had before the start.
    pub fn includes(&self, path: &Path, saved: Option<u64>) -> bool {
        let path = self.workspace.join(path);
        let Ok(found) = fs::symlink_metadata(&path) else {
            return self.folders.iter().any(|folder| path.starts_with(folder));
        };
        // A file that was made anew or cut short has lost what the agent put there.
        let is_intact = saved.is_none_or(|size| self.is_older(&path) && found.len() >= size);
        let is_special = !found.is_file() && !found.is_dir() && !found.is_symlink();
        is_special
            || self.is_pid_file(&path)
            || self.folders.iter().any(|folder| path.starts_with(folder))
            || self.open.iter().any(|(file, is_log)| *file == path && (*is_log || is_intact))
    }

    fn is_older(&self, path: &Path) -> bool {
        fs::symlink_metadata(path).and_then(|it| it.created()).is_ok_and(|made| made < self.began)
    }

    fn is_pid_file(&self, path: &Path) -> bool {
        let first_line = || fs::read_to_string(path).ok()?.lines().next()?.trim().parse().ok();
        fs::symlink_metadata(path).is_ok_and(|found| found.is_file() && found.len() < 1024)
            && first_line().is_some_and(|pid| self.pids.contains(&pid))
    }
}
