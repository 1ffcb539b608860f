//! What the sandboxes of one execution share, and the handle by which a job confines its commands.

use std::fmt;
use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use reqwest::Url;

use super::ExecutionPaths;
use super::files::{Access, AccessMap, Files, open_folder};
use super::needs::{AgentAccess, SandboxUse};
use super::proxy::Proxy;
use super::system::{Network, System};
use crate::hank::policy::hosts::{Hosts, normal_host};
use crate::hank::policy::sandbox::{Origin, PathRule, Policy};
use crate::store::remove_tree;
use crate::support::paths::claim_private;
use crate::support::process::{Command, Environment, Supervisor};
use crate::support::shell::{Script, joined};

const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

/// Fails, naming what is missing, unless this machine can enforce every use. It changes nothing.
pub async fn check(
    uses: &[SandboxUse<'_>],
    places: &ExecutionPaths,
    env: &Environment,
) -> anyhow::Result<()> {
    let mut system = System::new(env)?;
    let supervisor = Supervisor::new("sandbox check");
    for used in uses {
        let confinement = places.confinement(used.policy, &AgentAccess::default());
        system
            .check(used, &confinement, &supervisor)
            .await
            .with_context(|| format!("The sandbox of codon {} cannot be enforced", used.codon))?;
    }
    Ok(())
}

#[derive(Clone, Default)]
pub struct Sandboxes(Option<Arc<Shared>>);

struct Shared {
    places: ExecutionPaths,
    system: System,
    network: Option<(Network, Proxy)>,
    /// Empty folders that keep a `denyWrite` path from being created.
    placeholders: Mutex<Vec<PathBuf>>,
}

impl Sandboxes {
    /// No command can connect to `own_port`, where clients control the run.
    pub async fn open(
        uses: &[SandboxUse<'_>],
        places: ExecutionPaths,
        env: &Environment,
        supervisor: &Supervisor,
        own_port: u16,
    ) -> anyhow::Result<Self> {
        if uses.is_empty() {
            return Ok(Self::default());
        }
        let system = System::new(env)?;
        let mut network = None;
        if uses.iter().any(|used| used.network().is_some()) {
            let (opened, listener) = system.open_network(supervisor, own_port).await?;
            network = Some((opened, Proxy::start(listener, own_port, env)?));
        }
        let temporary = &places.temporary;
        remove_tree(temporary)
            .and_then(|()| claim_private(temporary))
            .with_context(|| format!("Cannot make the sandbox's folder {}", temporary.display()))?;
        Ok(Self(Some(Arc::new(Shared { places, system, network, placeholders: Mutex::default() }))))
    }

    /// Sandboxes that only say which files may be read. Nothing is made or removed for them, so no
    /// command may run in one.
    pub fn for_reading(places: ExecutionPaths, env: &Environment) -> io::Result<Self> {
        let (system, placeholders) = (System::new(env)?, Mutex::default());
        Ok(Self(Some(Arc::new(Shared { places, system, network: None, placeholders }))))
    }

    /// `policy` is that of one of the uses.
    pub fn of(&self, policy: Option<&Arc<Policy>>) -> Sandbox {
        Sandbox(policy.map(|policy| {
            (self.0.clone().expect("every policy is among the uses"), policy.clone())
        }))
    }

    /// Call it once every command has ended.
    pub fn close(&self) {
        let Some(shared) = &self.0 else { return };
        let placeholders = shared.placeholders.lock();
        placeholders.iter().rev().for_each(|folder| _ = fs::remove_dir(folder));
        if let Err(error) = remove_tree(&shared.places.temporary) {
            tracing::warn!("Cannot remove {}: {error}", shared.places.temporary.display());
        }
    }
}

/// The default confines nothing.
#[derive(Clone, Default)]
pub struct Sandbox(Option<(Arc<Shared>, Arc<Policy>)>);

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.policy().fmt(f)
    }
}

impl Sandbox {
    pub fn policy(&self) -> Option<&Policy> {
        self.0.as_ref().map(|(_, policy)| &**policy)
    }

    /// The sandbox that a shell script runs in, which may be none.
    pub fn for_script(&self, script: &str, asks_to_leave: bool) -> Self {
        let Some(policy) = self.policy() else { return self.clone() };
        let is_excluded = !policy.excluded.is_empty() && {
            let commands = Script::parse(script).commands;
            commands.iter().any(|command| self.excludes(&joined(command.unwrapped())))
        };
        let leaves = is_excluded || (asks_to_leave && policy.allows_unconfined_calls);
        if leaves { Self::default() } else { self.clone() }
    }

    /// A rig readies the workspace, so what permission rules deny an agent there is open to it.
    pub fn for_rig(&self) -> Self {
        let is_dropped = |rule: &PathRule| {
            let is_in_workspace = rule.path.is_relative() && !rule.path.starts_with("..");
            rule.origin != Origin::Key && !rule.effect.allows() && is_in_workspace
        };
        Self(
            self.0
                .as_ref()
                .map(|(shared, policy)| (shared.clone(), Arc::new(policy.without(is_dropped)))),
        )
    }

