//! Cuts the power to a run just before one of its syncs: every process dies, and the disk keeps only
//! what it was bound to. The binary does not know of it.

mod disk;
mod syncs;

use std::fs;
use std::path::Path;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};

use super::{number, seeded};
use crate::world::{PATIENCE, Running, wait_until};
use disk::{Disk, Loss};
use syncs::Syncs;

#[derive(Debug, Clone, Copy)]
pub struct PowerCut {
    /// How many syncs complete first. If the run has fewer, the cut comes after its exit.
    after_syncs: u64,
    /// Only syncs of a file with this in its path are counted.
    path_part: &'static str,
    loss: Loss,
}

pub struct Ended {
    pub was_cut: bool,
    syncs: u64,
}

/// Tries a cut just after the exit, and then before `usual_count` of the syncs, each with one kind of
/// loss. A higher `HANKWEAVE_TEST_KILLS` reaches every sync with every kind.
pub fn for_some_syncs(usual_count: u64, mut try_cut: impl FnMut(PowerCut) -> Ended) {
    let mut random = seeded();
    let cut = |after_syncs, loss| PowerCut { after_syncs, path_part: "", loss };
    let syncs = try_cut(cut(u64::MAX, Loss::ALL)).syncs;
    let mut cuts: Vec<_> =
        (0..syncs).flat_map(|at| Loss::kinds(&mut random).map(|loss| cut(at, loss))).collect();
    random.shuffle(&mut cuts);
    cuts.truncate(number("HANKWEAVE_TEST_KILLS").unwrap_or(usual_count) as usize);
    for cut in &cuts {
        println!("{cut:?}");
        try_cut(*cut);
    }
    println!("{} cuts among {syncs} syncs", cuts.len());
}

/// Tries a cut before each sync of a file with `path_part` in its path. Every name stays.
pub fn for_each_sync_of(path_part: &'static str, mut try_cut: impl FnMut(PowerCut) -> Ended) {
    let cuts = (0..).map(|after_syncs| PowerCut { after_syncs, path_part, loss: Loss::BYTES });
    assert!(cuts.take_while(|cut| try_cut(*cut).was_cut).count() > 0);
}

impl PowerCut {
    /// `root` is that of a world. What is in it now counts as synced.
    pub fn during(self, root: &Path, start: impl FnOnce() -> Running + Send) -> Ended {
        let root = root.canonicalize().unwrap();
        let mut disk = Disk::new([root.join("project"), root.join("home")]);
        let (syncs, mut running) = Syncs::of(start);
        let (mut ended, deadline) = (Ended { was_cut: false, syncs: 0 }, Instant::now() + PATIENCE);
        while !running.has_ended() {
            assert!(Instant::now() < deadline, "gave up waiting for the run");
            let Some(sync) = syncs.next() else { continue };
            let path = sync.file().and_then(|file| fs::read_link(file).ok()).unwrap_or_default();
            if path.to_string_lossy().contains(self.path_part) {
                if ended.syncs == self.after_syncs {
                    ended.was_cut = true;
                    break;
                }
                ended.syncs += 1;
            }
            match sync.file() {
                Some(file) => disk.sync(&file),
                None => disk.sync_everything(),
            }
            syncs.allow(sync);
        }
        kill_all_in(&root);
        if !ended.was_cut {
            running.wait().exits(0);
        }
        // It stands for what commands have done to the rest of the world.
        let effects = root.join("project/effects");
        let outside = fs::read(&effects);
        disk.cut(self.loss);
        outside.into_iter().for_each(|text| fs::write(&effects, text).unwrap());
        ended
    }
}

/// Only this test's processes work there. All are stopped first, so that none hears of another's end.
fn kill_all_in(root: &Path) {
    wait_until("the processes to die", || {
        let all = fs::read_dir("/proc").unwrap().flatten();
        let ours = all
            .filter(|it| fs::read_link(it.path().join("cwd")).is_ok_and(|at| at.starts_with(root)));
        let ours: Vec<_> =
            ours.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect();
        for signal in [Signal::STOP, Signal::KILL] {
            ours.iter().for_each(|pid| _ = kill_process(*pid, signal));
        }
        ours.is_empty().then_some(())
    });
}
