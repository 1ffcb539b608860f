//! Does a codon's work: the harnesses, their tools and the sentinels that watch them. It does not
//! know the engine.

mod contained;
pub mod economy;
pub mod harness;
pub mod memory;
pub mod sentinel;
pub mod tools;
