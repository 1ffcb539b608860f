//! From the `sandbox` keys of the operator, the hank and a codon to that codon's policy.

mod project;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::Loader;
use super::agents::Agent;
use super::outline::WrittenCodon;
use crate::hank::config::hank::Overrides;
use crate::hank::config::{At, GuardrailKeys, Layers, Report, SandboxKeys, Stage, dotted};
use crate::hank::harnesses::Conflict;
use crate::hank::policy::hosts::HostPattern;
use crate::hank::policy::sandbox::{Effect, Origin, PathRule, Policy};
use crate::hank::policy::{Grant, Permissions, Rules};
use crate::support::process::Environment;
use crate::support::shell::Pattern;

/// The sandbox keys of one layer, or of several merged. Each entry keeps its key and text for
/// messages.
#[derive(Clone, Default)]
struct Keys {
    enabled: Option<bool>,
    unconfined_calls: Option<bool>,
    local_binding: Option<bool>,
    auto_allows_bash: Option<bool>,
    excluded: Vec<Entry<Pattern>>,
    paths: Vec<Entry<PathRule>>,
    allowed_hosts: Vec<Entry<HostPattern>>,
    denied_hosts: Vec<Entry<HostPattern>>,
    sockets: Vec<Entry<PathBuf>>,
}

#[derive(Clone)]
struct Entry<T> {
    value: T,
    shown: String,
}

/// The keys that hold for every codon.
pub struct Shared {
    /// With what the operator's permission rules add, and the keys of the hanks that called this one.
    operator: Keys,
    /// Whether the operator's own keys let a confined command run without a question.
    operator_trusts_it: bool,
    /// The operator wrote keys of the sandbox itself.
    has_keys: bool,
    user_enables: bool,
    hank: Keys,
    home: Option<PathBuf>,
}

impl Shared {
    pub fn read(
        layers: &Layers<'_>,
        callers: &[GuardrailKeys],
        overrides: &Overrides,
        root: &At<'_>,
        env: &Environment,
        permissions: &super::permissions::Shared<'_>,
        report: &mut Report,
    ) -> Self {
        let home = env.get("HOME").map(PathBuf::from);
        let mut read = |keys: &SandboxKeys, at: &At<'_>, stage| {
            Reader { at, stage, home: home.as_deref(), report }.read(keys)
        };
        let (projects, users) = (&layers.project, &layers.user);
        let [flags, variables, project, user] = [
            (&layers.flags, projects),
            (&layers.variables, projects),
            (&projects.keys, projects),
            (&users.keys, users),
        ]
        .map(|(layer, file)| {
            read(&layer.guardrails.sandbox, &file.root().key("sandbox"), Stage::Settings)
        });
        let at = root.key("overrides").key("sandbox");
        let hank = read(&overrides.guardrails.sandbox, &at, Stage::Shape);
        let callers: Vec<_> =
            callers.iter().map(|it| read(&it.sandbox, &at, Stage::Shape)).collect();
        let has_keys = flags.over(&variables).over(&project).over(&user).has_keys();
        let user_enables = user.enabled == Some(true);
        let user = user.with(&permissions.user.rules());
        let mut project = project.with(&permissions.operator.rules());
        for key in project.drop_what_loosens(&user) {
            let why = "a project can only tighten the sandbox of the user's settings";
            report.warn(format!("The project's {key} has no effect: {why}"));
        }
        let mut operator = flags.over(&variables).over(&project).over(&user);
        let operator_trusts_it = operator.is_trusted();
        for (caller, rules) in callers.into_iter().zip(&permissions.callers) {
            // Its own load has warned of them.
            let mut caller = caller.with(rules);
            caller.drop_what_loosens(&operator);
            operator = caller.over(&operator);
        }
        Self { operator, operator_trusts_it, has_keys, user_enables, hank, home }
    }
}

