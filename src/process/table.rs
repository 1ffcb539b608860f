//! The system's list of live processes, and the mark by which ours are known in it.

/// A number that a child and all its descendants carry. Recognising them by it needs no stored
/// process ids, which go stale and get reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark(pub u64);

impl Mark {
    /// Carries the mark where the system does not show resource limits.
    pub const VARIABLE: &str = "HW_PROCESS_MARK";

    /// Linux inherits and shows `RLIMIT_LOCKS` but does not enforce it. Unlike a variable, it
    /// survives `env -i` and servers that overwrite their environment to set a title.
    pub fn stamp_this_process(self) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
            let limit = Rlimit { current: Some(self.0), ..getrlimit(Resource::Locks) };
            let _ = setrlimit(Resource::Locks, limit);
        }
    }

    fn among<'a>(variables: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut values = variables.filter_map(|pair| pair.strip_prefix(Self::VARIABLE));
        values.find_map(|value| value.strip_prefix('=')?.parse().ok()).map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// When it started, in the system's own words. It tells apart two holders of one id.
    pub started: String,
    pub mark: Option<Mark>,
}

#[cfg(target_os = "linux")]
pub fn live_processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| from_proc(entry.file_name().to_str()?.parse().ok()?)).collect()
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
    let read_mark = || {
        let limits = read("limits").unwrap_or_default();
        let row = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
        match row.map(|row| row.split_whitespace().collect::<Vec<_>>()).as_deref() {
            Some([soft, "unlimited", ..]) => soft.parse().ok().map(Mark),
            _ => Mark::among(read("environ")?.split('\0')),
        }
    };
    // Group 0 holds the kernel's threads.
    let mark = if group == 0 { None } else { read_mark() };
    Some(Process { pid, parent, group, started: (*fields.get(19)?).to_owned(), mark })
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
    Some(Process { pid, parent, group, started, mark: Mark::among(words) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rows_of_ps() {
        let row = "  412     1   410 S    Tue Mar  3 09:15:02 2026 sleep 9 A=b HW_PROCESS_MARK=77";
        let started = "Tue Mar 3 09:15:02 2026".into();
        let expected = Process { pid: 412, parent: 1, group: 410, started, mark: Some(Mark(77)) };
        assert_eq!(from_ps(row), Some(expected));
        assert_eq!(from_ps("9 1 9 Z+ Tue Mar  3 09:15:02 2026 <defunct>"), None);
        assert_eq!(from_ps("9 1 9 Ss Tue Mar  3 09:15:02 2026 login").unwrap().mark, None);
    }
}
