//! Finds the managed execution that a command will resume, before the hank is loaded for the run.

use std::path::PathBuf;

use super::is_finished;
use super::names::SCRIPT;
use super::record::Record;
use crate::cli::Invocation;
use crate::cli::hank_source::Hank;
use crate::hank::plan::{Access, Loaded};
use crate::store::{Data, Layout, Meta};

impl Invocation {
    /// `None` if there is none, or if no execution of this hank has a setting to add.
    pub(super) fn find_managed(&self, data: &Data, hank: &Hank) -> anyhow::Result<Option<PathBuf>> {
        // Errors are reported later, when the execution is opened.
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
        let own = self.load_without_keys(data, hank);
        // The settings of other runs, such as a model, may not even go with this command.
        let has_its_params = |meta: &Meta| match &own {
            Some(loaded) => meta.params == *loaded.plan.params,
            // The hank may load only with what was kept.
            None => meta.params.comparison() == self.flags().comparison,
        };
        // The execution is chosen by its data, but what counts as data depends on settings such as
        // the output directory. So the settings of the newest execution on this data are tried
        // first.
        let likely = all.iter().find(|(path, meta)| {
            meta.is_for_data_at(data)
                && has_its_params(meta)
                && (meta.scripted == request.scripted
                    || meta.scripted && !self.forgets(SCRIPT) && !is_finished(path))
        });
        let likely = likely.map(|(path, _)| self.with_settings_of(path, data, hank)).transpose()?;
        let to_resume = |invocation: &Self, loaded: Option<&Loaded>| {
            let request =
                invocation.spec(data, hank).execution_request(invocation.machine(), loaded);
            request.ok()?.managed_to_resume()
        };
        let found = likely.and_then(|it| to_resume(&it, it.load_without_keys(data, hank).as_ref()));
        Ok(found.or_else(|| to_resume(self, own.as_ref())))
    }

    fn load_without_keys(&self, data: &Data, hank: &Hank) -> Option<Loaded> {
        self.spec(data, hank).load(self.machine(), Access::Packing).ok()
    }
}
