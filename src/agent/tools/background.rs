//! Commands that run while the model goes on, each with its output in a file.

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::fs::{self, File};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::bash::GRACE;
use super::capture::{MAX_FILE_BYTES, Spills};
use super::output::Output;
use super::state::{Change, Notice, State};
use crate::support::clock;
use crate::support::process::{self, Child};
use crate::support::text::start_of;

const MOST_RUNNING: usize = 32;

#[derive(Default)]
pub struct Tasks(BTreeMap<String, Task>);

struct Task {
    output: PathBuf,
    /// How the task ended, as words that follow "The task". Set once the output is complete.
    ending: Arc<OnceLock<String>>,
    /// Dropping it ends the command, and whatever that left running.
    keep_alive: DropGuard,
    watcher: JoinHandle<()>,
}

impl Tasks {
    pub async fn start(
        &mut self,
        spawn: impl FnOnce() -> io::Result<Child>,
        limit: Duration,
        spills: &Spills,
    ) -> io::Result<Output> {
        if self.0.values().filter(|task| task.ending.get().is_none()).count() >= MOST_RUNNING {
            return Err(io::Error::other(format!("{MOST_RUNNING} background tasks run already")));
        }
        let (id, output, file) = new_output(spills).await?;
        let (stop, ending) = (CancellationToken::new(), Arc::default());
        let watcher = tokio::spawn(watch(spawn()?, file, limit, stop.clone(), Arc::clone(&ending)));
        let path = output.display().to_string();
        let task = Task { output, ending, keep_alive: stop.drop_guard(), watcher };
        self.0.insert(id.clone(), task);
        let text = format!(
            "Started background task {id}. Read its output in {path}\nYou are told after a later \
             call when it has ended. Before you finish, wait for it or end it with TaskStop."
        );
        Ok(Output { changes: vec![Change::TaskStarted { id, output: path }], ..Output::text(text) })
    }

    pub async fn stop(&mut self, id: &str, spills: &mut Spills) -> io::Result<Output> {
        let unknown = || io::Error::other(format!("no task {:?} is running", start_of(id, 40)));
        let task = self.0.remove(id).ok_or_else(unknown)?;
        let (output, ending) = (task.output.clone(), task.ending.clone());
        task.end().await;
        spills.charge(&output).await;
        let text = ended_message(id, ending.get().map_or("was stopped", |it| it), &output);
        Ok(Output { changes: vec![Change::TaskEnded { id: id.into() }], ..Output::text(text) })
    }

    /// A notice of the tasks that have ended since the model was last told.
    pub async fn ended_tasks_notice(&self, state: &State, spills: &mut Spills) -> Notice {
        let mut notice = Notice::default();
        for (id, task) in state.tasks().filter_map(|id| self.0.get_key_value(id)) {
            if let Some(ending) = task.ending.get() {
                spills.charge(&task.output).await;
                notice.add(
                    &ended_message(id, ending, &task.output),
                    Change::TaskEnded { id: id.clone() },
                );
            }
        }
        notice
    }

    pub async fn end_all(&mut self) {
        join_all(std::mem::take(&mut self.0).into_values().map(Task::end)).await;
    }
}

impl Task {
    async fn end(self) {
        drop(self.keep_alive);
        let _ = self.watcher.await;
    }
}

fn ended_message(id: &str, ending: &str, output: &std::path::Path) -> String {
    format!("Background task {id} {ending}. Its output is in {}", output.display())
}

/// Creates the next free `task-N.txt`. Numbers continue from the attempt's earlier prompts.
async fn new_output(spills: &Spills) -> io::Result<(String, PathBuf, File)> {
    let folder = spills.folder_unless_full()?;
    fs::create_dir_all(folder).await?;
    let mut number = 0;
    loop {
        number += 1;
        let path = folder.join(format!("task-{number}.txt"));
        match File::create_new(&path).await {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            file => return Ok((number.to_string(), path, file?)),
        }
    }
}

async fn watch(
    mut child: Child,
    file: File,
    limit: Duration,
    stop: CancellationToken,
    ending: Arc<OnceLock<String>>,
) {
    let interruption = async {
        tokio::select! {
            () = stop.cancelled() => "was stopped".to_owned(),
            () = clock::sleep(limit) => format!("timed out after {} s", limit.as_secs_f64()),
        }
    };
    tokio::pin!(interruption);
    let (mut log, mut cut_short) = (Log { file, bytes: 0, failure: None }, None);
    let exit = loop {
        tokio::select! {
            biased;
            why = &mut interruption, if cut_short.is_none() => {
                child.end(GRACE).await;
                cut_short = Some(why);
            }
            output = child.next() => match output {
                process::Output::Stdout(bytes) | process::Output::Stderr(bytes) => {
                    log.add(&bytes).await;
                }
                process::Output::Exited(exit) => break exit,
            },
        }
    };
    let mut how = cut_short.unwrap_or_else(|| exit.to_string());
    log.add(format!("\n[The task {how}.]\n").as_bytes()).await;
    if let Some(error) = log.failure {
        how += &format!(", and not all of its output could be saved: {error}");
    }
    let _ = ending.set(how);
    stop.cancelled().await;
    child.end(GRACE).await;
}

struct Log {
    file: File,
    bytes: usize,
    failure: Option<io::Error>,
}

impl Log {
    /// A full file is truncated and starts again, since the end of the output matters most.
    async fn add(&mut self, bytes: &[u8]) {
        let written = async {
            if self.bytes + bytes.len() > MAX_FILE_BYTES {
                let note = b"[Earlier output was dropped.]\n";
                self.file.set_len(0).await?;
                self.file.seek(SeekFrom::Start(0)).await?;
                self.file.write_all(note).await?;
                self.bytes = note.len();
            }
            self.bytes += bytes.len();
            self.file.write_all(bytes).await?;
            self.file.flush().await
        };
        if let Err(error) = written.await {
            self.failure = Some(error);
        }
    }
}
