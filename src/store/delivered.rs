//! Where a complete run's outputs were last delivered, so that nobody deletes their only copy.

use std::fs;
use std::path::PathBuf;

use super::Layout;
use super::tree::is_present;
use crate::support::durable::replace_file;

pub struct DeliveryRecord<'a>(pub &'a Layout);

impl DeliveryRecord<'_> {
    /// A record that is lost only makes `--prune` spare the execution, so this cannot fail.
    pub fn write(&self, paths: &[PathBuf]) {
        if let Ok(record) = serde_json::to_vec(paths) {
            let _ = replace_file(&self.path(), &record);
        }
    }

    /// The results are about to change.
    pub fn clear(&self) {
        let _ = fs::remove_file(self.path());
    }

    /// Whether each output still has a file outside the execution. That file may be a later run's,
    /// or edited. `None` if none was delivered.
    pub fn holds(&self) -> Option<bool> {
        let record = fs::read(self.path()).unwrap_or_default();
        let paths: Vec<PathBuf> = serde_json::from_slice(&record).unwrap_or_default();
        let is_elsewhere =
            |path: &PathBuf| is_present(path) && !super::resolve(path).starts_with(self.0.root());
        (!paths.is_empty()).then(|| paths.iter().all(is_elsewhere))
    }

    fn path(&self) -> PathBuf {
        self.0.private().join("delivered.json")
    }
}
