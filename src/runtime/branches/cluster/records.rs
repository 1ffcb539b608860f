//! What an execution keeps of its branches elsewhere: the stores that it has used, and the dispatches
//! that have not come back.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::mailbox::{CLAIM_CHECK_INTERVAL, Mailbox};
use super::temporal::Ticket;
use super::{SHORT_PATIENCE, block_on};
use crate::engine::BranchNumber;
use crate::hank::config::Queue;
use crate::store::{Layout, mirror, remove_tree, store_lists};
use crate::support::digest::short;
use crate::support::durable::{create_folders, replace_file, sync_folder};
use crate::support::process::Environment;

/// The execution's folder in each store, by the store's URL. This is a stored format.
type Folders = BTreeMap<String, String>;

/// It is on disk before a worker can hear of the branch, and until the branch is back. In between, the
/// branch's directory only has records for watching it. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct DispatchRecord {
    pub queue: String,
    pub store: String,
    pub ticket: Ticket,
    /// From the directory of the whole run.
    pub directory: PathBuf,
    pub number: BranchNumber,
}

impl DispatchRecord {
    pub fn path(branch: &Layout) -> PathBuf {
        let top = branch.top();
        let directory = branch.root().strip_prefix(top.root()).unwrap_or(branch.root());
        top.dispatches().join(short(directory.as_os_str().as_encoded_bytes()) + ".json")
    }

    pub fn of(branch: &Layout) -> Result<Option<Self>> {
        read(&Self::path(branch))
    }

    /// `folder` is an execution's [`Layout::dispatches`].
    pub fn all(folder: &Path) -> Result<Vec<Self>> {
        let files = fs::read_dir(folder)?.flatten().map(|it| it.path());
        let files = files.filter(|path| path.extension().is_some_and(|it| it == "json"));
        files.filter_map(|path| read(&path).transpose()).collect()
    }

    pub fn write(&self, branch: &Layout) -> Result<()> {
        Ok(replace_file(&Self::path(branch), &serde_json::to_vec(self)?)?)
    }

    pub fn remove(branch: &Layout) -> Result<()> {
        remove_tree(&Self::path(branch))?;
        Ok(sync_folder(&branch.top().dispatches())?)
    }
}

/// Gives the execution a folder in the queue's store, unless it has one.
pub fn note_store(queue: &Queue, top: &Layout) -> Result<()> {
    let mut folders: Folders = read(&top.stores())?.unwrap_or_default();
    if folders.contains_key(&queue.store) {
        mirror::repair(&top.stores())?;
    } else {
        folders.insert(queue.store.clone(), uuid::Uuid::new_v4().simple().to_string());
        mirror::write_json(&top.stores(), &serde_json::to_vec_pretty(&folders)?)?;
    }
    Ok(create_folders(&top.dispatches())?)
}

pub fn folder_in_store(queue: &Queue, top: &Layout) -> Result<String> {
    let folder = read::<Folders>(&top.stores())?.and_then(|mut it| it.remove(&queue.store));
    folder.with_context(|| format!("{} does not name the store", top.stores().display()))
}

/// Ends the branches that the execution and its backups still have on workers, and returns whether
/// there were any. It blocks.
pub fn close_dispatches(top: &Layout, env: &Environment) -> Result<bool> {
    let name = top.dispatches().file_name().unwrap_or_default().to_owned();
    let folders = store_lists(top).into_iter().map(|list| list.with_file_name(&name));
    let left: Vec<_> =
        folders.flat_map(|it| DispatchRecord::all(&it).unwrap_or_default()).collect();
    for record in &left {
        let store = Bucket::open(&record.store, env, SHORT_PATIENCE)?;
        block_on(Mailbox::new(&store, record.ticket.clone()).close())?;
    }
    Ok(!left.is_empty())
}

/// Deletes all that the execution and its backups have in any store. It blocks.
pub fn clear_stores(top: &Layout, env: &Environment) -> Result<()> {
    // Their workers must see that they have ended before that is deleted, or they would go on.
    if close_dispatches(top, env)? {
        std::thread::sleep(CLAIM_CHECK_INTERVAL * 3 / 2);
    }
    for list in store_lists(top) {
        for (url, folder) in read::<Folders>(&list)?.unwrap_or_default() {
            ensure!(!folder.is_empty(), "{} is damaged", list.display());
            block_on(Bucket::open(&url, env, SHORT_PATIENCE)?.below(&folder).delete_all())?;
        }
    }
    Ok(())
}

fn read<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parsed = mirror::read(path)?.map(|bytes| serde_json::from_slice(&bytes));
    parsed.transpose().with_context(|| format!("{} is damaged", path.display()))
}
