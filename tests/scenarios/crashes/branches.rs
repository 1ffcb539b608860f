//! Kills parents and children of a hank with nested branches, a merge and a called hank.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{KILLED, number, points_in_the_source, seeded};
use crate::branches::{command, for_each, numbers, world_on};
use crate::provider::{Reply, Seen, Server};
use crate::random_kills::Killer;
use crate::world::{Running, World, codon, done, shell};

/// Starts the names of the points that only branches reach.
pub const PREFIX: &str = "branch";
/// Of the other points, as many as a plain `cargo test` tries.
const SAMPLED: usize = 6;
/// The most conversations that go on at a time, each of which may have a request in flight.
const AT_A_TIME: u64 = 2;
const REPLY_COST: f64 = 0.0002;

/// The prompt is the name of a file to write. The mark in `effects` is not safe to repeat, so after
/// a call that may have run, it looks first.
fn model(seen: &Seen) -> Reply {
    let (name, results) = (seen.last_user_text(), seen.results());
    let may_have_run = results.iter().any(|(text, _)| !text.starts_with("Not run"));
    let look =
        if may_have_run { format!("grep -qx {name} $PROJECT/effects || ") } else { "".into() };
    match results.iter().all(|(_, is_error)| *is_error) {
        true => shell(&format!("echo {name} > {name}; {look}echo {name} >> $PROJECT/effects")),
        false => done(),
    }
}

fn writing(name: &str) -> Value {
    codon("write", json!({ "promptText": name }))
}

struct Batch {
    world: World,
    server: Server,
}

impl Batch {
    fn new() -> Self {
        let edit = r#"sed "s/^$HANKWEAVE_ITEM$/done $HANKWEAVE_ITEM/" list > new; mv new list"#;
        let branches = json!({"agent": [writing("inner<%item%>")], "edit": [command("edit", edit, json!({}))]});
        let inner = json!({"type": "parallel", "id": "both", "branches": branches});
        let hank = json!([
            command("prepare", "printf '1\\na\\nb\\nc\\n2\\n' > list", json!({})),
            for_each(numbers(2), json!([writing("outer<%item%>"), inner]), json!({"merge": true})),
            {"type": "hank", "id": "call", "path": "last", "outputFiles": ["list", "*[12]", "called"]},
        ]);
        let server = Server::answering(model);
        let world = world_on(&server, hank);
        world.write_json("last/hank.json", &json!({"hank": [writing("called")]}));
        Self { world, server }
    }

    /// Returns how many requests were repeated.
    #[track_caller]
    fn assert_sound(&self, kills: u64) -> u64 {
        let names = ["called", "inner1", "inner2", "outer1", "outer2"];
        assert_eq!(self.world.read("out/list"), "done 1\na\nb\nc\ndone 2\n");
        assert_eq!(
            names.map(|it| self.world.read(&format!("out/{it}"))),
            names.map(|it| format!("{it}\n"))
        );
        let effects = self.world.read("effects");
        let mut effects: Vec<_> = effects.lines().collect();
        effects.sort();
        assert_eq!(effects, names);
        assert_eq!((self.server.refusals(), self.runtimes()), (vec![], vec![]));

        let (requests, mut repeated) = (self.server.requests(), 0);
        for name in names {
            let own: Vec<_> = requests.iter().filter(|it| it.last_user_text() == name).collect();
            for pair in own.windows(2) {
                assert!(
                    pair[1].items.starts_with(&pair[0].items),
                    "{name} lost a finished request"
                );
                repeated += u64::from(pair[0].items == pair[1].items);
            }
        }
        assert!(repeated <= kills * AT_A_TIME, "{repeated} repeated after {kills} kills");
        let replies = |cost: f64| (cost / REPLY_COST).round() as u64;
        let (given, counted) = (self.server.ledger().cost(1.0, 5.0, 0.1, 1.25), self.world.cost());
        let uncounted =
            replies(given).checked_sub(replies(counted)).expect("none is counted twice");
        assert!(uncounted <= repeated, "spend was lost");
        repeated
    }

