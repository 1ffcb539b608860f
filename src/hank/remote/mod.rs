//! Hanks in git repositories. The cache holds one folder of files for each commit that was asked
//! for, and beside them what each ref last pointed to.

mod address;
#[cfg(any(test, fuzzing))]
mod fuzzed;
mod git;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::protocol::Time;
use crate::support::cache::{self, Cache};
use crate::support::digest::sha256;
use crate::support::durable::replace_file;
use crate::support::process::Environment;
pub use address::{Address, is_remote};
use git::Git;

pub struct Fetched {
    pub hank: PathBuf,
    /// The commit's folder in the cache.
    pub tree: PathBuf,
    /// The branch, tag or commit id that the URL turned out to name.
    pub reference: String,
    pub commit: String,
    pub freshness: Freshness,
    /// This file exists once the user has agreed to run this hank at this commit.
    approval: PathBuf,
}

pub enum Freshness {
    Cloned,
    Cached {
        fetched: Time,
    },
    /// The repository could not be asked whether the ref has moved.
    Offline {
        fetched: Time,
        why: String,
    },
}

impl Fetched {
    pub fn is_approved(&self) -> bool {
        self.approval.exists()
    }

    pub fn approve(&self) -> std::io::Result<()> {
        fs::write(&self.approval, "")
    }
}

/// What a ref stood for when it was last looked up.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pin {
    commit: String,
    fetched_at: Time,
    /// A commit id or a version's tag, which is not looked up again.
    is_fixed: bool,
}

/// One repository's part of the cache.
struct RepositoryCache(PathBuf);

impl RepositoryCache {
    fn pin_file(&self, name: &str) -> PathBuf {
        self.0.join(format!("ref-v1-{:.32}.json", sha256(name)))
    }

    fn pin(&self, name: &str) -> Option<Pin> {
        let pin: Pin = serde_json::from_slice(&fs::read(self.pin_file(name)).ok()?).ok()?;
        self.0.join(&pin.commit).is_dir().then_some(pin)
    }

    fn hank(
        &self,
        name: &str,
        path: &[String],
        pin: Pin,
        freshness: Freshness,
    ) -> anyhow::Result<Fetched> {
        let mut inside: PathBuf = path.iter().collect();
        if inside.extension().is_none_or(|extension| extension != "json") {
            inside.push("hank.json");
        }
        let tree = self.0.join(&pin.commit);
        let (hank, shown) = (tree.join(&inside), inside.display());
        ensure!(hank.is_file(), "{name} has no {shown}. Name the hank as <url>#<ref>/<path>");
        let is_inside = hank.canonicalize()?.starts_with(tree.canonicalize()?);
        ensure!(is_inside, "{shown} is a link that leaves the repository");
        let approval = format!("approved-{:.32}", sha256(format!("{}/{shown}", pin.commit)));
        let approval = self.0.join(approval);
        Ok(Fetched { hank, tree, reference: name.into(), commit: pin.commit, freshness, approval })
    }
}

pub async fn fetch(address: &Address, cache: &Cache, env: &Environment) -> anyhow::Result<Fetched> {
    let repository_cache = RepositoryCache(cache.path(&sha256(address.public_repository())[..16]));
    let ref_candidates = address.ref_candidates();
    let known = match ref_candidates
        .iter()
        .find_map(|(name, path)| Some((name, path, repository_cache.pin(name)?)))
    {
        Some((name, path, pin @ Pin { is_fixed: true, fetched_at: fetched, .. })) => {
            return repository_cache.hank(name, path, pin, Freshness::Cached { fetched });
        }
        known => known,
    };

    let staging = cache.staging()?;
    let built = staging.path().join("tree");
    fs::create_dir(&built)?;
    let git = Git::init(address, &built, env).await?;
    let names: Vec<_> = ref_candidates.iter().map(|(name, _)| name.as_str()).collect();
    let tips = match git.list(&names).await {
        Ok(tips) => tips,
        Err(error) => {
            let Some((name, path, pin)) = known else { return Err(error) };
            let why = format!("{error:#}");
            let freshness = Freshness::Offline { fetched: pin.fetched_at, why };
            return repository_cache.hank(name, path, pin, freshness);
        }
    };
    let listed = ref_candidates.iter().find_map(|(name, path)| {
        let (full, tip) = full_names(name).iter().find_map(|full| tips.get_key_value(full))?;
        Some((name, *path, full, tip))
    });
    let (name, path, commit, is_fixed) = match (listed, address.rest.split_first()) {
        (Some((name, path, full, tip)), _) => {
            let is_cached = is_commit_id(tip) && repository_cache.0.join(tip).is_dir();
            let commit = if is_cached { tip.clone() } else { git.fetch_ref(full).await? };
            (name, path, commit, full.starts_with("refs/tags/") && is_version(name))
        }
        (None, Some((id, path))) if is_commit_id(id) => {
            (id, path, git.fetch_commit(id).await?, true)
        }
        (None, Some((first, _))) => bail!("the repository has no branch or tag {first:?}"),
        (None, None) => bail!("the repository has no default branch. Name a ref as <url>#<ref>"),
    };

    let tree = repository_cache.0.join(&commit);
    let freshness = match tree.metadata().and_then(|found| found.modified()) {
        Ok(fetched) => Freshness::Cached { fetched: fetched.into() },
        Err(_) => {
            git.check_out(&commit).await?;
            keep(&built, &tree).with_context(|| format!("cannot write {}", tree.display()))?;
            Freshness::Cloned
        }
    };
    let pin = Pin { commit, fetched_at: Time::now(), is_fixed };
    replace_file(&repository_cache.pin_file(name), &serde_json::to_vec(&pin)?)?;
    repository_cache.hank(name, path, pin, freshness)
}

fn keep(built: &Path, tree: &Path) -> std::io::Result<()> {
    fs::create_dir_all(tree.parent().unwrap_or(tree))?;
    cache::publish(built, tree)
}

/// What `name` may stand for. As for `git clone`, a branch wins over a tag.
fn full_names(name: &str) -> Vec<String> {
    match name {
        "HEAD" => vec![name.into()],
        _ => vec![format!("refs/heads/{name}"), format!("refs/tags/{name}")],
    }
}

fn is_commit_id(name: &str) -> bool {
    (7..=40).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `v1.2.3`, but not `v1` or `v1.2`, which authors move along.
fn is_version(tag: &str) -> bool {
    semver::Version::parse(tag.strip_prefix('v').unwrap_or(tag)).is_ok()
}
