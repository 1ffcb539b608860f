//! An execution directory for tests to fill.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{CommandContext, Kind, Root, Scope, Selection};
use crate::hank::plan::{Globs, ShellCommand};
use crate::protocol::EventBody;
use crate::store::Layout;
use crate::support::process::Supervisor;
use crate::support::process::tests::plain_env;

pub struct World {
    folder: TempDir,
    pub layout: Layout,
}

impl World {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let layout = Layout::new(folder.path().join("exécution 1"));
        fs::create_dir_all(layout.workspace()).unwrap();
        fs::create_dir_all(layout.private()).unwrap();
        Self { folder, layout }
    }

    /// A path in the workspace.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.layout.workspace().join(path)
    }

    /// A folder beside the execution.
    pub fn outside(&self, name: &str) -> PathBuf {
        let folder = self.folder.path().join(name);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        write(&self.path(path), bytes);
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.path(path)).unwrap();
    }

    /// Runs a script in the workspace.
    pub fn sh(&self, script: &str) {
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-ec", script]).current_dir(self.layout.workspace());
        assert!(shell.env_clear().envs(plain_env().iter()).status().unwrap().success(), "{script}");
    }

    pub fn files(&self) -> Vec<String> {
        files_in(&self.layout.workspace())
    }

    /// The files under `.hankweave/replaced/`, without the folder that each lot has there.
    pub fn replaced(&self) -> Vec<String> {
        let all = files_in(&self.layout.private().join("replaced"));
        all.iter().map(|file| file.split_once('/').unwrap().1.to_owned()).collect()
    }

    pub fn context(&self) -> (CommandContext, mpsc::Receiver<EventBody>) {
        let (events, received) = mpsc::channel(1000);
        let context = CommandContext {
            layout: self.layout.clone(),
            codon: "work#1".into(),
            source: "rig",
            env: plain_env(),
            supervisor: Supervisor::new(&self.folder.path().to_string_lossy()),
            sandbox: Default::default(),
            log: self.layout.private().join("runs/1/commands.log"),
            events,
            cancel: CancellationToken::new(),
            full_disk: Default::default(),
        };
        (context, received)
    }
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// Every file and link under `folder`, exactly.
pub fn contents(folder: &Path) -> BTreeMap<PathBuf, (Kind, Vec<u8>)> {
    let root = Root::new(folder.to_owned());
    let found = Selection::unfiltered(&root, Scope::Everything).files().unwrap();
    let read = |file: super::Found| {
        let bytes = match file.stamp.kind {
            Kind::Symlink => {
                fs::read_link(root.join(&file.path)).unwrap().into_os_string().into_encoded_bytes()
            }
            _ => fs::read(root.join(&file.path)).unwrap(),
        };
        (file.path, (file.stamp.kind, bytes))
    };
    found.into_iter().map(read).collect()
}

/// `path=text` for a file and `path->target` for a link.
pub fn files_in(folder: &Path) -> Vec<String> {
    let describe = |(path, (kind, bytes)): (PathBuf, (Kind, Vec<u8>))| {
        let sign = if kind == Kind::Symlink { "->" } else { "=" };
        format!("{}{sign}{}", path.display(), String::from_utf8_lossy(&bytes).trim_end())
    };
    contents(folder).into_iter().map(describe).collect()
}

pub fn globs(patterns: &[&str]) -> Globs {
    Globs::new(&patterns.iter().map(|pattern| pattern.to_string()).collect::<Vec<_>>()).unwrap()
}

pub fn command(run: &str, timeout: Option<Duration>) -> ShellCommand {
    ShellCommand { run: run.into(), directory: PathBuf::new(), timeout }
}

pub fn drain(events: &mut mpsc::Receiver<EventBody>) -> Vec<EventBody> {
    std::iter::from_fn(|| events.try_recv().ok()).collect()
}
