//! What WebSocket clients are told of branches.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{command, for_each, numbers, world_of};
use crate::client::Client;
use crate::world::{of_type, wait_until};

#[test]
fn only_a_client_that_asks_hears_of_branches_and_it_can_follow_one() {
    let wait = |id, file| {
        command(
            id,
            &format!("echo {id}; until test -e $PROJECT/{file}; do sleep 0.05; done"),
            json!({}),
        )
    };
    let each = for_each(numbers(2), json!([wait("inside", "end")]), json!({}));
    let (world, _server) = world_of(json!([wait("before", "go"), each]));
    let mut running = world.start(&[]);
    let early = running.client();
    let mut ours =
        Client::shake_hands(running.port(), json!({"mode": "readonly", "branches": true}));
    world.write("go", "");

    let started = ours.until("branch.started");
    let mut late = running.client();
    late.send("history.sync", json!({}));
    for elsewhere in ["..", "/etc", ".hankweave/branches/../../x", "agentRoot"] {
        ours.send("branch.follow", json!({ "directory": elsewhere }));
        assert_eq!(ours.until("error")["code"], "INVALID_COMMAND");
    }
    ours.send("branch.follow", json!({"directory": started["directory"]}));
    assert_eq!(ours.until("branch.events")["directory"], started["directory"]);
    world.write("end", "");

    let messages = ours.until_closed();
    assert_eq!(of_type(&messages, "branch.ended").len(), 2);
    let parts = of_type(&messages, "branch.events");
    let events: Vec<Value> =
        parts.iter().flat_map(|it| it["events"].as_array().unwrap().clone()).collect();
    assert_eq!(of_type(&events, "rig.output")[0]["line"], "inside");
    assert_eq!(column(&of_type(&events, "codon.completed")), ["inside"]);
    for messages in [early.until_closed(), late.until_closed()] {
        assert!(!json!(messages).to_string().contains(r#""type":"branch."#));
        assert_eq!(column(&of_type(&messages, "codon.completed")).last(), Some(&"each"));
    }
    running.wait().exits(0);
}

#[test]
fn the_count_of_events_is_of_those_that_the_client_is_sent() {
    let each = for_each(numbers(2), json!([command("work", "true", json!({}))]), json!({}));
    let wait = command("wait", "touch $PROJECT/waiting; sleep 600", json!({}));
    let (world, _server) = world_of(json!([each, wait]));
    // The first run counts them as they come, and the second reads them from the journal.
    for _ in 0..2 {
        let mut running = world.start(&[]);
        wait_until("the last step", || std::fs::remove_file(world.path("waiting")).ok());
        let clients = [false, true].map(|branches| {
            let data =
                json!({"mode": "readonly", "branches": branches, "sendPreviousEvents": true});
            (branches, Client::shake_hands(running.port(), data))
        });
        running.signal(Signal::TERM);
        let heard = clients.map(|(branches, client)| (branches, client.until_closed()));
        running.wait();
        for (branches, messages) in heard {
            let mut events = world.events();
            events.retain(|it| branches || !it["type"].as_str().unwrap().starts_with("branch."));
            let response = &messages[0]["data"];
            let (before, after) =
                events.split_at(response["totalEvents"].as_u64().unwrap() as usize);
            let ids = |events: &[Value]| super::column(events, "id");
            let newest: Vec<_> = before.iter().rev().take(50).cloned().collect();
            assert_eq!(ids(response["eventHistory"].as_array().unwrap()), ids(&newest));
            assert_eq!(ids(&messages[2..]), ids(after));
        }
    }
}

fn column<'a>(events: &[&'a Value]) -> Vec<&'a str> {
    events.iter().map(|event| event["codonId"].as_str().unwrap()).collect()
}
