//! Branches under the sandbox, on Claude Code, with sentinels, and on each kind of data.

use serde_json::json;

use super::calls::calling;
use super::{collected, command, extended, for_each, numbers, running, world_of, world_on};
use crate::provider::{Server, reply};
use crate::world::{done, shell};

#[test]
fn branches_read_data_that_is_one_file_or_a_copy() {
    let work = command("work", "cat read_only_data_source/notes.txt > out", json!({}));
    for inputs in [json!({}), json!({"inputs": ["read_only_data_source/*"]})] {
        let keys = extended(inputs, json!({"collect": ["out"]}));
        for arguments in
            [&["data/notes.txt"][..], &["data", "--copy"], &["data/notes.txt", "--copy"]]
        {
            let (world, _server) =
                world_of(json!([for_each(numbers(1), json!([work]), keys.clone())]));
            world.run(&[&["hank.json", "--headless", "-e", "exec"], arguments].concat()).exits(0);
            assert_eq!(collected(&world, "out"), ["alpha\nbeta\n"], "{arguments:?} {keys}");
        }
    }
}

#[test]
fn a_sentinel_watches_each_branch_and_is_paid_from_the_runs_ledger() {
    let server = Server::answering(|seen| match seen.tools.is_empty() {
        true => reply().text("Noted."),
        false => done(),
    });
    let sentinel = json!({
        "id": "note", "name": "Note", "model": "anthropic/claude-haiku-4-5", "userPromptText": "Say so.",
        "trigger": {"type": "event", "on": ["assistant.action"]}, "execution": {"strategy": "immediate"},
    });
    let work = extended(running(""), json!({"sentinels": [{"sentinelConfig": sentinel}]}));
    let world = world_on(&server, json!([for_each(numbers(2), json!([work]), json!({}))]));
    world.execute(&[]).exits(0);
    assert_eq!(server.requests().iter().filter(|it| it.mentions("Say so.")).count(), 2);
    assert!((world.cost() - server.ledger().cost(1.0, 5.0, 0.1, 1.25)).abs() < 1e-9);
}

/// Says whether it can read its data, write outside, and read its parent's workspace.
const PROBE: &str = "{ cat read_only_data_source/notes.txt; touch $PROJECT/escaped && echo wrote; \
    cat $PROJECT/exec/agentRoot/kept-back; } > out 2>/dev/null";

#[test]
#[ignore = "needs bubblewrap"]
fn the_sandbox_holds_in_branches_and_a_called_hank_cannot_leave_it() {
    let prepare = command("prepare", "echo private > kept-back", json!({}));
    for inputs in [json!({}), json!({"inputs": ["read_only_data_source/*"]})] {
        let each = for_each(
            numbers(1),
            json!([running(PROBE)]),
            extended(inputs, json!({"collect": ["out"]})),
        );
        let (world, _server) = world_of(json!([prepare, each]));
        world.execute(&["--sandbox"]).exits(0);
        assert_eq!(
            (collected(&world, "out"), world.exists("escaped")),
            (vec!["alpha\nbeta\n".into()], false)
        );
    }

    let (world, _server) = world_of(json!([]));
    let free =
        json!({"sandbox": {"enabled": false, "filesystem": {"allowWrite": [world.path("")]}}});
    world.write_json("inner/hank.json", &json!({"overrides": free, "hank": [running(PROBE)]}));
    let (confined, steps) =
        (json!({"sandbox": {"enabled": true}}), [prepare, calling("inner", json!({}))]);
    world.write_json("hank.json", &json!({"overrides": confined, "hank": steps}));
    world.execute(&[]).exits(0);
    assert_eq!(
        (&*world.read("exec/agentRoot/out"), world.exists("escaped")),
        ("alpha\nbeta\n", false)
    );
}

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn claude_code_works_in_branches_and_stops_at_the_runs_ceiling() {
    for sandbox in [&[][..], &["--sandbox"]] {
        let server =
            Server::answering(|seen| match seen.results().is_empty() && !seen.tools.is_empty() {
                true => shell("echo $HANKWEAVE_ITEM > out"),
                false => done(),
            });
        let each = for_each(numbers(2), json!([running("")]), json!({"collect": ["out"]}));
        let world = world_on(&server, json!([each])).with_claude_code();
        world.execute(&[sandbox, &["--max-cost", "0.0001"]].concat()).exits(75);
        assert!(server.requests().len() <= 2);
        world.execute(&["--max-cost", "1"]).exits(0);
        assert_eq!(collected(&world, "out"), ["1\n", "2\n"]);
        assert!(
            server
                .requests()
                .iter()
                .all(|it| it.header("user-agent").unwrap().contains("claude-cli"))
        );
        assert!((world.cost() - server.ledger().cost(1.0, 5.0, 0.1, 1.25)).abs() < 1e-9);
    }
}
