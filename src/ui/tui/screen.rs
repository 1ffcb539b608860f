//! The terminal itself: taken over, drawn on, read from, and given back however the process ends.

use std::io::{self, IsTerminal, Stdout};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::sync::mpsc;

use super::app::SharedApp;
use super::keys::Action;
use super::view;
use crate::support::clock::Instant;

const KEY_PAUSE: Duration = Duration::from_millis(20);
const FRAME_PAUSE: Duration = Duration::from_millis(100);
/// The alternate screen, and pasted text marked as such, so that its letters are not keys.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?2004h\x1b[2J";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?2004l\x1b[?1049l\x1b[?25h";
const FATAL_SIGNALS: [libc::c_int; 5] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGABRT, libc::SIGTERM];

// SAFETY: the standard streams are open for as long as the process lives.
const STDIN: BorrowedFd = unsafe { BorrowedFd::borrow_raw(libc::STDIN_FILENO) };
const STDOUT: BorrowedFd = unsafe { BorrowedFd::borrow_raw(libc::STDOUT_FILENO) };

static IS_TAKEN: AtomicBool = AtomicBool::new(false);
static ORIGINAL: OnceLock<Termios> = OnceLock::new();

/// Returns when the person leaves or `commands` is closed.
pub fn run(app: &SharedApp, commands: &mpsc::Sender<Action>) -> io::Result<()> {
    let _taken = TerminalGuard::take()?;
    let mut terminal = Terminal::new(CrosstermBackend::new(io::stdout()))?;
    let mut next_frame = Instant::now();
    while !commands.is_closed() && IS_TAKEN.load(SeqCst) {
        // crossterm spins for ever on a terminal that has hung up, so it is never left waiting.
        if !io::stdin().is_terminal() {
            // Dropping `terminal` would print an error to the dead terminal, and panic.
            std::mem::forget(terminal);
            return Err(io::Error::other("it has hung up"));
        }
        if event::poll(Duration::ZERO)? {
            next_frame = Instant::now();
            let event = event::read()?;
            if let Event::Paste(text) = &event {
                app.lock().paste(text);
            } else if let Event::Key(key) = event
                && key.kind == KeyEventKind::Press
            {
                let action = app.lock().press(key);
                match action {
                    Some(Action::Interrupt) => kill_process(getpid(), Signal::INT)?,
                    Some(Action::Redraw) => redraw(&mut terminal)?,
                    Some(Action::Leave) => break,
                    Some(for_the_server) => drop(commands.try_send(for_the_server)),
                    None => {}
                }
            }
        } else if Instant::now() >= next_frame {
            if let Some(query) = app.lock().due_query() {
                drop(commands.try_send(query));
            }
            // The lock is released before the frame is written out.
            terminal.draw(|frame| view::draw(frame, &mut app.lock()))?;
            next_frame = Instant::now() + FRAME_PAUSE;
        } else {
            std::thread::sleep(KEY_PAUSE);
        }
    }
    Ok(())
}

fn redraw(terminal: &mut Terminal<CrosstermBackend<Stdout>>) -> io::Result<()> {
    terminal.resize(terminal.size()?.into())
}

/// Dropping it gives the terminal back, as do a panic on any thread and a fatal signal.
pub struct TerminalGuard(());

impl TerminalGuard {
    pub fn take() -> io::Result<Self> {
        let mut raw = tcgetattr(STDIN)?;
        ORIGINAL.get_or_init(|| raw.clone());
        restore_terminal_on_crash();
        raw.make_raw();
        IS_TAKEN.store(true, SeqCst);
        let taken = Self(());
        tcsetattr(STDIN, OptionalActions::Now, &raw)?;
        rustix::io::write(STDOUT, ENTER)?;
        Ok(taken)
    }
}

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        restore_terminal();
    }
}

/// Takes no lock and allocates nothing, because a signal handler calls it.
fn restore_terminal() {
    if let Some(original) = ORIGINAL.get().filter(|_| IS_TAKEN.swap(false, SeqCst)) {
        let _ = rustix::io::write(STDOUT, LEAVE);
        let _ = tcsetattr(STDIN, OptionalActions::Now, original);
    }
}

fn restore_terminal_on_crash() {
    extern "C" fn restore_and_raise(signal: libc::c_int) {
        restore_terminal();
        // SAFETY: both calls are safe in a signal handler.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }

    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            report(panic);
        }));
        for signal in FATAL_SIGNALS {
            // SAFETY: `sigaction` only fills in `current`, and the handler does only what one may.
            unsafe {
                let mut current: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut current);
                // A signal that the run catches, or that `nohup` ignores, is not fatal.
                if current.sa_sigaction == libc::SIG_DFL {
                    libc::signal(signal, restore_and_raise as *const () as libc::sighandler_t);
                }
            }
        }
    });
}
