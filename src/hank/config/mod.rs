//! What the user wrote: `hank.json`, the five layers of settings, and their diagnostics.

mod context;
mod document;
#[cfg(test)]
pub mod generated;
mod guardrails;
pub mod hank;
mod mcp;
mod permissions;
mod problem;
mod published;
mod sandbox;
mod schema;
pub mod sentinel;
mod settings;
mod shape;
pub mod shorthand;
mod source;
mod spellings;
#[cfg(test)]
mod tests;
mod units;

pub use context::{
    Context, ContextKeys, ContextLayers, DreamPace, DuplicateMode, Governor, GovernorMode,
    IndexLimits, MemoryPace, ReviewPace,
};
pub use document::{At, Document};
pub use guardrails::GuardrailKeys;
pub use mcp::{McpServerKeys, McpTransport};
pub use permissions::{AutoModeKeys, DefaultMode, PermissionKeys};
pub use problem::{Located, ProblemKind, Problems, Report, Stage, nearest};
pub use published::keys_outside_digest;
pub use sandbox::SandboxKeys;
#[cfg(feature = "cluster")]
pub use settings::OnWorker;
pub use settings::{
    Ceiling, Collector, Flags, Layer, Layers, LiveSettings, Machine, OnEnd, OperatorFile,
    ParamSources, Queue, SETTINGS_FILE, SentinelSettings, Settings, SettingsFiles, TraceExport,
    UnpricedModels,
};
pub use shape::{List, dotted};
pub use source::{Place, ReadFault, Source};
pub use spellings::hank_subject;
pub use units::{absolute, directory, seconds, switch};
