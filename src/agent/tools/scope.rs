//! Where the tools of one prompt work, and their limits.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::agent::economy::Index;
use crate::hank::config::Context;
use crate::hank::plan::Toolset;
use crate::store::Layout;
use crate::support::process::{Environment, Supervisor};
use crate::workspace::sandbox::Sandbox;

/// Where the tools work, and what the model can take in.
pub struct Scope {
    pub layout: Layout,
    pub env: Environment,
    pub supervisor: Supervisor,
    pub sandbox: Sandbox,
    /// The most text in one result.
    pub max_bytes: usize,
    pub sees_images: bool,
    /// The most pages of a PDF that go to the model as a document. More go as text.
    pub max_document_pages: u32,
    pub context: Option<Arc<Context>>,
    pub index: Arc<Mutex<Index>>,
    pub toolset: Arc<Toolset>,
}

impl Scope {
    /// Whether a permission rule keeps the file out of searches.
    pub(super) fn hides(&self, path: &Path) -> bool {
        self.toolset.permissions.hides_file(path, &self.layout.workspace())
    }
}
