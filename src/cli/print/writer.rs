//! Writes to stdout or stderr on a thread of its own, so that a reader who stalls holds up no run.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::support::clock::Instant;

/// Beyond this size the oldest text is dropped, since the newest says how the run ended.
const BACKLOG_BYTES: usize = 16 << 20;
/// A pipe takes this much at a time, so each write that returns shows that the reader is alive.
const CHUNK_BYTES: usize = 4096;
/// How long `send` waits for the write. A reader who keeps up thus has each line before any crash.
const USUAL_WAIT: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(20);

pub struct Writer {
    file: File,
    backlog: Mutex<Backlog>,
    changed: Condvar,
}

#[derive(Default)]
struct Backlog {
    texts: VecDeque<Vec<u8>>,
    bytes: usize,
    left_out: usize,
    is_writing: bool,
    written: u64,
}

impl Backlog {
    fn is_empty(&self) -> bool {
        self.texts.is_empty() && !self.is_writing
    }

    fn push(&mut self, text: Vec<u8>) {
        while self.bytes + text.len() > BACKLOG_BYTES
            && let Some(oldest) = self.texts.pop_front()
        {
            self.bytes -= oldest.len();
            self.left_out += 1;
        }
        self.bytes += text.len();
        self.texts.push_back(text);
    }

    fn pop(&mut self) -> Option<Vec<u8>> {
        if let count @ 1.. = std::mem::take(&mut self.left_out) {
            return Some(format!("[{count} message(s) were not read in time]\n").into());
        }
        self.texts.pop_front().inspect(|text| self.bytes -= text.len())
    }
}

impl Writer {
    pub fn open(file: File) -> Arc<Self> {
        let shared = Arc::new(Self { file, backlog: Mutex::default(), changed: Condvar::new() });
        let writer = shared.clone();
        std::thread::spawn(move || writer.write_for_ever());
        shared
    }

    pub fn send(&self, text: Vec<u8>) {
        let mut backlog = self.backlog.lock();
        let keeps_up = backlog.is_empty();
        backlog.push(text);
        self.changed.notify_all();
        if keeps_up {
            self.changed.wait_while_for(&mut backlog, |it| !it.is_empty(), USUAL_WAIT);
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.backlog.lock().is_empty()
    }

    /// Returns when all is written, or the reader has taken nothing for `timeout`.
    pub fn drain(&self, timeout: Duration) {
        if !self.is_behind() {
            return;
        }
        // A larger pipe holds more text for a reader who comes back after the exit.
        #[cfg(target_os = "linux")]
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe {
            libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&self.file), libc::F_SETPIPE_SZ, 1 << 20);
        }
        let mut backlog = self.backlog.lock();
        let (mut seen, mut since) = (None, Instant::now());
        while !backlog.is_empty() && since.elapsed() < timeout {
            self.changed.wait_for(&mut backlog, POLL);
            let progress = Some((backlog.written, rustix::io::ioctl_fionread(&self.file).ok()));
            if progress != seen {
                (seen, since) = (progress, Instant::now());
            }
        }
    }

    fn write_for_ever(&self) {
        loop {
            let mut backlog = self.backlog.lock();
            let next = backlog.pop();
            backlog.is_writing = next.is_some();
            let Some(text) = next else {
                self.changed.notify_all();
                self.changed.wait(&mut backlog);
                continue;
            };
            drop(backlog);
            self.write(&text);
        }
    }

    fn write(&self, mut text: &[u8]) {
        while !text.is_empty() {
            match (&self.file).write(&text[..text.len().min(CHUNK_BYTES)]) {
                Ok(length @ 1..) => {
                    text = &text[length..];
                    self.backlog.lock().written += length as u64;
                }
                // Whoever shares the pipe may have made it non-blocking, as Node.js does.
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    std::thread::sleep(POLL);
                }
                // A run outlives whoever reads its output.
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::fd::OwnedFd;

    use super::*;

    #[test]
    fn a_stalled_reader_holds_nothing_up_and_later_gets_the_newest_text() {
        let (reader, writer) = std::io::pipe().unwrap();
        let shared = Writer::open(OwnedFd::from(writer).into());
        let padding = "x".repeat(1 << 20);
        (0..40).for_each(|number| shared.send(format!("{number:02}{padding}\n").into()));
        shared.drain(Duration::from_millis(50));
        assert!(shared.is_behind() && shared.backlog.lock().bytes <= BACKLOG_BYTES);

        let lines = BufReader::new(reader).lines().map(Result::unwrap);
        let starts = lines.map(|line| line.replace('x', ""));
        let before_the_last: Vec<_> = starts.take_while(|start| start != "39").collect();
        assert!(before_the_last.iter().any(|line| line.ends_with("were not read in time]")));
        assert!(before_the_last.ends_with(&["37".into(), "38".into()]));
    }
}
