//! The git directory: making it, repairing it after a crash, its refs, and reading from it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Once;

use git2::{ConfigLevel, Odb, Oid, Reference, Repository, RepositoryInitOptions};

use super::batch::{self, Batch};
use super::encoding::{Deflater, ObjectKind, object_id};
use super::git_error;
use super::objects::Objects;
use crate::store::remove_tree;
use crate::support::durable::{begin_sync, sync_names};
use crate::support::fault_point::fault_point;
use crate::workspace::files::{self, at};
use crate::workspace::{Root, Scope, Selection};

const MAIN: &str = "refs/heads/main";

/// Bytes are saved as they are, so `git fsck` is told not to judge names and `.gitmodules` files.
const DISABLED_FSCK_CHECKS: [&str; 6] = [
    "hasDotgit",
    "gitmodulesSymlink",
    "gitmodulesBlob",
    "gitmodulesName",
    "gitmodulesUrl",
    "gitmodulesPath",
];

pub struct Store {
    path: PathBuf,
    pub repository: Repository,
    pub initial: Oid,
    followed: String,
}

impl Store {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_or_build(path).map_err(|error| {
            let store = path.display();
            io::Error::new(
                error.kind(),
                format!("Cannot open the checkpoint store {store}: {error}"),
            )
        })
    }

    fn open_or_build(path: &Path) -> io::Result<Self> {
        configure_libgit2();
        if files::stat(path)?.is_none() {
            create(path, None, None)?;
        }
        clear_leftovers(path)?;
        let (repository, initial) = open_whole(path).or_else(|error| {
            tracing::warn!("Rebuilding the checkpoint store: {error}");
            // In place, so that the checkpoints which survive stay usable.
            repair(path)?;
            open_whole(path).map_err(git_error)
        })?;
        Ok(Self { path: path.to_owned(), repository, initial, followed: String::new() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn odb(&self) -> io::Result<Odb<'_>> {
        self.repository.odb().map_err(git_error)
    }

    pub fn objects<'a>(&'a self, odb: &'a Odb<'a>) -> Objects<'a> {
        Objects { store: &self.path, odb }
    }

    /// The commit with this full id.
    pub fn find(&self, commit: &str) -> io::Result<Oid> {
        let is_whole = |id: &Oid| commit.len() == 40 && self.tree_of(*id).is_ok();
        Oid::from_str(commit).ok().filter(is_whole).ok_or_else(|| {
            let message =
                format!("checkpoint {commit} is damaged or missing in the checkpoint store");
            io::Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The commit that a ref names, and its tree.
    pub fn tip(&self, name: &str) -> Option<(Oid, Oid)> {
        let commit = self.repository.refname_to_id(name).ok()?;
        Some((commit, self.tree_of(commit).ok()?))
    }

    fn tree_of(&self, commit: Oid) -> io::Result<Oid> {
        let odb = self.odb()?;
        let (tree, _) = self.objects(&odb).commit(commit)?;
        self.objects(&odb).read(tree).map(|_| tree)
    }

    pub fn message(&self, commit: Oid) -> io::Result<String> {
        Ok(self.objects(&self.odb()?).commit(commit)?.1)
    }

    pub fn copy_blob(&self, blob: Oid, to: &mut impl Write) -> io::Result<()> {
        self.objects(&self.odb()?).copy(blob, to)
    }

    pub fn set_ref(&self, name: &str, commit: Oid) -> io::Result<()> {
        if !name.starts_with("refs/") || name.contains('\0') || !Reference::is_valid_name(name) {
            return Err(io::Error::other(format!("{name:?} is not a valid name for a git ref")));
        }
        publish(&self.path, name, &commit.to_string())
    }

    /// Points `HEAD` at a branch, so that a plain `git log` shows the newest run.
    pub fn follow(&mut self, name: &str) -> io::Result<()> {
        if name.starts_with("refs/heads/") && self.followed != name {
            publish(&self.path, "HEAD", &format!("ref: {name}"))?;
            self.followed = name.to_owned();
        }
        Ok(())
    }
}

/// Neither builds nor repairs the store, which a run may be using.
pub fn open_to_read(path: &Path) -> io::Result<Repository> {
    configure_libgit2();
    Repository::open_bare(path).map_err(|error| {
        let (store, cause) = (path.display(), error.message());
        io::Error::other(format!("Cannot open the checkpoint store {store}: {cause}"))
    })
}

pub fn configure_libgit2() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        for level in [ConfigLevel::System, ConfigLevel::XDG, ConfigLevel::Global] {
            // SAFETY: all use of libgit2 follows this block, which runs once.
            let _ = unsafe { git2::opts::set_search_path(level, "") };
        }
        // An execution on a mounted volume often belongs to another user, and libgit2 runs no
        // hook or filter.
        // SAFETY: as above.
        let _ = unsafe { git2::opts::set_verify_owner_validation(false) };
        git2::opts::enable_caching(false);
    });
}

fn open_whole(path: &Path) -> Result<(Repository, Oid), git2::Error> {
    let repository = Repository::open_bare(path)?;
    repository.head()?.peel_to_tree()?;
    let initial = initial(&repository)?;
    Ok((repository, initial))
}

fn initial(repository: &Repository) -> Result<Oid, git2::Error> {
    let commit = repository.find_reference(MAIN)?.peel_to_commit()?;
    commit.tree().map(|_| commit.id())
}

