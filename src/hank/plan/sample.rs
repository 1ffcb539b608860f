//! A plain codon for tests to vary.

use std::sync::Arc;
use std::time::Duration;

use super::{Agent, Caps, Codon, Globs, OnFailure, Prompt, Work};
use crate::hank::harnesses::HarnessKind;
use crate::model::catalog::Model;
use crate::support::process::Environment;

impl Codon {
    pub fn sample(id: &str) -> Self {
        Self {
            id: id.into(),
            name: id.to_uppercase(),
            keys: Arc::default(),
            params: Arc::default(),
            work: Work::Agent(Agent {
                model: Arc::new(Model::sample()),
                harness: HarnessKind::Builtin,
                prompt: Prompt::text("Do the work."),
                system_prompt: None,
                env: Environment::default(),
                envs: Default::default(),
                has_only_a_login: false,
                fallbacks: Vec::new(),
                idle_timeout: None,
            }),
            conditions: Default::default(),
            continues_previous: false,
            rig: Vec::new(),
            checkpointed: Globs::default(),
            command_env: Environment::default(),
            toolset: Arc::default(),
            sandbox: None,
            outputs: Vec::new(),
            archive: Globs::default(),
            on_failure: OnFailure::Abort,
            extension: None,
            context: None,
            fills_context: false,
            checks: Vec::new(),
            quota_wait: None,
            outage_wait: Duration::ZERO,
            digests: Default::default(),
            rig_fingerprint: id.into(),
            caps: Caps::default(),
            sentinels: Vec::new(),
            format_1: Default::default(),
            record: Arc::default(),
            summary: Default::default(),
        }
    }
}
