//! Finding and ending whole trees of processes.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use tokio::task::spawn_blocking;

use super::table::{Process, live_processes};
use crate::support::clock::{self, Instant};

/// A process stuck in the kernel outlasts KILL, and must not hold us up.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// TERM, then KILL for what outlasts `grace`.
pub async fn end(is_root: impl Fn(&Process) -> bool, grace: Duration) {
    // Listing reads a few files for every process of the machine.
    let list = async || spawn_blocking(live_processes).await.unwrap_or_else(|_| live_processes());
    let mut termination = Termination::begin(is_root, grace, list().await);
    while let Some(pause) = termination.next_pause() {
        clock::sleep(pause).await;
        termination.update(list().await);
    }
}

/// As [`end`]. Returns how many processes were found at first.
pub fn end_blocking(is_root: impl Fn(&Process) -> bool, grace: Duration) -> usize {
    let mut termination = Termination::begin(is_root, grace, live_processes());
    let found = termination.members.len();
    while let Some(pause) = termination.next_pause() {
        std::thread::sleep(pause);
        termination.update(live_processes());
    }
    found
}

struct Termination<F> {
    is_root: F,
    members: Vec<Process>,
    started: Instant,
    grace: Duration,
}

impl<F: Fn(&Process) -> bool> Termination<F> {
    fn begin(is_root: F, grace: Duration, live: Vec<Process>) -> Self {
        let members = find_among(live, &is_root, &[]);
        signal(&members, Signal::TERM);
        signal(&members, Signal::CONT);
        Self { is_root, members, started: Instant::now(), grace }
    }

    /// `None` once there is nothing to wait for.
    fn next_pause(&self) -> Option<Duration> {
        let waited = self.started.elapsed();
        if self.members.is_empty() {
            return None;
        }
        if waited > self.grace + KILL_TIMEOUT {
            let pids: Vec<_> = self.members.iter().map(|process| process.pid).collect();
            tracing::warn!("processes {pids:?} could not be ended");
            return None;
        }
        Some(waited.clamp(Duration::from_millis(1), Duration::from_millis(50)))
    }

    /// `live` must be a fresh listing, since an id from an older one may have been reused.
    fn update(&mut self, live: Vec<Process>) {
        self.members = find_among(live, &self.is_root, &self.members);
        if self.started.elapsed() >= self.grace {
            signal(&self.members, Signal::KILL);
        }
    }
}

/// KILL, without waiting for it to take effect.
pub fn kill(is_root: impl Fn(&Process) -> bool) {
    let mut killed = Vec::new();
    // Further rounds catch those that were forked while the list was being read.
    for _ in 0..8 {
        let members = find(&is_root, &killed);
        if members.iter().all(|member| killed.iter().any(|old| is_same(old, member))) {
            return;
        }
        signal(&members, Signal::KILL);
        killed = members;
    }
}

pub fn find(is_root: &impl Fn(&Process) -> bool, known: &[Process]) -> Vec<Process> {
    find_among(live_processes(), is_root, known)
}

fn find_among(
    live: Vec<Process>,
    is_root: &impl Fn(&Process) -> bool,
    known: &[Process],
) -> Vec<Process> {
    let is_root = |new: &Process| is_root(new) || known.iter().any(|old| is_same(old, new));
    members(live, is_root, getpid().as_raw_pid())
}

/// The roots, with their descendants and process groups. A runtime that an agent's shell started
/// carries that agent's mark, so this process, its ancestors and its pipeline are always spared.
fn members(
    mut others: Vec<Process>,
    is_root: impl Fn(&Process) -> bool,
    own_pid: i32,
) -> Vec<Process> {
    let own_group = others.iter().find(|process| process.pid == own_pid).map(|own| own.group);
    let mut ancestor = own_pid;
    while let Some(index) = others.iter().position(|process| process.pid == ancestor) {
        ancestor = others.swap_remove(index).parent;
    }
    others.retain(|process| Some(process.group) != own_group);

    let mut members = Vec::new();
    let (mut pids, mut groups) = (HashSet::new(), HashSet::new());
    loop {
        let before = members.len();
        members.extend(others.extract_if(.., |process| {
            is_root(process) || pids.contains(&process.parent) || groups.contains(&process.group)
        }));
        if members.len() == before {
            return members;
        }
        pids.extend(members[before..].iter().map(|process| process.pid));
        groups.extend(members[before..].iter().map(|process| process.group));
    }
}

fn is_same(a: &Process, b: &Process) -> bool {
    a.pid == b.pid && a.started == b.started
}

/// Parents go first. A shell that saw its children die could otherwise exit 0 before its own signal.
fn signal(processes: &[Process], signal: Signal) {
    let parents: HashMap<_, _> = processes.iter().map(|it| (it.pid, it.parent)).collect();
    let ancestors = |process: &Process| {
        let line = std::iter::successors(Some(process.pid), |pid| parents.get(pid).copied());
        line.take(parents.len() + 1).count()
    };
    let mut processes: Vec<_> = processes.iter().collect();
    processes.sort_by_cached_key(|process| ancestors(process));
    for pid in processes.iter().filter_map(|process| Pid::from_raw(process.pid)) {
        // It may have just ended, or belong to another user after `sudo`.
        let _ = kill_process(pid, signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::process::table::Mark;

    #[test]
    fn takes_kin_but_spares_strangers_and_our_own_line() {
        let table = [
            (1, 0, 1, false),
            (10, 1, 10, true),   // our marked ancestor
            (11, 10, 11, true),  // us
            (12, 10, 11, true),  // `| tee`
            (20, 1, 20, true),   // a leftover
            (21, 20, 21, false), // its child
            (22, 1, 21, false),  // an orphan in that child's group
            (30, 1, 30, false),  // a stranger
        ];
        let table = table.map(|(pid, parent, group, marked): (_, _, _, bool)| Process {
            pid,
            parent,
            group,
            started: String::new(),
            marks: marked.then_some(Mark(7)).into_iter().collect(),
        });
        let found = members(table.into(), |process| !process.marks.is_empty(), 11);
        assert_eq!(found.iter().map(|process| process.pid).collect::<Vec<_>>(), [20, 21, 22]);
    }
}
