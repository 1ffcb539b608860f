//! The system's list of live processes, and the mark by which ours are known in it.

#[cfg(target_os = "linux")]
use std::sync::LazyLock;

#[cfg(target_os = "linux")]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A number that a child and all its descendants carry. Recognising them by it needs no stored
/// process ids, which go stale and get reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(pub u64);

/// Resource limits that store marks, with their names in `/proc`. Children inherit them, and a
/// value as large as a mark limits nothing. Unlike a variable, they survive `env -i` and servers
/// that overwrite their environment to set a title. There are several, so that a nested runtime
/// keeps the outer marks.
#[cfg(target_os = "linux")]
const SLOTS: [(Resource, &str); 3] = [
    (Resource::Locks, "Max file locks"),
    (Resource::Rttime, "Max realtime timeout"),
    (Resource::Rss, "Max resident set"),
];

impl Mark {
    /// Lists a process's marks, for where no slot is free or the system does not show them.
    pub const VARIABLE: &str = "HW_PROCESS_MARK";
    /// Every mark has this bit set and bit 63 clear, which tells it from a real limit and from
    /// "unlimited".
    pub const SIGN: u64 = 1 << 62;

    /// The value of [`Mark::VARIABLE`] for a child: the marks of this process, then this one.
    pub fn variable_value(self) -> String {
        match std::env::var(Self::VARIABLE) {
            Ok(outer) => format!("{outer},{}", self.0),
            Err(_) => self.0.to_string(),
        }
    }

    pub fn apply_to_this_process(self) {
        #[cfg(target_os = "linux")]
        if let Some((free, _)) = SLOTS.iter().find(|(slot, _)| getrlimit(*slot).current.is_none()) {
            let _ = setrlimit(*free, Rlimit { current: Some(self.0), maximum: None });
        }
    }

    fn parse(text: &str) -> Option<Self> {
        Self::of(text.parse().ok()?)
    }

    fn of(number: u64) -> Option<Self> {
        (number / Self::SIGN == 1).then_some(Self(number))
    }

    fn among<'a>(mut variables: impl Iterator<Item = &'a str>) -> Vec<Self> {
        let list = variables.find_map(|pair| pair.strip_prefix(Self::VARIABLE)?.strip_prefix('='));
        list.unwrap_or_default().split(',').filter_map(Self::parse).collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// The start time, in the system's format. It tells apart two processes that had the same id.
    pub started: String,
    /// One for each runtime that it descends from.
    pub marks: Vec<Mark>,
}

#[cfg(target_os = "linux")]
pub fn live_processes() -> Vec<Process> {
    pids().filter_map(from_proc).collect()
}

/// The live processes with a mark that `is_wanted`. It costs a fraction of listing them all.
pub fn marked_processes(is_wanted: impl Fn(Mark) -> bool) -> Vec<Process> {
    #[cfg(target_os = "linux")]
    let candidates = pids().filter(|pid| may_have_mark(*pid, &is_wanted)).filter_map(from_proc);
    #[cfg(not(target_os = "linux"))]
    let candidates = live_processes().into_iter();
    candidates.filter(|process| process.marks.iter().copied().any(&is_wanted)).collect()
}

#[cfg(target_os = "linux")]
pub fn pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Asks for the process's limits, which opens no file. In doubt it says yes.
#[cfg(target_os = "linux")]
fn may_have_mark(pid: i32, is_wanted: impl Fn(Mark) -> bool) -> bool {
    // A kernel that does not show the limits may not store them either.
    static KEEPS_LIMITS: LazyLock<bool> = LazyLock::new(|| {
        let limits = std::fs::read_to_string("/proc/self/limits").unwrap_or_default();
        SLOTS.iter().all(|(_, name)| limits.contains(name))
    });
    let soft = SLOTS.map(|(slot, _)| {
        let mut limit = libc::rlimit64 { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: it sets nothing, and writes only to `limit`.
        let status = unsafe { libc::prlimit64(pid, slot as _, std::ptr::null(), &mut limit) };
        (status == 0).then_some(limit.rlim_cur)
    });
    let has_free_slot = soft.contains(&Some(libc::RLIM64_INFINITY));
    !*KEEPS_LIMITS
        || !has_free_slot
        || soft.iter().any(|limit| limit.is_none_or(|it| Mark::of(it).is_some_and(&is_wanted)))
}

#[cfg(target_os = "linux")]
fn from_proc(pid: i32) -> Option<Process> {
    let read = |name: &str| {
        let bytes = std::fs::read(format!("/proc/{pid}/{name}")).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let stat = read("stat")?;
    // The fields follow the program's name, which may itself hold spaces and brackets.
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, threads) = (*fields.first()?, *fields.get(17)?);
    let (parent, group) = (fields.get(1)?.parse().ok()?, fields.get(2)?.parse().ok()?);
    if matches!(state, "Z" | "X") && matches!(threads, "0" | "1") {
        return None;
    }
    let read_marks = || {
        let limits = read("limits").unwrap_or_default();
        let soft = SLOTS.map(|(_, name)| {
            limits.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next())
        });
        let mut marks: Vec<_> = soft.into_iter().flatten().filter_map(Mark::parse).collect();
        if !soft.contains(&Some("unlimited")) {
            marks.extend(Mark::among(read("environ").unwrap_or_default().split('\0')));
        }
        marks
    };
    // Group 0 holds the kernel's threads.
    let marks = if group == 0 { Vec::new() } else { read_marks() };
    Some(Process { pid, parent, group, started: (*fields.get(19)?).to_owned(), marks })
}

#[cfg(not(target_os = "linux"))]
pub fn live_processes() -> Vec<Process> {
    let listing = std::process::Command::new("/bin/ps")
        .args(["-axEww", "-o", "pid=,ppid=,pgid=,stat=,lstart=,command="])
        .env_clear()
        .output()
        .map(|output| output.stdout)
        .unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().filter_map(from_ps).collect()
}

#[cfg(any(test, not(target_os = "linux")))]
fn from_ps(row: &str) -> Option<Process> {
    let mut words = row.split_whitespace();
    let mut number = || words.next()?.parse().ok();
    let (pid, parent, group) = (number()?, number()?, number()?);
    if words.next()?.starts_with('Z') {
        return None;
    }
    let started = words.by_ref().take(5).collect::<Vec<_>>().join(" ");
    Some(Process { pid, parent, group, started, marks: Mark::among(words) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rows_of_ps() {
        let [outer, inner] = [Mark::SIGN + 7, Mark::SIGN + 8];
        let row = format!(
            "  412     1   410 S    Tue Mar  3 09:15:02 2026 sleep 9 HW_PROCESS_MARK={outer},{inner}"
        );
        let (started, marks) = ("Tue Mar 3 09:15:02 2026".into(), vec![Mark(outer), Mark(inner)]);
        assert_eq!(
            from_ps(&row),
            Some(Process { pid: 412, parent: 1, group: 410, started, marks })
        );
        assert_eq!(from_ps("9 1 9 Z+ Tue Mar  3 09:15:02 2026 <defunct>"), None);
        assert_eq!(from_ps("9 1 9 Ss Tue Mar  3 09:15:02 2026 login").unwrap().marks, []);
    }
}
