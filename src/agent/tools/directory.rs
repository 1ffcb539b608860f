//! The working directory that one command leaves for the next.
//!
//! The shell reports it at the end of its output, since the sandbox lets a command inherit no other
//! descriptor.

use std::path::Path;

use memchr::{memchr, memmem, memrchr};

use super::output::Output;
use super::scope::Scope;
use super::state::{Change, State};
use crate::hank::config::absolute;
use crate::support::blocking::blocking;

const MAX_PATH_BYTES: usize = 4096;

/// Takes the shell's report out of its output: a NUL, a random word, the path and a NUL.
pub struct Report {
    pub(super) word: String,
    /// The end of the output so far, which may be the start of the report.
    held: Vec<u8>,
    path: Option<Vec<u8>>,
}

impl Report {
    pub fn new() -> Self {
        Self { word: format!("cwd{:016x}", fastrand::u64(..)), held: Vec::new(), path: None }
    }

    /// A script that runs `command` and then reports, wherever `command` has sent its own output.
    pub fn after(&self, command: &str) -> String {
        let report = format!(r#"command printf '\000{}%s\000' "$PWD" >&9"#, self.word);
        format!(
            "exec 9>&1; {command} 9>&-; {{ HW_STATUS=$?; set +evx; {report}; }} 2>/dev/null; exit $HW_STATUS"
        )
    }

    /// Returns the part of the output that is the command's own.
    pub fn filter(&mut self, bytes: &[u8]) -> Vec<u8> {
        let start = [b"\0", self.word.as_bytes()].concat();
        let mut own = std::mem::take(&mut self.held);
        own.extend(bytes);
        let open_from = match memmem::find(&own, &start) {
            Some(at) => match memchr(0, &own[at + start.len()..]) {
                Some(length) => {
                    let report = own.drain(at..=at + start.len() + length);
                    self.path = Some(report.skip(start.len()).take(length).collect());
                    None
                }
                None => Some(at).filter(|at| own.len() - at < MAX_PATH_BYTES),
            },
            None => memrchr(0, &own).filter(|&at| start.starts_with(&own[at..])),
        };
        self.held = own.split_off(open_from.unwrap_or(own.len()));
        own
    }

    /// The held bytes that turned out not to be the report.
    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }

    /// Records the directory in which the command ended, and tells the model if it changed. As in
    /// Claude Code, only a folder in the workspace is kept.
    pub async fn carry_over(self, scope: &Scope, state: &State, output: &mut Output) {
        let (Some(path), workspace) = (self.path, scope.layout.workspace()) else { return };
        let path = absolute(&workspace, String::from_utf8_lossy(&path).as_ref().as_ref());
        let can_stay = can_enter(scope, &path).await;
        if can_stay && path == state.directory(&workspace) {
            return;
        }
        let inside = path.strip_prefix(&workspace).ok().filter(|_| can_stay).and_then(Path::to_str);
        output.note(&match inside {
            None => "That directory is not kept: the next command starts in the workspace.".into(),
            Some("") => "Commands now start in the workspace.".into(),
            Some(folder) => {
                format!(
                    "Commands now start in {folder}/. Other tools' paths start in the workspace."
                )
            }
        });
        output.changes.push(Change::Directory(inside.unwrap_or_default().into()));
    }
}

pub async fn can_enter(scope: &Scope, folder: &Path) -> bool {
    let (sandbox, folder) = (scope.sandbox.clone(), folder.to_owned());
    let check = move || folder.join(".").is_dir() && sandbox.files().check_read(&folder).is_ok();
    blocking(check).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_report_is_found_wherever_the_pipe_cuts_it() {
        for size in 1..50 {
            let mut report = Report::new();
            let printed = format!("a\0cw\0\0{}/some where\0late\0c", report.word);
            let mut own: Vec<_> =
                printed.as_bytes().chunks(size).flat_map(|chunk| report.filter(chunk)).collect();
            own.extend(report.rest());
            assert_eq!(own, b"a\0cw\0late\0c");
            assert_eq!(report.path.unwrap(), b"/some where");
        }
    }
}
