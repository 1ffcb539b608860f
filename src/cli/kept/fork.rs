//! `--compare --from`: `-e` names the original, whose guards the trials keep, and the comparison
//! gets a managed execution of its own.

use anyhow::anyhow;

use crate::cli::Invocation;
use crate::cli::hank_source::Hank;
use crate::protocol::Fork;
use crate::runtime::read_history;
use crate::store::{Data, Layout, Observed, resolve};

/// The kept settings of an execution that a comparison does not take from it.
const NOT_FOR_TRIALS: &str = "model output branch max-cost max-time writable-data queue store \
    worker-timeout \
    HANKWEAVE_RUNTIME_BUDGET_MAX_DOLLARS HANKWEAVE_RUNTIME_BUDGET_MAX_TIME_SECONDS";

impl Invocation {
    /// This invocation with the settings of the execution that it forks, if there is one.
    pub(in crate::cli) fn forked(&self, data: &Data, hank: &Hank) -> anyhow::Result<Self> {
        let named = self.args.from.clone().zip(self.execution_directory());
        let Some((codon, original)) = named.filter(|_| self.args.flags().comparison.is_some())
        else {
            return Ok(self.clone());
        };
        let original = Observed::at(&original)?;
        let (execution, is_clone) = (resolve(original.layout.root()), original.meta.is_clone);
        let attempts = read_history(&Layout::new(&execution))?.timeline(None).attempts.len();
        let mut forked = self.clone();
        // Only for reading the original: a comparison that is resumed keeps its own ceilings.
        forked.args.forget.extend(NOT_FOR_TRIALS.split_whitespace().map(String::from));
        forked = forked.with_settings_of(&execution, data, hank)?;
        forked.args =
            forked.args.without(&["--execution", "--from"]).map_err(|it| anyhow!(it.0))?;
        (forked.kept.from, forked.fork) =
            (None, Some(Fork { execution, codon, attempts, is_clone }));
        Ok(forked)
    }
}
