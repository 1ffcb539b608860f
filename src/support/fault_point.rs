//! Named places at which tests kill the process. A release build has none of this.
//!
//! | Variable | Effect |
//! |---|---|
//! | `HANKWEAVE_FAULT_POINT=NAME:N` | SIGKILL on reaching `NAME` for the `N`th time |
//! | `HANKWEAVE_FAULT_POINT=NAME:N:stop` | SIGSTOP there, so that a test can fill the disk |
//! | `HANKWEAVE_FAULT_COUNTER=FILE` | Count `N` over all processes that share this file |
//! | `HANKWEAVE_FAULT_TRACE=FILE` | Append the name of each point reached |

use std::path::Path;

use crate::support::process::Environment;

#[cfg(debug_assertions)]
mod armed {
    use std::fs::File;
    use std::io::{Seek, Write};
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    use super::*;

    static TARGET: OnceLock<(String, u64, Signal)> = OnceLock::new();
    static TRACE: OnceLock<File> = OnceLock::new();
    static COUNTER: OnceLock<String> = OnceLock::new();
    static REACHED: AtomicU64 = AtomicU64::new(0);

    pub fn arm(env: &Environment) {
        if let Some(text) = env.get("HANKWEAVE_FAULT_POINT") {
            let stopping = text.strip_suffix(":stop");
            let signal = if stopping.is_some() { Signal::STOP } else { Signal::KILL };
            let target = (stopping.unwrap_or(text).split_once(':'))
                .and_then(|(name, count)| Some((name.into(), count.parse().ok()?, signal)));
            _ = TARGET.set(target.expect("HANKWEAVE_FAULT_POINT is NAME:N"));
        }
        if let Some(path) = env.get("HANKWEAVE_FAULT_COUNTER") {
            _ = COUNTER.set(path.into());
        }
        if let Some(path) = env.get("HANKWEAVE_FAULT_TRACE") {
            let file = File::options().append(true).create(true).open(path);
            _ = TRACE.set(file.expect("HANKWEAVE_FAULT_TRACE names a writable file"));
        }
    }

    pub fn reach(name: &str, written: Option<&Path>) {
        if let Some(mut trace) = TRACE.get() {
            _ = trace.write_all(format!("{name}\n").as_bytes());
        }
        let Some((_, count, signal)) = TARGET.get().filter(|(wanted, ..)| wanted == name) else {
            return;
        };
        if count_one() != *count {
            return;
        }
        if let Some(path) = written.filter(|_| *signal == Signal::KILL) {
            let file = File::options().write(true).open(path);
            _ = file.and_then(|file| file.set_len(file.metadata()?.len() - TORN_BYTES));
        }
        _ = kill_process(getpid(), *signal);
        // The signal may take a moment to reach this thread.
        if *signal == Signal::KILL {
            loop {
                std::thread::park();
            }
        }
    }

    fn count_one() -> u64 {
        let Some(path) = COUNTER.get() else { return REACHED.fetch_add(1, Ordering::Relaxed) + 1 };
        let file = File::options().append(true).create(true).open(path);
        file.and_then(|mut file| file.write_all(b".").and_then(|()| file.stream_position()))
            .expect("HANKWEAVE_FAULT_COUNTER names a writable file")
    }

    /// Fewer than any line has.
    const TORN_BYTES: u64 = 10;
}

#[cfg(not(debug_assertions))]
mod armed {
    use super::*;

    pub fn arm(_: &Environment) {}

    #[inline(always)]
    pub fn reach(_: &str, _: Option<&Path>) {}
}

pub use armed::arm;

#[inline(always)]
pub fn fault_point(name: &str) {
    armed::reach(name, None);
}

/// Just after a line was appended to `path`. A kill here leaves only the start of that line.
#[inline(always)]
pub fn tearing_fault_point(name: &str, path: &Path) {
    armed::reach(name, Some(path));
}
