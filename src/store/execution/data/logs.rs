//! Finds the log files that this process's output is written to, so that they do not count as data.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::store::Layout;

/// The banner and a few warnings come before the execution is named.
const HEAD_BYTES: u64 = 8192;

/// The files that stdout and stderr are redirected to, and those that the rest of a pipeline
/// writes, as in `hankweave | ts | tee run.log`.
#[cfg(target_os = "linux")]
pub fn of_this_process() -> Vec<PathBuf> {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use crate::support::process;

    let mut ends: Vec<_> =
        ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter().flat_map(fs::read_link).collect();
    let stdins = std::cell::LazyCell::new(|| {
        let folders = process::pids().map(|pid| PathBuf::from(format!("/proc/{pid}/fd")));
        let stdins = folders.filter_map(|open| Some((fs::read_link(open.join("0")).ok()?, open)));
        stdins.collect::<Vec<_>>()
    });
    let mut next = 0;
    while let Some(end) = ends.get(next).cloned() {
        next += 1;
        if !end.to_string_lossy().starts_with("pipe:") {
            continue;
        }
        // Only a filter has the pipe as its stdin. A program that started us may write real data.
        let readers = stdins.iter().filter(|(stdin, _)| *stdin == end).map(|(_, open)| open);
        // The mode of the link is that in which the file is open.
        let is_write_only =
            |open: &fs::DirEntry| open.metadata().is_ok_and(|link| link.mode() & 0o600 == 0o200);
        let written = readers.flat_map(fs::read_dir).flatten().flatten().filter(is_write_only);
        for path in written.flat_map(|open| fs::read_link(open.path())) {
            if !ends.contains(&path) {
                ends.push(path);
            }
        }
    }
    ends.retain(|end| end.is_absolute() && end.is_file());
    ends
}

/// The files that stdout and stderr are redirected to.
#[cfg(not(target_os = "linux"))]
pub fn of_this_process() -> Vec<PathBuf> {
    use std::os::unix::ffi::OsStringExt;

    let streams = [rustix::stdio::stdout(), rustix::stdio::stderr()];
    let paths = streams.into_iter().flat_map(rustix::fs::getpath);
    let paths = paths.map(|path| PathBuf::from(std::ffi::OsString::from_vec(path.into_bytes())));
    paths.filter(|path| path.is_file()).collect()
}

/// Whether `file` begins with Hankweave's output about this execution. This finds a log whose
/// writer could not be seen, and the log of a start that was refused.
pub fn is_about(file: &Path, layout: &Layout) -> bool {
    let mut head = Vec::new();
    let read = |file: File| file.take(HEAD_BYTES).read_to_end(&mut head);
    if !file.is_file() || File::open(file).and_then(read).is_err() {
        return false;
    }
    let root = layout.root().display();
    let announcements = ["execution directory: ", "new execution: ", "Resuming execution in: "];
    let lines = announcements.map(|words| format!("{words}{root}"));
    (lines.into_iter().chain([format!("Execution {root} is in use")]))
        .any(|line| memmem::find(&head, line.as_bytes()).is_some())
}