impl Loader<'_> {
    /// The sandbox and the permission rules each add to the other.
    pub(super) fn sandbox(
        &mut self,
        written: &WrittenCodon<'_>,
        agent: Option<&Agent>,
        rules: Rules,
    ) -> (Option<Arc<Policy>>, Permissions) {
        let Shared { operator, operator_trusts_it, has_keys, user_enables, hank, home } =
            &self.sandbox;
        let at = written.at.key("sandbox");
        let mut reader =
            Reader { at: &at, stage: Stage::Shape, home: home.as_deref(), report: self.report };
        let hank = reader.read(&written.spec.guardrails.sandbox).over(hank);
        let has_keys = *has_keys || hank.has_keys();
        let hank = hank.with(&rules);
        let both = hank.over(operator);
        let auto_allows = both.auto_allows_bash != Some(false);
        let operator_trusts_sandbox = auto_allows && *operator_trusts_it;
        let permissions = Permissions {
            user: self.permissions.user.clone(),
            operator: self.permissions.operator.clone(),
            callers: self.permissions.callers.clone(),
            hank: rules,
            user_trusts_judge: self.permissions.user_trusts_judge,
            user_trusts_sandbox: operator_trusts_sandbox && *user_enables,
            operator_trusts_sandbox,
            callers_trust_sandbox: auto_allows && operator.is_trusted(),
            hank_trusts_sandbox: auto_allows,
        };
        let policy = if operator.enabled == Some(true) {
            for key in hank.exceeding(operator) {
                let why = "a hank can only tighten the sandbox that the operator or its caller set";
                self.report.warn(format!("The hank's {key} has no effect: {why}"));
            }
            let mut bound = operator.policy();
            if let Some(url) = agent.and_then(|agent| own_provider(written, agent))
                && !HostPattern::of_url(url)
                    .is_some_and(|host| bound.hosts.allowed.iter().any(|it| it.covers(&host)))
            {
                let message = format!(
                    "{}: its env points its agent at a host that the operator's sandbox does not allow",
                    written.label
                );
                (self.report.error(Stage::Rules, &written.at.key("env"), message))
                    .help("list the host in the operator's sandbox.network.allowedDomains");
            }
            bound.layers.push(values(&both.paths));
            bound.hosts.denied = values(&both.denied_hosts);
            bound.local_binding &= hank.local_binding != Some(false);
            bound.allows_unconfined_calls &= hank.unconfined_calls != Some(false);
            bound
        } else if hank.enabled == Some(true) {
            both.policy()
        } else {
            let message = "The sandbox's keys have no effect without \"enabled\": true";
            if both.enabled.is_none() && has_keys && self.reported_messages.insert(message.into()) {
                (self.report.error_in(Stage::Rules, None, message))
                    .help("add it, or write \"enabled\": false to leave the choice to --sandbox");
            }
            return (None, permissions);
        };
        if let Some(agent) = agent
            && let Some(outside) = agent.harness.outside()
        {
            if let Some(Conflict { message, help }) = (outside.sandbox_conflict)(&agent.env) {
                self.report
                    .error(Stage::Rules, &written.at, format!("{}: {message}", written.label))
                    .help(help);
            }
            if !policy.excluded.is_empty() || policy.allows_unconfined_calls {
                let keys = "sandbox.excludedCommands and allowUnsandboxedCommands";
                self.report.warn(format!(
                    "{keys} free no command of {}, which is confined as a whole",
                    agent.harness.title()
                ));
            }
        }
        (Some(Arc::new(policy)), permissions)
    }
}

/// The provider's URL, where the codon chose it for an outside agent, whose commands can reach it too.
fn own_provider<'a>(written: &WrittenCodon<'_>, agent: &'a Agent) -> Option<&'a str> {
    let url = &*agent.model.provider.base_url;
    let is_its_own =
        written.spec.env.values().any(|it| HostPattern::of_url(it) == HostPattern::of_url(url));
    (agent.harness.outside().is_some() && is_its_own).then_some(url)
}

impl Keys {
    fn is_trusted(&self) -> bool {
        self.enabled == Some(true) && self.auto_allows_bash != Some(false)
    }

    /// Adds the paths and hosts of `rules`, except those with a wildcard that the sandbox cannot
    /// enforce.
    fn with(mut self, rules: &Rules) -> Self {
        for (grant, rule) in rules.grants() {
            let shown = format!("rule {rule}, as a key of the sandbox,");
            match grant {
                Grant::Path(value) => self.paths.push(Entry { value, shown }),
                Grant::Host { pattern, is_allowed } => {
                    let hosts =
                        if is_allowed { &mut self.allowed_hosts } else { &mut self.denied_hosts };
                    hosts.extend(pattern.parse().map(|value| Entry { value, shown }));
                }
            }
        }
        self
    }

