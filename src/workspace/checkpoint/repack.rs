//! Stores the versions of a large file as one of them and the others' differences from it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::SystemTime;

use git2::{Oid, Repository, Sort};

use super::batch::{install, loose_path};
use super::delta::Base;
use super::encoding::{Deflater, ObjectKind};
use super::objects::Objects;
use super::pack::Pack;
use super::store::open_to_read;
use super::{git_error, image};
use crate::store::Layout;
use crate::support::fault_point::fault_point;
use crate::workspace::files;

/// As stored. Smaller files would save less than a pack of their own costs every later lookup.
const LEAST_BYTES: u64 = 256 << 10;
/// A packed file is read into memory, so a larger one stays loose.
const MOST_BYTES: usize = 64 << 20;
/// After this many versions in a row that are unlike the next, the older ones are not tried.
const MOST_UNLIKE: u32 = 3;
/// The store's file whose time is that of the last repack.
const LAST_REPACK: &str = "last-repack";

/// The caller holds the execution's lock, and nothing else has the store open. What is left when
/// `must_stop` waits for the next call.
pub fn repack_large_files(layout: &Layout, must_stop: &dyn Fn() -> bool) -> io::Result<()> {
    let store = layout.checkpoints();
    let large = large_loose_objects(&store);
    let last_repack = fs::metadata(store.join(LAST_REPACK)).and_then(|file| file.modified()).ok();
    let is_new = |blob: &Oid| last_repack.is_none_or(|last| large[blob] >= last);
    if large.len() < 2 || !large.keys().any(is_new) {
        return Ok(());
    }
    let repository = open_to_read(&store)?;
    let odb = repository.odb().map_err(git_error)?;
    let objects = Objects { store: &store, odb: &odb };
    for mut versions in versions_by_path(&repository, objects, &large)?.into_values() {
        versions.retain(|blob| odb.read_header(*blob).is_ok_and(|(size, _)| size <= MOST_BYTES));
        let (mut rest, mut unlike) = (&versions[..], 0);
        // An older base was tried before, and nothing fitted it.
        while let [base, others @ ..] = rest
            && !others.is_empty()
            && is_new(base)
            && unlike < MOST_UNLIKE
        {
            let others_until_stop = others.iter().copied().take_while(|_| !must_stop());
            let packed = pack_with_base(objects, *base, others_until_stop)?;
            if must_stop() {
                return Ok(());
            }
            (rest, unlike) = (&others[packed..], if packed == 0 { unlike + 1 } else { 0 });
        }
    }
    File::create(store.join(LAST_REPACK))?.set_modified(SystemTime::now())
}

/// Each with the time at which it was stored.
fn large_loose_objects(store: &Path) -> HashMap<Oid, SystemTime> {
    let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = list(&store.join("objects")).filter(|folder| folder.file_name().len() == 2);
    let large = folders.flat_map(|folder| {
        list(&folder.path()).filter_map(move |file| {
            let stored = file.metadata().ok().filter(|stored| stored.len() >= LEAST_BYTES)?;
            let id = [folder.file_name().to_str()?, file.file_name().to_str()?].concat();
            Some((Oid::from_str(&id).ok()?, stored.modified().ok()?))
        })
    });
    large.collect()
}

/// The `large` blobs of the images, newest first. Each is listed once.
fn versions_by_path(
    repository: &Repository,
    objects: Objects,
    large: &HashMap<Oid, SystemTime>,
) -> io::Result<BTreeMap<Vec<u8>, Vec<Oid>>> {
    let mut commits = repository.revwalk().map_err(git_error)?;
    let ordered = commits.set_sorting(Sort::TOPOLOGICAL);
    ordered.and_then(|()| commits.push_ref(image::REFERENCE)).map_err(git_error)?;
    let (mut versions, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
    for commit in commits {
        let mut pending = vec![(Vec::new(), objects.commit(commit.map_err(git_error)?)?.0)];
        while let Some((folder, tree)) = pending.pop() {
            objects.each_entry(tree, |entry| {
                let (is_tree, id) = (entry.mode == b"40000", entry.id);
                let path = || [&folder, &b"/"[..], entry.name].concat();
                match (is_tree || large.contains_key(&id)) && seen.insert(id) {
                    true if is_tree => pending.push((path(), id)),
                    true => versions.entry(path()).or_default().push(id),
                    false => {}
                }
            })?;
        }
    }
    Ok(versions)
}

/// Packs `base` with the `others` up to the first that is unlike it, and returns how many those are.
fn pack_with_base(
    objects: Objects,
    base_id: Oid,
    others: impl Iterator<Item = Oid>,
) -> io::Result<usize> {
    // libgit2 looks in packs first, and checks what it reads against the id. So a loose copy that
    // stands in for a damaged one in a pack is left alone.
    let read = |id: Oid| objects.odb.read(id);
    let Ok(base) = read(base_id).map(|base| Base::new(base.data().to_vec())) else { return Ok(0) };
    let (mut pack, mut deflater) = (Pack::new(objects.store)?, Deflater::default());
    let mut packed = vec![base_id];
    for id in others {
        let Ok(version) = read(id) else { break };
        let Some(delta) = base.delta_to(version.data(), version.len() / 2) else { break };
        pack.add_delta(id, base_id, delta.len(), &deflater.deflate(&[&delta])?)?;
        packed.push(id);
    }
    if packed.len() == 1 {
        return Ok(0);
    }
    pack.add(ObjectKind::Blob, base_id, base.bytes.len(), &deflater.deflate(&[&base.bytes])?)?;
    drop(base);
    let written = pack.finish(objects.store)?;
    let paths: Vec<_> = written.iter().map(|(_, path)| path.clone()).collect();
    install(written)?;
    let read_back = |id: &Oid| read(*id).map(drop);
    if let Err(error) = objects.odb.refresh().and_then(|()| packed.iter().try_for_each(read_back)) {
        paths.iter().rev().try_for_each(|path| files::remove(path))?;
        return Err(git_error(error));
    }
    for id in &packed {
        fault_point("repack.remove");
        files::remove(&loose_path(objects.store, *id))?;
    }
    Ok(packed.len() - 1)
}
