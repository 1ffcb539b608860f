//! Scenarios that run the real binary in a closed world.

mod client;
#[path = "../support/provider/mod.rs"]
mod provider;
mod world;

mod budgets;
mod control;
mod failures;
mod first_run;
mod lifecycle;
mod replay;
mod rollback;