    /// Lists are joined, and of two switches this one's wins.
    fn over(&self, lower: &Self) -> Self {
        Self {
            enabled: self.enabled.or(lower.enabled),
            unconfined_calls: self.unconfined_calls.or(lower.unconfined_calls),
            local_binding: self.local_binding.or(lower.local_binding),
            auto_allows_bash: self.auto_allows_bash.or(lower.auto_allows_bash),
            excluded: [&self.excluded[..], &lower.excluded].concat(),
            paths: [&self.paths[..], &lower.paths].concat(),
            allowed_hosts: [&self.allowed_hosts[..], &lower.allowed_hosts].concat(),
            denied_hosts: [&self.denied_hosts[..], &lower.denied_hosts].concat(),
            sockets: [&self.sockets[..], &lower.sockets].concat(),
        }
    }

    fn has_keys(&self) -> bool {
        self.policy() != Self::default().policy()
    }

    fn policy(&self) -> Policy {
        let mut policy = Policy {
            layers: vec![values(&self.paths)],
            sockets: values(&self.sockets),
            excluded: values(&self.excluded),
            local_binding: self.local_binding.unwrap_or(false),
            allows_unconfined_calls: self.unconfined_calls.unwrap_or(false),
            ..Policy::default()
        };
        policy.hosts.allowed = values(&self.allowed_hosts);
        policy.hosts.denied = values(&self.denied_hosts);
        policy
    }

    /// The keys that ask for more than `bound` allows. It compares spellings only, and is used only
    /// for warnings.
    fn exceeding(&self, bound: &Self) -> Vec<String> {
        let bound = bound.policy();
        let switches = [
            ("enabled: false", self.enabled == Some(false)),
            (
                "allowUnsandboxedCommands",
                self.unconfined_calls == Some(true) && !bound.allows_unconfined_calls,
            ),
            ("network.allowLocalBinding", self.local_binding == Some(true) && !bound.local_binding),
        ];
        let is_path_beyond = |rule: &PathRule| {
            let covering = bound.layers[0].iter().filter(|at| rule.path.starts_with(&at.path));
            let relevant = covering.filter(|at| match rule.effect {
                Effect::AllowWrite => at.effect != Effect::AllowRead,
                _ => at.effect != Effect::DenyWrite,
            });
            match relevant.max_by_key(|at| (at.path.as_os_str().len(), at.effect)) {
                Some(narrowest) => rule.effect.allows() && !narrowest.effect.allows(),
                None => {
                    let leaves_workspace = rule.path.is_absolute() || rule.path.starts_with("..");
                    rule.effect == Effect::AllowWrite && leaves_workspace
                }
            }
        };
        let is_host_beyond = |host| !bound.hosts.allowed.iter().any(|given| given.covers(host));
        let paths = self.paths.iter().filter(|entry| is_path_beyond(&entry.value));
        let hosts = self.allowed_hosts.iter().filter(|entry| is_host_beyond(&entry.value));
        let excluded = self.excluded.iter().filter(|entry| !bound.excluded.contains(&entry.value));
        let sockets = self.sockets.iter().filter(|entry| !bound.sockets.contains(&entry.value));
        (switches
            .into_iter()
            .filter(|(_, exceeds)| *exceeds)
            .map(|(key, _)| format!("sandbox.{key}")))
        .chain(paths.map(|entry| entry.shown.clone()))
        .chain(hosts.map(|entry| entry.shown.clone()))
        .chain(sockets.map(|entry| entry.shown.clone()))
        .chain(excluded.map(|entry| entry.shown.clone()))
        .collect()
    }
}

fn values<T: Clone>(entries: &[Entry<T>]) -> Vec<T> {
    entries.iter().map(|entry| entry.value.clone()).collect()
}

struct Reader<'a, 'b> {
    at: &'a At<'b>,
    stage: Stage,
    home: Option<&'a Path>,
    report: &'a mut Report,
}

