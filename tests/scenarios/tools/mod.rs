//! The built-in agent's own tools, through whole runs.

mod commands;
mod pdfs;
mod web_search;

use serde_json::json;

use crate::trial::Trial;

/// Pi's is 5,564 bytes; see docs/internals/performance.md.
#[test]
fn the_first_request_of_the_standard_job_is_under_three_quarters_of_pis() {
    let prompt = "Read notes.txt and write a summary to summary.md.";
    let keys =
        json!({"model": "claude-haiku-4-5", "promptText": prompt, "checkpointedFiles": ["*.md"]});
    let trial = Trial::of(keys);
    trial.calls(&[], []);
    let size = trial.server.requests()[0].body.to_string().len();
    println!("The first request has {size} bytes");
    assert!(size <= 4150, "the first request has {size} bytes");
}

#[test]
fn the_rules_judge_a_tilde_as_the_home_folder_that_is_written() {
    let trial = Trial::of(json!({"permissions": {"deny": ["Edit(~/private/**)"]}}));
    let write = |path| ("Write", json!({"file_path": path, "content": "x"}));
    let [allowed, denied] = trial.calls(&[], [write("~/notes/x.txt"), write("~/private/x.txt")]);
    allowed.gives("Wrote");
    denied.fails("Edit(~/private/**)");
    assert_eq!(trial.world.read("../home/notes/x.txt"), "x");
    assert!(!trial.world.exists("../home/private") && !trial.world.exists("exec/agentRoot/~"));
}
