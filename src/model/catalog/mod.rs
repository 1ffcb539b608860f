//! Model names, prices and limits, and how each provider is reached.

mod aws;
mod credentials;
mod declarations;
mod endpoint;
mod errors;
#[cfg(any(test, fuzzing))]
mod fuzzed;
pub mod google;
mod keys;
mod listing;
mod model;
mod names;
mod period;
mod pi;
mod providers;
mod record;
mod refresh;
mod resolve;
mod resolved;
mod sources;
mod table;
#[cfg(test)]
mod tests;

pub use credentials::{NoCredentials, check_credentials};
pub use declarations::{ModelDeclaration, Place, ProviderDeclaration};
pub use keys::holds_key;
pub use listing::Listing;
#[cfg(test)]
pub use model::Rates;
pub use model::{Api, Effort, Model, Price, Provider};
pub use providers::moves_a_provider;
pub use record::Cost;
pub use refresh::{refresh, refresh_if_outdated};
pub use resolved::{Confidence, Provenance, Resolved};
pub use sources::Catalog;
