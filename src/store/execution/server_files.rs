//! How clients find a running server: `runtime.lock`, and `runtime.port` in the metadata.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::meta::{Meta, Ports};
use crate::protocol::{RunId, Time};
use crate::store::Layout;
use crate::store::tree::remove_tree;
use crate::support::fault_point::fault_point;

const HEARTBEAT: Duration = Duration::from_secs(30);

pub fn path(layout: &Layout) -> PathBuf {
    layout.private().join("runtime.lock")
}

pub struct ServerFiles {
    layout: Layout,
    ports: Ports,
    refresher: Option<LockRefresher>,
}

impl ServerFiles {
    pub fn start(layout: &Layout, ports: Ports, run: &RunId) -> Result<Self> {
        record_ports(layout, Some(ports))?;
        let mut server_files = Self { layout: layout.clone(), ports, refresher: None };
        server_files.announce(ports, run)?;
        Ok(server_files)
    }

    pub fn announce(&mut self, ports: Ports, run: &RunId) -> Result<()> {
        if ports != self.ports {
            record_ports(&self.layout, Some(ports))?;
            self.ports = ports;
        }
        self.stop_refresher();
        let now = Time::now();
        let record = Record {
            pid: std::process::id(),
            lock_id: uuid::Uuid::new_v4().to_string(),
            run_id: run.clone(),
            start_time: now,
            last_heartbeat: now,
            ports,
            os_lock: true,
        };
        record.write(&self.layout)?;
        self.refresher = Some(LockRefresher::start(self.layout.clone(), record)?);
        Ok(())
    }

    fn stop_refresher(&mut self) {
        if let Some(LockRefresher { running, thread }) = self.refresher.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

impl Drop for ServerFiles {
    fn drop(&mut self) {
        self.stop_refresher();
        let removed = remove_tree(&path(&self.layout)).map_err(anyhow::Error::from);
        if let Err(error) = removed.and(record_ports(&self.layout, None)) {
            tracing::warn!("Cannot withdraw the server's port: {error:#}");
        }
    }
}

fn record_ports(layout: &Layout, runtime: Option<Ports>) -> Result<()> {
    let Some(meta) = Meta::read(layout.root())? else { return Ok(()) };
    Meta { runtime, ..meta }.write(layout)
}

/// Keeps `runtime.lock` fresh, or the reference would take it for stale.
struct LockRefresher {
    running: mpsc::Sender<()>,
    thread: JoinHandle<()>,
}

impl LockRefresher {
    fn start(layout: Layout, mut record: Record) -> io::Result<Self> {
        let (running, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("heartbeat".into()).spawn(move || {
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                record.last_heartbeat = Time::now();
                if let Err(error) = record.write(&layout) {
                    tracing::warn!("Cannot refresh runtime.lock: {error}");
                }
            }
        })?;
        Ok(Self { running, thread })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    pid: u32,
    lock_id: String,
    run_id: RunId,
    start_time: Time,
    last_heartbeat: Time,
    #[serde(flatten)]
    ports: Ports,
    /// Says that the writer holds the operating system's lock, which alone decides ownership.
    os_lock: bool,
}

impl Record {
    /// Atomic for readers, but not synced: after a power cut the record is stale anyway.
    fn write(&self, layout: &Layout) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(layout.private())?;
        file.write_all(&serde_json::to_vec(self)?)?;
        fault_point("setup.port");
        file.persist(path(layout))?;
        Ok(())
    }
}
