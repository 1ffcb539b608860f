//! Starts and ends a run's traces. Whatever goes wrong with them is a warning.

use std::path::Path;

use super::print;
use crate::plan::Loaded;
use crate::protocol::Event;
use crate::runtime::Signals;
use crate::trace::{Tracer, Upload};

/// With the default, nothing is traced.
#[derive(Default)]
pub struct Traces {
    tracer: Option<Tracer>,
    upload: Option<Upload>,
}

impl Traces {
    pub async fn start(loaded: &Loaded, cwd: &Path) -> Self {
        let upload = Upload::of(&loaded.env, cwd);
        if let Some(upload) = &upload {
            match upload.config().await {
                Ok(config) => print::out(format!("\n--- hankweave-trace config ---\n{config}")),
                Err(error) => print::err(format!("WARNING: The trace upload may fail: {error:#}")),
            }
        }
        let tracer = loaded.settings.traces.as_ref().and_then(|settings| {
            Tracer::start(settings, loaded, |body| print::err(format!("[telemetry] {body}")))
                .map_err(|error| print::err(format!("WARNING: No traces are exported: {error:#}")))
                .ok()
        });
        Self { tracer, upload }
    }

    pub fn observe(&mut self, event: &Event) {
        self.tracer.iter_mut().for_each(|tracer| tracer.observe(event));
    }

    pub async fn finish(self, execution: &Path) {
        if let Some(tracer) = self.tracer
            && let Err(losses) = tracer.finish().await
        {
            print::err(format!("WARNING: {losses}"));
        }
        let Some(upload) = self.upload else { return };
        let interrupted = Signals::catch().map(|mut signals| async move { signals.next().await });
        print::out(format!("> Uploading trace: {}", upload.command(execution)));
        tokio::select! {
            uploaded = upload.upload(execution) => match uploaded {
                Ok(output) => output.lines().for_each(print::out),
                Err(error) => print::err(format!("WARNING: The trace upload failed: {error:#}")),
            },
            Some(_) = async { Some(interrupted.ok()?.await) } => {
                print::err("WARNING: The trace upload was interrupted.");
            }
        }
    }
}