    /// As [`Sandbox::for_script`], for a program and its arguments, joined by spaces.
    pub fn for_program(&self, line: &str) -> Self {
        if self.excludes(line) { Self::default() } else { self.clone() }
    }

    fn excludes(&self, line: &str) -> bool {
        self.policy().is_some_and(|policy| policy.excluded.iter().any(|it| it.matches(line)))
    }

    /// For a request that the runtime makes on an agent's behalf: the addresses that it must keep
    /// to. There are none if any will do, or if only a proxy can look the name up.
    pub async fn addresses_of(&self, url: &Url) -> io::Result<Vec<SocketAddr>> {
        let Some(Policy { hosts, .. }) = self.policy() else { return Ok(Vec::new()) };
        let host = url.host_str().and_then(normal_host).unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        let refusal =
            || io::Error::other(format!("the sandbox does not allow connecting to {host}:{port}"));
        if !hosts.admit(&host, port) {
            return Err(refusal());
        }
        let Ok(found) = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await else {
            return Ok(Vec::new());
        };
        let admitted: Vec<_> =
            found.filter(|it| hosts.admit_address(&host, it.ip(), port)).collect();
        if admitted.is_empty() { Err(refusal()) } else { Ok(admitted) }
    }

    pub fn files(&self) -> Files {
        let paths = |(shared, policy): &(Arc<Shared>, Arc<Policy>)| {
            shared.places.confinement(policy, &AgentAccess::default()).paths
        };
        Files(self.0.as_ref().map(paths))
    }

    /// As a spawn would, it fails with `NotFound` if there is no such program.
    pub fn confine(&self, command: Command) -> io::Result<Command> {
        self.confine_agent(command, &AgentAccess::default())
    }

    pub fn confine_agent(&self, mut command: Command, extras: &AgentAccess) -> io::Result<Command> {
        let Some((shared, policy)) = &self.0 else { return Ok(command) };
        command.find_program()?;
        let present = policy
            .without(|rule| rule.origin == Origin::RuleOnName && !shared.places.has(&rule.path));
        let mut confinement = shared.places.confinement(&present, extras);
        shared.make_missing(&mut confinement.paths)?;

        let mut hosts = policy.hosts.clone();
        hosts.allowed.extend(extras.provider.clone());
        hosts.tunnel.clone_from(&extras.tunnel);
        hosts.gateway_port = extras.gateway_port;
        let has_network =
            !hosts.allowed.is_empty() || policy.local_binding || hosts.gateway_port.is_some();
        let network = shared.network.as_ref().filter(|_| has_network);
        let env = command.env_mut();
        for name in ["TMPDIR", "TMP", "TEMP", "CLAUDE_CODE_TMPDIR"] {
            env.set(name, &shared.places.temporary);
        }
        if let Some((_, proxy)) = network {
            set_proxy_variables(proxy, hosts, policy.local_binding, env);
        }
        shared.system.confine(command, &confinement, network.map(|(network, _)| network))
    }
}

impl Shared {
    /// Creates the paths that rules need, since the system can only put a rule on one that exists.
    fn make_missing(&self, paths: &mut AccessMap) -> io::Result<()> {
        let is_missing = |path: &Path| path.symlink_metadata().is_err();
        for (path, access) in paths.0.iter().filter(|(path, _)| is_missing(path)) {
            if *access == Access::Read && paths.of_parent(path) == Access::Write {
                let mut made: Vec<_> = path.ancestors().take_while(|it| is_missing(it)).collect();
                made.reverse();
                let mut all = self.placeholders.lock();
                all.extend(made.into_iter().map(PathBuf::from));
            } else if *access != Access::Write {
                continue;
            }
            open_folder(path, true).map_err(|error| {
                io::Error::other(format!("the sandbox cannot create {}: {error}", path.display()))
            })?;
        }
        paths.0.retain(|path, _| !is_missing(path));
        Ok(())
    }
}

fn set_proxy_variables(proxy: &Proxy, hosts: Hosts, local_binding: bool, env: &mut Environment) {
    // A loopback name means the sandbox's own servers, unless the policy lists it as a host.
    let is_listed = |name: &str| hosts.allowed.iter().any(|pattern| pattern.names_exactly(name));
    let own = ["localhost", "127.0.0.1", "[::1]"].into_iter();
    let own = own.filter(|name| local_binding && !is_listed(name));
    let direct = own.map(|name| name.trim_matches(['[', ']'])).collect::<Vec<_>>().join(",");
    let address = proxy.address_for(hosts);
    let pairs = PROXY_VARIABLES.map(|name| (name, &address)).into_iter();
    for (name, value) in pairs.chain([("no_proxy", &direct)]) {
        env.set(name, value);
        env.set(name.to_uppercase(), value);
    }
    env.set("NODE_USE_ENV_PROXY", "1");
}
