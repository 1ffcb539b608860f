//! The signals that ask for a shutdown.

use std::io;

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals(Vec<(SignalKind, Signal)>);

impl Signals {
    /// From here on these signals no longer end the process by themselves. SIGHUP is left alone,
    /// because catching it would undo `nohup`.
    pub fn catch() -> io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<io::Result<_>>().map(Self)
    }

    /// The signal's number.
    pub async fn next(&mut self) -> u8 {
        let (_, index, _) =
            select_all(self.0.iter_mut().map(|(_, signal)| Box::pin(signal.recv()))).await;
        self.0[index].0.as_raw_value() as u8
    }
}
