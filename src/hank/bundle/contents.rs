//! The files that go into a bundle, gathered one reference at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::archive::LimitCounter;
use super::findings::Findings;
use super::lock::LockedFile;
use super::{HANK_FILE, LOCK_FILE, names};
use crate::hank::plan::{BadRef, Call, CopyFault, CopySource, HankDir, RefFault, Tree};
use crate::support::digest::Sha256;

#[derive(Debug, Clone)]
pub struct Member {
    pub source: PathBuf,
    pub locked_file: LockedFile,
    pub size: u64,
}

/// A file or tree that was added. A tree has no `member`.
pub struct Added {
    pub name: String,
    pub sha256: String,
    pub member: Option<Member>,
}

pub struct Contents {
    pub dir: HankDir,
    pub members: BTreeMap<String, Member>,
    /// The directories that rigs copy.
    pub trees: BTreeSet<PathBuf>,
    pub findings: Findings,
    /// `None` once a limit is passed, after which nothing more is read.
    limits: Option<LimitCounter>,
}

impl Contents {
    /// The hank file and its `.gitignore`.
    pub fn of(hank_file: &Path) -> Self {
        let mut contents = Self {
            dir: HankDir::of(hank_file),
            members: BTreeMap::new(),
            trees: BTreeSet::new(),
            findings: Findings::default(),
            limits: Some(LimitCounter::default()),
        };
        // The lock is a member too.
        contents.count(0, LOCK_FILE);
        contents.insert(HANK_FILE, hank_file, HANK_FILE);
        contents.add_ignore_rules(&contents.dir.path.clone());
        contents
    }

    /// The `.gitignore` of the hank in `folder`. Without it, the default rules would apply to the
    /// unpacked hank, and leave out other files.
    pub fn add_ignore_rules(&mut self, folder: &Path) {
        const RULES: &str = ".gitignore";
        let path = folder.join(RULES);
        let at = self.dir.relative(&path).to_string();
        if path.is_file() {
            self.add_file(folder, RULES, &at);
        } else if path.symlink_metadata().is_ok() {
            self.findings.error("invalid-ignore-rules", &at, "it is not a regular file");
        }
    }

    /// Refuses a `path` that would lead elsewhere once the hank is unpacked in another folder.
    pub fn check_call(&mut self, call: &Call, at: &str) {
        if call.caller_dir.starts_with(&self.dir.path) {
            self.resolve(&call.caller_dir, &call.path, at);
        }
    }

    /// The file that `written` names, starting from `base`.
    pub fn add_file(&mut self, base: &Path, written: &str, at: &str) -> Option<Added> {
        let path = self.resolve(base, written, at)?;
        self.add_path(&path, at)
    }

    pub fn add_path(&mut self, path: &Path, at: &str) -> Option<Added> {
        let name = self.name(path, at)?;
        let member = self.insert(&name, path, at)?;
        Some(Added { name, sha256: member.locked_file.sha256.clone(), member: Some(member) })
    }

    /// The file or tree of a rig's `copy.from`.
    pub fn add_copy(&mut self, written: &str, at: &str) -> Option<Added> {
        let root = self.dir.path.clone();
        let from = self.resolve(&root, written, at)?;
        if from == root {
            let detail = "it is the hank directory itself; copy a subdirectory";
            self.findings.error("copy-from-hank-dir", at, detail);
            return None;
        }
        self.add_source(&root, from, written, at)
    }

    /// A file or tree that a run reads and no key of this hank names. `called` are the folders of
    /// the hanks that it calls, each of which has ignore rules of its own.
    pub fn add_other(&mut self, path: &Path, called: &[&Path]) {
        let (own, at) = (self.dir.path.clone(), self.dir.relative(path).to_string());
        let roots = called.iter().copied().filter(|root| path.starts_with(root));
        if !path.starts_with(&own) {
            let detail = "it lies outside the hank directory; move the called hank into it";
            self.findings.error("ref-escapes", &at, detail);
        } else if path.is_dir() {
            let root = roots.max_by_key(|root| root.as_os_str().len()).unwrap_or(&own);
            self.add_source(root, path.to_owned(), &at, &at);
        } else {
            self.add_path(path, &at);
        }
    }

    fn add_source(&mut self, root: &Path, from: PathBuf, written: &str, at: &str) -> Option<Added> {
        match CopySource::list(root, &from) {
            Ok(CopySource::File) => self.add_path(&from, at),
            Ok(CopySource::Tree(tree)) => self.add_tree(from, &tree, at),
            Err(fault) => {
                let category = match fault {
                    CopyFault::Missing => "missing-file",
                    CopyFault::Ignored => "ignored-copy-root",
                    CopyFault::Symlink(_) => "symlink-ref",
                    CopyFault::NestedGitignore(_) => "invalid-ignore-rules",
                    CopyFault::Special(_) | CopyFault::Unreadable(..) => "copy-tree-error",
                };
                self.findings.error(category, at, format!("\"{written}\" {fault}"));
                None
            }
        }
    }

