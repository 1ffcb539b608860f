//! Scenarios that run the real binary in a closed world.

mod client;
#[path = "../support/provider/mod.rs"]
mod provider;
mod world;

mod first_run;
