//! What codons and their agents need from the sandbox, and what the system is asked to enforce.

use std::path::PathBuf;

use super::files::AccessMap;
use crate::hank::policy::hosts::HostPattern;
use crate::hank::policy::sandbox::Policy;

/// A policy in real paths, as the operating system is asked to enforce it on one command.
pub(super) struct Confinement {
    pub paths: AccessMap,
    /// Unix sockets, and folders of them, that may be connected to.
    pub sockets: Vec<PathBuf>,
    pub local_binding: bool,
}

/// One codon's use of the sandbox.
pub struct SandboxUse<'a> {
    pub codon: &'a str,
    pub policy: &'a Policy,
    /// The codon's agent is an outside program, which calls its provider from inside the sandbox.
    pub confines_agent: bool,
}

impl SandboxUse<'_> {
    /// What needs a network, if anything does.
    pub(super) fn network(&self) -> Option<&'static str> {
        [
            (!self.policy.hosts.allowed.is_empty(), "network.allowedDomains"),
            (self.policy.local_binding, "network.allowLocalBinding"),
            (self.confines_agent, "an outside agent, which may reach its provider alone"),
        ]
        .into_iter()
        .find_map(|(needs, what)| needs.then_some(what))
    }
}

/// What an agent program needs beyond its codon's policy. No path here holds a symlink.
#[derive(Debug, Default)]
pub struct AgentAccess {
    pub programs: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
    /// A socket of the runtime, reached through the proxy.
    pub tunnel: Option<PathBuf>,
    pub provider: Option<HostPattern>,
    pub gateway_port: Option<u16>,
}
