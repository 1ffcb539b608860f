use super::*;
use crate::workspace::Kind;
use crate::workspace::testing::{World, command, contents, drain, files_in, globs, write};

fn group(before: &[&str], patterns: &[&str]) -> OutputGroup {
    let before_copy = before.iter().map(|run| command(run, None)).collect();
    OutputGroup { before_copy, copy: globs(patterns) }
}

fn plain<'a>(groups: &'a [OutputGroup], directory: &'a Path) -> Outputs<'a> {
    Outputs { groups, directory, overwrite: false, repeat: false, run_before_copy: true }
}

async fn deliver(world: &World, outputs: Outputs<'_>) -> Delivery {
    deliver_outputs(outputs, &world.site().0).await
}

#[tokio::test]
async fn delivers_each_file_once_whatever_git_ignores() {
    let world = World::new();
    world.sh(
        "mkdir -p d/sub d/empty d/.git; echo 1 > d/sub/a; echo 2 > d/.git/HEAD; echo d > .gitignore
              chmod +x d/sub/a; ln -s sub/a d/link; mkfifo d/pipe",
    );
    let out = world.outside("results").join("new");
    let groups =
        [group(&[], &["d/**", "d"]), group(&["echo 3 > made"], &["d/sub", "made", "none"])];
    let Delivery::Done { paths, .. } = deliver(&world, plain(&groups, &out)).await else {
        panic!()
    };
    assert_eq!(files_in(&out), ["d/.git/HEAD=2", "d/link->sub/a", "d/sub/a=1", "made=3"]);
    assert_eq!(paths, ["d/.git/HEAD", "d/link", "d/sub/a", "made"].map(|path| out.join(path)));
    assert_eq!(contents(&out)[Path::new("d/sub/a")].0, Kind::Executable);
    assert!(out.join("d/empty").is_dir());
}

#[tokio::test]
async fn a_taken_name_is_kept_and_a_repeat_delivers_nothing_twice() {
    let world = World::new();
    let (out, groups) = (world.outside("out"), [group(&[], &["*"])]);
    world.write("a.tar.gz", "new");
    world.write("b", "free");
    write(&out.join("a.tar.gz"), "old");
    let (site, mut events) = world.site();
    let first = deliver_outputs(plain(&groups, &out), &site).await;
    let [EventBody::Info { message, details: Some(details) }] = &drain(&mut events)[..] else {
        panic!()
    };
    assert_eq!(message, "Output file conflicts: 1 file(s) were renamed to avoid overwriting.");
    let Renamed { original, resolved } = &details[0];
    assert_eq!(original, "a.tar.gz");
    assert!(regex::Regex::new(r"^a\.tar_1_\d{10}\.gz$").unwrap().is_match(resolved));
    let expected = ["a.tar.gz=old", &format!("{resolved}=new"), "b=free"];
    assert_eq!(files_in(&out), expected);

    let Delivery::Done { paths, .. } = first else { panic!("{first:?}") };
    let again = deliver(&world, Outputs { repeat: true, ..plain(&groups, &out) }).await;
    assert_eq!(again, Delivery::Done { paths, remarks: Vec::new() });
    assert_eq!(files_in(&out), expected);

    deliver(&world, Outputs { overwrite: true, ..plain(&groups, &out) }).await;
    assert_eq!(files_in(&out), ["a.tar.gz=new", expected[1], "b=free"]);
}

#[tokio::test]
async fn a_failed_check_names_its_group_and_is_not_run_in_a_replay() {
    let world = World::new();
    world.sh("touch a b");
    let (out, groups) = (world.outside("out"), [group(&[], &["a"]), group(&["exit 2"], &["b"])]);
    let failure = "Copy group 1 failed with: Command failed with exit code 2";
    assert_eq!(deliver(&world, plain(&groups, &out)).await, Delivery::Failed(failure.into()));
    assert_eq!(files_in(&out), ["a="]);
    deliver(&world, Outputs { run_before_copy: false, repeat: true, ..plain(&groups, &out) }).await;
    assert_eq!(files_in(&out), ["a=", "b="]);
}

#[tokio::test]
async fn nothing_is_written_through_a_link_in_the_output_directory() {
    let world = World::new();
    let (out, other) = (world.outside("out"), world.outside("other"));
    write(&other.join("a"), "theirs");
    world.sh("mkdir d; echo 1 > a; echo 2 > d/a; ln -s ../other/a ../../out/a; ln -s ../other ../../out/d");
    let groups = [group(&[], &["a"]), group(&[], &["d/a"])];
    let delivery = deliver(&world, Outputs { overwrite: true, ..plain(&groups, &out) }).await;
    assert!(matches!(delivery, Delivery::Failed(why) if why.contains("where a folder is needed")));
    assert_eq!(files_in(&out), ["a=1", "d->../other"]);
    assert_eq!(files_in(&other), ["a=theirs"]);
}

#[tokio::test]
async fn the_data_is_delivered_only_by_name_and_the_output_never_into_itself() {
    let world = World::new();
    write(&world.outside("data").join("in.csv"), "rows");
    world.link(Layout::DATA_LINK, world.outside("data"));
    world.sh("echo 1 > a; mkdir out; echo 0 > out/earlier");
    let out = world.path("out");
    deliver(&world, plain(&[group(&[], &["**"])], &out)).await;
    assert_eq!(files_in(&out), ["a=1", "earlier=0"]);
    deliver(&world, plain(&[group(&[], &["read_only_data_source/*.csv"])], &out)).await;
    assert_eq!(files_in(&out), ["a=1", "earlier=0", "read_only_data_source/in.csv=rows"]);
}
