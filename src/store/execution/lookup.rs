//! Looks among the managed executions without opening one.

use std::path::PathBuf;

use super::data::{Comparison, Contents};
use super::{ExecutionRequest, Meta, meta};
use crate::store::Layout;

impl ExecutionRequest {
    /// This hank's managed executions, on any data, newest first.
    pub fn managed_of_hank(&self) -> Vec<(PathBuf, Meta)> {
        meta::managed(&self.managed_root).filter(|(_, meta)| meta.is_for_hank(self)).collect()
    }

    /// The managed execution that `Execution::open` would resume.
    pub fn managed_to_resume(&self) -> Option<PathBuf> {
        let mut contents = Contents::read(self, self.earlier_execution().as_ref(), |_| ()).ok()?;
        let mut fits = |(path, meta): &(PathBuf, Meta)| {
            meta.scripted == self.scripted
                && matches!(
                    contents.compare(&Layout::new(path), meta),
                    Comparison::Same | Comparison::Edited
                )
        };
        self.managed_of_hank().into_iter().find(|it| fits(it)).map(|(path, _)| path)
    }
}
