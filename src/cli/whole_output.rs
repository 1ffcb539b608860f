//! All of an output that the events have only a part of, read from the log that they name.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::agent::harness::log::{self, Block, Line};
use crate::store::Layout;
use crate::support::secrets;

/// Of one log. The newest part is kept.
const MOST_BYTES: usize = 16 << 20;
/// A shorter result is whole in its event.
const SHORTEST_CUT_BYTES: usize = 2500;

/// The long results in an agent's log, by the id of their call.
pub fn results(layout: &Layout, log: &str) -> io::Result<BTreeMap<String, String>> {
    let (mut kept, mut bytes) = (VecDeque::new(), 0);
    for line in log::lines(&find(layout, log)?) {
        let Line::User(turn) = line else { continue };
        for block in turn.message.content.0 {
            if let Block::ToolResult { tool_use_id, content, .. } = block
                && content.len() > SHORTEST_CUT_BYTES
            {
                bytes += content.len();
                kept.push_back((tool_use_id, content));
            }
        }
        while bytes > MOST_BYTES && kept.len() > 1 {
            bytes -= kept.pop_front().map_or(0, |(_, text)| text.len());
        }
    }
    Ok(kept.into_iter().collect())
}

/// What a rig, a command or the checks printed.
pub fn printed(layout: &Layout, log: &str) -> io::Result<String> {
    let path = find(layout, log)?;
    let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
    let start = file.metadata()?.len().saturating_sub(MOST_BYTES as u64);
    file.seek(SeekFrom::Start(start))?;
    file.take(MOST_BYTES as u64).read_to_end(&mut bytes)?;
    let text = secrets::mask(&String::from_utf8_lossy(&bytes)).into_owned();
    Ok(if start == 0 { text } else { format!("[The start is in {}]\n{text}", path.display()) })
}

/// For the terminal: the result of `call`, or with no call all that was printed.
pub fn text(execution: &Path, log: &str, call: Option<&str>) -> io::Result<String> {
    let layout = Layout::new(execution);
    match call {
        Some(call) => results(&layout, log)?.remove(call).ok_or_else(|| {
            io::Error::other(format!("look for {call} in {}", execution.join(log).display()))
        }),
        None => printed(&layout, log),
    }
}

/// A client names the log, so nothing else may pass for one.
fn find(layout: &Layout, log: &str) -> io::Result<PathBuf> {
    let runs = layout.private().join("runs").canonicalize().ok();
    let is_a_log = |path: &PathBuf| {
        runs.as_deref().is_some_and(|runs| path.ancestors().nth(2) == Some(runs))
            && path.extension().is_some_and(|it| it == "log")
            && path.is_file()
    };
    (layout.root().join(log).canonicalize().ok().filter(is_a_log)).ok_or_else(|| {
        io::Error::new(io::ErrorKind::NotFound, "the execution has no such log on this machine")
    })
}
