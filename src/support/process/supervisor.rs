//! Starts the children of one execution, and ends whatever they leave behind.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use tokio::task::spawn_blocking;

use super::table::{Mark, Process, marked_processes};
use super::{Child, Command, Survivors, tree};

/// How long background processes get between TERM and KILL.
const GRACE: Duration = Duration::from_secs(2);

/// A mark is 36 bits that name the execution, then a serial number that names the child.
const SERIAL_BITS: u32 = 27;
const SERIAL_MASK: u64 = (1 << SERIAL_BITS) - 1;

#[derive(Debug, Clone)]
pub struct Supervisor {
    execution: u64,
    /// Random, so that two supervisors with one tag do not claim each other's children.
    first_serial: u64,
    spawned: Arc<AtomicU64>,
}

impl Supervisor {
    /// `tag` is the same at every start of one execution, and differs between executions.
    pub fn new(tag: &str) -> Self {
        Self {
            execution: execution_bits(tag),
            first_serial: fastrand::u64(..=SERIAL_MASK),
            spawned: Arc::default(),
        }
    }

    /// Must be called inside a tokio runtime.
    pub fn spawn(&self, command: Command) -> io::Result<Child> {
        let serial = self.first_serial + self.spawned.fetch_add(1, Ordering::Relaxed);
        let mark = Mark(self.execution | (serial & SERIAL_MASK));
        Ok(Child::new(command.start(mark)?, mark, command.stdin))
    }

    /// Ends every process that descends from a child of this supervisor, wherever it has moved.
    pub async fn end_all(&self) {
        self.end(0..self.spawned()).await;
    }

    /// How many children there have been, which is the number that the next one gets.
    pub fn spawned(&self) -> u64 {
        self.spawned.load(Ordering::Relaxed)
    }

    /// Like `end_all`, for the children with these numbers.
    pub async fn end(&self, children: Range<u64>) {
        let (supervisor, wanted) = (self.clone(), children.clone());
        // Nearly always nothing is left, which is quicker to find out than who is whose kin.
        let is_any_left = move || !supervisor.survivors(wanted).is_empty();
        if !children.is_empty() && spawn_blocking(is_any_left).await.unwrap_or(true) {
            tree::end(|process| self.child_of(process, &children).is_some(), GRACE).await;
        }
    }

    /// The processes that each of `children` left running, by child. It blocks.
    pub fn survivors(&self, children: Range<u64>) -> BTreeMap<u64, Survivors> {
        let mut found = BTreeMap::<_, Survivors>::new();
        let is_ours = |Mark(mark)| mark & !SERIAL_MASK == self.execution;
        for process in if children.is_empty() { Vec::new() } else { marked_processes(is_ours) } {
            if let Some(child) = self.child_of(&process, &children) {
                found.entry(child).or_default().0.push(process);
            }
        }
        found
    }

    fn child_of(&self, process: &Process, among: &Range<u64>) -> Option<u64> {
        let ours = process.marks.iter().filter(|Mark(mark)| mark & !SERIAL_MASK == self.execution);
        let mut children =
            ours.map(|Mark(mark)| mark.wrapping_sub(self.first_serial) & SERIAL_MASK);
        children.find(|child| among.contains(child))
    }

    /// Ends what a killed runtime with this tag left running, and returns how many processes that
    /// was. Call it with the execution's lock held, or it would end a live runtime's children.
    pub fn end_leftovers(tag: &str) -> usize {
        let execution = execution_bits(tag);
        let is_left = |&Mark(mark): &Mark| mark & !SERIAL_MASK == execution;
        tree::end_blocking(|process| process.marks.iter().any(is_left), GRACE)
    }
}

fn execution_bits(tag: &str) -> u64 {
    let hash = digest(&SHA256, tag.as_bytes());
    let bits = hash.as_ref()[..8].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    (bits >> 2 | Mark::SIGN) & !SERIAL_MASK
}
