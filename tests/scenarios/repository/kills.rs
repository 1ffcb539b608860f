//! Kills and power cuts while the clone, a commit or the branch is written.

use std::collections::BTreeSet;

use super::{Project, doing};
use crate::crashes::{OF_REPOSITORY, points_in_the_source};
use crate::provider::Server;
use crate::random_kills::{Killer, number};
use crate::world::{Output, Running, done, shell};

/// Runs `run` on a new project for each time that it reaches one of the points: once killed there,
/// and once to its end. `check` gets each project, and must find what an undisturbed run leaves.
pub(super) fn kill_at_each_point(
    new: impl Fn() -> Project,
    run: impl Fn(&Project) -> Output,
    branch: &str,
    check: impl Fn(&Project),
) {
    let mut rehearsal = new();
    rehearsal.world.set("HANKWEAVE_FAULT_TRACE", "trace");
    run(&rehearsal).exits(0);
    check(&rehearsal);
    let trace = rehearsal.world.read("trace");
    let reached: Vec<_> = trace.lines().filter(|name| name.starts_with(OF_REPOSITORY)).collect();
    let mut points = points_in_the_source();
    points.retain(|name| name.starts_with(OF_REPOSITORY));
    assert_eq!(points, reached.iter().map(|name| name.to_string()).collect::<BTreeSet<_>>());

    for (index, point) in reached.iter().enumerate() {
        let occurrence = reached[..=index].iter().filter(|name| *name == point).count();
        println!("killing at {point}:{occurrence}");
        let mut project = new();
        let before = project.snapshot();
        project.world.set("HANKWEAVE_FAULT_POINT", format!("{point}:{occurrence}"));
        run(&project).exits(137);
        project.git("fsck --full");
        project.world.unset("HANKWEAVE_FAULT_POINT");
        run(&project).exits(0);
        project.assert_only_gained(&before, &[branch]);
        assert_eq!(project.server.requests().len(), rehearsal.server.requests().len());
        check(&project);
    }
}

/// Two steps that add a line each, to a checkout with uncommitted work.
fn new_project() -> Project {
    // A power cut can leave zeros for the line of the command under way, which is then run again.
    let mend = "truncate -s $(tr -d '\\000' < a.txt | wc -c) a.txt";
    let step = |id: &str| doing(id, &format!("{mend}; grep -qx {id} a.txt || echo {id} >> a.txt"));
    let careful = Server::answering(|seen| match seen.results().last() {
        Some((_, false)) => done(),
        _ => shell(&seen.last_user_text()[1..]),
    });
    let project = Project::served_by(careful, [step("a"), step("b")]);
    project.sh("echo mine >> app/a.txt");
    project
}

fn start(project: &Project) -> Running {
    project.world.spawn(&["hank.json", "app", "--headless", "--branch", "fix"])
}

fn check(project: &Project) {
    assert_eq!(project.subjects("main..fix"), "Codon b; Codon a; Uncommitted work");
    assert_eq!(project.git("show fix:a.txt"), "one\nmine\na\nb");
}

#[test]
#[ignore = "needs git"]
fn a_kill_at_any_write_loses_and_repeats_nothing() {
    kill_at_each_point(new_project, |project| start(project).wait(), "fix", check);
}

#[test]
#[ignore = "needs git"]
fn kills_at_random_moments_leave_one_whole_branch_and_the_checkout_as_it_was() {
    let (rehearsal, mut kills) = (new_project(), 0);
    let mut killer = Killer::after_rehearsing(|| start(&rehearsal));
    while kills < number("HANKWEAVE_TEST_KILLS").unwrap_or(8) {
        let project = new_project();
        let before = project.snapshot();
        let killed = killer.kill_until_done(|| start(&project));
        project.assert_only_gained(&before, &["fix"]);
        check(&project);
        assert!(project.server.requests().len() as u64 <= 4 + 2 * killed);
        kills += killed;
    }
    println!("{kills} kills");
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs git, and seccomp's notifications"]
fn a_power_cut_leaves_one_whole_branch_and_a_sound_repository() {
    use crate::crashes::power_cut::{PowerCut, for_each_sync_of, for_some_syncs};

    let try_cut = |cut: PowerCut| {
        let project = new_project();
        let ended = cut.during(&project.world.path(".."), || start(&project));
        project.git("fsck --full");
        if ended.was_cut {
            start(&project).wait().exits(0);
        }
        check(&project);
        assert!(project.server.requests().len() <= 6);
        ended
    };
    for_each_sync_of("index", try_cut);
    for_each_sync_of("app/.git/refs/", try_cut);
    for_some_syncs(6, try_cut);
}
