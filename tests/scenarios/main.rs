//! Scenarios that run the real binary in a closed world.

mod browser;
mod client;
#[cfg(all(feature = "cluster", target_os = "linux"))]
#[path = "../support/cluster.rs"]
mod cluster;
#[path = "../support/fuzz.rs"]
mod fuzz;
mod journals;
#[path = "../support/noisy.rs"]
mod noisy;
#[path = "../support/provider/mod.rs"]
mod provider;
#[path = "../support/pty.rs"]
mod pty;
mod random_kills;
mod site;
mod trial;
mod world;

mod asking;
mod auto_mode;
mod bills;
mod bounds;
mod branches;
mod budgets;
mod bundles;
mod certificates;
mod checks;
mod claude_hooks;
mod conformance;
mod control;
#[cfg(debug_assertions)]
mod crashes;
mod daily_use;
mod damage;
mod data;
mod economy;
mod edits;
mod edits_around;
mod execution_list;
mod executions;
mod failures;
mod first_run;
mod format_1;
mod frozen;
mod gateway;
mod inspection;
mod instructions;
mod kept_settings;
#[cfg(debug_assertions)]
mod large_files;
mod layering;
mod lifecycle;
mod local_models;
mod manual_links;
mod mcp_connections;
mod memory;
mod models;
mod one_view;
mod originals;
mod outages;
mod outcomes;
mod outputs;
mod outside_tools;
mod page_routes;
mod params;
mod permissions;
mod port_owner;
mod prompts;
mod providers;
mod providers_failing;
mod providers_untidy;
mod proxy;
mod prune;
mod remote;
mod replay;
mod repository;
mod restart;
#[cfg(debug_assertions)]
mod resume;
mod rig_copies;
mod rollback;
#[cfg(target_os = "linux")]
mod sandbox;
mod say;
mod secrets;
mod sentinels;
#[cfg(target_os = "linux")]
mod services;
mod settings;
mod show_prompt;
mod signals;
mod steps;
mod terminal;
mod tools;
mod traces;
mod tutorial;
mod until;
mod user_settings;
mod vertex;
mod web_page;
mod workers;
