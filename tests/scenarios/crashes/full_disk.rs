//! A real disk that fills at a named point. It is a tmpfs that only this test's processes can see.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::night::{Night, RUN};
use super::{Rehearsal, fsck};
use crate::world::{Output, World, codon, obedient, step};

const DISK: &str = "HANKWEAVE_TEST_SMALL_DISK";
const NO_SPACE: &str = "No space left on device";

#[test]
#[ignore = "needs git, unshare and the right to mount"]
fn a_run_on_a_full_disk_goes_on_once_there_is_room() {
    let Some(disk) = std::env::var_os(DISK) else { return run_again_with_a_small_disk() };
    let moments = Rehearsal::new().moments_of_the_run(6);
    let mut stopped = 0;
    for moment in &moments {
        println!("filling the disk at {moment}");
        stopped += u32::from(fill_at(Path::new(&disk), &format!("{moment}:stop")));
    }
    println!("{} moments, of which {stopped} stopped the run", moments.len());
    assert!(stopped > 0);
}

#[test]
#[ignore = "needs unshare and the right to mount"]
fn a_rig_that_fills_the_disk_in_silence_and_cleans_up_is_not_ignored() {
    let Some(disk) = std::env::var_os(DISK) else { return run_again_with_a_small_disk() };
    let server = obedient();
    let fill =
        "test -e \"$HOME/room\" || { sleep 1; cat /dev/zero > big 2>&-; sleep 1; rm big; exit 1; }";
    let keys = json!({"rigSetup": [step(fill)], "onFailure": "ignore"});
    let world = World::serving(&server, [codon("a", keys)]);
    symlink(disk, world.path("exec")).unwrap();
    world.execute(&[]).exits(1).reports(NO_SPACE);
    // The run stops sooner if one of its own writes meets the full disk.
    let _ = fs::remove_file(world.path("exec/agentRoot/big"));
    world.write("../home/room", "");
    world.execute(&[]).exits(0);
    assert_eq!(server.requests().len(), 1);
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
        .args([
            std::thread::current().name().expect("the test's name"),
            "--exact",
            "--ignored",
            "--nocapture",
        ])
        .env(DISK, disk.path())
        .status();
    assert!(status.unwrap().success());
}
