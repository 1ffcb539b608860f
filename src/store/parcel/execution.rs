//! A branch's execution in parcels: what of it travels, what has changed, and how it is put together.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use walkdir::WalkDir;

use super::write::{Sent, if_readable};
use super::{Base, Header, Reader, Writer, inside};
use crate::store::{Layout, parallel_map, remove_tree};
use crate::support::durable::{replace_file, sync_folder};
use crate::support::text::is_listed;

/// These belong to one process or one machine, and the next start makes them anew.
static LEFT_OUT: LazyLock<[PathBuf; 6]> = LazyLock::new(|| {
    let layout = Layout::new("");
    [
        ".hankweave.lock".into(),
        layout.parcels(),
        layout.private().join("heartbeat"),
        layout.data_view(),
        layout.checkpoints().join("incoming"),
        layout.data_link(),
    ]
});
/// The folders of `.hankweave` that nobody needs in order to watch a branch.
const BULKY: &str = "checkpoints branches replaced";

/// Follows what the parcels of one execution have held so far.
pub struct Changes {
    layout: Layout,
    /// Of the next parcel.
    header: Header,
    sent: HashMap<PathBuf, Sent>,
}

impl Changes {
    /// The receiver has `base`. `root` is the branch that travels: `layout` or one around it.
    pub fn since(base: Base, layout: &Layout, root: &Path) -> io::Result<Self> {
        let workspace = Layout::new("").workspace();
        let is_there = |name: &Path| match base {
            Base::Nothing | Base::Branches => false,
            Base::Seed => name.starts_with(&workspace),
            Base::Previous => !is_branch(name),
        };
        let found = list(layout, is_there)?.into_iter();
        let scope = layout.root().strip_prefix(root).map_err(io::Error::other)?.to_owned();
        Ok(Self {
            layout: layout.clone(),
            header: Header { base, scope, root: root.to_owned() },
            sent: found.map(|(name, found)| (name, Sent::as_found(&found))).collect(),
        })
    }

    /// Writes what has changed, and returns whether anything has. `check` gets each file first, and may
    /// refuse it.
    pub fn write(
        &mut self,
        out: impl Write,
        check: impl Fn(&Path) -> io::Result<()>,
    ) -> io::Result<bool> {
        let (mut writer, mut sent) = (Writer::new(out, &self.header)?, HashMap::new());
        let with_branches = self.header.base == Base::Nothing;
        let private = Layout::new("").private();
        // Records come first: they may only name what was there before them.
        for of_records in [true, false] {
            let enters = |name: &Path| match of_records {
                true => is_record(name),
                false => with_branches || !is_branch(name),
            };
            let mut found = list(&self.layout, enters)?;
            found.retain(|(name, _)| is_record(name) == of_records);
            // A secret is found in the workspace first, where its file has a name.
            found.sort_by_key(|(name, _)| name.starts_with(&private));
            for (name, found) in found {
                let (path, earlier) = (self.layout.root().join(&name), self.sent.get(&name));
                let now = match earlier.filter(|it| it.is_current(&found)) {
                    Some(same) => Some(same.clone()),
                    None => {
                        check(&path).and_then(|()| writer.add(&name, &path, &found, earlier))?
                    }
                };
                sent.extend(now.map(|now| (name, now)));
            }
            let is_gone =
                |name: &&PathBuf| is_record(name) == of_records && !sent.contains_key(*name);
            // What a folder held has gone with it, or with whatever has replaced it.
            let is_in_a_folder = |name: &&PathBuf| {
                let folder = name.parent().filter(|it| *it != Path::new(""));
                folder.is_none_or(|it| matches!(sent.get(it), Some(Sent::Folder { .. })))
            };
            let mut gone = self.sent.keys().filter(is_gone).filter(is_in_a_folder);
            gone.try_for_each(|name| writer.remove(name))?;
        }
        let has_changed = !writer.is_empty();
        writer.finish()?;
        (self.header.base, self.sent) = (Base::Previous, sent);
        Ok(has_changed)
    }
}

