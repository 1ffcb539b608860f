//! The examples with branches, each run as its README says.

use serde_json::Value;

use super::column;
use crate::world::{Output, World};

fn run_example(world: &World, name: &str) -> Output {
    let source = format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    if !world.exists("examples") {
        std::fs::create_dir(world.path("examples")).unwrap();
        assert!(world.command("cp").args(["-R", &source, "examples"]).status().unwrap().success());
    }
    let readme = world.read(&format!("examples/{name}/README.md"));
    let command = readme.lines().find_map(|line| line.strip_prefix("hankweave ")).unwrap();
    world.run(&command.split(' ').collect::<Vec<_>>())
}

#[test]
fn the_document_batch_reads_again_only_what_changed() {
    let world = World::new();
    run_example(&world, "document-batch").exits(0).reports("3 of 3 branches completed");
    assert_eq!(world.read("out/scores.jsonl").lines().count(), 3);
    world.write("examples/document-batch/data/outage.md", "# Outage\n\nCause: none.\n");
    run_example(&world, "document-batch").exits(0).reports("3 of 3 branches completed (2 reused)");
}

#[test]
fn the_best_of_three_takes_the_fix_that_passes_every_case() {
    let world = World::new();
    run_example(&world, "best-of-three").exits(0).reports("picked 2-");
    assert!(world.read("out/slug.sh").contains("tr -cs"));
}

#[test]
fn the_model_comparison_reports_each_model() {
    let output = run_example(&World::new(), "model-comparison").exits(0);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(column(report["models"].as_array().unwrap(), "passed"), serde_json::json!([3, 3]));
}
