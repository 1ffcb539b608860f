//! Makes the directory that a branch runs in on a worker. It lies in a stand-in for its parent's, which
//! has only what a branch reads there, mostly as links into the cache.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::Worker;
use super::cache::Unpacked;
use crate::runtime::branches::child::Placement;
use crate::runtime::branches::cluster::bucket::{Bucket, Stored};
use crate::runtime::branches::cluster::following::save_parcels;
use crate::runtime::branches::cluster::mailbox::Dispatch;
use crate::runtime::branches::cluster::shipment::{CHECKPOINTS, META, PRICES, Shipment};
use crate::runtime::branches::publishing::Outbox;
use crate::store::Layout;
use crate::store::parcel::{Reader, inside};

/// A [`Shipment`], unpacked.
#[derive(Clone)]
pub struct Shared {
    hank: Arc<Unpacked>,
    parent: Arc<Unpacked>,
    pub data: Arc<Unpacked>,
    caches: Arc<Unpacked>,
}

impl Shared {
    pub async fn fetch(worker: &Worker, store: &Bucket, shipment: &Shipment) -> Result<Self> {
        let get = |parcel| worker.cache.get(store, parcel);
        Ok(Self {
            hank: get(&shipment.hank).await?,
            parent: get(&shipment.parent).await?,
            data: get(&shipment.data).await?,
            caches: get(&shipment.caches).await?,
        })
    }

    /// Fills the new `folder`. `progress` is what the branch has done so far. It blocks.
    pub fn stage(
        &self,
        folder: &Path,
        dispatch: &Dispatch,
        store: &Bucket,
        progress: &[Stored],
        port: u16,
    ) -> Result<Placement> {
        let top = Layout::new(folder.join("run"));
        let branch = Layout::new(inside(top.root(), &dispatch.directory)?);
        let parent = branch
            .parent()
            .filter(|_| branch.top() == top)
            .context("That is no branch's directory")?;
        let (outbox, item) = (folder.join("outbox"), folder.join("item"));
        for folder in [branch.root(), &parent.workspace(), &outbox, &item] {
            fs::create_dir_all(folder)?;
        }
        link(&self.parent.folder.join(CHECKPOINTS), &parent.checkpoints())?;
        for (name, copy) in [(META, parent.meta()), (PRICES, top.prices())] {
            let file = self.parent.folder.join(name);
            file.exists().then(|| fs::copy(file, copy)).transpose()?;
        }

        let Dispatch { shipment, order, item_file, .. } = dispatch;
        if let Some(parcel) = item_file {
            Reader::new(store.download(parcel)?, u64::MAX)?.unpack(&item, |_| true)?;
        }
        let source = |path: &PathBuf| {
            if path.starts_with(Layout::DATA_LINK) { &self.data } else { &self.caches }
        };
        let shared = shipment.loose.iter().map(|path| (&source(path).folder, path));
        for (folder, path) in shared.chain(shipment.item_file(order).map(|path| (&item, path))) {
            let name = shipment.data_folder.place(path);
            let (file, place) = (inside(folder, &name)?, inside(parent.root(), &name)?);
            // A link below an earlier one would be made in the cache.
            let is_free =
                place.ancestors().take_while(|it| *it != parent.root()).all(|it| !it.is_symlink());
            (is_free && file.exists()).then(|| link(&file, &place)).transpose()?;
        }
        if shipment.has_data {
            let data = inside(parent.root(), &shipment.data_folder.0)?;
            fs::create_dir_all(&data).and_then(|()| link(&data, &parent.data_link()))?;
        }
        save_parcels(store, progress, &branch)?;
        let data = crate::store::resolve(&parent.data_link());
        let outbox = Some(Outbox { root: branch.root().into(), folder: outbox });
        Ok(Placement {
            spec: shipment.options.spec(&self.hank.folder, data, &branch)?,
            port,
            outbox,
        })
    }
}

fn link(target: &Path, place: &Path) -> std::io::Result<()> {
    place.parent().map(fs::create_dir_all).transpose()?;
    symlink(target, place)
}
