//! Our own program, started again to restrict itself and then become the command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use landlock::{
    ABI, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope,
    path_beneath_rules,
};
use rustix::process::{Signal, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use serde::{Deserialize, Serialize};

use super::{LANDLOCK_FOR_SOCKETS, network, syscalls};
use crate::support::process::Environment;

const FLAG: &str = "--sandbox-launcher";
const VARIABLE_PREFIX: &str = "HW_SANDBOXED_";
/// How a shell says that a command cannot be executed.
const CANNOT_RUN: u8 = 126;
const HARMLESS_DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/tty"];

#[derive(Serialize, Deserialize)]
pub(super) enum LaunchStage {
    /// Inside a new network: sends it to the runtime over this socket.
    HandOver(RawFd),
    /// Becomes the command.
    Restrict(Restrictions),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Restrictions {
    pub landlock: i32,
    pub writable: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub has_network: bool,
    pub local_binding: bool,
}

impl LaunchStage {
    pub fn arguments(&self) -> io::Result<[String; 2]> {
        Ok([FLAG.into(), serde_json::to_string(self)?])
    }
}

/// Renames every variable until the restrictions hold, or a hank's `LD_PRELOAD` would run its code
/// in the launcher.
pub(super) fn prefix_variables(env: &mut Environment) {
    let renamed = |name: &OsStr| [VARIABLE_PREFIX.as_ref(), name].join(OsStr::new(""));
    *env = env.iter().map(|(name, value)| (renamed(name), value)).collect();
}

/// `None` unless this process was started as a launcher.
pub fn launcher() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == FLAG)?;
    Some(launch(arguments).map_or_else(
        |error| {
            eprintln!("sandbox: {error:#}");
            ExitCode::from(CANNOT_RUN)
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn launch(mut arguments: impl Iterator<Item = OsString>) -> anyhow::Result<()> {
    let step = serde_json::from_slice(arguments.next().unwrap_or_default().as_bytes())?;
    let mut command = Command::new(arguments.next().unwrap_or_default());
    command.args(arguments);
    match step {
        LaunchStage::HandOver(socket) => return network::hand_over(socket),
        LaunchStage::Restrict(restrictions) => restrictions.apply()?,
    }
    command.env_clear().envs(restored_variables());
    // SAFETY: it installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    // Bubblewrap's child does not inherit it.
    set_parent_process_death_signal(Some(Signal::TERM))?;
    let error = command.exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn restored_variables() -> Vec<(OsString, OsString)> {
    let (mut prefixed, mut own) = (Vec::new(), Vec::new());
    for (name, value) in std::env::vars_os() {
        match name.as_bytes().strip_prefix(VARIABLE_PREFIX.as_bytes()) {
            Some(original) => prefixed.push((OsStr::from_bytes(original).to_owned(), value)),
            None => own.push((name, value)),
        }
    }
    prefixed.extend(own);
    prefixed
}

impl Restrictions {
    fn apply(&self) -> anyhow::Result<()> {
        // Close every inherited descriptor at exec, since one could be open for writing anywhere.
        let open = std::fs::read_dir("/proc/self/fd").context("cannot list the open files")?;
        let numbers = open.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        for descriptor in numbers.filter(|number: &RawFd| *number > libc::STDERR_FILENO) {
            // SAFETY: it only sets a flag, and fails harmlessly on a descriptor that is closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
        if self.landlock > 0 {
            self.landlock().context("Landlock")?;
        }
        drop_capabilities().context("cannot drop capabilities")?;
        syscalls::restrict(self).context("seccomp")
    }

    /// Whether Landlock decides on Unix sockets. Otherwise seccomp refuses them all.
    pub fn filters_sockets(&self) -> bool {
        self.landlock >= LANDLOCK_FOR_SOCKETS
    }

    fn landlock(&self) -> anyhow::Result<()> {
        let writes = AccessFs::from_write(ABI::V3);
        let mut rules = Ruleset::default().handle_access(writes)?;
        if self.filters_sockets() {
            rules = rules.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)?;
            if !self.local_binding {
                rules = rules.handle_access(AccessNet::BindTcp)?;
            }
        }
        let mut rules = (rules.create()?.add_rules(path_beneath_rules(&self.writable, writes))?)
            .add_rules(path_beneath_rules(HARMLESS_DEVICES, writes))?;
        if self.filters_sockets() {
            rules = rules.add_rules(path_beneath_rules(&self.sockets, AccessFs::ResolveUnix))?;
        }
        ensure!(rules.restrict_self()?.ruleset == RulesetStatus::FullyEnforced, "not enforced");
        Ok(())
    }
}

/// Root keeps its rights over files, which the sandbox bounds. With the others it could read the
/// runtime's memory or undo a mount. `no_new_privs` keeps an `exec` from bringing them back.
fn drop_capabilities() -> io::Result<()> {
    let over_files = CapabilitySet::DAC_OVERRIDE | CapabilitySet::CHOWN | CapabilitySet::FOWNER;
    let kept = capabilities(None)?.permitted & over_files;
    let inheritable = CapabilitySet::empty();
    Ok(set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?)
}
