//! Landlock and seccomp confine every command. Bubblewrap adds what they cannot express: a denial
//! inside something allowed, and a private network.

mod launcher;
mod mounts;
mod network;
mod syscalls;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};

pub use self::launcher::launcher;
use self::launcher::{LaunchStage, Restrictions};
pub use self::network::Network;
use super::files::{Access, AccessMap};
use super::{Confinement, SandboxUse};
use crate::support::process::{Command, Environment, Supervisor};

/// The first Landlock that can stop a file from being truncated (Linux 6.2).
const LANDLOCK_FOR_WRITES: i32 = 3;
/// The first that can tell one Unix socket from another (Linux 7.1).
const LANDLOCK_FOR_SOCKETS: i32 = 9;
/// Lowers the version of Landlock that is used, so that tests can play an older kernel.
const LANDLOCK_CAP: &str = "HW_INTERNAL_LANDLOCK_ABI";

pub struct System {
    /// The version of its interface, or 0 if it is absent or too old to use.
    landlock: i32,
    bubblewrap: Option<PathBuf>,
    /// Our own program, which still runs when its file is hidden or has been replaced.
    executable: Arc<OwnedFd>,
    /// The combinations of mounts and network that have been seen to work.
    proven: Vec<(bool, bool)>,
}

impl System {
    pub fn new(env: &Environment) -> io::Result<Self> {
        const ASK_VERSION: libc::c_uint = 1;
        // SAFETY: with no attributes and this flag, the call only returns a number.
        let version = unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION)
        };
        let cap = env.get(LANDLOCK_CAP).and_then(|cap| cap.parse().ok()).unwrap_or(i32::MAX);
        let version = cap.min(version as i32);
        let folders = std::env::split_paths(env.get("PATH").unwrap_or_default());
        let mut candidates = folders.filter(|it| it.is_absolute()).map(|it| it.join("bwrap"));
        Ok(Self {
            landlock: if version < LANDLOCK_FOR_WRITES { 0 } else { version },
            bubblewrap: candidates.find(|path| path.is_file()),
            executable: Arc::new(File::open("/proc/self/exe")?.into()),
            proven: Vec::new(),
        })
    }

    pub(super) async fn check(
        &mut self,
        used: &SandboxUse<'_>,
        confinement: &Confinement,
        supervisor: &Supervisor,
    ) -> anyhow::Result<()> {
        ensure!(
            used.policy.sockets.is_empty() || self.landlock >= LANDLOCK_FOR_SOCKETS,
            "network.allowUnixSockets needs Landlock {LANDLOCK_FOR_SOCKETS} (Linux 7.1), which this \
             kernel lacks. Remove the key"
        );
        let (mounts, network) = (self.reason_for_mounts(&confinement.paths), used.network());
        let kind = (mounts.is_some(), network.is_some());
        if self.proven.contains(&kind) {
            return Ok(());
        }
        let need = mounts.or(network.map(String::from));
        if let Some(need) = &need {
            ensure!(
                self.bubblewrap.is_some(),
                "it needs bubblewrap for {need}, and there is no bwrap on PATH. Install the \
                 package bubblewrap"
            );
        }
        let tried = self.run_trial(kind, supervisor).await;
        tried.with_context(|| match need {
            Some(need) => format!(
                "it needs bubblewrap for {need}, and bwrap does not work here. It must be allowed \
                 to make user namespaces, which Ubuntu 24.04 and most containers forbid by default"
            ),
            None => "Landlock and seccomp do not work here".into(),
        })?;
        self.proven.push(kind);
        Ok(())
    }

    async fn run_trial(
        &self,
        (mounts, network): (bool, bool),
        supervisor: &Supervisor,
    ) -> anyhow::Result<()> {
        let network = match network {
            true => Some(self.open_network(supervisor, 0).await?.0),
            false => None,
        };
        let confinement =
            Confinement { paths: AccessMap::default(), sockets: Vec::new(), local_binding: false };
        let trial = Command::shell(":", "/", &Environment::default());
        let trial = self.wrap(trial, &confinement, mounts, network.as_ref())?;
        Ok(supervisor.spawn(trial)?.succeed().await?)
    }

    /// The runtime's port is out of reach anyway, as it is not on this network.
    pub async fn open_network(
        &self,
        supervisor: &Supervisor,
        _own_port: u16,
    ) -> anyhow::Result<(Network, TcpListener)> {
        Network::open(self, supervisor).await.context("Cannot make the sandbox's network")
    }

    pub(super) fn confine(
        &self,
        command: Command,
        confinement: &Confinement,
        network: Option<&Network>,
    ) -> io::Result<Command> {
        self.wrap(
            command,
            confinement,
            self.reason_for_mounts(&confinement.paths).is_some(),
            network,
        )
    }

    fn reason_for_mounts(&self, paths: &AccessMap) -> Option<String> {
        if self.landlock == 0 {
            return Some("want of Landlock (Linux 6.2 or later, with Landlock enabled)".into());
        }
        let hidden = paths.with(Access::Hidden).next();
        let nested = paths.with(Access::Read).find(|path| paths.of_parent(path) == Access::Write);
        let hiding = hidden.map(|path| format!("hiding {}", path.display()));
        hiding.or(nested
            .map(|path| format!("keeping {} read-only inside a writable folder", path.display())))
    }

    fn wrap(
        &self,
        mut command: Command,
        confinement: &Confinement,
        mounts: bool,
        network: Option<&Network>,
    ) -> io::Result<Command> {
        launcher::prefix_variables(command.env_mut());
        let own_devices = mounts::OWN_DEVICES.iter().filter(|_| mounts).map(PathBuf::from);
        let restrictions = Restrictions {
            landlock: self.landlock,
            writable: confinement.paths.with(Access::Write).cloned().chain(own_devices).collect(),
            sockets: confinement.sockets.clone(),
            has_network: network.is_some(),
            local_binding: confinement.local_binding,
        };
        command =
            command.through(self.own_program(), LaunchStage::Restrict(restrictions).arguments()?);
        if mounts {
            // In our own user namespace, only Landlock keeps root out of `/proc/<pid>/root`.
            let own_users = (self.landlock == 0).then(|| OsString::from("--unshare-user"));
            let options = own_users.into_iter().chain(mounts::options(&confinement.paths));
            command = command.through(self.bubblewrap()?, options.chain(["--".into()]));
        }
        if let Some(network) = network {
            command = network.joined_by(command);
        }
        Ok(command.inheriting(self.executable.clone()))
    }

    /// For a child that inherits `executable`.
    fn own_program(&self) -> String {
        format!("/proc/self/fd/{}", self.executable.as_raw_fd())
    }

    fn bubblewrap(&self) -> io::Result<&PathBuf> {
        let missing = || io::Error::other("the sandbox needs bubblewrap, and no bwrap is on PATH");
        self.bubblewrap.as_ref().ok_or_else(missing)
    }
}
