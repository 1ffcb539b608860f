//! A request in which the provider searches the web for the model.

use super::quirks::{Fee, Quirks};
use crate::model::catalog::Model;

/// The most searches in one request, where the API takes a limit. Each is billed.
pub(super) const MOST_SEARCHES: u32 = 5;
const MOST_SOURCES: usize = 50;

#[derive(Debug, Clone, Default)]
pub struct Search {
    pub allowed_domains: Vec<String>,
    pub blocked_domains: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unsupported {
    #[error("no web search is known for {0}")]
    Search(String),
    #[error("this provider's search does not take {0}")]
    Filter(&'static str),
    #[error("give allowed_domains or blocked_domains, not both")]
    BothFilters,
}

impl Search {
    /// Whether the model's provider can make this search, with every filter.
    pub fn check(&self, model: &Model) -> Result<(), Unsupported> {
        let service =
            Quirks::of(model).search.ok_or_else(|| Unsupported::Search(model.full_id()))?;
        match (!self.allowed_domains.is_empty(), !self.blocked_domains.is_empty()) {
            (true, _) if !service.allows_domains => Err(Unsupported::Filter("allowed_domains")),
            (_, true) if !service.blocks_domains => Err(Unsupported::Filter("blocked_domains")),
            (true, true) => Err(Unsupported::BothFilters),
            _ => Ok(()),
        }
    }
}

/// What the provider did for one reply.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Searches {
    /// The number of billed searches.
    pub count: u64,
    pub sources: Vec<Source>,
    /// The provider's code for the last one that failed.
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Source {
    pub title: String,
    pub url: String,
}

impl Searches {
    pub(super) fn add_source(&mut self, title: Option<&str>, url: Option<&str>) {
        let Some(url) = url else { return };
        if self.sources.len() < MOST_SOURCES && self.sources.iter().all(|it| it.url != url) {
            self.sources.push(Source { title: title.unwrap_or_default().into(), url: url.into() });
        }
    }

    /// In dollars, at the list price.
    pub fn fee(&self, model: &Model) -> f64 {
        match Quirks::of(model).search.map(|service| service.fee) {
            Some(Fee::PerSearch(dollars)) => dollars * self.count as f64,
            Some(Fee::PerRequest(dollars)) if self.count > 0 => dollars,
            _ => 0.0,
        }
    }
}
