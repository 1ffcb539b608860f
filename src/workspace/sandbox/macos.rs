//! Seatbelt, through `sandbox-exec`. This has never been run: only the profile's text is tested.

use std::io;
use std::net::TcpListener;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::files::Access;
use super::{Confinement, SandboxUse};
use crate::support::process::{Command, Environment, Supervisor};

const PROGRAM: &str = "/usr/bin/sandbox-exec";

/// What ordinary programs need. Of the rules that match an operation, the last decides.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork file-read* ipc-posix-sem ipc-posix-shm sysctl-read)
(allow signal process-info* (target same-sandbox))
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (subpath "/dev/fd"))
(allow mach-lookup
  (global-name "com.apple.system.opendirectoryd.libinfo")
  (global-name "com.apple.system.opendirectoryd.membership")
  (global-name "com.apple.system.notification_center")
  (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.logd"))
; The keychain, in which agents keep their logins and the system its certificates.
(allow mach-lookup (global-name "com.apple.SecurityServer") (global-name "com.apple.securityd.xpc"))
(allow system-socket (socket-domain AF_UNIX))"#;

/// No launcher of ours is needed here.
pub fn launcher() -> Option<ExitCode> {
    None
}

pub struct System;

/// The machine's own loopback.
pub struct Network {
    proxy_port: u16,
    own_port: u16,
}

impl System {
    pub fn new(_: &Environment) -> io::Result<Self> {
        Ok(Self)
    }

    pub(super) async fn check(
        &mut self,
        _: &SandboxUse<'_>,
        confinement: &Confinement,
        supervisor: &Supervisor,
    ) -> anyhow::Result<()> {
        ensure!(Path::new(PROGRAM).is_file(), "it needs {PROGRAM}, which this system lacks");
        let trial = Command::shell(":", "/", &Environment::default());
        let mut child = supervisor.spawn(self.confine(trial, confinement, None)?)?;
        child.succeed().await.context("sandbox-exec does not work here")
    }

    pub async fn open_network(
        &self,
        _: &Supervisor,
        own_port: u16,
    ) -> anyhow::Result<(Network, TcpListener)> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        Ok((Network { proxy_port: listener.local_addr()?.port(), own_port }, listener))
    }

    pub(super) fn confine(
        &self,
        mut command: Command,
        confinement: &Confinement,
        network: Option<&Network>,
    ) -> io::Result<Command> {
        if network.is_some() {
            prefer_ipv4_in_java(command.env_mut());
        }
        Ok(command.through(PROGRAM, ["-p", &profile(confinement, network), "--"]))
    }
}

/// Java connects to 127.0.0.1 as `::ffff:127.0.0.1`, which Seatbelt does not take for `localhost`.
fn prefer_ipv4_in_java(env: &mut Environment) {
    const OPTIONS: &str = "JAVA_TOOL_OPTIONS";
    let own = env.get(OPTIONS).unwrap_or_default();
    let options = format!("-Djava.net.preferIPv4Stack=true {own}");
    env.set(OPTIONS, options.trim_end());
}

fn profile(confinement: &Confinement, network: Option<&Network>) -> String {
    let mut rules = vec![BASE.to_owned()];
    for (path, access) in &confinement.paths.0 {
        let (read, write) = match access {
            Access::Hidden => ("deny", "deny"),
            Access::Read => ("allow", "deny"),
            Access::Write => ("allow", "allow"),
        };
        rules.push(format!("({read} file-read* (subpath {}))", quoted(path)));
        rules.push(format!("({write} file-write* (subpath {}))", quoted(path)));
    }
    for path in confinement.paths.0.keys() {
        // Rules go by name, so nothing on the way to one may be renamed; and it must be passable.
        for step in path.ancestors() {
            match confinement.paths.of_parent(step) {
                Access::Write => {
                    rules.push(format!("(deny file-write-unlink (literal {}))", quoted(step)))
                }
                Access::Hidden => {
                    rules.push(format!("(allow file-read-metadata (literal {}))", quoted(step)));
                }
                Access::Read => {}
            }
        }
    }
    for socket in confinement.sockets.iter().map(|path| quoted(path)) {
        rules.push(format!(
            "(allow network-bind network-inbound (local unix-socket (subpath {socket})))"
        ));
        rules.push(format!("(allow network-outbound (remote unix-socket (subpath {socket})))"));
    }
    if let Some(Network { proxy_port, own_port }) = network {
        rules.push(format!("(allow network-outbound (remote ip \"localhost:{proxy_port}\"))"));
        if confinement.local_binding {
            // A dual-stack socket binds `::ffff:127.0.0.1`, for which Seatbelt has no narrower name.
            rules.push("(allow network-bind network-inbound (local ip \"*:*\"))".into());
            rules.push("(allow network-outbound (remote ip \"localhost:*\"))".into());
            rules.push(format!("(deny network-outbound (remote ip \"localhost:{own_port}\"))"));
        }
    }
    rules.join("\n")
}

fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::sandbox::files::AccessMap;

    fn rules(paths: &[(&str, Access)], local_binding: bool, network: Option<&Network>) -> String {
        let paths = AccessMap(paths.iter().map(|(path, access)| (path.into(), *access)).collect());
        let confinement = Confinement { paths, sockets: vec!["/run/db".into()], local_binding };
        profile(&confinement, network).strip_prefix(BASE).unwrap().into()
    }

    #[test]
    fn inner_rules_follow_outer_ones_and_a_path_stays_text() {
        let paths =
            [("/h/w/a/\"))\\", Access::Read), ("/h", Access::Hidden), ("/h/w", Access::Write)];
        let expected = r#"
(deny file-read* (subpath "/h"))
(deny file-write* (subpath "/h"))
(allow file-read* (subpath "/h/w"))
(allow file-write* (subpath "/h/w"))
(allow file-read* (subpath "/h/w/a/\"))\\"))
(deny file-write* (subpath "/h/w/a/\"))\\"))
(allow file-read-metadata (literal "/h/w"))
(deny file-write-unlink (literal "/h/w/a/\"))\\"))
(deny file-write-unlink (literal "/h/w/a"))
(allow file-read-metadata (literal "/h/w"))
(allow network-bind network-inbound (local unix-socket (subpath "/run/db")))
(allow network-outbound (remote unix-socket (subpath "/run/db")))"#;
        assert_eq!(rules(&paths, false, None), expected);
    }

    #[test]
    fn signals_stay_inside_and_java_keeps_its_own_options() {
        let about_signals: Vec<_> = BASE.lines().filter(|rule| rule.contains("signal")).collect();
        assert_eq!(about_signals, ["(allow signal process-info* (target same-sandbox))"]);
        let mut env = Environment::default().with([("JAVA_TOOL_OPTIONS", "-Xmx1g")]);
        prefer_ipv4_in_java(&mut env);
        assert_eq!(env.get("JAVA_TOOL_OPTIONS"), Some("-Djava.net.preferIPv4Stack=true -Xmx1g"));
    }

    #[test]
    fn loopback_is_the_proxy_alone_or_all_but_the_runtime() {
        let network = Network { proxy_port: 1111, own_port: 2222 };
        let proxied = rules(&[], false, Some(&network));
        assert!(proxied.ends_with("(allow network-outbound (remote ip \"localhost:1111\"))"));
        let binding = rules(&[], true, Some(&network));
        assert!(binding.contains("(local ip \"*:*\")") && !proxied.contains(":*"));
        assert!(binding.ends_with("(deny network-outbound (remote ip \"localhost:2222\"))"));
    }
}
