//! Looks among the managed executions without opening one.

use std::path::PathBuf;

use super::{Meta, Wanted, meta};

impl Wanted {
    /// Newest first, whatever their data.
    pub fn managed_of_hank(&self) -> Vec<(PathBuf, Meta)> {
        meta::managed(&self.managed_root).filter(|(_, meta)| meta.is_for_hank(self)).collect()
    }

    /// The one that `Execution::open` would resume.
    pub fn managed_to_resume(&self) -> Option<PathBuf> {
        let signature = self.signature().ok()?;
        let fits =
            |meta: &Meta| meta.scripted == self.scripted && meta.signature() == Some(&signature);
        self.managed_of_hank().into_iter().find_map(|(path, meta)| fits(&meta).then_some(path))
    }
}
