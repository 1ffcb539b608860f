//! Gives each step the data as it was when the run started.

use anyhow::Context;

use super::Message;
use super::jobs::Worker;

impl Worker {
    pub(super) async fn mend_data(&self) -> anyhow::Result<()> {
        let mended = self.blocking(|worker| worker.site.data_link.mend()).await;
        if let Some(mishap) = mended.context("Cannot put the data back as it was")? {
            self.send(Message::Tell(mishap.to_string())).await;
        }
        Ok(())
    }
}
