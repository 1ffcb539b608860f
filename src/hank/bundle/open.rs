//! From a bundle to a hank directory. The file is read once to check it, and again to extract it.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use walkdir::WalkDir;

use super::archive::Reader;
use super::lock::{Lock, LockedFile};
use super::{HANK_FILE, LOCK_FILE, names};
use crate::support::cache::{self, Cache};

const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The lock is the one member that is held in memory.
const LARGEST_LOCK: u64 = 64 << 20;

#[derive(Debug)]
pub struct Opened {
    /// The same for every bundle with this hash, so the paths that an execution stores stay good.
    pub directory: PathBuf,
    pub hash: String,
    /// Without the lock.
    pub files: usize,
    pub extraction: Extraction,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extraction {
    New,
    Reused,
    /// The earlier one had been changed.
    Replaced,
}

type Members = BTreeMap<String, LockedFile>;

/// Errors start with `path`.
pub fn open(path: &Path, cache: &Cache) -> anyhow::Result<Opened> {
    let open = || {
        // Asked first, because opening a pipe would wait for its writer.
        ensure!(fs::metadata(path)?.is_file(), "not a regular file");
        let file = File::open(path)?;
        let (lock, members) = verify(&file)?;
        let directory = cache.path(&lock.bundle_hash);
        let extraction = if directory.symlink_metadata().is_err() {
            Extraction::New
        } else if is_intact(&directory, &lock) {
            Extraction::Reused
        } else {
            Extraction::Replaced
        };
        if extraction != Extraction::Reused {
            let staging = cache.staging()?;
            let built = staging.path().join("new");
            extract(&file, &members, &built).context("cannot extract it")?;
            if extraction == Extraction::Replaced {
                // It fails if a simultaneous start has moved it already.
                let _ = fs::rename(&directory, staging.path().join("old"));
            }
            cache::publish(&built, &directory)?;
        }
        Ok(Opened { directory, files: lock.files.len(), hash: lock.bundle_hash, extraction })
    };
    open().with_context(|| path.display().to_string())
}

fn reader(mut file: &File) -> io::Result<Reader<impl Read>> {
    file.rewind()?;
    Ok(Reader::new(zstd::Decoder::new(file)?))
}

fn verify(mut file: &File) -> anyhow::Result<(Lock, Members)> {
    let mut magic = [0; 4];
    let is_zstd = file.read_exact(&mut magic).is_ok() && magic == ZSTD_MAGIC;
    ensure!(is_zstd, "not a zstd archive. `hankweave pack` makes bundles");

    let mut reader = reader(file)?;
    let (mut lock_bytes, mut members) = (None, Members::new());
    while let Some(header) = reader.header()? {
        let path = &header.path;
        ensure!(!members.contains_key(path), "{}: duplicate member {path}", reader.position());
        let sha256 = if members.is_empty() && path == LOCK_FILE {
            ensure!(header.size <= LARGEST_LOCK, "hank.lock: larger than the limit of 64 MiB");
            reader.data(&header, lock_bytes.insert(Vec::new()))?
        } else {
            reader.data(&header, io::sink())?
        };
        members.insert(header.path, LockedFile { mode: header.mode, sha256 });
    }
    let lock = Lock::parse(&lock_bytes.context("hank.lock: must be the first bundle member")?)?;
    check_names(&lock)?;
    check_members(&lock, &members)?;
    lock.check_hash_and_runtime()?;
    Ok((lock, members))
}

fn check_names(lock: &Lock) -> anyhow::Result<()> {
    let paths = || lock.files.keys().map(String::as_str);
    if let Some(path) = paths().find(|path| !names::is_safe(path) || *path == LOCK_FILE) {
        bail!("unsafe or reserved hank.lock path {path:?}");
    }
    match names::unportable(paths().chain([LOCK_FILE])).first() {
        Some((path, why)) => bail!("member {path:?} {why}"),
        None => Ok(()),
    }
}

fn check_members(lock: &Lock, members: &Members) -> anyhow::Result<()> {
    ensure!(lock.files.contains_key(HANK_FILE), "missing hank.json");
    for path in lock.files.keys() {
        ensure!(members.contains_key(path), "missing member {path}");
    }
    for (path, locked_file) in members.iter().filter(|(path, _)| *path != LOCK_FILE) {
        let locked = lock.files.get(path).with_context(|| format!("extra member {path}"))?;
        ensure!(locked == locked_file, "{path}: does not match hank.lock");
    }
    Ok(())
}

/// Writes only what `verify` has passed, whatever the file holds by now.
fn extract(file: &File, members: &Members, into: &Path) -> anyhow::Result<()> {
    const CHANGED: &str = "it changed while it was read";
    let mut reader = reader(file)?;
    let mut written = 0;
    while let Some(header) = reader.header()? {
        let locked_file = members.get(&header.path).context(CHANGED)?;
        let target = into.join(&header.path);
        fs::create_dir_all(target.parent().unwrap_or(into))?;
        let output = File::create_new(&target).with_context(|| header.path.clone())?;
        output.set_permissions(Permissions::from_mode(locked_file.mode.bits()))?;
        ensure!(reader.data(&header, output)? == locked_file.sha256, CHANGED);
        written += 1;
    }
    ensure!(written == members.len(), CHANGED);
    Ok(())
}

/// Whether `directory` holds the lock's files and no others.
fn is_intact(directory: &Path, lock: &Lock) -> bool {
    let mut found = 0;
    let is_expected = |entry: walkdir::Result<walkdir::DirEntry>| {
        let Ok(entry) = entry else { return false };
        let name = entry.path().strip_prefix(directory).ok().and_then(Path::to_str);
        if entry.file_type().is_dir() || name == Some(LOCK_FILE) {
            return true;
        }
        found += 1;
        let locked = name.and_then(|name| lock.files.get(name));
        entry.file_type().is_file()
            && locked
                .is_some_and(|locked| LockedFile::of_file(entry.path()).is_ok_and(|s| s == *locked))
    };
    WalkDir::new(directory).follow_root_links(false).into_iter().all(is_expected)
        && found == lock.files.len()
}
