//! Model names, prices and limits, and how each provider is reached.

mod model;

pub use model::{Api, Effort, Model, Price, Provider, Rates};
