//! Finds the managed execution that a command will resume, before the hank is loaded for the run.

use std::path::PathBuf;

use super::is_finished;
use super::names::SCRIPT;
use super::record::Record;
use crate::cli::Invocation;
use crate::cli::hank_source::Hank;
use crate::hank::plan::Access;
use crate::store::{Data, Layout};

impl Invocation {
    /// `None` also where no execution of this hank has a setting to add.
    pub(super) fn find_managed(&self, data: &Data, hank: &Hank) -> anyhow::Result<Option<PathBuf>> {
        // Its faults are reported when the execution is opened.
        let Ok(request) = self.spec(data, hank).execution_request(self.machine(), None) else {
            return Ok(None);
        };
        let (all, given) = (request.managed_of_hank(), self.record());
        let adds_something = |(path, _): &(PathBuf, _)| {
            let record = Record::read(&Layout::new(path));
            record.map_or(true, |record| record.is_some_and(|it| it.adds_to(&given)))
        };
        if !all.iter().any(adds_something) {
            return Ok(None);
        }
        // The data decides, but what counts as data depends on settings such as the output
        // directory. So those of the newest execution on this data are tried first.
        let likely = all.iter().find(|(path, meta)| {
            meta.is_for_data_at(data)
                && (meta.scripted == request.scripted
                    || meta.scripted && !self.forgets(SCRIPT) && !is_finished(path))
        });
        let likely = likely.map(|(path, _)| self.with_settings_of(path, data, hank)).transpose()?;
        Ok(likely.iter().chain([self]).find_map(|invocation| {
            // No key is needed yet.
            let (spec, machine) = (invocation.spec(data, hank), invocation.machine());
            let loaded = spec.load(machine, Access::Packing).ok();
            spec.execution_request(machine, loaded.as_ref()).ok()?.managed_to_resume()
        }))
    }
}
