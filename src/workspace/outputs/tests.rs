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
    let (context, _events) = world.context();
    let attempt_files = AttemptFiles { is_in_workspace: true, ..AttemptFiles::default() };
    let (mut results, outputs) = (
        Results::default(),
        Outputs { attempt, groups, mode: CollectMode::Required, attempt_files },
    );
    let collected = results.collect(outputs, Some(&destination.directory), &context).await;
    let author = Author::new("run".into(), &Default::default());
    let delivered = results.deliver(destination, &context.layout, &author, None);
    collected.map_err(|fault| fault.unwrap().message)?;
    results.first_missing().map_or(Ok(()), |gap| Err(gap.message))?;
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

    let forgetful = Destination { receipts: world.outside("no receipts"), ..destination.clone() };
    let again = deliver(&world, 0, &groups, &forgetful).await.unwrap();
    assert_eq!(again, Delivered { paths: first.paths.clone(), ..Delivered::default() });

    world.write("a.tar.gz", "newer");
    world.write("b", "later");
    deliver(&world, 1, &groups, &destination).await.unwrap();
    assert_eq!(files_in(&out), ["a.tar.gz=theirs", &format!("{resolved}=newer"), "b=later"]);

    deliver(&world, 1, &groups, &Destination { overwrite: true, ..destination }).await.unwrap();
    assert_eq!(files_in(&out), ["a.tar.gz=newer", "b=later"]);
    let saved = files_in(&world.context().0.layout.replaced());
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

    let stored = world.context().0.layout.private().join("outputs").join(digest::sha256("1\n"));
    fs::write(stored, "2\n").unwrap();
    let second = world.outside("second");
    deliver(&world, 0, &groups, &to(&world, &second)).await.unwrap();
    assert_eq!(contents(&second), contents(&first));

    world.sh("rm caf*");
    let failure = deliver(&world, 0, &groups, &to(&world, &world.outside("third"))).await;
    assert!(failure.unwrap_err().contains("is damaged or gone"));
}

/// With `_<n>_<time>` as `_N`.
fn timeless(folder: &Path) -> Vec<String> {
    let time = regex::Regex::new(r"_\d+_\d{10}").unwrap();
    files_in(folder).iter().map(|file| time.replace(file, "_N").into()).collect()
}

/// Delivers all that `script` leaves in an empty workspace.
async fn remake(world: &World, attempt: usize, script: &str, destination: &Destination) {
    world.sh(&format!("rm -rf ./*; {script}"));
    deliver(world, attempt, &[group(&[], &["**"])], destination).await.unwrap();
}

#[tokio::test]
async fn a_persons_file_with_a_results_bytes_stays_theirs() {
    let world = World::new();
    let out = world.outside("out");
    let destination = to(&world, &out);
    write(&out.join("same"), "1\n");
    remake(&world, 0, "echo 1 > same", &destination).await;
    assert_eq!(timeless(&out), ["same=1"]);
    // The collection has these bytes too.
    write(&out.join("copy"), "1\n");
    remake(&world, 1, "echo 2 | tee same > copy", &destination).await;
    assert_eq!(timeless(&out), ["copy=1", "copy_N=2", "same=1", "same_N=2"]);
    remake(&world, 2, "echo 1 > same; echo 3 > copy", &destination).await;
    assert_eq!(timeless(&out), ["copy=1", "copy_N=3", "same=1"]);
}

#[tokio::test]
async fn an_output_changes_between_file_folder_and_link() {
    let world = World::new();
    let (out, other) = (world.outside("out"), world.outside("other"));
    let destination = to(&world, &out);
    remake(&world, 0, "echo 0 > x", &destination).await;
    remake(&world, 1, "mkdir -p x/d x/empty; echo 1 > x/d/a", &destination).await;
    assert_eq!(timeless(&out), ["x/d/a=1"]);
    remake(&world, 2, "ln -s ../../other x", &destination).await;
    assert!(out.join("x").is_symlink());
    remake(&world, 3, "mkdir x; echo 3 > x/a", &destination).await;
    assert_eq!((timeless(&out), files_in(&other)), (vec!["x/a=3".to_owned()], vec![]));
    write(&out.join("x/mine"), "mine");
    remake(&world, 4, "echo 4 > x", &destination).await;
    assert_eq!(timeless(&out), ["x/a=3", "x/mine=mine", "x_N=4"]);
}

#[tokio::test]
async fn a_folder_lies_beside_a_persons_file_of_its_name() {
    let world = World::new();
    let out = world.outside("out");
    let destination = to(&world, &out);
    write(&out.join("x"), "mine");
    for attempt in 0..2 {
        let script = format!("mkdir -p x/d; echo {attempt} | tee x/a > x/d/b");
        remake(&world, attempt, &script, &destination).await;
        assert_eq!(
            timeless(&out),
            ["x=mine", &format!("x_N/a={attempt}"), &format!("x_N/d/b={attempt}")]
        );
    }
    let overwriting = Destination { overwrite: true, ..destination };
    deliver(&world, 1, &[group(&[], &["**"])], &overwriting).await.unwrap();
    assert_eq!(
        (timeless(&out), out.read_dir().unwrap().count()),
        (vec!["x/a=1".to_owned(), "x/d/b=1".into()], 1)
    );
    assert_eq!(world.replaced(), ["x=mine"]);
}

#[tokio::test]
async fn a_persons_link_serves_as_a_folder_and_never_as_a_file() {
    let world = World::new();
    let (out, other) = (world.outside("out"), world.outside("other"));
    let destination = to(&world, &out);
    remake(&world, 0, "mkdir d; echo 0 > d/a", &destination).await;
    write(&other.join("b"), "theirs");
    world.sh("cd ../../out; mv d/a ../other; rmdir d; ln -s ../other d; ln -s ../other/b b");
    remake(&world, 1, "mkdir d; echo 1 | tee b d/a > d/b", &destination).await;
    assert_eq!(timeless(&out), ["b->../other/b", "b_N=1", "d->../other"]);
    assert_eq!(timeless(&other), ["a=1", "b=theirs", "b_N=1"]);

    let (context, _events) = world.context();
    let attempt_files = AttemptFiles { is_in_workspace: true, ..AttemptFiles::default() };
    let groups = [group(&["echo 2 > d/c"], &["d/c"])];
    let mut confined = Results { is_from_a_sandbox: true, ..Results::default() };
    let outputs =
        Outputs { attempt: 2, groups: &groups, mode: CollectMode::Required, attempt_files };
    confined.collect(outputs, None, &context).await.unwrap();
    let author = Author::new("run".into(), &Default::default());
    confined.deliver(&destination, &context.layout, &author, None).unwrap();
    assert_eq!(timeless(&out).last().unwrap(), "d_N/c=2");
    assert!(!other.join("c").exists());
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
