use std::fs;

use super::*;
use crate::protocol::Renamed;
use crate::workspace::Kind;
use crate::workspace::testing::{World, command, contents, files_in, globs, write};

fn group(before: &[&str], patterns: &[&str]) -> OutputGroup {
    let before_copy = before.iter().map(|run| command(run, None)).collect();
    OutputGroup { before_copy, copy: globs(patterns), optional: false }
}

fn to(world: &World, directory: &Path) -> Destination {
    let receipts = world.outside("receipts");
    Destination { directory: directory.to_owned(), receipts, overwrite: false }
}

/// The error is the message of what failed.
async fn deliver(
    world: &World,
    attempt: usize,
    groups: &[OutputGroup],
    destination: &Destination,
) -> Result<Delivered, String> {
    let (site, _events) = world.site();
    let (mut results, outputs) =
        (Results::default(), Outputs { attempt, groups, demand: Demand::Whole });
    let collected = results.collect(outputs, Some(&destination.directory), &site).await;
    let delivered = results.deliver(destination, &site.layout, &"run".into(), false);
    collected.map_err(|fault| fault.unwrap().message)?;
    delivered.map_err(|error| error.to_string())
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
    let paths = deliver(&world, 0, &groups, &to(&world, &out)).await.unwrap().paths;
    assert_eq!(files_in(&out), ["d/.git/HEAD=2", "d/link->sub/a", "d/sub/a=1", "made=3"]);
    assert_eq!(paths, ["d/.git/HEAD", "d/link", "d/sub/a", "made"].map(|path| out.join(path)));
    assert_eq!(contents(&out)[Path::new("d/sub/a")].0, Kind::Executable);
    assert!(out.join("d/empty").is_dir());
}

#[tokio::test]
async fn a_persons_file_is_kept_and_one_result_lies_beside_it() {
    let world = World::new();
    let (out, groups) = (world.outside("out"), [group(&[], &["*"])]);
    let destination = to(&world, &out);
    world.write("a.tar.gz", "new");
    world.write("b", "free");
    write(&out.join("a.tar.gz"), "theirs");
    let first = deliver(&world, 0, &groups, &destination).await.unwrap();
    let [Renamed { original, resolved }] = &first.renamed[..] else { panic!("{first:?}") };
    assert_eq!(original, "a.tar.gz");
    assert!(regex::Regex::new(r"^a\.tar_1_\d{10}\.gz$").unwrap().is_match(resolved));
    assert_eq!(files_in(&out), ["a.tar.gz=theirs", &format!("{resolved}=new"), "b=free"]);

    // As after a kill before the receipts were written.
    fs::remove_dir_all(&destination.receipts).unwrap();
    let again = deliver(&world, 0, &groups, &destination).await.unwrap();
    assert_eq!(again, Delivered { paths: first.paths.clone(), ..Delivered::default() });

    world.write("a.tar.gz", "newer");
    world.write("b", "later");
    deliver(&world, 1, &groups, &destination).await.unwrap();
    assert_eq!(files_in(&out), ["a.tar.gz=theirs", &format!("{resolved}=newer"), "b=later"]);

    deliver(&world, 1, &groups, &Destination { overwrite: true, ..destination }).await.unwrap();
    assert_eq!(files_in(&out)[0], "a.tar.gz=newer");
    let saved = files_in(&world.site().0.layout.replaced());
    assert!(matches!(&saved[..], [only] if only.ends_with("/a.tar.gz=theirs")), "{saved:?}");
}

#[tokio::test]
async fn a_failed_command_names_its_group_and_those_before_it_do_not_run_again() {
    let world = World::new();
    let out = world.outside("out");
    let groups = [group(&["echo ran >> a"], &["a"]), group(&["test -e b"], &["b"])];
    let failure = deliver(&world, 0, &groups, &to(&world, &out)).await.unwrap_err();
    assert_eq!(failure, "Copy group 1 failed with: Command failed with exit code 1");
    assert_eq!(files_in(&out), ["a=ran"]);
    world.sh("touch b");
    deliver(&world, 0, &groups, &to(&world, &out)).await.unwrap();
    assert_eq!(files_in(&out), ["a=ran", "b="]);
    assert_eq!(fs::read_to_string(world.path("a")).unwrap(), "ran\n");
}

#[tokio::test]
async fn an_empty_folder_and_a_link_to_nothing_are_no_result() {
    let world = World::new();
    world.sh("mkdir empty; ln -s nowhere link");
    let mut groups = [group(&[], &["empty", "link"])];
    let destination = to(&world, &world.outside("out"));
    let failure = deliver(&world, 0, &groups, &destination).await.unwrap_err();
    assert_eq!(failure, "No file matches the outputs `empty`, `link`.");
    groups[0].optional = true;
    deliver(&world, 0, &groups, &destination).await.unwrap();
}

#[tokio::test]
async fn a_link_whose_target_stays_behind_is_replaced_by_it() {
    let world = World::new();
    let (out, elsewhere) = (world.outside("out"), world.outside("elsewhere"));
    write(&elsewhere.join("tool"), "not ours");
    world.sh("mkdir -p v2/sub o; echo 1 > v2/a; ln -s ../a v2/sub/b; ln -s ../v2/a o/file
         ln -s \"$PWD/v2\" o/folder; ln -s ../../../elsewhere/tool o/tool");
    deliver(&world, 0, &[group(&[], &["o/*"])], &to(&world, &out)).await.unwrap();
    let tool = format!("o/tool->{}", elsewhere.canonicalize().unwrap().join("tool").display());
    assert_eq!(files_in(&out), ["o/file=1", "o/folder/a=1", "o/folder/sub/b=1", &tool]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn any_name_survives_the_list_and_a_damaged_copy_is_never_delivered() {
    let world = World::new();
    world.sh("echo 1 > \"$(printf 'caf\\351 100%%41')\"");
    let (groups, first) = ([group(&[], &["*"])], world.outside("first"));
    deliver(&world, 0, &groups, &to(&world, &first)).await.unwrap();

    let stored = world.site().0.layout.private().join("outputs").join(digest::sha256("1\n"));
    fs::write(stored, "2\n").unwrap();
    let second = world.outside("second");
    deliver(&world, 0, &groups, &to(&world, &second)).await.unwrap();
    assert_eq!(contents(&second), contents(&first));

    world.sh("rm caf*");
    let failure = deliver(&world, 0, &groups, &to(&world, &world.outside("third"))).await;
    assert!(failure.unwrap_err().contains("is damaged or gone"));
}

#[tokio::test]
async fn nothing_is_written_through_a_link_in_the_output_directory() {
    let world = World::new();
    let (out, other) = (world.outside("out"), world.outside("other"));
    write(&other.join("a"), "theirs");
    world.sh("mkdir d; echo 1 > a; echo 2 > d/a; ln -s ../other/a ../../out/a; ln -s ../other ../../out/d");
    let groups = [group(&[], &["a"]), group(&[], &["d/a"])];
    let destination = Destination { overwrite: true, ..to(&world, &out) };
    let failure = deliver(&world, 0, &groups, &destination).await.unwrap_err();
    assert!(failure.contains("where a folder is needed"));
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
    deliver(&world, 0, &[group(&[], &["**"])], &to(&world, &out)).await.unwrap();
    assert_eq!(files_in(&out), ["a=1", "earlier=0"]);
    let named = [group(&[], &["read_only_data_source/*.csv"])];
    deliver(&world, 1, &named, &to(&world, &out)).await.unwrap();
    assert_eq!(files_in(&out), ["a=1", "earlier=0", "read_only_data_source/in.csv=rows"]);
}
