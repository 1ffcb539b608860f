//! Kills the real binary all through a hank, and checks what the same command makes of the rest.
//! `docs/internals/reliability.md` describes the method. `HANKWEAVE_TEST_KILLS` and
//! `HANKWEAVE_TEST_SEED` scale and vary it.

mod branches;
mod freezes;
mod full_disk;
mod messages;
mod night;
#[cfg(target_os = "linux")]
pub mod power_cut;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::random_kills::{KILLED, Killer, number, seeded};
use night::{Night, ROLL_BACK, RUN, UNDO};

const STORE: &str = "exec/.hankweave/checkpoints/.hankweavecheckpoints";

/// Starts the names of the points that `repository/kills.rs` covers.
pub const OF_REPOSITORY: &str = "repository.";

pub fn points_in_the_source() -> BTreeSet<String> {
    let files = walkdir::WalkDir::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let texts = files.into_iter().filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
    let names = |text: String| -> Vec<String> {
        let calls = text.split("fault_point(\"").skip(1);
        calls.map(|rest| rest.split('"').next().unwrap().to_owned()).collect()
    };
    // The scenarios of `--prune` and of large files kill at these points.
    let is_elsewhere = |name: &String| name.starts_with("delete.") || name.starts_with("repack.");
    texts.flat_map(names).filter(|name| !is_elsewhere(name)).collect()
}

/// What an undisturbed execution does at each of its three commands.
struct Rehearsal {
    /// Each point, with the first command that reaches it and how often.
    points: BTreeMap<String, (usize, u64)>,
    files: Vec<BTreeMap<String, String>>,
}

const COMMANDS: [&[&str]; 3] = [RUN, ROLL_BACK, UNDO];

impl Rehearsal {
    fn new() -> Self {
        let mut night = Night::new();
        let (mut points, mut files) = (BTreeMap::new(), Vec::new());
        for (place, command) in COMMANDS.into_iter().enumerate() {
            let trace = format!("trace-{place}");
            night.start(command, Some(("HANKWEAVE_FAULT_TRACE", &trace))).wait().exits(0);
            for name in night.world.read(&trace).lines() {
                let (first, count) = points.entry(name.to_owned()).or_insert((place, 0));
                *count += u64::from(*first == place);
            }
            files.push(night.files());
        }
        assert_ne!(files[0], files[1]);
        assert_eq!(files[0], files[2]);
        Self { points, files }
    }

    /// Some of them, as `point:occurrence`. Each point has a turn before any has a second.
    fn moments_of_the_run(&self, usual_count: u64) -> Vec<String> {
        let points = self.points.iter().filter(|(_, (command, _))| *command == 0);
        let mut moments: Vec<_> = points
            .flat_map(|(point, (_, count))| (1..=*count).map(move |at| (point, at)))
            .collect();
        seeded().shuffle(&mut moments);
        let mut seen = BTreeSet::new();
        moments.sort_by_cached_key(|(point, _)| !seen.insert(*point));
        moments.truncate(number("HANKWEAVE_TEST_KILLS").unwrap_or(usual_count) as usize);
        moments.iter().map(|(point, occurrence)| format!("{point}:{occurrence}")).collect()
    }

    /// Returns `None` if the run was quicker than the rehearsal, and had fewer occurrences.
    fn kill_at(&self, point: &str, occurrence: u64) -> Option<Night> {
        let (target, mut night) = (format!("{point}:{occurrence}"), Night::new());
        println!("killing at {target}");
        let last = self.points[point].0;
        for command in &COMMANDS[..last] {
            night.start(command, None).wait().exits(0);
        }
        let ended = night.start(COMMANDS[last], Some(("HANKWEAVE_FAULT_POINT", &target))).wait();
        if ended.code == 0 {
            return None;
        }
        ended.exits(KILLED);
        // An undo that is asked for again would undo itself. Any start finishes it.
        let again = if COMMANDS[last] == UNDO { RUN } else { COMMANDS[last] };
        night.start(again, None).wait().exits(0);
        assert_eq!(night.files(), self.files[last]);
        if last == 1 {
            night.start(UNDO, None).wait().exits(0);
        }
        night.assert_sound();
        Some(night)
    }
}

