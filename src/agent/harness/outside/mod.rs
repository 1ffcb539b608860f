//! What the harnesses of outside programs share.

pub mod files;
pub mod gateway_address;
pub mod kill_reason;
pub mod lines;
pub mod masking;
pub mod meter;
pub mod outage;
pub mod resume_prompt;
pub mod rounds;

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::protocol::{Fault, FaultKind};
use crate::support::secrets;

/// How long a program gets to exit, after its result and again after an interrupt.
pub const EXIT_GRACE: Duration = Duration::from_secs(3);
pub const TERM_GRACE: Duration = Duration::from_secs(1);
/// Silence allowed to a tool, subagent or compaction: three times Claude Code's own limit on a
/// shell command.
pub const TOOL_IDLE_LIMIT: Duration = Duration::from_secs(30 * 60);
/// Keeps deadlines far from overflow.
pub const LONGEST_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// The end of a program's stderr, and of stdout that was not JSON.
#[derive(Default)]
pub struct Diagnostics(Vec<u8>);

impl Diagnostics {
    const MAX_BYTES: usize = 4000;

    pub fn keep(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0 = secrets::mask_bytes(&self.0).into_owned();
        self.0.drain(..self.0.len().saturating_sub(Self::MAX_BYTES));
    }

    pub fn text(&self) -> String {
        static COLOUR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a fixed pattern"));
        COLOUR.replace_all(String::from_utf8_lossy(&self.0).trim(), "").into()
    }
}

pub fn storage(error: std::io::Error) -> Fault {
    Fault::new(FaultKind::Storage, error.to_string())
}
