//! What is done to an execution's files once its run has ended.

use super::{Ended, Goal, Ports, RunSpec, StopRequests};
use crate::engine::{self, Exit};
use crate::hank::config::LiveSettings;
use crate::store::{self, CompressedPrefix, Execution};
use crate::support::printable::one_line;
use crate::workspace::checkpoint::repack_large_files;

/// A branch's journal up to this size stays plain: compressing it would free only a few blocks.
const SMALL_JOURNAL_BYTES: u64 = 64 << 10;

pub struct Tidying {
    /// The run reloads them.
    pub settings: LiveSettings,
    pub journal_prefix: Option<CompressedPrefix>,
}

impl Tidying {
    /// Nothing here changes how the run ended.
    pub fn run(
        self,
        spec: &RunSpec,
        execution: &Execution,
        ended: &Ended,
        stops: &StopRequests,
        ports: &mut Ports<'_>,
    ) {
        let (layout, settings) = (execution.layout(), self.settings.current());
        let threshold = settings.journal_diet_threshold_bytes.try_into().unwrap_or(usize::MAX);
        if spec.goal == Goal::Run
            && let Ok(Some(damage)) = execution.data_link().restore()
        {
            (ports.tell)(&one_line(&damage.to_string()));
        }
        if ended.run_is_closed
            && ended.execution.is_some()
            && settings.diet_on_finalize
            && (layout.parent().is_none()
                || store::size_of_tree(&layout.events()) > SMALL_JOURNAL_BYTES)
            && let Err(error) = store::diet(layout, threshold, self.journal_prefix)
        {
            (ports.tell)(&format!("The journal was left uncompressed: {error:#}"));
        }
        // Whoever sent a signal is waiting. A branch's store may have to travel, object by object.
        if !matches!(ended.exit, Exit::Interrupted { .. })
            && ended.execution.is_some()
            && layout.parent().is_none()
            && let Err(error) = repack_large_files(layout, &|| stops.is_pending())
        {
            (ports.tell)(&format!("The saved versions of large files were left unpacked: {error}"));
        }
        if ended.exit == Exit::NothingToDo {
            ports.dialog.notice(&engine::nothing_to_do(layout.root()));
        }
    }
}
