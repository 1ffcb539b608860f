//! Why an agent or a model request failed.

use std::time::Duration;

use super::{Failure, FailureType};
use crate::support::http::Unusable;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    pub kind: FaultKind,
    /// The provider's or the program's own words, with no prefix.
    pub text: String,
    pub retry_after: Option<Duration>,
    /// For a rate or usage limit: how long until the provider says that it resets, however long.
    pub resets_in: Option<Duration>,
    /// The provider said that the same request would fail again right now.
    pub is_final: bool,
}

/// Agent logs store these names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    RateLimit,
    /// Credit or quota is used up.
    Billing,
    BedrockAccess,
    Timeout,
    Auth,
    InvalidRequest,
    /// The conversation no longer fits the model's context.
    ContextFull,
    Transport,
    Server,
    /// The harness broke before it had a session.
    Setup,
    /// The agent's process ended with no result.
    NoResult,
    /// The agent's process ended before it had a session.
    NoSession,
    /// The model refused, or kept sending replies that cannot be acted on.
    Unusable,
    /// The harness could not write its own records, as on a full disk.
    Storage,
    /// Something on this machine must be put right, such as a script or an agent's settings.
    Local,
    Other,
}

impl From<Unusable> for Fault {
    fn from(Unusable(text): Unusable) -> Self {
        Self::new(FaultKind::Setup, text)
    }
}

impl FaultKind {
    /// Whether the conversation can go on once a person has fixed the cause.
    pub fn lets_the_conversation_resume(self) -> bool {
        !matches!(self, Self::ContextFull | Self::Unusable)
    }

    /// Whether the provider is at fault and not the request, so that another model may succeed.
    pub fn is_limit_or_outage(self) -> bool {
        matches!(
            self,
            Self::RateLimit | Self::Billing | Self::Server | Self::Transport | Self::Timeout
        )
    }
}

impl Fault {
    pub fn new(kind: FaultKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), retry_after: None, resets_in: None, is_final: false }
    }

    /// `resets_in`, if waiting for it would help.
    pub fn limit_resets_in(&self) -> Option<Duration> {
        self.resets_in.filter(|_| matches!(self.kind, FaultKind::RateLimit | FaultKind::Billing))
    }

    /// The failure as clients read it.
    pub fn failure(&self) -> Failure {
        use FailureType::{ApiError, RateLimit, Timeout};
        let (kind, retriable, prefix) = match self.kind {
            FaultKind::RateLimit => (RateLimit, true, "API rate limit: "),
            FaultKind::Billing => (ApiError, false, "API billing/usage error: "),
            FaultKind::BedrockAccess => (ApiError, false, "Bedrock auth/access error: "),
            FaultKind::Timeout => (Timeout, true, ""),
            FaultKind::Auth => (ApiError, false, "API auth error: "),
            FaultKind::InvalidRequest | FaultKind::ContextFull => {
                (ApiError, false, "API invalid request: ")
            }
            FaultKind::Transport => (ApiError, true, "API transport error: "),
            FaultKind::Server => (ApiError, true, "API server error: "),
            FaultKind::Setup => {
                (ApiError, false, "Local setup/process error (no session established): ")
            }
            FaultKind::NoResult => (ApiError, true, ""),
            FaultKind::Storage => (FailureType::Unknown, true, ""),
            FaultKind::NoSession | FaultKind::Local => (ApiError, false, ""),
            FaultKind::Unusable | FaultKind::Other => (ApiError, true, "API error in result: "),
        };
        Failure {
            retry_after_ms: self.retry_after.and_then(|wait| wait.as_millis().try_into().ok()),
            ..Failure::new(kind, retriable, format!("{prefix}{}", self.text))
        }
    }
}
