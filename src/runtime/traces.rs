//! Starts and ends a run's traces. Whatever goes wrong with them is a warning.

use std::path::Path;

use super::{Ports, StopRequests};
use crate::hank::plan::Loaded;
use crate::protocol::Event;
use crate::runtime::trace::{BranchSpan, SpanId, Tracer, Upload};

/// With the default, nothing is traced.
#[derive(Default)]
pub struct Traces {
    tracer: Option<Tracer>,
    upload: Option<Upload>,
}

impl Traces {
    pub async fn start(loaded: &Loaded, ports: &mut Ports<'_>) -> Self {
        let (Ports { machine, dialog, .. }, env) = (&mut *ports, &loaded.env);
        let upload = Upload::of(env, machine.cwd);
        if let Some(upload) = &upload {
            match upload.config().await {
                Ok(config) => dialog.notice(&format!("\n--- hankweave-trace config ---\n{config}")),
                Err(error) => dialog.warn(&format!("The trace upload may fail: {error:#}")),
            }
        }
        Self { tracer: tracer(loaded, None, ports), upload }
    }

    /// A branch sends spans only if its parent does, and leaves the upload to the whole run.
    pub fn of_branch(loaded: &Loaded, span: Option<BranchSpan>, ports: &mut Ports<'_>) -> Self {
        Self { tracer: span.and_then(|span| tracer(loaded, Some(span), ports)), upload: None }
    }

    /// That of the step that is running.
    pub fn current_span(&self) -> Option<SpanId> {
        self.tracer.as_ref()?.current_span()
    }

    pub fn observe(&mut self, event: &Event) {
        self.tracer.iter_mut().for_each(|tracer| tracer.observe(event));
    }

    pub async fn finish(self, execution: &Path, ports: &mut Ports<'_>, stops: &mut StopRequests) {
        let dialog = &mut *ports.dialog;
        if let Some(tracer) = self.tracer
            && let Err(losses) = tracer.finish().await
        {
            dialog.warn(&losses.to_string());
        }
        let Some(upload) = self.upload else { return };
        stops.forget_earlier();
        dialog.notice(&format!("> Uploading trace: {}", upload.command(execution)));
        tokio::select! {
            uploaded = upload.upload(execution) => match uploaded {
                Ok(output) => output.lines().for_each(|line| dialog.notice(line)),
                Err(error) => dialog.warn(&format!("The trace upload failed: {error:#}")),
            },
            _ = stops.next() => {
                dialog.warn("The trace upload was interrupted.");
            }
        }
    }
}

fn tracer(loaded: &Loaded, branch: Option<BranchSpan>, ports: &mut Ports<'_>) -> Option<Tracer> {
    Tracer::start(loaded.settings.traces.as_ref()?, loaded, branch, ports.tell)
        .map_err(|error| ports.dialog.warn(&format!("No traces are exported: {error:#}")))
        .ok()
}
