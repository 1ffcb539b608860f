//! Starts an outside agent again on its conversation when it has given up on a provider, or hung on
//! a request.

use std::time::Duration;

use super::storage;
use crate::agent::harness::log::{Line, Resumed, System, Writer};
use crate::agent::harness::translate::{Translator, joined};
use crate::agent::harness::{Assignment, Report, Reporter, Stop};
use crate::hank::harnesses::Session;
use crate::model::llm::Retries;
use crate::protocol::{End, Fault, Outcome, Totals};
use crate::support::clock;

const FIRST_WAIT: Duration = Duration::from_secs(2);

/// The result of one process.
pub struct CallResult {
    pub outcome: Outcome,
    pub session: Option<Session>,
    /// The sum of its `Spent` reports.
    pub counted: Totals,
    /// A tool call succeeded, so a later failure counts as a new outage.
    pub made_progress: bool,
    /// The idle timeout was caused by a tool, not by the provider.
    pub hung_in_tool: bool,
}

impl CallResult {
    /// As the lines that `translator` has read tell it. Sends their last reports.
    pub async fn of(
        mut translator: Translator,
        exit_code: i32,
        diagnostics: &str,
        reporter: &Reporter,
    ) -> Self {
        for report in translator.flush() {
            reporter.send(report).await;
        }
        let detail =
            if diagnostics.is_empty() { String::new() } else { format!(": {diagnostics}") };
        Self {
            session: translator.session().cloned(),
            counted: translator.spent().clone(),
            outcome: translator.outcome(exit_code, &detail),
            made_progress: false,
            hung_in_tool: false,
        }
    }
}

/// A harness that starts a process for each try.
pub trait OutsideProgram: Sync {
    /// How often a failed call is tried again even where no outage is waited for.
    const QUICK_RETRIES: u32;

    /// An error means that the program never started.
    fn try_run(
        &self,
        assignment: &Assignment,
        reporter: &Reporter,
        stop: &Stop,
    ) -> impl Future<Output = Result<CallResult, Fault>> + Send;
}

pub async fn run_with_retries<P: OutsideProgram>(
    program: &P,
    mut assignment: Assignment,
    reporter: &Reporter,
    stop: &Stop,
) -> Outcome {
    let fresh_retries = Retries::new(P::QUICK_RETRIES, FIRST_WAIT).with(assignment.patience);
    let mut retries = fresh_retries;
    let mut earlier: Option<Outcome> = None;
    let end = loop {
        if stop.spending.is_cancelled() {
            break End::Stopped;
        }
        if earlier.is_some()
            && let Err(fault) = log_resume(&assignment).await
        {
            break End::Failed(fault);
        }
        let CallResult { outcome, session, counted, made_progress, hung_in_tool } =
            match program.try_run(&assignment, reporter, stop).await {
                Ok(ended) => ended,
                Err(fault) => break End::Failed(fault),
            };
        let spent = outcome.totals.clone().unwrap_or(counted);
        let outcome = match earlier {
            Some(earlier) => joined(earlier, outcome, &spent),
            None => outcome,
        };

        if made_progress {
            retries = fresh_retries;
        }
        let End::Failed(fault) = &outcome.end else { return outcome };
        let is_ours =
            fault.kind.is_limit_or_outage() && !hung_in_tool && !assignment.waits_out(fault);
        let Some(wait) = retries.wait_after(fault).filter(|_| is_ours) else { return outcome };
        reporter.send(Report::Notice(retries.notice(wait, fault))).await;
        stop.spending.run_until_cancelled(clock::sleep(wait)).await;

        prepare_retry(&mut assignment, session, &spent);
        earlier = Some(Outcome { totals: outcome.totals.or(Some(spent)), ..outcome });
    };
    match earlier {
        Some(earlier) => Outcome { end, ..earlier },
        None => Outcome { end, totals: None, compacted: false, exit_code: -1 },
    }
}

fn prepare_retry(assignment: &mut Assignment, session: Option<Session>, spent: &Totals) {
    if session.is_some() {
        (assignment.continues, assignment.resumes) = (session, true);
    }
    let headroom = &mut assignment.headroom;
    headroom.dollars = headroom.dollars.map(|dollars| dollars - spent.cost);
    headroom.output_tokens =
        headroom.output_tokens.map(|it| it.saturating_sub(spent.tokens.output_tokens));
}

/// Tells a replay that the failure before this line was not the end.
async fn log_resume(assignment: &Assignment) -> Result<(), Fault> {
    let line = Line::System(System::Resumed(Resumed { turn: assignment.turn }));
    Writer::open_async(&assignment.log).await.and_then(|mut log| log.append(&line)).map_err(storage)
}
