//! The data for the length of one run.

use std::sync::Arc;

use anyhow::Result;

use super::contents::{Contents, record_late_logs};
use super::link::DataLink;
use super::watch::DataWatch;
use crate::store::tree::resolve;
use crate::store::{ExecutionRequest, Layout};

pub struct InUse {
    pub layout: Layout,
    pub request: ExecutionRequest,
    pub link: Arc<DataLink>,
    /// `None` for text, and for data that the hank edits in place.
    pub watch: Option<Arc<DataWatch>>,
    pub signature: String,
    /// This start accepted data that had changed.
    pub has_changed: bool,
    pub is_edited_in_place: bool,
}

impl InUse {
    pub fn record_logs(&self) {
        if let Err(error) = record_late_logs(&self.layout, &resolve(self.request.data.path())) {
            tracing::warn!("Cannot record which files are this run's logs: {error}");
        }
    }

    /// Records the edited contents under the old signature, since the hank's own edits must not
    /// count as changed data.
    fn record_edits(&self) -> Result<()> {
        self.link.restore()?;
        let contents = Contents::read(&self.request, Some(&self.layout), |_| {})?;
        contents.record(&self.layout, &self.signature, false)?;
        Ok(())
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        self.record_logs();
        if let Err(error) = self.link.close() {
            tracing::warn!("Cannot remove the copy of the data: {error}");
        }
        if self.is_edited_in_place
            && let Err(error) = self.record_edits()
        {
            tracing::warn!("Cannot record the edited data: {error:#}");
        }
    }
}