#[derive(Debug, Default)]
struct Tally {
    kills: u64,
    executions: u64,
    repeated_requests: usize,
    uncounted_replies: u64,
}

impl Tally {
    fn add(&mut self, night: &Night, kills: u64) {
        self.kills += kills;
        self.executions += 1;
        self.repeated_requests += night.repeated_requests();
        self.uncounted_replies += night.uncounted_replies();
    }
}

/// Every point that starts with `prefix` once, and then round again until there were `kills`.
fn kill_at_points(prefix: &str, kills: u64, also_check: fn(&Night)) {
    let (rehearsal, mut random, mut tally) = (Rehearsal::new(), seeded(), Tally::default());
    let mut points = points_in_the_source();
    points.retain(|point| !point.starts_with(messages::PREFIX));
    points.retain(|name| !name.starts_with(OF_REPOSITORY) && !name.starts_with(branches::PREFIX));
    assert_eq!(points, rehearsal.points.keys().cloned().collect());
    let mut cases = Vec::new();
    for (point, &(_, count)) in rehearsal.points.iter().filter(|it| it.0.starts_with(prefix)) {
        let mut occurrences: Vec<_> = (1..=count).collect();
        random.shuffle(&mut occurrences);
        cases.extend(occurrences.into_iter().enumerate().map(|(round, at)| (round, point, at)));
    }
    cases.sort();
    for (round, point, occurrence) in cases {
        if round > 0 && tally.kills >= kills {
            break;
        }
        let night = rehearsal.kill_at(point, occurrence).or_else(|| rehearsal.kill_at(point, 1));
        let night = night.unwrap_or_else(|| panic!("{point} was not reached"));
        also_check(&night);
        tally.add(&night, 1);
    }
    println!("{} points: {tally:?}", rehearsal.points.len());
}

fn kill_at_random(kills: u64, also_check: fn(&Night)) {
    let (mut tally, mut rehearsal) = (Tally::default(), Night::new());
    let mut killer = Killer::after_rehearsing(|| rehearsal.start(RUN, None));
    while tally.kills < kills {
        let mut night = Night::new();
        let killed = killer.kill_until_done(|| night.start(RUN, None));
        night.assert_sound();
        also_check(&night);
        tally.add(&night, killed);
    }
    println!("random moments: {tally:?}");
}

fn fsck(night: &Night) {
    fsck_store(&night.world, STORE.as_ref());
}

fn fsck_store(world: &crate::world::World, store: &std::path::Path) {
    let mut git = world.command("git");
    let checked =
        git.arg("--git-dir").arg(store).args(["fsck", "--full", "--strict"]).output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

#[test]
fn a_kill_at_any_named_point_loses_and_repeats_nothing() {
    kill_at_points("", 0, |_| {});
}

#[test]
fn kills_at_random_moments_lose_and_repeat_nothing() {
    kill_at_random(12, |_| {});
}

#[test]
#[ignore = "needs git"]
fn the_store_passes_fsck_after_kills_at_named_points() {
    match number("HANKWEAVE_TEST_KILLS") {
        Some(kills) => kill_at_points("", kills, fsck),
        None => kill_at_points("checkpoint.", 0, fsck),
    }
}

#[test]
#[ignore = "needs git"]
fn the_store_passes_fsck_after_kills_at_random_moments() {
    kill_at_random(number("HANKWEAVE_TEST_KILLS").unwrap_or(8), fsck);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs git, and seccomp's notifications"]
fn a_power_cut_at_any_sync_loses_and_repeats_nothing() {
    let mut tally = Tally::default();
    power_cut::for_some_syncs(12, |cut| {
        let mut night = Night::new();
        let ended = cut.during(&night.world.path(".."), || night.start(RUN, None));
        if ended.was_cut {
            night.start(RUN, None).wait().exits(0);
        }
        night.assert_sound();
        fsck(&night);
        tally.add(&night, 1);
        ended
    });
    println!("power cuts: {tally:?}");
}
