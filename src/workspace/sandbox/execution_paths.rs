//! From a policy's paths to real ones.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::{Access, AccessMap};
use super::{AgentAccess, Confinement};
use crate::hank::policy::sandbox::{Effect, PathRule, Policy};
use crate::store::{Layout, resolve};
use crate::support::digest::sha256;
use crate::support::paths::Route;

/// Where the parts of one execution lie. No path here holds a symlink.
#[derive(Debug, Clone)]
pub struct ExecutionPaths {
    layout: Layout,
    pub(super) temporary: PathBuf,
    data: PathBuf,
    /// Commands may edit the original.
    data_is_edited: bool,
    /// `read_only_data_source` is itself a copy of the data's folder.
    data_is_in_workspace: bool,
    /// Where a branch's link leads: to its ancestor's mount or copy of the data, or to its own.
    branch_data: Option<PathBuf>,
    hank_files: Vec<PathBuf>,
}

impl ExecutionPaths {
    /// The execution need not exist yet.
    pub fn new(execution: &Path, data: &Path, hank_files: &[PathBuf], temp_root: &Path) -> Self {
        let root = resolve(execution);
        // Short, for the sake of socket paths, and the same at the next start, which clears it.
        let name = format!("hankweave-{:.12}", sha256(root.as_os_str().as_encoded_bytes()));
        let layout = Layout::new(root);
        let link = layout.data_link().symlink_metadata();
        let file = data.file_name().filter(|_| link.as_ref().is_ok_and(|found| found.is_dir()));
        let branch_data = layout.parent().and_then(|_| {
            layout.data_link().iter().chain(file).collect::<PathBuf>().canonicalize().ok()
        });
        Self {
            branch_data,
            data_is_in_workspace: data.is_dir() && link.is_ok_and(|found| found.is_dir()),
            data_is_edited: false,
            layout,
            temporary: resolve(temp_root).join(name),
            data: resolve(data),
            hank_files: hank_files.iter().map(|file| resolve(file)).collect(),
        }
    }

    pub fn editing_data(self, data_is_edited: bool) -> Self {
        Self { data_is_edited, ..self }
    }

    /// Links are followed as they are now, so this is worked out afresh for each command.
    pub(super) fn confinement(&self, policy: &Policy, extras: &AgentAccess) -> Confinement {
        let own_folders = [self.layout.workspace(), self.temporary.clone()];
        let edited = self.data_is_edited.then_some(&self.data);
        let writable = || own_folders.iter().chain(&extras.folders).cloned();
        let written = policy.layers.iter().flatten();
        let opened = written.filter(|rule| rule.effect == Effect::AllowWrite);
        let agent_writable: Vec<_> = writable()
            .chain(edited.cloned())
            .chain(opened.filter_map(|rule| Some(self.route(&rule.path)?.end)))
            .collect();
        // A link that an agent could have made must not open up its target.
        let granted = |path: &Path| {
            let Route { end, links } = self.route(path)?;
            let is_suspect = |link: &PathBuf| agent_writable.iter().any(|at| link.starts_with(at));
            (!links.iter().any(is_suspect)).then_some(end)
        };
        let real = |rule: &PathRule| match rule.effect.allows() {
            true => Some((granted(&rule.path)?, rule.effect)),
            false => Some((self.route(&rule.path)?.end, rule.effect)),
        };
        let sockets = policy.sockets.iter().filter_map(|path| granted(path));

        let kept = [self.layout.private(), self.layout.archive()].into_iter();
        let kept = kept.chain(edited.is_none().then(|| self.data.clone()));
        let kept = kept.chain(self.hank_files.clone()).filter(|path| path.exists());
        let needed = [self.layout.root().to_owned(), self.data.clone()];
        let needed =
            needed.into_iter().chain(self.in_data_view(&self.data)).chain(extras.programs.clone());
        let top = self.layout.ancestors().last().into_iter();
        let of_others = top.flat_map(|top| [top.private(), top.workspace()]);
        let defaults: Vec<_> =
            (writable().chain(edited.cloned()).map(|path| (path, Effect::AllowWrite)))
                .chain(kept.map(|path| (path, Effect::DenyWrite)))
                .chain(needed.map(|path| (path, Effect::AllowRead)))
                // A branch sees neither its siblings nor its parent's workspace.
                .chain(of_others.map(|path| (path, Effect::DenyRead)))
                .collect();
        let layer = |rules: &Vec<PathRule>| -> Vec<_> {
            let rules = rules.iter().filter_map(real).flat_map(|(path, effect)| {
                // No rule makes the data's view writable.
                let there = if effect.allows() { Effect::AllowRead } else { effect };
                self.in_data_view(&path)
                    .map(|in_data_view| (in_data_view, there))
                    .into_iter()
                    .chain([(path, effect)])
            });
            defaults.iter().cloned().chain(rules).collect()
        };
        Confinement {
            paths: flatten(&policy.layers.iter().map(layer).collect::<Vec<_>>()),
            sockets: sockets.chain(writable()).collect(),
            local_binding: policy.local_binding,
        }
    }