    pub fn check_names(&mut self) {
        let paths = [LOCK_FILE].into_iter().chain(self.members.keys().map(String::as_str));
        for (path, why) in names::unportable(paths) {
            self.findings.error("non-portable-path", path, format!("it {why}; rename it"));
        }
    }

    fn add_tree(&mut self, from: PathBuf, tree: &Tree, at: &str) -> Option<Added> {
        let name = self.name(&from, at)?;
        if tree.files.is_empty() {
            let detail = format!("\"{name}\" has no file to pack; add one, or use `mkdir` instead");
            self.findings.error("empty-copy-root", at, detail);
            return None;
        }
        if !tree.excluded.is_empty() {
            let detail =
                format!("the ignore rules leave out {}", abbreviated_list(&name, &tree.excluded));
            self.findings.warn("ignored-paths", at, detail);
        }
        let occupied: BTreeSet<_> = tree.files.iter().flat_map(|file| file.ancestors()).collect();
        let mut empty = tree.directories.clone();
        empty.retain(|directory| !occupied.contains(directory.as_path()));
        if !empty.is_empty() {
            let lost = abbreviated_list(&name, &empty);
            let detail = format!("a bundle keeps no empty directory; put a file into {lost}");
            self.findings.warn("empty-dir", at, detail);
        }

        let locked_files: BTreeMap<_, _> = (tree.files.iter())
            .filter_map(|file| self.add_path(&from.join(file), at))
            .filter_map(|added| Some((added.name, added.member?.locked_file)))
            .collect();
        let mut hash = Sha256::default();
        for (path, LockedFile { mode, sha256 }) in &locked_files {
            hash.update(format!("{}\0{:o}\0{sha256}\n", &path[name.len() + 1..], mode.bits()));
        }
        self.trees.insert(from);
        Some(Added { name, sha256: hash.hex(), member: None })
    }

    fn resolve(&mut self, base: &Path, written: &str, at: &str) -> Option<PathBuf> {
        let refuse = |bad: BadRef| {
            let category = match bad.fault {
                RefFault::Malformed => "schema-error",
                RefFault::Escapes => "ref-escapes",
                RefFault::Symlink => "symlink-ref",
                RefFault::Git => "reserved-path",
            };
            self.findings.error(category, at, format!("{}; {}", bad.message, bad.help));
        };
        self.dir.resolve_from(base, written).map_err(refuse).ok()
    }

    fn name(&mut self, path: &Path, at: &str) -> Option<String> {
        let shown = self.dir.relative(path).to_string();
        if path.strip_prefix(&self.dir.path).ok().and_then(Path::to_str).is_none() {
            self.findings.error("non-portable-path", at, format!("\"{shown}\" is not UTF-8"));
            return None;
        }
        Some(shown)
    }

    fn insert(&mut self, name: &str, source: &Path, at: &str) -> Option<Member> {
        let known = self.members.get(name);
        if let Some(member) = known.filter(|member| member.source == source) {
            return Some(member.clone());
        }
        if known.is_some() || name == LOCK_FILE || !(name.is_empty() || names::is_safe(name)) {
            let detail = format!("a bundle has its own use for the name \"{name}\"; rename it");
            self.findings.error("reserved-path", at, detail);
            return None;
        }
        let (category, why) = match source.metadata() {
            Ok(found) if found.is_file() => {
                self.count(found.len(), name)?;
                match LockedFile::of_file(source) {
                    Ok(locked_file) => {
                        let member =
                            Member { source: source.into(), locked_file, size: found.len() };
                        self.members.insert(name.into(), member.clone());
                        return Some(member);
                    }
                    Err(error) => ("load-error", format!("is not readable: {error}")),
                }
            }
            Ok(_) => ("missing-file", "is not a regular file".into()),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                ("missing-file", format!("does not exist; {}", self.dir.help_for_missing(source)))
            }
            Err(error) => ("load-error", format!("is not readable: {error}")),
        };
        self.findings.error(category, at, format!("\"{name}\" {why}"));
        None
    }

    fn count(&mut self, size: u64, name: &str) -> Option<()> {
        if let Err(error) = self.limits.as_mut()?.add(size) {
            self.findings.error("closure-too-large", name, format!("{error}; pass it as data"));
            self.limits = None;
            return None;
        }
        Some(())
    }
}

fn abbreviated_list(root: &str, paths: &[PathBuf]) -> String {
    const SHOWN: usize = 5;
    let first: Vec<_> =
        paths.iter().take(SHOWN).map(|p| format!("{root}/{}", p.display())).collect();
    match paths.len().saturating_sub(SHOWN) {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
