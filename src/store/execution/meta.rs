//! `execution-meta.json`, whose presence makes a directory an execution.

use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Data, ExecutionRequest, Origin, data};
use crate::protocol::{Params, Time};
use crate::store::tree::resolve;
use crate::store::{Layout, mirror};

#[skip_serializing_none]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub(super) version: String,
    pub(super) bundle_hash: Option<String>,
    pub bundle_path: Option<PathBuf>,
    pub(super) hank_url: Option<String>,
    #[serde(rename = "readOnlySourceDataPath")]
    pub data_path: Option<PathBuf>,
    #[serde(rename = "readOnlySourceResolvedDataPath")]
    pub resolved_data_path: Option<PathBuf>,
    pub(super) data_hash: String,
    /// Absent in an execution that the reference made.
    pub(super) data_hash_version: Option<u32>,
    pub(super) hank_hash: Option<String>,
    pub hank_path: Option<PathBuf>,
    pub link_type: LinkType,
    /// Absent if commands may change what `read_only_data_source` holds.
    pub(super) data_protection: Option<Protection>,
    pub writable_data: bool,
    pub scripted: bool,
    /// It was made with `--start-new`, so it takes no branch's result from an earlier execution.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub started_new: bool,
    /// Whether the workspace is a clone of the data.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_clone: bool,
    #[serde(skip_serializing_if = "Params::is_empty")]
    pub params: Params,
    pub created_at: Time,
    pub last_used: Time,
    pub(super) hankweave_version: String,
    pub(super) environment: Machine,
    pub(super) runtime: Option<Ports>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkType {
    #[default]
    Symlink,
    Copy,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protection {
    /// This user cannot change the original.
    Permissions,
    Mount,
    Copy,
}

impl fmt::Display for LinkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[skip_serializing_none]
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ports {
    pub port: u16,
    pub proxy_port: Option<u16>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Machine {
    invocation_method: String,
    platform: String,
    arch: String,
    os_release: String,
    runtime: String,
}

impl Machine {
    /// Uses Node's names for platforms and architectures, which readers of this file expect.
    fn this_one() -> Self {
        use std::env::consts::{ARCH, OS};
        Self {
            invocation_method: "binary".into(),
            platform: OS.replace("macos", "darwin"),
            arch: ARCH.replace("x86_64", "x64").replace("aarch64", "arm64"),
            os_release: rustix::system::uname().release().to_string_lossy().into_owned(),
            runtime: "rust".into(),
        }
    }
}

impl Meta {
    /// `None` if `directory` is not an execution. Needs no lock.
    pub fn read(directory: &Path) -> Result<Option<Self>> {
        let path = Layout::new(directory).meta();
        let read = || match mirror::read(&path)? {
            None => Ok(None),
            Some(bytes) => anyhow::Ok(Some(serde_json::from_slice(&bytes)?)),
        };
        read().with_context(|| format!("Cannot read {}", path.display()))
    }

    pub(super) fn new(request: &ExecutionRequest, signature: &str) -> Self {
        let now = Time::now();
        let (bundle_path, bundle_hash, hank_url) = match request.origin.clone() {
            Origin::File => (None, None, None),
            Origin::Bundle { path, hash } => (Some(path), Some(hash), None),
            Origin::Remote { url } => (None, None, Some(url)),
        };
        Self {
            version: "1.2.0".into(),
            bundle_hash,
            bundle_path,
            hank_url,
            data_path: Some(request.data.path().into()),
            resolved_data_path: Some(resolve(request.data.path())),
            data_hash: signature.into(),
            data_hash_version: Some(data::SIGNATURE_VERSION),
            hank_hash: Some(request.hank_hash.clone()),
            hank_path: Some(request.hank_path.clone()),
            writable_data: request.flags.writable_data,
            scripted: request.scripted,
            started_new: request.flags.start_new,
            is_clone: request.repository.is_some(),
            params: request.params.clone(),
            created_at: now,
            last_used: now,
            hankweave_version: env!("CARGO_PKG_VERSION").into(),
            environment: Machine::this_one(),
            ..Self::default()
        }
    }

    pub(super) fn write(&self, layout: &Layout) -> Result<()> {
        let write =
            || anyhow::Ok(mirror::write_json(&layout.meta(), &serde_json::to_vec_pretty(self)?)?);
        write().with_context(|| format!("Cannot write {}", layout.meta().display()))
    }

    /// The hank as the command line named it: its URL or bundle rather than the cached file.
    pub fn hank_argument(&self) -> Option<PathBuf> {
        self.hank_url
            .as_ref()
            .map(PathBuf::from)
            .or(self.bundle_path.clone())
            .or(self.hank_path.clone())
    }

    /// Whether the run that has `layout` was started with `--writable-data`.
    pub fn has_writable_data(layout: &Layout) -> bool {
        Self::read(layout.root()).is_ok_and(|meta| meta.is_some_and(|meta| meta.writable_data))
    }

    pub fn has_copy(execution: &Path) -> bool {
        Self::read(execution)
            .is_ok_and(|meta| meta.is_some_and(|it| it.link_type == LinkType::Copy))
    }

    pub fn is_for_data_at(&self, data: &Data) -> bool {
        self.data_path.as_deref() == Some(data.path())
            || self.resolved_data_path == Some(resolve(data.path()))
    }

    /// Whether its results would answer `request`, leaving aside the hank and the data.
    pub(super) fn has_inputs_of(&self, request: &ExecutionRequest) -> bool {
        self.scripted == request.scripted
            && self.params == request.params
            && self.is_clone == request.repository.is_some()
    }

    pub(super) fn is_for_hank(&self, request: &ExecutionRequest) -> bool {
        let has_its_origin = match &request.origin {
            Origin::File => false,
            Origin::Bundle { path, .. } => {
                self.bundle_path.as_deref().map(resolve) == Some(resolve(path))
            }
            Origin::Remote { url } => self.hank_url.as_ref() == Some(url),
        };
        // An equal hank elsewhere counts as the same one only if the original is gone. Otherwise it
        // is a copy, with executions of its own.
        let has_moved = || {
            let place = self.bundle_path.as_ref().or(self.hank_path.as_ref());
            self.hank_url.is_none() && place.is_none_or(|place| !place.exists())
        };
        has_its_origin
            || (self.hank_hash.as_ref() == Some(&request.hank_hash) && has_moved())
            || self.hank_path.as_deref().map(resolve) == Some(resolve(&request.hank_path))
    }

    /// The recorded hash of the hank, if the hank has changed since.
    pub(super) fn other_hank_hash(&self, request: &ExecutionRequest) -> Option<&str> {
        self.hank_hash.as_deref().filter(|hash| *hash != request.hank_hash)
    }
}

/// The executions under `root` whose metadata can be read, newest first.
pub(super) fn managed(root: &Path) -> impl Iterator<Item = (PathBuf, Meta)> + use<> {
    let entries = fs::read_dir(resolve(root)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev().filter_map(|path| Some((path.clone(), Meta::read(&path).ok()??)))
}

/// The managed executions whose data came from the same place as `data`, newest first.
pub fn executions_of(data: &Data, managed_root: &Path) -> Vec<PathBuf> {
    managed(managed_root).filter(|(_, meta)| meta.is_for_data_at(data)).map(|(at, _)| at).collect()
}
