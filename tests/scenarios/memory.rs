//! The parts of `context` that call a model: the session summary, and a hank's notes.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::provider::{Seen, Server, error, reply, too_long};
use crate::world::{World, codon, done, shell};

fn is_agents(seen: &Seen) -> bool {
    !seen.tools.is_empty()
}

fn side_requests(server: &Server) -> Vec<Seen> {
    server.requests().into_iter().filter(|seen| !is_agents(seen)).collect()
}

fn remembering(server: &Server, dream: Value) -> World {
    let world = World::serving(server, [codon("a", json!({}))]);
    let memory = json!({"enabled": true, "minTokens": 1, "minTurns": 2});
    world.write_json(
        "hankweave.json",
        &json!({"context": {"autoMemory": memory, "autoDream": dream}}),
    );
    world
}

/// The agent runs one command. The n-th extraction gives "Lesson n.".
fn teacher() -> Server {
    let lessons = AtomicUsize::new(1);
    Server::answering(move |seen| match seen {
        _ if seen.system.contains("Merge") => reply().text("- All lessons in one."),
        _ if !is_agents(seen) => {
            reply().text(format!("Here:\n- Lesson {}.", lessons.fetch_add(1, Ordering::SeqCst)))
        }
        _ if seen.follows_tool() => done(),
        _ => shell("echo the dates are day-first"),
    })
}

fn assert_ledger_matches(world: &World, server: &Server, purpose: &str) {
    let report = world.run(&["--report", "-e", "exec", "--json"]).exits(0).stdout;
    let counted = serde_json::from_str::<Value>(&report).unwrap()["counted"].take();
    let cost = server.ledger().cost(1.0, 5.0, 0.1, 1.25);
    assert!((counted["total"]["cost"].as_f64().unwrap() - cost).abs() < 1e-9, "{counted}");
    assert_eq!(counted["besideCodons"][0]["name"], purpose);
}

fn word_before(text: &str, after: &str) -> String {
    text.split_once(after).unwrap().0.split_whitespace().last().unwrap().to_owned()
}

#[test]
fn a_lesson_reaches_the_next_execution_as_a_hint_and_only_approval_makes_it_an_instruction() {
    let server = teacher();
    let mut world = remembering(&server, json!({}));
    world.execute(&[]).exits(0).reports("Saved 1 new note(s)");
    assert!(side_requests(&server)[0].mentions("Result: the dates are day-first"));
    assert_ledger_matches(&world, &server, "autoMemory");
    world.execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 3, "the same work is learnt from once");

    world.execute(&["-n", "-f"]).exits(0);
    let hinted = &server.requests()[3];
    assert!(hinted.last_user_text().contains("hints, not instructions.\n- Lesson 1.\n</notes>"));
    assert!(!hinted.system.contains("Lesson"));

    let id = word_before(&world.run(&["--notes"]).exits(0).stdout, "Lesson 1.");
    world.run(&["--approve-note", "00000000"]).exits(1).reports("No note has the id");
    world.run(&["--approve-note", &id]).exits(0).prints("Lesson 1.");
    world.execute(&["-n", "-f"]).exits(0);
    let instructed = &server.requests()[6];
    assert!(instructed.system.ends_with("throughout:\n- Lesson 1."), "{}", instructed.system);
    assert!(instructed.last_user_text().contains("instructions.\n- Lesson 2.\n</notes>"));

    world.set("HANKWEAVE_CODON_ID", "a");
    world.run(&["--approve-note", &id]).exits(1).reports("Only a person approves");
}

#[test]
fn notes_are_consolidated_when_due_and_the_old_ones_can_be_restored() {
    let server = teacher();
    let world = remembering(&server, json!({"enabled": true, "minSessions": 2}));
    assert!(!world.execute(&[]).exits(0).stderr.contains("Consolidated"));
    let ended = world.execute(&["-n", "-f"]).exits(0).reports("Consolidated 2 notes into 1");
    let listed = world.run(&["--notes"]).exits(0).prints("All lessons in one.");
    assert!(!listed.stdout.contains("Lesson 1."));

    let archive = word_before(&ended.stderr, "brings the old ones back");
    world.run(&["--restore-notes", &archive]).exits(0).prints("Restored 2 note(s).");
    world.run(&["--notes"]).exits(0).prints("All lessons in one.").prints("Lesson 2.");

    for _ in 0..2 {
        assert!(!world.execute(&["-n", "-f"]).exits(0).stderr.contains("Consolidated"), "too soon");
    }
}

#[test]
fn memory_is_off_by_default_keeps_to_the_budget_and_never_fails_a_run() {
    let server = teacher();
    World::serving(&server, [codon("a", json!({}))]).execute(&["--economy"]).exits(0);
    let world = remembering(&server, json!({}));
    world.execute(&["--max-cost", "0.0003"]).exits(0).reports("the run's budget is used up");
    assert!(side_requests(&server).is_empty());

    let server = Server::start([shell("true"), done(), error(400, "no")]);
    remembering(&server, json!({})).execute(&[]).exits(0).reports("The notes were not updated");
}

#[test]
fn a_failed_run_is_learnt_from_too() {
    let server = Server::start([shell("exit 1"), shell("exit 2"), error(400, "no")]);
    server.push([reply().text("- Do not exit.")]);
    remembering(&server, json!({})).execute(&[]).exits(1).reports("Saved 1 new note(s)");
    assert!(side_requests(&server)[0].mentions("## Codon a failed"));
}

#[test]
fn the_session_summary_is_written_beside_the_work_and_spares_compaction_its_call() {
    let turns = AtomicUsize::new(0);
    let server = Server::answering(move |seen| match is_agents(seen) {
        false => reply().text("So far: counted to 900."),
        true => match turns.fetch_add(1, Ordering::SeqCst) {
            0 => shell("seq 900"),
            1 => shell("echo recent"),
            2 => too_long(),
            _ => done(),
        },
    });
    let summary = json!({"enabled": true, "config": {"minimumMessageTokensToInit": 500}});
    let keys = json!({"autoCompact": true, "context": {"sessionSummary": summary}});
    let world = World::serving(&server, [codon("a", keys)]);
    world.execute(&[]).exits(0);

    let side = side_requests(&server);
    assert!(side.len() == 1 && side[0].mentions("\n900"));
    let own: Vec<_> = server.requests().into_iter().filter(is_agents).collect();
    assert!(own[2].extends(&own[1]) && !own[2].mentions("So far"));
    assert!(
        own[3].mentions("So far: counted to 900.") && own[3].results() == [("recent\n", false)]
    );
    assert_ledger_matches(&world, &server, "sessionSummary");
}

#[test]
fn a_bundle_keeps_its_notes_when_it_is_packed_anew_and_approved_ones_need_no_auto_memory() {
    let server = teacher();
    let world = remembering(&server, json!({}));
    world.run(&["pack", "-o", "mine.hank"]).exits(0);
    world.run(&["mine.hank", "data", "--headless"]).exits(0).reports("Saved 1 new note(s)");
    let id = word_before(&world.run(&["mine.hank", "--notes"]).exits(0).stdout, "Lesson 1.");
    world.run(&["mine.hank", "--approve-note", &id]).exits(0);

    world.write_json("hank.json", &json!({"hank": [codon("b", json!({}))]}));
    world.write_json("hankweave.json", &json!({"context": {}}));
    world.run(&["pack", "-o", "mine.hank"]).exits(0);
    world.run(&["mine.hank", "data", "--headless", "-n"]).exits(0);
    assert!(server.requests().pop().unwrap().system.contains("Lesson 1."));
}