/// Puts the branch at `layout` together from `parcels`, and leaves all of it on disk. `seed` gives an
/// empty workspace its first files. It is safe to repeat.
pub fn unpack_execution<R: Read>(
    layout: &Layout,
    parcels: impl IntoIterator<Item = io::Result<R>>,
    mut seed: impl FnMut() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut roots = BTreeSet::new();
    for parcel in parcels {
        let reader = Reader::new(parcel?, u64::MAX)?;
        let Header { base, scope, root } = reader.header.clone();
        roots.insert(root);
        if base == Base::Seed {
            remove_tree(&layout.private())?;
            seed()?;
            remove_tree(&layout.checkpoints())?;
        }
        let names = reader.unpack(layout.root(), |_| true)?;
        // Any entry has shown that no link is on the way to its scope.
        if matches!(base, Base::Nothing | Base::Branches) && !names.is_empty() {
            let own = Layout::new(inside(layout.root(), &scope)?);
            for (name, _) in list(&own, |name| base == Base::Nothing || !is_branch(name))? {
                if !names.contains(&name) {
                    remove_tree(&own.root().join(name))?;
                }
            }
        }
    }
    roots.extend(read_roots(layout)?);
    roots.remove(layout.root());
    if !roots.is_empty() {
        replace_file(&roots_file(layout), &serde_json::to_vec(&roots)?)?;
    }
    let mut written = list(layout, |_| true)?;
    written.retain(|(_, found)| !found.is_symlink());
    let sync = |(): &mut (), (name, _): &(PathBuf, Metadata)| {
        if_readable(File::open(layout.root().join(name)))?.map_or(Ok(()), |file| file.sync_all())
    };
    parallel_map(&written, || (), sync)?;
    Ok(sync_folder(layout.root())?)
}

/// Unpacks only what it takes to watch the branch: its log, journal and conversations.
#[cfg(feature = "cluster")]
pub fn unpack_records(layout: &Layout, parcel: impl Read) -> io::Result<()> {
    Reader::new(parcel, u64::MAX)?.unpack(layout.root(), is_record).map(drop)
}

/// Where the execution has lain before, on this machine or another.
pub fn earlier_roots(layout: &Layout) -> io::Result<Vec<PathBuf>> {
    let mut roots = Vec::new();
    for outer in [layout.clone()].into_iter().chain(layout.ancestors()) {
        let below = layout.root().strip_prefix(outer.root()).map_err(io::Error::other)?;
        roots.extend(read_roots(&outer)?.iter().map(|root| root.iter().chain(below).collect()));
    }
    Ok(roots)
}

fn roots_file(layout: &Layout) -> PathBuf {
    layout.private().join("earlier-roots.json")
}

fn read_roots(layout: &Layout) -> io::Result<Vec<PathBuf>> {
    let bytes = if_readable(std::fs::read(roots_file(layout)))?;
    Ok(bytes.map(|bytes| serde_json::from_slice(&bytes)).transpose()?.unwrap_or_default())
}

/// What travels of all that `enters` accepts, each folder before what it holds.
fn list(layout: &Layout, enters: impl Fn(&Path) -> bool) -> io::Result<Vec<(PathBuf, Metadata)>> {
    let name = |path: &Path| path.strip_prefix(layout.root()).unwrap_or(path).to_owned();
    let walk = WalkDir::new(layout.root()).min_depth(1).into_iter().filter_entry(|entry| {
        let name = name(entry.path());
        enters(&name) && !is_left_out(&name)
    });
    let mut all = Vec::new();
    for entry in walk {
        let found = entry.and_then(|entry| Ok((name(entry.path()), entry.metadata()?)));
        all.extend(if_readable(found.map_err(io::Error::from))?);
    }
    Ok(all)
}

fn is_left_out(name: &Path) -> bool {
    let in_a_branch = name.strip_prefix(Layout::BRANCHES).ok();
    match in_a_branch.map(|rest| rest.iter().skip(2).collect::<PathBuf>()) {
        Some(rest) => is_left_out(&rest),
        None => LEFT_OUT.iter().any(|it| it == name),
    }
}

/// Whether it is the execution of a branch. A step's folder also holds files, whose names have a dot.
fn is_branch(name: &Path) -> bool {
    name.strip_prefix(Layout::BRANCHES).is_ok_and(|rest| {
        let is_a_file = |name: &str| name.starts_with('.') || name.ends_with(".json");
        rest.iter().nth(1).is_some_and(|it| !is_a_file(&it.to_string_lossy()))
    })
}

fn is_record(name: &Path) -> bool {
    name.strip_prefix(Layout::new("").private()).is_ok_and(|rest| {
        rest.iter().next().is_none_or(|it| !is_listed(BULKY, &it.to_string_lossy()))
    })
}
