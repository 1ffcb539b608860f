//! Asks a person before completed work is paid for again.

use std::sync::Arc;

use anyhow::ensure;

use super::{RunSpec, read_history};
use crate::engine::{Engine, OnEdit, Options, RerunEstimate};
use crate::hank::plan::Plan;
use crate::protocol::Time;
use crate::store::{Answer, Dialog, Layout};
use crate::support::printable::one_line;

/// Returns what to do about edited codons. That is `spec.on_edit` if nobody can be asked, or a flag
/// has answered.
pub fn agree_to_rerun(
    spec: &RunSpec,
    plan: &Plan,
    layout: &Layout,
    options: &Options,
    dialog: &mut dyn Dialog,
) -> anyhow::Result<OnEdit> {
    if !dialog.is_attended() || spec.opening.yes || spec.rollback().is_some() {
        return Ok(spec.on_edit);
    }
    let (plan, history) = (Arc::new(plan.clone()), read_history(layout)?);
    let engine = Engine::new(plan, history, options.clone(), Time::now());
    let Some(RerunEstimate { causes, codons, cost }) = engine.rerun_estimate() else {
        return Ok(spec.on_edit);
    };
    causes.iter().for_each(|cause| dialog.notice(&one_line(cause)));
    let question = format!("Run {codons} codon(s) again? They cost ${cost:.4} the last time.");
    ensure!(
        dialog.ask(&question) == Answer::Yes,
        "Operation cancelled by user. --keep-completed goes on with the old results."
    );
    Ok(OnEdit::RerunInDoubt)
}
