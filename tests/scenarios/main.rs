//! Scenarios that run the real binary in a closed world.

mod browser;
mod client;
#[path = "../support/provider/mod.rs"]
mod provider;
#[path = "../support/pty.rs"]
mod pty;
mod world;

mod budgets;
mod checks;
mod control;
#[cfg(debug_assertions)]
mod crashes;
mod edits;
mod executions;
mod failures;
mod first_run;
mod inspection;
mod lifecycle;
mod models;
mod providers;
mod proxy;
mod providers_failing;
mod replay;
#[cfg(debug_assertions)]
mod resume;
mod rollback;
mod signals;
mod sentinels;
mod secrets;
mod terminal;
mod web_page;
