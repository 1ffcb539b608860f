//! The job that collects outputs and delivers them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::harnesses::Harnesses;
use super::job_runner::JobRunner;
use super::message::Message;
use crate::engine::{AttemptOutputs, DeliveryJob, Halt, Input, PlacedOutputs};
use crate::protocol::{
    EventBody, FileList, Obstacle, OutputDirectory, Renamed, Saved, Undelivered,
};
use crate::store::{DeliveryRecord, Meta};
use crate::workspace::{AttemptFiles, Author, CollectMode, Delivered, Outputs, Results, Unpack};

impl JobRunner {
    /// What was collected before a failure is delivered all the same.
    pub(super) async fn deliver(&self, job: DeliveryJob) -> Result<(), Halt<Undelivered>> {
        if job.attempts.iter().any(|it| it.is_in_workspace && !it.was_delivered) {
            self.blocking(|runner| DeliveryRecord(&runner.context.layout).clear()).await;
        }
        let mut results = Results::default();
        let collected = self.collect(&job.attempts, &mut results).await;
        let Some(destination) = self.context.destination.clone() else { return collected };
        if let Err(Halt::Stopped) = collected {
            return collected;
        }
        let only = (job.attempts.len() == 1).then(|| job.attempts[0].task.id.clone());
        let current_attempts = job.current_attempts.filter(|_| collected.is_ok());
        let delivered = self.blocking(move |runner| {
            let layout = &runner.context.layout;
            let author =
                Author::new(job.execution, &Meta::read(layout.root())?.unwrap_or_default());
            let delivered =
                results.deliver(&destination, layout, &author, current_attempts.as_ref())?;
            if current_attempts.is_some() {
                DeliveryRecord(layout).write(&delivered.paths);
            }
            anyhow::Ok((runner.placed(&destination.directory, &results, &delivered), delivered))
        });
        let (placed, delivered) = delivered.await.map_err(|error| {
            let message = format!("{error:#}");
            Halt::Failed(Undelivered { codon: only, message, obstacle: Obstacle::Failure })
        })?;
        self.report_delivery(delivered).await;
        self.send(Message::Input(Input::OutputsPlaced(placed))).await;
        collected
    }

    async fn collect(
        &self,
        attempts: &[AttemptOutputs],
        results: &mut Results,
    ) -> Result<(), Halt<Undelivered>> {
        if attempts.iter().any(|it| it.is_in_workspace || it.saved.is_some()) {
            self.repair_data().await.map_err(|error| {
                let message = format!("{error:#}");
                Halt::Failed(Undelivered { codon: None, message, obstacle: Obstacle::Failure })
            })?;
        }
        let directory = self.context.destination.as_ref().map(|to| &*to.directory);
        for attempt in attempts {
            let mode = if directory.is_none() {
                CollectMode::Deferred
            } else if matches!(self.context.harnesses, Harnesses::Replay(..)) {
                CollectMode::SkipCommands
            } else if attempt.was_cut {
                CollectMode::AllowEmpty
            } else if attempt.was_delivered {
                CollectMode::AlreadyDelivered
            } else {
                CollectMode::Required
            };
            let attempt_files = AttemptFiles {
                data: Some(self.context.data_link.clone()),
                is_in_workspace: attempt.is_in_workspace,
                archivers: attempt.archivers.clone(),
                checkpoint: attempt.checkpoint.clone(),
                saved: attempt.saved.clone().map(|saved| self.unpacking(saved)),
            };
            let groups = &attempt.task.codon.outputs;
            let outputs = Outputs { attempt: attempt.number, groups, mode, attempt_files };
            let (context, events) = self.command_context(&attempt.task, "outputs");
            let results = &mut *results;
            let work = async move { results.collect(outputs, directory, &context).await };
            let collected = self.forwarding_events(events, work).await;
            collected.map_err(|fault| fault.map_or(Halt::Stopped, Halt::Failed))?;
        }
        results.first_missing().map_or(Ok(()), |gap| Err(Halt::Failed(gap)))
    }

    fn unpacking(&self, saved: Saved) -> Unpack {
        let context = self.context.clone();
        Arc::new(move |to, request| context.checkpoints.lock().unpack(&saved, to, request))
    }

    fn placed(&self, directory: &Path, results: &Results, delivered: &Delivered) -> PlacedOutputs {
        let (mut all, mut by_attempt) = (self.delivered.lock(), BTreeMap::<_, FileList>::new());
        delivered.removed.iter().for_each(|name| _ = all.remove(name));
        for (path, attempt) in delivered.paths.iter().zip(results.attempt_of_each_file()) {
            let name = path.strip_prefix(directory).unwrap_or(path);
            by_attempt.entry(attempt).or_default().add(name.to_string_lossy());
            all.insert(name.to_owned());
        }
        let names = all.iter().take(FileList::MOST_NAMES).map(|it| it.to_string_lossy().into());
        let files = FileList { count: all.len(), names: names.collect() };
        let directory = OutputDirectory { directory: directory.to_string_lossy().into(), files };
        PlacedOutputs { directory, by_attempt }
    }

    async fn report_delivery(&self, Delivered { renamed, removed, .. }: Delivered) {
        if let Some(Renamed { original, resolved }) = renamed.first() {
            let count = renamed.len();
            self.send(Message::Tell(format!(
                "{count} output(s) lie beside a file that you wrote or changed, such as {resolved} \
                 beside {original}. --overwrite-output replaces yours instead."
            )))
            .await;
            let message = format!(
                "Output file conflicts: {count} file(s) were renamed to avoid overwriting."
            );
            self.emit(EventBody::Info { message, details: Some(renamed) }).await;
        }
        if let Some(first) = removed.first() {
            self.send(Message::Tell(format!(
                "Removed {} earlier output(s) that this run did not produce, such as {}. The \
                 execution keeps copies.",
                removed.len(),
                first.display()
            )))
            .await;
        }
    }
}
