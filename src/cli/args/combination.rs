//! Which flags cannot stand together, and which need another.

use super::{Args, UsageError};

impl Args {
    /// Call it once the kept flags are added. A store may be kept from a queue that was forgotten.
    pub fn check_queue(&self, given: &Self) -> anyhow::Result<()> {
        let needs_queue = given.store.is_some() || given.worker_timeout.is_some();
        anyhow::ensure!(
            self.queue.is_some() || !needs_queue,
            "--store and --worker-timeout go with --queue."
        );
        anyhow::ensure!(
            self.queue.is_none() || self.store.is_some(),
            "--queue needs --store, as in --store s3://bucket/hanks."
        );
        Ok(())
    }

    pub(super) fn check_combination(&self) -> Result<(), UsageError> {
        let clash =
            |one, other| Err(UsageError(format!("{one} and {other} cannot be used together.")));
        let modes: Vec<_> = self.modes().map(|(flag, _)| flag).collect();
        let from = self.from.as_ref().map(|_| "--from");
        let until = self.until.as_ref().map(|_| "--until");
        let only = self.only.as_ref().map(|_| "--only");
        let compare = self.compare.as_ref().map(|_| "--compare");
        let not_compared = (self.model.as_ref().map(|_| "--model"))
            .or(until.or(only))
            .or(self.replay.as_ref().map(|_| "--replay"))
            .or(modes.first().copied().filter(|_| !self.validate || from.is_some()));
        // With --compare, --from says where the original is forked, and reruns nothing.
        let rerun = from.filter(|_| compare.is_none()).or(only);
        let rerun = rerun.or(self.rerun_changed.then_some("--rerun-changed"));
        let rerun = rerun.or(self.keep_completed.then_some("--keep-completed"));
        let no_resume = (modes.first().copied())
            .or(self.start_new.then_some("--start-new"))
            .or(self.replay.as_ref().map(|_| "--replay"));
        let clashing = (rerun.zip(no_resume))
            .or(compare.zip(not_compared))
            .or(only.zip(from.or(until)))
            .or(until.zip(modes.first().copied()));
        if let Some((one, other)) = clashing {
            clash(one, other)
        } else if self.rerun_changed && self.keep_completed {
            clash("--rerun-changed", "--keep-completed")
        } else if self.json
            && !(self.list
                || self.status
                || self.report
                || self.validate
                || self.show_prompt.is_some()
                || self.is_plain_run())
        {
            Err(UsageError(
                "--json goes with a run, --list, --status, --report, --show-prompt or --validate."
                    .into(),
            ))
        } else if self.trials.is_some() && compare.is_none() {
            Err(UsageError("--trials goes with --compare.".into()))
        } else if compare.and(from).is_some() && self.execution.is_none() {
            Err(UsageError(
                "--compare --from needs the execution to fork. Name it with -e DIR.".into(),
            ))
        } else if self.to.is_some() && self.say.is_none() {
            Err(UsageError("--to goes with --say.".into()))
        } else if self.skip_credentials && !self.validate {
            Err(UsageError("--skip-credentials goes with --validate.".into()))
        } else if let [one, other, ..] = modes[..] {
            clash(one, other)
        } else if !self.prune
            && (self.older_than.is_some() || self.keep.is_some() || !self.include.is_empty())
        {
            Err(UsageError("--older-than, --keep and --include go with --prune.".into()))
        } else if self.prune && self.names_work() {
            Err(UsageError(
                "--prune covers every managed execution. To delete one, use --cleanup.".into(),
            ))
        } else if self.cleanup && self.execution.is_none() && self.names_a_variant() {
            Err(UsageError(
                "--cleanup does not choose by --param, --params or --branch. Name the execution with -e; --list shows them.".into(),
            ))
        } else if self.replay.is_some() && self.execution.is_some() {
            clash("--replay", "--execution")
        } else if self.replay.is_some() && self.branch.is_some() {
            clash("--replay", "--branch")
        } else if self.replay.is_some() && self.script.is_some() {
            clash("--replay", "--script")
        } else if self.rollback.is_some() && self.start_new {
            clash("--rollback", "--start-new")
        } else if self.rollback.is_some() && self.execution.is_none() {
            Err(UsageError("--rollback needs the execution directory. Name it with -e DIR.".into()))
        } else {
            Ok(())
        }
    }
}
