//! `hank.lock`: the hash and mode of every file of a bundle.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use semver::Version;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::canonical::{self, canonical};
use crate::hank::config::hank::Meta;
use crate::support::digest::sha256_of;

const FORMAT: u32 = 1;
const HASH: &str = "^[0-9a-f]{64}$";
/// The hash of the reference's default ignore rules. The format needs the field and no reader
/// compares it, so it stays fixed, and the same files always give the same lock.
const IGNORE_DEFAULTS: &str = "4712db15a513ccbee102822b897bb7e7a44921a572f3af7a6239bd930eb9e330";

/// The version of the reference whose hanks run here. `runtime.min` counts in its versions, and
/// its patch releases add no keys.
const COMPATIBILITY_LEVEL: (u64, u64) = (0, 13);
/// The first version with bundles. It is fixed, so an upgrade changes no bundle's hash.
pub const DEFAULT_MIN_RUNTIME: Version = Version::new(0, 12, 0);

/// The first member of a bundle, which `hankweave pack` writes.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(title = "hank.lock")]
pub struct Lock {
    #[schemars(extend("const" = FORMAT))]
    v: u32,
    name: String,
    version: String,
    pub files: BTreeMap<String, LockedFile>,
    pub runtime: Runtime,
    #[schemars(pattern(HASH))]
    pub bundle_hash: String,
    codon_inputs: BTreeMap<String, String>,
    #[schemars(pattern(HASH))]
    ignore_defaults: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    /// The oldest version that may run the bundle.
    #[schemars(with = "String")]
    pub min: Version,
}

/// What the lock says of one file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LockedFile {
    pub mode: Mode,
    #[schemars(pattern(HASH))]
    pub sha256: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[serde(rename = "644")]
    Plain,
    #[serde(rename = "755")]
    Executable,
}

impl Mode {
    pub fn of(bits: u32) -> Self {
        if bits & 0o111 == 0 { Self::Plain } else { Self::Executable }
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::Plain => 0o644,
            Self::Executable => 0o755,
        }
    }
}

impl LockedFile {
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mode = Mode::of(file.metadata()?.permissions().mode());
        Ok(Self { mode, sha256: sha256_of(file)?.0 })
    }
}

impl Lock {
    pub fn new(
        meta: Option<&Meta>,
        files: BTreeMap<String, LockedFile>,
        codon_inputs: BTreeMap<String, String>,
        min: Version,
    ) -> Self {
        let runtime = Runtime { min };
        let bundle_hash = bundle_hash(&files, &runtime);
        Self {
            v: FORMAT,
            name: meta.map_or_else(|| format!("hank-{bundle_hash:.12}"), |meta| meta.name.clone()),
            version: meta.map_or("0.0.0", |meta| &meta.version).into(),
            files,
            runtime,
            bundle_hash,
            codon_inputs,
            ignore_defaults: IGNORE_DEFAULTS.into(),
        }
    }

    pub fn parse(bytes: &[u8]) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        let Versioned { v } = serde_json::from_slice(bytes).context("hank.lock")?;
        ensure!(v == FORMAT, "hank.lock: format {v} is not known here. Upgrade Hankweave");
        let lock: Self = serde_json::from_slice(bytes).context("hank.lock")?;
        let hashes = (lock.files.values().map(|locked_file| &locked_file.sha256))
            .chain(lock.codon_inputs.values())
            .chain([&lock.bundle_hash, &lock.ignore_defaults]);
        ensure!(
            hashes.into_iter().all(|hash| is_hash(hash)),
            "hank.lock: a hash is not SHA-256 in hex"
        );
        Ok(lock)
    }

    pub fn text(&self) -> String {
        canonical(&json!(self)) + "\n"
    }

    pub fn check_hash_and_runtime(&self) -> anyhow::Result<()> {
        ensure!(
            self.bundle_hash == bundle_hash(&self.files, &self.runtime),
            "hank.lock: bundleHash does not match its files"
        );
        let min = &self.runtime.min;
        let (major, minor) = COMPATIBILITY_LEVEL;
        ensure!(
            (min.major, min.minor) <= COMPATIBILITY_LEVEL,
            "bundle requires hankweave ≥ {min}, this is {major}.{minor} in compatibility. \
             Upgrade, or have it packed with a lower --min-runtime"
        );
        Ok(())
    }
}

fn bundle_hash(files: &BTreeMap<String, LockedFile>, runtime: &Runtime) -> String {
    let sealed = json!({ "files": files, "runtime": runtime, "v": FORMAT });
    canonical::hash("hankweave-bundle-v1", &sealed)
}

fn is_hash(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

#[cfg(test)]
#[test]
fn the_published_schema_is_current() {
    crate::hank::config::generated::assert_schema_of::<Lock>("hank.lock");
}
