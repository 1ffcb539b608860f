//! What to start, and the system calls that start it.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, LazyLock, mpsc};

use rustix::process::{Pid, getpid, getppid};

use super::Environment;
use super::table::Mark;

#[derive(Debug, Clone)]
pub struct Command {
    program: OsString,
    args: Vec<OsString>,
    directory: PathBuf,
    env: Environment,
    pub(super) stdin: Option<Vec<u8>>,
    keeps_stdin_open: bool,
    inherited: Vec<Arc<OwnedFd>>,
    preparation: Option<(Preparation, Arc<OwnedFd>)>,
}

type Preparation = fn(BorrowedFd<'_>) -> io::Result<()>;

impl Command {
    /// `env` is the child's whole environment, and its `PATH` finds a bare `program`.
    pub fn new(
        program: impl Into<OsString>,
        directory: impl Into<PathBuf>,
        env: &Environment,
    ) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            directory: directory.into(),
            env: env.clone(),
            stdin: None,
            keeps_stdin_open: false,
            inherited: Vec::new(),
            preparation: None,
        }
    }

    /// `script` as `/bin/sh -c` runs it.
    pub fn shell(script: &str, directory: impl Into<PathBuf>, env: &Environment) -> Self {
        Self::new("/bin/sh", directory, env).args(["-c", script])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// The child reads these bytes and then the end of input. The default is no bytes.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Keeps its stdin open, for [`super::Child::take_pipes`].
    pub fn with_open_stdin(self) -> Self {
        Self { keeps_stdin_open: true, ..self }
    }

    /// The same command, as the last arguments of `launcher`.
    pub fn through(
        mut self,
        launcher: impl Into<OsString>,
        options: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let program = std::mem::replace(&mut self.program, launcher.into());
        self.args.splice(..0, options.into_iter().map(Into::into).chain([program]));
        self
    }

    /// The child has `descriptor` open under the same number.
    #[cfg(target_os = "linux")]
    pub fn inheriting(mut self, descriptor: Arc<OwnedFd>) -> Self {
        self.inherited.push(descriptor);
        self
    }

    /// The child calls `prepare` with `descriptor`, just before it becomes the program.
    ///
    /// # Safety
    ///
    /// `prepare` may only make system calls: it must neither allocate nor lock.
    #[cfg(target_os = "linux")]
    pub unsafe fn prepared_by(self, prepare: Preparation, descriptor: Arc<OwnedFd>) -> Self {
        Self { preparation: Some((prepare, descriptor)), ..self }
    }

    pub fn env_mut(&mut self) -> &mut Environment {
        &mut self.env
    }

    /// Fails as starting it would if there is no such program.
    pub fn find_program(&self) -> io::Result<()> {
        let folders = std::env::split_paths(self.env.get("PATH").unwrap_or("/bin:/usr/bin"));
        let mut places = folders.map(|folder| self.directory.join(folder).join(&self.program));
        if places.any(|path| path.is_file()) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    pub(super) fn start(&self, mark: Mark) -> io::Result<tokio::process::Child> {
        // The system's error for this is the same as for a missing program.
        if !self.directory.is_dir() {
            let text = format!("the directory {} does not exist", self.directory.display());
            return Err(io::Error::new(io::ErrorKind::NotADirectory, text));
        }
        let mut command = tokio::process::Command::new(&self.program);
        command
            .args(&self.args)
            .current_dir(&self.directory)
            .env_clear()
            .envs(self.env.iter())
            .env(Mark::VARIABLE, mark.variable_value())
            .stdin(if self.stdin.is_some() || self.keeps_stdin_open {
                Stdio::piped()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let parent = getpid();
        let (inherited, preparation) = (self.inherited.clone(), self.preparation.clone());
        let prepare = move || {
            for descriptor in &inherited {
                rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::empty())?;
            }
            detach(mark, parent)?;
            preparation.iter().try_for_each(|(prepare, descriptor)| prepare(descriptor.as_fd()))
        };
        // SAFETY: `prepare` only makes system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        spawn_on_permanent_thread(command)
    }
}

/// Runs in the child. With a session of its own it has no terminal, so Ctrl-C does not reach it and
/// a password prompt fails instead of waiting for ever.
fn detach(mark: Mark, parent: Pid) -> io::Result<()> {
    rustix::process::setsid()?;
    mark.apply_to_this_process();
    // `hankweave &` in a script starts with SIGINT ignored, and children would inherit that.
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(super::Signal::TERM))?;
    // A runtime that was killed since the fork sends no such signal.
    if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
}

/// Linux sends the parent-death signal when the spawning *thread* ends, as pool threads do.
fn spawn_on_permanent_thread(
    mut command: tokio::process::Command,
) -> io::Result<tokio::process::Child> {
    type Job = Box<dyn FnOnce() + Send>;
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        std::thread::spawn(move || jobs.into_iter().for_each(|job| job()));
        sender
    });

    let runtime = tokio::runtime::Handle::current();
    let (sender, answer) = mpsc::channel();
    let _ = JOBS.send(Box::new(move || {
        let _entered = runtime.enter();
        let _ = sender.send(command.spawn());
    }));
    answer.recv().map_err(io::Error::other)?
}
