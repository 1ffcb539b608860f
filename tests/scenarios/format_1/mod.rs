//! What the first release stored still opens, and resumes without paying for anything again.
//! `fixtures/format-1/README.md` says how it was made.

pub mod model;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::Value;

use crate::provider::{Server, reply};
use crate::world::{World, fixture};
use model::{REPLY_COST, REQUESTS, answer, requests};

/// Where the worlds were made.
const ORIGIN: &str = "/example";
pub const REPORT: &str = "Title\nalpha\nbeta\nrevised 0\nrevised 1\ndraft\nrevise 0\nrevise 1\n";

struct Case {
    name: &'static str,
    state: &'static str,
    /// How many replies it has paid for.
    paid: usize,
    /// The first of [`REQUESTS`] that is left to make.
    next: usize,
}

const CASES: [Case; 4] = [
    Case { name: "finished", state: "completed", paid: 8, next: 8 },
    Case { name: "killed", state: "crashed", paid: 5, next: 5 },
    Case { name: "paused", state: "paused", paid: 3, next: 3 },
    Case { name: "rolled-back", state: "stopped", paid: 8, next: 4 },
];
const HARNESSES: [&str; 2] = ["builtin", "claude"];

/// The frozen world `name`. Only the paths by which an execution finds its hank and data are changed.
pub fn thaw(name: &str, server: &Server) -> World {
    let mut world = World::serving(server, []);
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    fs::remove_file(world.path("hank.json")).unwrap();
    let root = world.path("..").canonicalize().unwrap();
    let packed = File::open(fixture(&format!("format-1/{name}.tar.zst"))).unwrap();
    world.write("../frozen.tar", zstd::decode_all(packed).unwrap());
    let unpacked = world.command("tar").current_dir(&root).args(["-xopf", "frozen.tar"]).status();
    assert!(unpacked.unwrap().success());

    let executions = world.managed_executions().into_iter().chain([world.path("exec")]);
    for execution in executions.filter(|execution| execution.exists()) {
        let meta = execution.join(".hankweave/execution-meta.json");
        let text = fs::read_to_string(&meta).unwrap();
        fs::write(meta, text.replace(ORIGIN, root.to_str().unwrap())).unwrap();
        let link = execution.join("agentRoot/read_only_data_source");
        fs::remove_file(&link).and_then(|()| symlink(world.path("data"), link)).unwrap();
        // Some live process may have the pid that a killed run left.
        let _ = fs::remove_file(execution.join(".hankweave/runtime.lock"));
    }
    world
}

pub fn status(world: &World, execution: &str) -> Value {
    serde_json::from_str(&world.run(&["--status", "--json", "-e", execution]).exits(0).stdout)
        .unwrap()
}

#[track_caller]
pub fn assert_paid_for(world: &World, execution: &str, replies: usize) {
    let cost = status(world, execution)["cost"].as_f64().unwrap();
    assert!((cost - replies as f64 * REPLY_COST).abs() < 1e-9, "{cost} for {replies} replies");
}

#[track_caller]
fn assert_finishes(world: &World, server: &Server, paid: usize, left: &[&str]) {
    let ended = world.execute(&[]).exits(0);
    assert!(!ended.stderr.contains("damaged"), "{}", ended.stderr);
    assert_eq!(requests(server), left);
    assert_eq!(world.read("out/report.md"), REPORT);
    assert_paid_for(world, "exec", paid + left.len());
    for iteration in 0..2 {
        let note =
            format!("exec/rigArchive/polish-{iteration}/revise-{iteration}/scratch/note.txt");
        assert_eq!(world.read(&note), format!("revised {iteration}\n"));
    }
    world.execute(&[]).exits(0).prints("nothing to do");
    assert_eq!(server.requests().len(), left.len());
}