    /// The processes of this world's branches.
    fn runtimes(&self) -> Vec<Pid> {
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        let ours = all.filter(|it| {
            fs::read_link(it.path().join("cwd")).is_ok_and(|at| at == self.world.path(""))
                && fs::read_to_string(it.path().join("cmdline"))
                    .is_ok_and(|it| it.contains("--run-branch"))
        });
        ours.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// A killed branch is started again by its parent, and only the top needs a new command.
    fn finish(&self, running: Running) {
        let ended = running.wait();
        if ended.code == KILLED {
            self.world.execute(&[]).exits(0)
        } else {
            ended.exits(0)
        };
    }
}

/// The store of every execution, at any depth.
fn fsck(Batch { world, .. }: &Batch) {
    let all = walkdir::WalkDir::new(world.path("exec")).into_iter().map(Result::unwrap);
    let stores: Vec<_> = all.filter(|it| it.file_name() == ".hankweavecheckpoints").collect();
    assert_eq!(stores.len(), 8);
    stores.iter().for_each(|store| super::fsck_store(world, store.path()));
}

#[test]
fn a_kill_at_a_named_point_of_any_process_loses_and_repeats_nothing() {
    kill_at_points(|_| {});
}

#[test]
fn kills_of_parents_and_children_at_random_moments_lose_and_repeat_nothing() {
    kill_at_random(|_| {});
}

#[test]
#[ignore = "needs git"]
fn every_store_passes_fsck_after_kills_at_named_points() {
    kill_at_points(fsck);
}

#[test]
#[ignore = "needs git"]
fn every_store_passes_fsck_after_kills_at_random_moments() {
    kill_at_random(fsck);
}

fn kill_at_points(also_check: fn(&Batch)) {
    let mut rehearsal = Batch::new();
    rehearsal.world.set("HANKWEAVE_FAULT_TRACE", "trace").execute(&[]).exits(0);
    assert_eq!(rehearsal.assert_sound(0), 0);
    let mut counts = BTreeMap::<String, u64>::new();
    rehearsal
        .world
        .read("trace")
        .lines()
        .for_each(|name| *counts.entry(name.into()).or_default() += 1);

    let mut random = seeded();
    let mut points: Vec<_> =
        points_in_the_source().into_iter().filter(|it| it.starts_with(PREFIX)).collect();
    let others: Vec<_> = counts.keys().cloned().collect();
    let sampled = number("HANKWEAVE_TEST_KILLS").map_or(SAMPLED, |kills| kills as usize);
    points.extend((0..sampled).map(|_| others[random.usize(..others.len())].clone()));
    let (mut kills, mut repeated) = (0, 0);
    for point in &points {
        let (occurrence, mut batch) = (random.u64(1..=counts[point]), Batch::new());
        println!("killing at {point}:{occurrence}");
        batch.world.set("HANKWEAVE_FAULT_POINT", format!("{point}:{occurrence}"));
        batch.world.set("HANKWEAVE_FAULT_COUNTER", "counter");
        batch.finish(batch.world.start(&[]));
        // How often a record is written can depend on timing.
        let was_reached = batch.world.read("counter").len() as u64 >= occurrence;
        assert!(was_reached || !point.starts_with(PREFIX));
        kills += u64::from(was_reached);
        repeated += batch.assert_sound(1);
        also_check(&batch);
    }
    println!("{} points: {kills} kills, {repeated} requests repeated", counts.len());
}

fn kill_at_random(also_check: fn(&Batch)) {
    const IN_A_ROW: u64 = 4;
    let rehearsal = Batch::new();
    let mut killer = Killer::after_rehearsing(|| rehearsal.world.start(&[]));
    let (mut of_top, mut of_branches, mut repeated) = (0, 0, 0);
    while of_top + of_branches < number("HANKWEAVE_TEST_KILLS").unwrap_or(8) {
        let batch = Batch::new();
        let (mut running, mut has_completed) = (batch.world.start(&[]), false);
        for _ in 0..IN_A_ROW {
            killer.wait_for_a_moment();
            match killer.random.choice(batch.runtimes()).filter(|_| killer.random.bool()) {
                Some(branch) => {
                    of_branches += u64::from(kill_process(branch, Signal::KILL).is_ok())
                }
                None => {
                    running.signal(Signal::KILL);
                    let ended = running.wait();
                    assert!([0, KILLED].contains(&ended.code), "{ended:?}");
                    of_top += u64::from(ended.code == KILLED);
                    has_completed |= ended.code == 0;
                    running = batch.world.start(&[]);
                }
            }
        }
        killer.adapt(has_completed);
        batch.finish(running);
        repeated += batch.assert_sound(IN_A_ROW);
        also_check(&batch);
    }
    println!("{of_top} kills of the top, {of_branches} of branches, {repeated} requests repeated");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs git, and seccomp's notifications"]
fn a_power_cut_at_any_sync_of_any_process_loses_and_repeats_nothing() {
    super::power_cut::for_some_syncs(6, |cut| {
        let batch = Batch::new();
        let ended = cut.during(&batch.world.path(".."), || batch.world.start(&[]));
        if ended.was_cut {
            batch.world.execute(&[]).exits(0);
        }
        batch.assert_sound(1);
        fsck(&batch);
        ended
    });
}
