//! What a rig's copy takes, and what it keeps of the copy before.

use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::provider::Server;
use crate::world::{World, codon, done, shell, step};

fn copy_app() -> Value {
    json!({"type": "copy", "copy": {"from": "app", "to": "app"}})
}

/// The files under `folder`, as `<path from app/>=<text>`, sorted.
fn files(world: &World, folder: &str) -> Vec<String> {
    let all = WalkDir::new(world.path(folder)).into_iter().flatten();
    let mut files: Vec<_> = (all.filter(|entry| entry.file_type().is_file()))
        .map(|entry| {
            let (_, name) = entry.path().to_str().unwrap().split_once("/app/").unwrap();
            format!("{name}={}", std::fs::read_to_string(entry.path()).unwrap().trim())
        })
        .collect();
    files.sort();
    files
}

/// What is set aside after four iterations of a copy, `rig` and the agent's command, in which `N`
/// is the iteration.
fn replaced_by_a_loop(rig: &str, agent: &'static str) -> Vec<String> {
    let server = Server::answering(move |seen| match seen.follows_tool() {
        true => done(),
        false => shell(&agent.replace('N', &(seen.number / 2).to_string())),
    });
    let repeated = json!({
        "type": "loop", "id": "l", "name": "L", "terminateOn": {"type": "iterationLimit", "limit": 4},
        "codons": [codon("a", json!({"rigSetup": [copy_app(), step(rig)]}))],
    });
    let world = World::serving(&server, [repeated]);
    world.write("app/main.js", "source");
    world.execute(&[]).exits(0);
    files(&world, "exec/.hankweave/replaced")
}

#[test]
fn a_copy_and_a_bundle_take_source_and_leave_out_caches() {
    let source = ["a.log", "coverage/a", "dist/a", "src/build/a", "src/target/a", "src/venv/a"];
    let caches = [
        "node_modules/a",
        "src/__pycache__/a",
        "target/CACHEDIR.TAG",
        ".venv/pyvenv.cfg",
        ".DS_Store",
    ];
    let server = Server::answering(|_| done());
    let world = World::serving(&server, [codon("a", json!({"rigSetup": [copy_app()]}))]);
    source.iter().chain(&caches).for_each(|name| world.write(&format!("app/{name}"), ""));
    world.run(&["pack", "-o", "a.hank"]).exits(0);
    for (hank, execution) in [("hank.json", "one"), ("a.hank", "two")] {
        world.run(&[hank, "data", "-e", execution]).exits(0);
        let copied = files(&world, &format!("{execution}/agentRoot/app"));
        assert_eq!(copied, source.map(|name| format!("{name}=")));
    }
}

#[test]
fn a_loop_keeps_the_agents_work_and_not_what_the_rig_installs() {
    let install =
        "mkdir -p app/lib/deep; cd app/lib; echo $$ > deep/built; echo 1 > same; echo 1 > patched";
    let work = "echo N > app/main.js; echo pN > app/lib/patched; echo N > app/newN";
    let kept = "lib/patched=p0 lib/patched=p1 lib/patched=p2 main.js=0 main.js=1 main.js=2 \
                new0=0 new1=1 new2=2";
    assert_eq!(replaced_by_a_loop(install, work).join(" "), kept);
}

#[test]
fn what_the_agent_installs_in_every_iteration_is_kept_once() {
    let kept = replaced_by_a_loop("true", "mkdir app/lib; echo 1 > app/lib/same");
    assert_eq!(kept, ["lib/same=1"]);
}

#[test]
fn work_that_a_rig_moves_into_the_copy_is_kept() {
    let kept = replaced_by_a_loop("mv notes app/ || true", "echo N > notes; sleep 0.05");
    assert_eq!(kept, ["notes=0", "notes=1"]);
}

#[test]
fn a_repository_that_holds_the_agents_work_stays_whole() {
    let kept = replaced_by_a_loop("mkdir app/.git; echo 1 > app/.git/HEAD", "echo N > app/.git/o");
    assert_eq!(kept.join(" "), format!("{}.git/o=0 .git/o=1 .git/o=2", ".git/HEAD=1 ".repeat(3)));
}
