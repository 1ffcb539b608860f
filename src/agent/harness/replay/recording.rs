//! Picks the lines that answer one prompt out of the logs of a try.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;

use crate::agent::harness::log::{Entry, Line, ReadError, Reader, System};

/// A `result` line ends a prompt, unless a `resumed` line takes that prompt up again.
pub struct Recording {
    logs: VecDeque<(PathBuf, Reader)>,
    target_turn: u32,
    turn: u32,
    /// The last line was a result.
    closed: bool,
}

impl Recording {
    pub fn open(logs: &[PathBuf], target_turn: u32) -> io::Result<Self> {
        // An attempt that resumed with only checks left to run has no log.
        let written = logs.iter().enumerate().filter(|(place, log)| *place == 0 || log.exists());
        let opened = written.map(|(_, log)| Ok((log.clone(), Reader::open(log)?)));
        Ok(Self { logs: opened.collect::<io::Result<_>>()?, target_turn, turn: 0, closed: false })
    }
}

impl Iterator for Recording {
    type Item = io::Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.turn <= self.target_turn {
            let (path, reader) = self.logs.front_mut()?;
            match reader.next() {
                None => drop(self.logs.pop_front()),
                Some(Err(ReadError::Io(error))) => return Some(Err(error)),
                Some(Err(error)) => tracing::warn!("[REPLAY] {}: {error}", path.display()),
                Some(Ok(entry)) => {
                    self.turn = match entry.line {
                        Line::System(System::Resumed(resumed)) => resumed.turn,
                        _ => self.turn + u32::from(self.closed),
                    };
                    self.closed = matches!(entry.line, Line::Result(_));
                    if self.turn == self.target_turn {
                        return Some(Ok(entry));
                    }
                }
            }
        }
        None
    }
}
