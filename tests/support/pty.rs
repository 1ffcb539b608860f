//! A real pseudo-terminal, with an emulator that shows what a person would see.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

const PATIENCE: Duration = Duration::from_secs(90);

/// Dropping it kills the process.
pub struct Pty {
    child: Child,
    master: File,
    seen: Arc<Mutex<Seen>>,
    reader: JoinHandle<()>,
}

struct Seen {
    emulator: vt100::Parser,
    bytes: Vec<u8>,
}

impl Pty {
    /// Runs `command` in the foreground of a new terminal of 80 by 24.
    pub fn spawn(mut command: Command) -> Self {
        let (mut master, mut slave) = (0, 0);
        // SAFETY: `openpty` fills in two descriptors, which nothing else owns.
        let (master, slave) = unsafe {
            use std::ptr::null_mut;
            assert_eq!(
                libc::openpty(&mut master, &mut slave, null_mut(), null_mut(), null_mut()),
                0
            );
            (File::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        fcntl_setfd(&master, FdFlags::CLOEXEC).and(fcntl_setfd(&slave, FdFlags::CLOEXEC)).unwrap();
        set_size(&master, 80, 24);
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap());
        command.stderr(slave.try_clone().unwrap());
        let take_terminal = move || {
            // SAFETY: it installs no handler. The tests may have been started under `nohup`.
            unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
            Ok(setsid().and_then(|_| ioctl_tiocsctty(&slave))?)
        };
        // SAFETY: these are plain system calls.
        unsafe { command.pre_exec(take_terminal) };
        let child = command.spawn().unwrap();

        let emulator = vt100::Parser::new(24, 80, 0);
        let seen = Arc::new(Mutex::new(Seen { emulator, bytes: Vec::new() }));
        let (mut output, record) = (master.try_clone().unwrap(), seen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                let mut seen = record.lock().unwrap();
                seen.emulator.process(&buffer[..count]);
                seen.bytes.extend(&buffer[..count]);
            }
        });
        Self { child, master, seen, reader }
    }

    pub fn screen(&self) -> String {
        self.seen.lock().unwrap().emulator.screen().contents()
    }

    /// All that the process has written, control sequences included.
    pub fn transcript(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().bytes).into_owned()
    }

    #[track_caller]
    pub fn until(&self, what: &str, is_so: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let is_over = self.reader.is_finished() || Instant::now() > deadline;
            if is_so(&self.screen()) {
                return self;
            }
            assert!(!is_over, "the screen never showed {what}:\n{}", self.screen());
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> &Self {
        self.until(text, |screen| screen.contains(text))
    }

    pub fn press(&self, keys: &str) -> &Self {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn resize(&self, columns: u16, rows: u16) -> &Self {
        let mut seen = self.seen.lock().unwrap();
        seen.emulator.screen_mut().set_size(rows, columns);
        set_size(&self.master, columns, rows);
        self
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the exit, and checks its code and that the terminal is as it was found.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &Self {
        let deadline = Instant::now() + PATIENCE;
        while !self.reader.is_finished() {
            assert!(Instant::now() < deadline, "the process did not exit:\n{}", self.screen());
            thread::sleep(Duration::from_millis(5));
        }
        let status = self.child.wait().unwrap();
        let found = status.code().unwrap_or_else(|| 128 + status.signal().unwrap());
        assert_eq!(found, code, "{}", self.screen());

        let cooked = LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG;
        assert!(tcgetattr(&self.master).unwrap().local_modes.contains(cooked));
        let screen = self.seen.lock().unwrap().emulator.screen().clone();
        assert!(!screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste());
        self
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _: io::Result<_> = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn set_size(master: &File, ws_col: u16, ws_row: u16) {
    tcsetwinsize(master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
}
