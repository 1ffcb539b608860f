//! A real disk that fills at a named point. It is a tmpfs that only this test's processes can see.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::night::{Night, RUN};
use super::{Rehearsal, fsck, number, seeded};
use crate::world::Output;

const DISK: &str = "HANKWEAVE_TEST_SMALL_DISK";
const NO_SPACE: &str = "No space left on device";
const NAME: &str = "crashes::full_disk::a_run_on_a_full_disk_goes_on_once_there_is_room";

#[test]
#[ignore = "needs git, unshare and the right to mount"]
fn a_run_on_a_full_disk_goes_on_once_there_is_room() {
    let Some(disk) = std::env::var_os(DISK) else { return run_again_with_a_small_disk() };
    let (rehearsal, mut random) = (Rehearsal::new(), seeded());
    let points = rehearsal.points.iter().filter(|(_, (command, _))| *command == 0);
    let mut moments: Vec<_> =
        points.flat_map(|(point, (_, count))| (1..=*count).map(move |at| (point, at))).collect();
    random.shuffle(&mut moments);
    // Each point has a turn before any has a second.
    let mut seen = std::collections::HashSet::new();
    moments.sort_by_cached_key(|(point, _)| !seen.insert(*point));
    moments.truncate(number("HANKWEAVE_TEST_KILLS").unwrap_or(6) as usize);

    let mut stopped = 0;
    for (point, occurrence) in &moments {
        println!("filling the disk at {point}:{occurrence}");
        stopped += u32::from(fill_at(Path::new(&disk), &format!("{point}:{occurrence}:stop")));
    }
    println!("{} moments, of which {stopped} stopped the run", moments.len());
    assert!(stopped > 0);
}

/// Returns whether the run failed of it.
fn fill_at(disk: &Path, target: &str) -> bool {
    let (mut night, place) = (Night::new(), tempfile::tempdir_in(disk).unwrap());
    for folder in ["exec", "out"] {
        fs::create_dir(place.path().join(folder)).unwrap();
        symlink(place.path().join(folder), night.world.path(folder)).unwrap();
    }
    let running = night.start(RUN, Some(("HANKWEAVE_FAULT_POINT", target)));
    running.wait_until_stopped_or_ended();
    let ballast = place.path().join("ballast");
    let filled = io::copy(&mut io::repeat(0), &mut File::create(&ballast).unwrap());
    assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
    running.signal(Signal::CONT);

    // A run that has little left to write may still finish.
    let fails = |ended: Output| ended.code != 0 && ended.exits(1).reports(NO_SPACE).code == 1;
    let failed = fails(running.wait());
    if failed {
        let asked = night.requests();
        fails(night.start(RUN, None).wait());
        assert_eq!(night.requests(), asked, "a reply was bought that could not be saved");
    }
    fs::remove_file(ballast).unwrap();
    night.start(RUN, None).wait().exits(0);
    night.assert_sound();
    fsck(&night);
    failed
}

fn run_again_with_a_small_disk() {
    let disk = tempfile::tempdir().unwrap();
    let mount = format!(r#"mount -t tmpfs -o size=8m tmpfs "${DISK}" && exec "$@""#);
    let status = Command::new("unshare")
        .arg(if rustix::process::geteuid().is_root() { "-m" } else { "-rm" })
        .args(["sh", "-c", &mount, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args([NAME, "--exact", "--ignored", "--nocapture"])
        .env(DISK, disk.path())
        .status();
    assert!(status.unwrap().success());
}
