//! Scenarios that run the real binary in a closed world.

mod browser;
mod client;
#[path = "../support/provider/mod.rs"]
mod provider;
mod world;

mod budgets;
mod control;
mod failures;
mod first_run;
mod web_page;
mod lifecycle;
mod replay;
mod rollback;