/// Makes a store that reads the objects of those that `alternates` lists, of which `lender` is one.
/// It shares the lender's initial commit, and so starts with no object of its own.
pub fn create_borrowing(path: &Path, lender: &Path, alternates: &str) -> io::Result<()> {
    let lender = open_to_read(lender)?;
    let commit = lender.find_reference(MAIN).and_then(|main| main.peel_to_commit()).ok();
    let empty = commit.filter(|it| it.tree_id() == object_id(ObjectKind::Tree, &[]));
    create(path, Some(alternates), empty.map(|commit| commit.id()))
}

/// Builds it aside, where nobody reads, so each file is written once under its own name. libgit2
/// would make three times as many files and folders, and replace its configuration for each key.
pub fn create(path: &Path, alternates: Option<&str>, initial: Option<Oid>) -> io::Result<()> {
    let aside = path.with_extension("new");
    remove_tree(&aside).map_err(at(&aside))?;
    // libgit2 looks for packs only if their folder was there when it opened the store.
    let mut named =
        vec![aside.join("objects"), aside.join("objects/pack"), aside.join("refs/heads")];
    named.iter().try_for_each(|folder| fs::create_dir_all(folder).map_err(at(folder)))?;
    let initial = initial.map_or_else(|| write_initial(&aside), Ok)?;
    let core = "[core]\n\tbare = true\n\trepositoryformatversion = 0\n";
    let mut texts = vec![
        ("config", format!("{core}{}", fsck_section())),
        ("HEAD", format!("ref: {MAIN}\n")),
        (MAIN, format!("{initial}\n")),
    ];
    if let Some(alternates) = alternates {
        fs::create_dir(aside.join("objects/info"))?;
        texts.push(("objects/info/alternates", alternates.into()));
    }
    let mut written = Vec::new();
    for (name, text) in texts {
        let place = aside.join(name);
        let mut file = File::create_new(&place).map_err(at(&place))?;
        file.write_all(text.as_bytes()).map_err(at(&place))?;
        begin_sync(&file);
        written.push(file);
        named.push(place);
    }
    written.iter().try_for_each(File::sync_data).map_err(at(&aside))?;
    sync_names(&named)?;
    fault_point("checkpoint.create");
    fs::rename(&aside, path)?;
    sync_names(&[path.to_owned(), path.parent().unwrap_or(path).to_owned()])
}

/// Adds whatever a store lacks, and points `HEAD` at `main`.
fn repair(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    files::remove(&path.join("HEAD"))?;
    let mut options = RepositoryInitOptions::new();
    options.bare(true).external_template(false).initial_head("main");
    let repository = Repository::init_opts(path, &options).map_err(git_error)?;
    // In one write, since libgit2 would replace the file for each key.
    let mut config = File::options().append(true).open(path.join("config"))?;
    config.write_all(fsck_section().as_bytes())?;
    config.sync_all()?;
    if initial(&repository).is_err() {
        publish(path, MAIN, &write_initial(path)?.to_string())?;
    }
    publish(path, "HEAD", &format!("ref: {MAIN}"))
}

fn fsck_section() -> String {
    let keys = DISABLED_FSCK_CHECKS.map(|check| format!("\t{check} = ignore\n"));
    format!("[fsck]\n{}", keys.concat())
}

fn write_initial(path: &Path) -> io::Result<Oid> {
    // An empty database, because a damaged object must be written again.
    let nothing = Odb::new().map_err(git_error)?;
    let batch = Batch::new(path, &nothing);
    let tree = object_id(ObjectKind::Tree, &[]);
    batch.add(&mut Deflater::default(), ObjectKind::Tree, tree, &[])?;
    batch.commit(tree, None, "Initial checkpoint setup")
}

/// No other process uses the store, so every lock and half-written file is from a crash.
fn clear_leftovers(path: &Path) -> io::Result<()> {
    let unfinished = fs::read_dir(path.join(batch::INCOMING)).into_iter().flatten().flatten();
    for entry in unfinished {
        remove_tree(&entry.path())?;
    }
    let root = Root::new(path.to_owned());
    let wanted = |entry: &Path| !entry.starts_with("objects");
    for file in Selection::unfiltered(&root, Scope::Everything).only(&wanted).files()? {
        if file.path.extension().is_some_and(|extension| extension == "lock") {
            tracing::warn!("Removing the stale git lock {}", file.path.display());
            files::remove(&root.join(&file.path))?;
        }
    }
    Ok(())
}

/// Durably replaces a one-line file of the store.
fn publish(store: &Path, name: &str, line: &str) -> io::Result<()> {
    let (path, line) = (store.join(name), format!("{line}\n"));
    // A disk writes a sector whole or not at all, and writing over a line of the same length spares
    // making one file and freeing another. A file with a second name is part of somebody's backup.
    let can_overwrite = |old: fs::Metadata| old.len() == line.len() as u64 && old.nlink() == 1;
    if let Ok(mut old) = File::options().write(true).open(&path)
        && old.metadata().is_ok_and(can_overwrite)
    {
        return old.write_all(line.as_bytes()).and_then(|()| old.sync_data()).map_err(at(&path));
    }
    let mut file = batch::incoming(store)?;
    file.write_all(line.as_bytes())?;
    batch::install(vec![(file, path)])
}
