//! The job that collects outputs and delivers them.

use std::collections::HashMap;

use super::agent::Harnesses;
use super::dispatcher::Message;
use super::jobs::Worker;
use crate::engine::{DeliveryJob, Halt, Owed};
use crate::protocol::{EventBody, Renamed};
use crate::workspace::{Delivered, Demand, Outputs, Results, Undelivered};

impl Worker {
    /// What was collected before a failure is delivered all the same.
    pub(super) async fn deliver(&self, job: DeliveryJob) -> Result<(), Halt<Undelivered>> {
        let mut results = Results::default();
        let collected = self.collect(&job.attempts, &mut results).await;
        let Some(destination) = self.site.destination.clone() else { return collected };
        if let Err(Halt::Stopped) = collected {
            return collected;
        }
        let only = (job.attempts.len() == 1).then(|| job.attempts[0].task.id.clone());
        let is_whole = job.is_whole_line && collected.is_ok();
        let delivered = self.blocking(move |worker| {
            results.deliver(&destination, &worker.site.layout, &job.execution, is_whole)
        });
        let delivered = delivered.await.map_err(|error| {
            Halt::Failed(Undelivered { codon: only, message: error.to_string(), is_missing: false })
        })?;
        self.report_delivery(delivered).await;
        collected
    }

    async fn collect(&self, owed: &[Owed], results: &mut Results) -> Result<(), Halt<Undelivered>> {
        self.mend_data().await.map_err(|error| {
            Halt::Failed(Undelivered {
                codon: None,
                message: format!("{error:#}"),
                is_missing: false,
            })
        })?;
        let directory = self.site.destination.as_ref().map(|to| &*to.directory);
        let newest: HashMap<_, _> = owed.iter().map(|it| (&it.task.codon.id, it.number)).collect();
        for Owed { number, task, was_delivered, was_cut } in owed {
            let demand = if newest[&task.codon.id] != *number {
                Demand::Nothing
            } else if directory.is_none() {
                Demand::ForLater
            } else if matches!(self.site.harnesses, Harnesses::Replay(_)) {
                Demand::WithoutCommands
            } else if *was_cut {
                Demand::WhatThereIs
            } else if *was_delivered {
                Demand::DeliveredBefore
            } else {
                Demand::Whole
            };
            let outputs = Outputs { attempt: *number, groups: &task.codon.outputs, demand };
            let (site, events) = self.command_site(task, "outputs");
            let results = &mut *results;
            let work = async move { results.collect(outputs, directory, &site).await };
            let collected = self.relaying(events, work).await;
            collected.map_err(|fault| fault.map_or(Halt::Stopped, Halt::Failed))?;
        }
        Ok(())
    }

    async fn report_delivery(&self, Delivered { paths, renamed, taken_back }: Delivered) {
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
        if let Some(first) = taken_back.first() {
            self.send(Message::Tell(format!(
                "Removed {} output(s) of work that was rolled back, such as {}.",
                taken_back.len(),
                first.display()
            )))
            .await;
        }
        self.send(Message::Delivered(paths)).await;
    }
}
