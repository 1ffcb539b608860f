//! Models' names, prices and APIs, and the servers that pass their requests on. It knows no codons.

pub mod catalog;
pub mod gateway;
pub mod llm;
pub mod proxy;
