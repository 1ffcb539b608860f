//! The catalog as a list for people to read.

use super::model::Rates;
use super::sources::Entry;
use super::{Catalog, names};

pub struct Listing {
    /// `<provider>/<id>`.
    pub id: String,
    pub shortcut: Option<&'static str>,
    pub rates: Option<Rates>,
    pub context_limit: u64,
    pub output_limit: u64,
}

impl Catalog {
    /// Why models that the user has set up may be missing from the list.
    pub fn warnings(&self) -> &[String] {
        &self.pi.warnings
    }

    /// The models whose id or name holds every word of `filter`, in any case.
    pub fn list(&self, filter: &str) -> Vec<Listing> {
        let filter = filter.to_lowercase();
        let matches = |entry: &Entry| {
            let text = format!("{} {}", entry.key(), entry.record.name).to_lowercase();
            filter.split_whitespace().all(|word| text.contains(word))
        };
        let listing = |entry: Entry| Listing {
            id: entry.key(),
            shortcut: names::shortcut_of(&entry.provider, &entry.id),
            rates: entry.record.cost.as_ref().map(|cost| cost.rates()),
            context_limit: entry.record.limit.context,
            output_limit: entry.record.limit.output,
        };
        self.entries("").filter(matches).map(listing).collect()
    }
}