/// What is wrong with an entry, and its cure.
type Fault = (&'static str, &'static str);

impl Reader<'_, '_> {
    fn read(&mut self, keys: &SandboxKeys) -> Keys {
        let (SandboxKeys { filesystem, network, .. }, home) = (keys, self.home);
        let mut paths = Vec::new();
        for (key, list, effect) in [
            ("filesystem.allowWrite", &filesystem.allow_write, Effect::AllowWrite),
            ("filesystem.denyWrite", &filesystem.deny_write, Effect::DenyWrite),
            ("filesystem.allowRead", &filesystem.allow_read, Effect::AllowRead),
            ("filesystem.denyRead", &filesystem.deny_read, Effect::DenyRead),
        ] {
            paths.extend(self.list(key, list, |text| match path(text, home)? {
                path if effect == Effect::DenyRead && path == Path::new("/") => {
                    Err(("would hide the system's programs", "name the folders to hide, such as ~"))
                }
                path => Ok(PathRule { path, effect, origin: Origin::Key }),
            }));
        }
        let host = |text: &str| {
            let help =
                "write example.com, *.example.com or example.com:8443, with no scheme or path";
            text.parse().map_err(|()| ("is not a host", help))
        };
        Keys {
            enabled: keys.enabled,
            unconfined_calls: keys.allow_unsandboxed_commands,
            local_binding: network.allow_local_binding,
            auto_allows_bash: keys.auto_allow_bash_if_sandboxed,
            excluded: self.list("excludedCommands", &keys.excluded_commands, |text| {
                // A bare name stands for the program, with any arguments.
                let is_name = !text.trim().contains([' ', '*']);
                let pattern =
                    Pattern::new(&if is_name { format!("{} *", text.trim()) } else { text.into() })
                        .ok()
                        .filter(|_| !text.trim().is_empty() && !text.starts_with("Bash("));
                pattern.ok_or(("is not a command", "write it as inside Bash(…), such as docker *"))
            }),
            paths,
            allowed_hosts: self.list("network.allowedDomains", &network.allowed_domains, host),
            denied_hosts: self.list("network.deniedDomains", &network.denied_domains, host),
            sockets: self.list("network.allowUnixSockets", &network.allow_unix_sockets, |text| {
                path(text, home)
            }),
        }
    }

    fn list<T>(
        &mut self,
        key: &str,
        written: &[String],
        parse: impl Fn(&str) -> Result<T, Fault>,
    ) -> Vec<Entry<T>> {
        let list = key.split('.').fold(self.at.clone(), |at, name| at.key(name));
        let mut entries = Vec::new();
        for (index, text) in written.iter().enumerate() {
            match parse(text) {
                Ok(value) => {
                    entries.push(Entry { value, shown: format!("sandbox.{key} {text:?}") })
                }
                Err((fault, help)) => {
                    let at = list.index(index);
                    // An entry that came from a variable has no place in the file.
                    let place = at.value().filter(|value| *value == text).and_then(|_| at.place());
                    let message = format!("{}: {text:?} {fault}", dotted(&list));
                    self.report.error_in(self.stage, place, message).help(help);
                }
            }
        }
        entries
    }
}

/// Absolute, or relative to the workspace.
fn path(written: &str, home: Option<&Path>) -> Result<PathBuf, Fault> {
    let text = written.strip_suffix("**").filter(|rest| rest.ends_with('/')).unwrap_or(written);
    if text.trim().is_empty() || text.trim() != text || text.contains(['\0', '\\']) {
        return Err(("is not a path", "write it with / between names, and no space at either end"));
    }
    if text.contains(['*', '?']) {
        let help = "name a file or a folder; a folder covers everything in it";
        return Err(("holds a wildcard, which the sandbox cannot enforce", help));
    }
    if text.starts_with('$') || (text.starts_with('~') && !Path::new(text).starts_with("~")) {
        return Err(("is not expanded", "write the path out; only ~/ stands for something else"));
    }
    let path = match Path::new(text).strip_prefix("~") {
        Ok(rest) => home.ok_or(("needs HOME, which is not set", "write the path out"))?.join(rest),
        Err(_) => text.into(),
    };
    Ok(path.components().filter(|part| *part != Component::CurDir).collect())
}