    pub(super) fn has(&self, path: &Path) -> bool {
        // On a worker, the data is only in the view.
        self.route(path).is_some_and(|it| it.end.exists() || self.in_data_view(&it.end).is_some())
    }

    /// Where the data's mount or copy has `original`, so that a rule about it holds there too.
    fn in_data_view(&self, original: &Path) -> Option<PathBuf> {
        let view = Path::new(Layout::DATA_VIEW).join("root");
        let in_data_view = match original.strip_prefix(&self.data) {
            _ if let Some(top) = self
                .branch_data
                .iter()
                .flat_map(|it| it.ancestors())
                .find(|it| it.ends_with(&view)) =>
            {
                // On a worker the data itself lies in such a view.
                let original = Layout::original_of(original).unwrap_or(original.into());
                top.iter().chain(original.iter().skip(1)).collect()
            }
            Ok(rest) if let Some(shared) = &self.branch_data => shared.iter().chain(rest).collect(),
            Ok(rest) if self.data_is_in_workspace => {
                self.layout.data_link().iter().chain(rest).collect()
            }
            _ => self.layout.in_data_view(original),
        };
        in_data_view.canonicalize().ok().filter(|real| *real == in_data_view)
    }

    /// The data's link is not followed, since an agent can replace it.
    fn route(&self, path: &Path) -> Option<Route> {
        let full = match path.strip_prefix(Layout::DATA_LINK) {
            Ok(rest) if self.data.is_dir() => self.data.join(rest),
            Ok(_) => self.data.clone(),
            Err(_) => self.layout.workspace().join(path),
        };
        Route::of(&full).ok()
    }
}

fn flatten(layers: &[Vec<(PathBuf, Effect)>]) -> AccessMap {
    let mut map = AccessMap::default();
    for path in layers.iter().flatten().map(|(path, _)| path).collect::<BTreeSet<_>>() {
        let access = layers.iter().map(|rules| access(rules, path)).min().unwrap_or(Access::Read);
        if access != map.of_parent(path) {
            map.0.insert(path.clone(), access);
        }
    }
    map
}

fn access(rules: &[(PathBuf, Effect)], path: &Path) -> Access {
    let narrowest = |ignored: Effect| {
        let covering =
            rules.iter().filter(|(at, effect)| *effect != ignored && path.starts_with(at));
        covering.map(|(at, effect)| (at.as_os_str().len(), *effect)).max().map(|(_, effect)| effect)
    };
    match (narrowest(Effect::DenyWrite), narrowest(Effect::AllowRead)) {
        (Some(Effect::DenyRead), _) => Access::Hidden,
        (_, Some(Effect::AllowWrite)) => Access::Write,
        _ => Access::Read,
    }
}

#[cfg(test)]
mod tests {
    use super::Effect::*;
    use super::*;

    fn layer(rules: &[(&str, Effect)]) -> Vec<(PathBuf, Effect)> {
        rules.iter().map(|(path, effect)| (path.into(), *effect)).collect()
    }

    #[test]
    fn the_narrower_rule_wins_and_a_denial_wins_a_tie() {
        let map = flatten(&[layer(&[
            ("/home", DenyRead),
            ("/home/docs", AllowRead),
            ("/home/work", AllowWrite),
            ("/home/work/src", AllowWrite),
            ("/home/work/lock", DenyWrite),
            ("/home/work/lock", AllowWrite),
            ("/home/work/notes", AllowRead),
            ("/home/secret", DenyWrite),
        ])]);
        let expected = [
            ("/home", Access::Hidden),
            ("/home/docs", Access::Read),
            ("/home/work", Access::Write),
            ("/home/work/lock", Access::Read),
        ];
        assert_eq!(map.0, expected.map(|(path, access)| (path.into(), access)).into());
        assert_eq!(map.at("/homestead".as_ref()), Access::Read);
    }

    #[test]
    fn a_second_layer_can_only_take_away() {
        let operator = [("/w", AllowWrite), ("/keys", DenyRead)];
        let hank = [("/w", DenyWrite), ("/w/out", AllowWrite), ("/keys/one", AllowWrite)];
        let map = flatten(&[layer(&operator), layer(&[&operator[..], &hank].concat())]);
        let expected = [("/keys", Access::Hidden), ("/w/out", Access::Write)];
        assert_eq!(map.0, expected.map(|(path, access)| (path.into(), access)).into());
    }
}
