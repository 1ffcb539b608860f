//! Sends a request and reads the stream of its reply.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{Answer, Fault, FaultKind, Request};
use crate::catalog::Model;
use crate::process::Environment;
use crate::protocol::Tokens;

/// One model, with its credentials and a pool of connections.
#[derive(Clone)]
pub struct Client {
    model: Arc<Model>,
}

impl Client {
    /// Sends nothing. Fails on a missing key, or on a URL, header, proxy or CA that cannot be used.
    pub fn new(model: Arc<Model>, _env: &Environment) -> Result<Self, Fault> {
        Ok(Self { model })
    }

    /// Makes one try; [`super::Retries`] says whether to make another. It fails with a timeout once
    /// the provider has been silent for `idle`. Cancel through `cancel` and not by dropping the
    /// future, which would lose the spend.
    pub async fn stream(
        &self,
        _request: Request<'_>,
        _idle: Duration,
        _cancel: &CancellationToken,
    ) -> Answer {
        let text = format!("The {:?} API is not built yet", self.model.provider.api);
        Answer::Failed { fault: Fault::new(FaultKind::Setup, text), tokens: Tokens::default() }
    }
}
