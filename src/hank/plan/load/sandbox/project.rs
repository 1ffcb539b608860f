//! How the sandbox of the user's settings bounds that of a project's.

use std::path::{Component, Path};

use super::{Entry, Keys};
use crate::hank::policy::sandbox::{Effect, Origin, PathRule};
use crate::store::resolve;

impl Keys {
    /// Removes the keys that would loosen `user`, and returns them as messages name them.
    pub(super) fn drop_what_loosens(&mut self, user: &Self) -> Vec<String> {
        let confines = user.enabled == Some(true);
        let denials = || user.paths.iter().map(|it| &it.value).filter(|it| !it.effect.allows());
        // A command that leaves the sandbox is free of the user's denials too.
        let has_guards = confines
            || denials().any(|rule| rule.origin == Origin::Key)
            || user.denied_hosts.iter().any(|it| it.shown.starts_with("sandbox."));

        let mut dropped = Vec::new();
        if confines && self.enabled.take() == Some(false) {
            dropped.push("sandbox.enabled: false".to_owned());
        }
        for (key, own, users, is_off_unless_said) in [
            (
                "allowUnsandboxedCommands",
                &mut self.unconfined_calls,
                user.unconfined_calls,
                has_guards,
            ),
            ("network.allowLocalBinding", &mut self.local_binding, user.local_binding, confines),
            ("autoAllowBashIfSandboxed", &mut self.auto_allows_bash, user.auto_allows_bash, false),
        ] {
            if !users.unwrap_or(!is_off_unless_said) && own.take_if(|is_on| *is_on).is_some() {
                dropped.push(format!("sandbox.{key}"));
            }
        }
        let bound = user.policy();
        dropped.extend(take(&mut self.excluded, |it| has_guards && !bound.excluded.contains(it)));
        dropped.extend(take(&mut self.sockets, |it| confines && !bound.sockets.contains(it)));
        dropped.extend(take(&mut self.allowed_hosts, |host| {
            confines && !bound.hosts.allowed.iter().any(|given| given.covers(host))
        }));
        dropped.extend(take(&mut self.paths, |rule| {
            let writes_outside = rule.effect == Effect::AllowWrite
                && (rule.path.is_absolute() || climbs(&rule.path));
            let is_new = !bound.layers[0].contains(rule);
            is_new && (confines && writes_outside || denials().any(|denial| lifts(rule, denial)))
        }));
        dropped
    }
}

fn take<T>(entries: &mut Vec<Entry<T>>, loosens: impl Fn(&T) -> bool) -> Vec<String> {
    entries.extract_if(.., |entry| loosens(&entry.value)).map(|entry| entry.shown).collect()
}

/// The narrower rule wins, so an allowance under a denial would lift it.
fn lifts(rule: &PathRule, denial: &PathRule) -> bool {
    let opposes = rule.effect == Effect::AllowWrite
        || rule.effect == Effect::AllowRead && denial.effect == Effect::DenyRead;
    let real = |path: &Path| if path.is_absolute() { resolve(path) } else { path.to_owned() };
    // Where `..` leads depends on the execution's place, which is not known yet.
    opposes && (climbs(&rule.path) || real(&rule.path).starts_with(real(&denial.path)))
}

fn climbs(path: &Path) -> bool {
    path.components().any(|part| part == Component::ParentDir)
}