#[test]
fn the_built_in_agents_executions_resume_and_repeat_no_request() {
    for Case { name, paid, next, .. } in CASES {
        let server = Server::answering(answer);
        let world = thaw(&format!("builtin-{name}"), &server);
        assert_finishes(&world, &server, paid, &REQUESTS[next..]);
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_executions_resume_and_repeat_no_request() {
    for Case { name, paid, next, .. } in CASES {
        let server = Server::answering(answer);
        let world = thaw(&format!("claude-{name}"), &server).with_claude_code();
        // The pause stopped Claude Code before it had run the call that it had paid for.
        let cut = if name == "paused" { &["revise#0: call again"][..] } else { &[] };
        assert_finishes(&world, &server, paid, &[cut, &REQUESTS[next..]].concat());
    }
}

#[test]
fn without_claude_code_its_finished_execution_is_done_and_its_conversations_are_not_given_up() {
    let server = Server::answering(answer);
    assert_finishes(&thaw("claude-finished", &server), &server, 8, &[]);
    for Case { name, paid, .. } in &CASES[1..3] {
        let world = thaw(&format!("claude-{name}"), &server);
        world.execute(&[]).exits(1).reports("was interrupted on Claude Code");
        assert_paid_for(&world, "exec", *paid);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn each_execution_can_be_inspected_and_rolled_back() {
    let server = Server::start([]);
    for harness in HARNESSES {
        for Case { name, state, paid, .. } in CASES {
            let world = thaw(&format!("{harness}-{name}"), &server);
            assert_eq!(status(&world, "exec")["state"], state, "{harness}-{name}");
            assert_paid_for(&world, "exec", paid);
            world.run(&["--diff", "draft", "-e", "exec"]).exits(0).prints("+alpha\n");
            world.run(&["--report", "-e", "exec"]).exits(0).prints("Bash");
            world.run(&["--restore-journal", "exec"]).exits(0);

            let draft = || world.read("exec/agentRoot/draft.md");
            let before = draft();
            world.run(&["--rollback", "draft", "-e", "exec"]).exits(0);
            assert_eq!(draft(), "Title\nalpha\nbeta\n");
            world.run(&["--rollback", "undo", "-e", "exec"]).exits(0);
            assert_eq!(draft(), before);
            assert_paid_for(&world, "exec", paid);
        }
    }
    assert!(server.requests().is_empty());
}

#[test]
fn each_execution_replays_as_far_as_it_had_come() {
    let server = Server::start([]);
    for harness in HARNESSES {
        for Case { name, next, .. } in CASES {
            let world = thaw(&format!("{harness}-{name}"), &server);
            let replayed = world.run(&["--replay", "exec", "--headless"]);
            let replayed = replayed.exits(i32::from(next < REQUESTS.len()));
            replayed.reports(&format!("${:.4}", next as f64 * REPLY_COST));
        }
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_finished_managed_execution_is_still_found() {
    let server = Server::answering(answer);
    let world = thaw("managed", &server);
    let before = world.managed_executions();
    for _ in 0..2 {
        let again = world.run(&["hank.json", "data", "--headless", "-o", "out"]);
        again.exits(0).prints("nothing to do");
    }
    assert_eq!((world.managed_executions(), server.requests().len()), (before.clone(), 0));
    assert_paid_for(&world, before[0].to_str().unwrap(), 8);

    world.write("data/notes.txt", "alpha\ngamma\n");
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    assert_eq!(requests(&server), REQUESTS, "other data is no match");
}

#[test]
fn a_bundle_runs() {
    let server = Server::answering(answer);
    let world = thaw("bundle", &server);
    world.run(&["frozen.hank", "data", "--headless", "-o", "out"]).exits(0).prints("Verified");
    assert_eq!(requests(&server), REQUESTS);
    assert_eq!(world.read("out/report.md"), REPORT);
}

/// A folder of notes is named for the path of its hank.
fn notes_of(world: &World, hank: &Path) -> PathBuf {
    let hash = hex::encode(digest(&SHA256, hank.as_os_str().as_encoded_bytes()));
    world.path(&format!("../home/.hankweave/memory/project-{}", &hash[..12]))
}

#[test]
fn notes_are_listed_restored_and_given_to_the_agent() {
    let server = Server::answering(|seen| match seen.tools.is_empty() {
        true => reply().text("- Nothing new."),
        false => answer(seen),
    });
    let world = thaw("notes", &server);
    let made_for = Path::new(ORIGIN).join("project/hank.json");
    fs::rename(notes_of(&world, &made_for), notes_of(&world, &world.path("hank.json"))).unwrap();

    let listed = world.run(&["--notes"]).exits(0).prints("Dates are day-first and in UTC.").stdout;
    let archive = listed.split_whitespace().last().unwrap();
    world.run(&["--restore-notes", archive]).exits(0).prints("Restored 2 note(s).");
    world.execute(&[]).exits(0);
    let first = &server.requests()[0];
    assert!(first.system.contains("- Keep the title short."), "{}", first.system);
    assert!(first.last_user_text().contains("- Dates are in UTC."));
}
