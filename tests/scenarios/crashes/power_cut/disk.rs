//! What a disk is bound to keep: of each file the bytes, and of each folder the names, that it had
//! when it was last synced.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use walkdir::WalkDir;

/// What becomes of all that was not synced.
#[derive(Debug, Clone, Copy)]
pub struct Loss {
    of_names: bool,
    /// With a seed, each file by chance keeps its new bytes, loses them, or has zeros for them.
    seed: Option<u64>,
}

impl Loss {
    pub const ALL: Self = Self { of_names: true, seed: None };
    pub const BYTES: Self = Self { of_names: false, seed: None };

    pub fn kinds(random: &mut Rng) -> [Self; 3] {
        let by_chance = Self { of_names: random.bool(), seed: Some(random.u64(..1000)) };
        [Self::ALL, Self::BYTES, by_chance]
    }
}

/// By inode.
#[derive(Default)]
struct Contents {
    files: HashMap<u64, (Vec<u8>, SystemTime)>,
    folders: HashMap<u64, Vec<Entry>>,
}

struct Entry {
    name: OsString,
    inode: u64,
    permissions: Permissions,
    kind: Kind,
}

enum Kind {
    File,
    Folder,
    Link(PathBuf),
}

pub struct Disk {
    tops: [PathBuf; 2],
    synced: Contents,
    /// Held open, so that no later file gets the same number.
    inodes: HashMap<u64, File>,
}

impl Disk {
    pub fn new(tops: [PathBuf; 2]) -> Self {
        let most = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
        let mut disk = Self { tops, synced: Contents::default(), inodes: HashMap::new() };
        disk.sync_everything();
        disk
    }

    pub fn sync_everything(&mut self) {
        let all = self.tops.clone().into_iter().flat_map(WalkDir::new).flatten();
        let all = all.filter(|it| it.file_type().is_file() || it.file_type().is_dir());
        all.for_each(|entry| self.sync(entry.path()));
    }

    /// `path` may be a link in `/proc`. What has gone meanwhile is passed over.
    pub fn sync(&mut self, path: &Path) {
        let Some(found) = self.hold(path, 0) else { return };
        if found.is_file() {
            let bytes = fs::read(path).unwrap_or_default();
            self.synced.files.insert(found.ino(), (bytes, found.modified().unwrap()));
            return;
        }
        // By its own name, since the run has mounts that are no part of the disk.
        let folder = fs::read_link(path).unwrap_or(path.into());
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
            let found = self.hold(&entry.path(), libc::O_NOFOLLOW)?;
            let kind = match fs::read_link(entry.path()) {
                Ok(target) => Kind::Link(target),
                Err(_) if found.is_dir() => Kind::Folder,
                Err(_) => found.is_file().then_some(Kind::File)?,
            };
            let (name, inode, permissions) = (entry.file_name(), found.ino(), found.permissions());
            Some(Entry { name, inode, permissions, kind })
        });
        let entries = entries.collect();
        self.synced.folders.insert(found.ino(), entries);
    }

    fn hold(&mut self, path: &Path, flags: i32) -> Option<fs::Metadata> {
        let file = File::options().read(true).custom_flags(libc::O_PATH | flags).open(path).ok()?;
        let found = file.metadata().unwrap();
        self.inodes.insert(found.ino(), file);
        Some(found)
    }

    /// Leaves only what survives.
    pub fn cut(mut self, loss: Loss) {
        let mut kept = std::mem::take(&mut self.synced);
        self.sync_everything();
        if let Some(mut random) = loss.seed.map(Rng::with_seed) {
            for (inode, (now, modified)) in self.synced.files {
                let (bytes, time) = kept.files.entry(inode).or_insert((Vec::new(), modified));
                match random.u8(..3) {
                    0 => (*bytes, *time) = (now, modified),
                    1 if now.starts_with(bytes) => bytes.resize(now.len(), 0),
                    _ => {}
                }
            }
        }
        if !loss.of_names {
            kept.folders = self.synced.folders;
        }
        for top in &self.tops {
            let inode = top.metadata().unwrap().ino();
            let old = tempfile::tempdir_in(top.parent().unwrap()).unwrap();
            fs::rename(top, old.path()).unwrap();
            kept.write_folder(inode, top, old.path());
        }
    }
}

impl Contents {
    /// A file that stays where it was in `old` keeps its inode.
    fn write_folder(&self, inode: u64, folder: &Path, old: &Path) {
        fs::create_dir(folder).unwrap();
        for Entry { name, inode, permissions, kind } in
            self.folders.get(&inode).into_iter().flatten()
        {
            let (path, old) = (folder.join(name), old.join(name));
            match kind {
                Kind::Link(target) => {
                    symlink(target, path).unwrap();
                    continue;
                }
                Kind::Folder => self.write_folder(*inode, &path, &old),
                Kind::File => {
                    if old.symlink_metadata().is_ok_and(|found| found.ino() == *inode) {
                        let _ = fs::rename(old, &path);
                    }
                    let mut file = File::create(&path).unwrap();
                    if let Some((bytes, modified)) = self.files.get(inode) {
                        file.write_all(bytes).and_then(|()| file.set_modified(*modified)).unwrap();
                    }
                }
            }
            fs::set_permissions(path, permissions.clone()).unwrap();
        }
    }
}

#[test]
fn only_synced_bytes_under_synced_names_survive() {
    let root = tempfile::tempdir().unwrap();
    let tops = ["a", "b"].map(|name| root.path().join(name));
    tops.iter().for_each(|top| fs::create_dir(top).unwrap());
    let [whole, empty, unnamed] = ["whole", "empty", "unnamed"].map(|name| tops[0].join(name));
    let mut disk = Disk::new(tops.clone());
    [&whole, &empty].iter().for_each(|path| fs::write(path, "old").unwrap());
    [&whole, &tops[0]].iter().for_each(|path| disk.sync(path));
    [&whole, &unnamed].iter().for_each(|path| fs::write(path, "new").unwrap());
    disk.sync(&unnamed);
    disk.cut(Loss::ALL);
    let left = [whole, empty, unnamed].map(|path| fs::read_to_string(path).ok());
    assert_eq!(left, [Some("old".into()), Some("".into()), None]);
}
