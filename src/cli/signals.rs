//! The signals that ask for a shutdown.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{poll_fn, select_all};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::runtime::StopRequests;
use crate::support::clock::Instant;

/// A second signal within this time is ignored. A wrapper such as `npm` or `timeout` forwards a
/// signal that its process group has had already, and that copy must not force the exit.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(250);

/// From here on these signals no longer end the process by themselves.
pub fn catch() -> io::Result<StopRequests> {
    let hangup = (!is_ignored(libc::SIGHUP)).then_some(libc::SIGHUP);
    let mut streams = Vec::new();
    for number in [libc::SIGINT, libc::SIGTERM].into_iter().chain(hangup) {
        let mut caught = signal(SignalKind::from_raw(number))?;
        streams.push(poll_fn(move |context| caught.poll_recv(context)).map(move |()| number));
    }
    let (sender, receiver) = mpsc::unbounded_channel();
    // A separate task times the signals as they arrive, however busy the dispatcher is.
    tokio::spawn(async move {
        let (mut arrivals, mut counted) = (select_all(streams), None::<Instant>);
        while let Some(number) = arrivals.next().await {
            if counted.is_none_or(|at| at.elapsed() > DUPLICATE_WINDOW) {
                counted = Some(Instant::now());
                let _ = sender.send(number as u8);
            }
        }
    });
    Ok(StopRequests(receiver))
}

/// Restores the default handlers, once nothing is left to save.
pub fn release() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        if !is_ignored(number) {
            // SAFETY: it installs no handler.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
    }
}

/// Whether the signal is ignored, as SIGHUP is under `nohup`.
fn is_ignored(number: libc::c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
