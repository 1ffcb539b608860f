//! What each branch of a step is called, and what it is given.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use super::messages::{Inputs, Order};
use crate::engine::{BranchNumber, Lease, Listing, Task};
use crate::hank::plan::{Body, Branching, Call, ItemSource, Items, Kept};
use crate::protocol::{Fork, Params, Sha};
use crate::runtime::memory_update::Notes;
use crate::store::Layout;

/// Of an item's text in its branch's name.
const SLUG_BYTES: usize = 40;
/// The name of the one branch of a `hank` step.
const CALLED_HANK: &str = "hank";

/// A step whose items are listed.
pub struct Step {
    pub task: Task,
    pub branching: Arc<Branching>,
    pub listing: Listing,
    pub items: Vec<Value>,
    /// The folders that the image lacks.
    pub loose_folders: Vec<PathBuf>,
    /// The files in those that `inputs` gives every branch.
    pub loose_inputs: Vec<PathBuf>,
    pub data_signature: String,
    pub workspace: PathBuf,
    pub notes: Option<Notes>,
}

/// A branch to run.
#[derive(Clone)]
pub enum Branch {
    OfItem(BranchNumber),
    /// Resolves the conflicts that merging that branch left in `image`.
    Resolver {
        of: BranchNumber,
        image: Sha,
        paths: String,
    },
}

impl Step {
    pub fn number(&self, branch: &Branch) -> BranchNumber {
        match branch {
            Branch::OfItem(number) => *number,
            Branch::Resolver { of, .. } => self.items.len() + of,
        }
    }

    /// It names folders, so nothing of an item but plain letters and digits is in it.
    pub fn name(&self, number: BranchNumber) -> String {
        let Some(item) = self.items.get(number) else {
            return format!("{}.conflict", self.name(number - self.items.len()));
        };
        if let Some(comparison) = &self.branching.comparison {
            return comparison.name_of(number);
        } else if self.body(number).call.is_some() {
            return CALLED_HANK.into();
        } else if self.branching.items.is_none() {
            return Params::text_of(item).into();
        }
        let first_value = item.as_object().and_then(|fields| fields.values().next());
        let file_name = self
            .item_file(number)
            .and_then(|path| Some(path.file_stem()?.to_string_lossy().into_owned()));
        let text = file_name.unwrap_or_else(|| Params::text_of(first_value.unwrap_or(item)).into());
        let words: Vec<_> =
            text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|it| !it.is_empty()).collect();
        let slug: String = words.join("-").chars().take(SLUG_BYTES).collect();
        let width = self.items.len().to_string().len();
        format!("{:0width$}-{slug}", number + 1).trim_end_matches('-').to_owned()
    }

    pub fn layout(&self, parent: &Layout, number: BranchNumber) -> Layout {
        Layout::new(parent.root().join(&self.listing.folder).join(self.name(number)))
    }

    pub fn body(&self, number: BranchNumber) -> &Body {
        let Branching { items, bodies, on_conflict, .. } = &*self.branching;
        match on_conflict {
            Some(resolver) if number >= self.items.len() => resolver,
            // By name, since `--keep-completed` may have let the hank's branches be reordered.
            _ if items.is_none() => {
                bodies.iter().find(|body| self.items[number] == *body.name).unwrap_or(&bodies[0])
            }
            _ => &bodies[0],
        }
    }

    pub fn item_file(&self, number: BranchNumber) -> Option<PathBuf> {
        let is_file =
            matches!(self.branching.items, Some(Items { source: ItemSource::Files(_), .. }));
        self.items.get(number)?.as_str().filter(|_| is_file).map(PathBuf::from)
    }

    pub fn needs_a_score(&self, number: BranchNumber) -> bool {
        matches!(self.branching.kept, Kept::Best(_)) && number < self.items.len()
    }

    pub fn params(&self, number: BranchNumber) -> Params {
        if self.body(number).call.is_some() {
            return Params::default();
        }
        let item = self.branching.items.as_ref().and(self.items.get(number));
        (*self.task.codon.params).clone().with_item(item.cloned())
    }

    /// The values for a hank that the step calls.
    pub fn arguments(&self, number: BranchNumber) -> BTreeMap<String, Option<String>> {
        let call = self.body(number).call.as_ref();
        call.map(|call| call.arguments(&self.task.codon.params)).unwrap_or_default()
    }

    pub fn fork(&self) -> Option<&Fork> {
        self.branching.comparison.as_ref()?.fork.as_ref()
    }

    pub fn order(&self, branch: &Branch, lease: Lease) -> Order {
        let number = self.number(branch);
        let (params, image, inputs) = match branch {
            Branch::OfItem(_) => (self.params(number), &self.listing.image, self.inputs(number)),
            Branch::Resolver { image, paths, .. } => {
                (self.params(number).with_item(Some(paths.as_str().into())), image, None)
            }
        };
        Order {
            hank: self.body(number).hank.clone(),
            params,
            arguments: self.arguments(number),
            fork: self.fork().cloned(),
            span: None,
            image: image.clone(),
            workspace: self.workspace.clone(),
            notes: self.notes.clone().filter(|_| self.called_hank(number).is_none()),
            inputs,
            data_signature: self.data_signature.clone(),
            lease,
        }
    }

    /// A trial calls no other hank: it is a run of the same one.
    pub fn called_hank(&self, number: BranchNumber) -> Option<&Call> {
        self.body(number).call.as_ref().filter(|_| self.branching.comparison.is_none())
    }

    fn inputs(&self, number: BranchNumber) -> Option<Inputs> {
        let globs = self.branching.inputs.as_ref()?.patterns().to_vec();
        let item_file = self.item_file(number);
        let is_loose = |path: &&PathBuf| {
            self.loose_folders.iter().any(|top| path.starts_with(top))
                && !self.loose_inputs.contains(path)
        };
        let loose_files =
            self.loose_inputs.iter().chain(item_file.as_ref().filter(is_loose)).cloned().collect();
        Some(Inputs { globs, item_file, loose_files })
    }
}
