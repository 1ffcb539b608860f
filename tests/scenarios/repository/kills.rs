//! A kill at each point where the clone, a commit or the branch is written.

use std::collections::BTreeSet;

use super::{Project, doing};
use crate::crashes::{OF_REPOSITORY, points_in_the_source};
use crate::world::Output;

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

#[test]
#[ignore = "needs git"]
fn a_kill_at_any_write_loses_and_repeats_nothing() {
    let new = || {
        let project = Project::new([doing("a", "echo a >> a.txt"), doing("b", "echo b >> a.txt")]);
        project.sh("echo mine >> app/a.txt");
        project
    };
    let check = |project: &Project| {
        assert_eq!(project.subjects("main..fix"), "Codon b; Codon a; Uncommitted work");
        assert_eq!(project.git("show fix:a.txt"), "one\nmine\na\nb");
    };
    kill_at_each_point(new, |project| project.run(&["--branch", "fix"]), "fix", check);
}
