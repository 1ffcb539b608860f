//! The cached files that `--prune` deletes. Only names that Hankweave gives are taken, since
//! `HANKWEAVE_CACHE_DIR` may hold other things.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};

use super::choice::{Choice, Criteria};
use super::{Doomed, Kind};
use crate::hank::config::Machine;
use crate::protocol::Time;
use crate::store::{Data, mount_in, remove_tree, resolve, size_of_tree};
use crate::support::cache::{Cache, Claim};

/// A younger staging folder may belong to a fetch that is still going on.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cached {
    Bundle,
    RemoteHank,
    Staging,
    /// The text of `--input` or stdin.
    Input,
}

pub fn unused(machine: Machine<'_>, choice: &Choice, criteria: &Criteria) -> Vec<Doomed> {
    let found = hanks(machine).into_iter().chain(inputs(machine, choice));
    let doomed = found.filter_map(|(path, cached)| {
        let time = Time::from(path.symlink_metadata().ok()?.modified().ok()?);
        let is_old = match cached {
            Cached::Staging => Time::now().since(time) >= ABANDONED_AFTER,
            _ => criteria.is_old(time),
        };
        (is_old && !choice.needs(&path) && Claim::sole(&path).is_some()).then(|| Doomed {
            label: cached.label().into(),
            time: Some(time),
            bytes: size_of_tree(&path),
            kind: Kind::Cached(cached),
            path,
        })
    });
    doomed.collect()
}

fn hanks(machine: Machine<'_>) -> Vec<(PathBuf, Cached)> {
    let Some(root) = Cache::root(machine.cwd, machine.env) else { return Vec::new() };
    let [bundles, hanks] = [Cache::BUNDLES, Cache::HANKS].map(|name| resolve(&root.join(name)));
    let hex = |lengths: &'static [usize]| {
        move |name: &str| {
            lengths.contains(&name.len()) && name.bytes().all(|it| it.is_ascii_hexdigit())
        }
    };
    let mut found: Vec<_> = folders(&bundles, hex(&[64])).map(|it| (it, Cached::Bundle)).collect();
    let mut with_staging = vec![bundles, hanks.clone()];
    for repository in folders(&hanks, hex(&[16])) {
        found.extend(folders(&repository, hex(&[40, 64])).map(|it| (it, Cached::RemoteHank)));
        with_staging.push(repository);
    }
    for folder in with_staging {
        let staging = folders(&folder, |name| name.starts_with(Cache::STAGING));
        found.extend(staging.map(|it| (it, Cached::Staging)));
    }
    found
}

/// A text cannot be fetched again, and an execution that `-e` named may need it. So it goes only
/// with a managed execution that used it.
fn inputs(machine: Machine<'_>, choice: &Choice) -> Vec<(PathBuf, Cached)> {
    let Some(home) = machine.env.get("HOME") else { return Vec::new() };
    let folder = resolve(&Data::text_folder(&machine.cwd.join(home)));
    let data = choice.going.iter().filter_map(|it| it.observed.meta.data_path.as_deref());
    let texts: BTreeSet<_> =
        data.map(resolve).filter(|path| path.parent() == Some(&folder) && path.is_file()).collect();
    texts.into_iter().map(|path| (path, Cached::Input)).collect()
}

/// Links are left out.
fn folders<F: Fn(&str) -> bool>(
    parent: &Path,
    is_ours: F,
) -> impl Iterator<Item = PathBuf> + use<F> {
    (fs::read_dir(parent).into_iter().flatten().flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .filter(move |entry| entry.file_name().to_str().is_some_and(&is_ours))
        .map(|entry| entry.path())
}

impl Cached {
    fn label(self) -> &'static str {
        match self {
            Self::Bundle => "unpacked bundle",
            Self::RemoteHank => "remote hank",
            Self::Staging => "abandoned download",
            Self::Input => "input text",
        }
    }

    pub(super) fn delete(self, path: &Path) -> anyhow::Result<()> {
        let _claim = Claim::sole(path).context("it is in use")?;
        if let Some(mount) = mount_in(path) {
            bail!("something is mounted on {}", mount.display());
        }
        let mut path = path.to_owned();
        if matches!(self, Self::Bundle | Self::RemoteHank) {
            // An entry is trusted by its name, so no half of one may keep that name.
            let aside = path.with_file_name(format!("{}{}", Cache::STAGING, uuid::Uuid::new_v4()));
            fs::rename(&path, &aside)?;
            path = aside;
        }
        Ok(remove_tree(&path)?)
    }
}
