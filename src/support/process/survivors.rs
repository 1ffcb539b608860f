//! The processes that a child left running. Other systems than Linux give only their ids.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use super::table::Process;

#[derive(Debug, Default)]
pub struct Survivors(pub(super) Vec<Process>);

impl Survivors {
    pub fn pids(&self) -> impl Iterator<Item = i32> {
        self.0.iter().map(|process| process.pid)
    }

    /// How many of them have a parent that is not among them.
    pub fn jobs(&self) -> usize {
        self.0.iter().filter(|process| self.pids().all(|pid| pid != process.parent)).count()
    }

    /// Whether one is computing or waiting for the disk.
    pub fn is_busy(&self) -> bool {
        self.pids().any(|pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['R', 'D']))
        })
    }

    /// Whether one waits for connections, by TCP or on a Unix socket.
    pub fn listen(&self) -> bool {
        self.pids().any(|pid| {
            let sockets: HashSet<String> = descriptors(pid)
                .filter_map(|(target, _)| {
                    Some(target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.to_owned())
                })
                .collect();
            // Each table, the value of its fourth column for a listener, and its column of inodes.
            let tables = [("tcp", "0A", 9), ("tcp6", "0A", 9), ("unix", "00010000", 6)];
            !sockets.is_empty()
                && tables.into_iter().any(|(table, listening, inode)| {
                    let rows = fs::read_to_string(format!("/proc/{pid}/net/{table}"));
                    rows.unwrap_or_default().lines().any(|row| {
                        let fields: Vec<_> = row.split_whitespace().collect();
                        fields.get(3) == Some(&listening)
                            && fields.get(inode).is_some_and(|it| sockets.contains(*it))
                    })
                })
        })
    }

    /// Their open files, each with whether it is a stdout or stderr.
    pub fn open_files(&self) -> impl Iterator<Item = (PathBuf, bool)> {
        self.pids().flat_map(descriptors)
    }

    pub fn directories(&self) -> impl Iterator<Item = PathBuf> {
        self.pids().filter_map(|pid| fs::read_link(format!("/proc/{pid}/cwd")).ok())
    }
}

fn descriptors(pid: i32) -> impl Iterator<Item = (PathBuf, bool)> {
    let all = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    all.filter_map(|descriptor| {
        let is_output = matches!(descriptor.file_name().to_str(), Some("1" | "2"));
        Some((fs::read_link(descriptor.path()).ok()?, is_output))
    })
}
