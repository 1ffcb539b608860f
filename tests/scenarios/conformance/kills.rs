//! Kills at random moments, while an agent starts, works, ends and recovers.

use serde_json::json;

use super::agent::Agent;
use crate::provider::{Server, Usage};
use crate::random_kills::{Killer, number};
use crate::world::{World, done};

const STEPS: [&str; 3] = ["one", "two", "three"];

/// Its model asks for the first step whose result the conversation lacks.
fn world_of(agent: Agent) -> (World, Server) {
    let server = Server::answering(move |seen| {
        let is_done =
            |step: &str| seen.results().iter().any(|it| it.0.contains(&format!("did-{step}")));
        STEPS.iter().find(|step| !is_done(step)).map_or_else(done, |step| {
            let mark = format!("grep -qx {step} ../../effects || echo {step} >> ../../effects");
            agent.shell(&format!("{mark}; touch {step}; printf 'did-%s' {step}"))
        })
    });
    let keys = json!({"verify": [{"files": STEPS}], "maxRepairs": 0});
    (agent.world(&server, [agent.codon("a", keys)]), server)
}

pub fn random_kills_lose_no_work(agent: Agent) {
    let (rehearsal, _server) = world_of(agent);
    let mut killer = Killer::after_rehearsing(|| rehearsal.start(&[]));
    // Most of a start passes before the first request, so these kills must reach further.
    (0..3).for_each(|_| killer.adapt(false));
    let (mut kills, mut extra_requests, mut uncounted) = (0, 0, 0);
    while kills < number("HANKWEAVE_TEST_KILLS").unwrap_or(1) {
        let (world, server) = world_of(agent);
        let killed = killer.kill_until_done(|| world.start(&[]));
        assert_eq!(world.read("effects"), "one\ntwo\nthree\n");
        assert_eq!(world.processes(), [0; 0]);
        // A kill costs the request in flight, or asking again for the call that it interrupted.
        let extra = (server.requests().len() - STEPS.len() - 1) as u64;
        assert!(extra <= killed, "{extra} more requests after {killed} kills");
        let reply = agent.cost(Usage { input: 100, output: 20, ..Usage::default() });
        let lacking = agent.cost(server.ledger()) - world.status()["cost"].as_f64().unwrap();
        let lacking = (lacking / reply).round();
        assert!((0.0..=extra as f64).contains(&lacking), "the cost lacks {lacking} replies");
        (kills, extra_requests) = (kills + killed, extra_requests + extra);
        uncounted += lacking as u64;
    }
    println!("{agent:?}: {kills} kills, {extra_requests} more requests, {uncounted} not counted");
}
