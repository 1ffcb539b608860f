//! Asks a person at the terminal before completed work is paid for again.

use std::sync::Arc;

use anyhow::ensure;

use super::ask::User;
use super::{Invocation, print};
use crate::engine::{Engine, OnEdit, Options, Repeat};
use crate::plan::Plan;
use crate::protocol::Time;
use crate::runtime::read_history;
use crate::store::{Answer, Dialog, Layout};

impl Invocation {
    /// Returns what was agreed. With nobody to ask, or a flag that answers, that is what was asked for.
    pub(super) fn agree_to_rerun(
        &self,
        plan: &Plan,
        layout: &Layout,
        options: &Options,
    ) -> anyhow::Result<OnEdit> {
        let mut user = User::new(self.args.headless, &self.env);
        let is_answered = options.on_edit != OnEdit::Rerun || options.from.is_some();
        if !user.is_present() || self.args.yes || is_answered || options.rollback.is_some() {
            return Ok(options.on_edit);
        }
        let (plan, history) = (Arc::new(plan.clone()), read_history(layout)?);
        let engine = Engine::new(plan, history, options.clone(), Time::now());
        let Some(Repeat { causes, codons, cost }) = engine.repeat() else {
            return Ok(options.on_edit);
        };
        causes.iter().for_each(|cause| print::out(print::one_line(cause)));
        let question = format!("Run {codons} codon(s) again? They cost ${cost:.4} the last time.");
        ensure!(
            user.ask(&question) == Answer::Yes,
            "Operation cancelled by user. --keep-completed goes on with the old results."
        );
        Ok(OnEdit::RerunInDoubt)
    }
}
