use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_managed_execution_is_private_and_resumed() {
    let mut world = World::managed();
    let name = world.open().name();
    world.heard("Created execution directory: ");
    let shape = regex::Regex::new(&format!("^\\d{{13}}-[0-9a-z]{{4}}-{:.6}$", world.signature()));
    assert!(shape.unwrap().is_match(&name), "{name}");
    let created = json_in(Layout::new(world.request.managed_root.join(&name)).meta());

    let layout = world.resumes();
    world.heard("Resuming execution in: ");
    assert_eq!(names(layout.root()), [".gitignore", ".hankweave", "agentRoot", "rigArchive"]);
    assert_eq!(json_in(layout.meta())["createdAt"], created["createdAt"]);
    assert_eq!(created["readOnlySourceDataPath"], world.at("data").to_str().unwrap());
    for folder in [&world.request.managed_root, layout.root(), &layout.private()] {
        assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
    }

    world.request.flags.start_new = true;
    std::thread::sleep(std::time::Duration::from_millis(2));
    let newer = world.creates();
    world.heard("Created new execution directory: ");
    world.request.flags.start_new = false;
    assert_eq!(world.resumes(), newer);
    let all = executions_of(&world.request.data, &world.request.managed_root);
    assert_eq!(all, [newer.root(), layout.root()]);
    assert!(executions_of(&Data::at(world.at("other")), &world.request.managed_root).is_empty());
}

#[test]
fn a_managed_resume_needs_the_same_hank_by_path_or_once_it_has_moved_by_hash() {
    let mut world = World::managed();
    let first = world.creates();
    world.request.hank_hash = "edited".into();
    assert_eq!(world.resumes(), first);
    world.heard("hank.json has changed");
    world.request.hank_path = world.at("moved.json");
    assert_eq!(world.resumes(), first);
    write(world.at("moved.json"), "{}");
    world.request.hank_path = world.at("copy.json");
    world.creates();
    (world.request.hank_path, world.request.hank_hash) = (world.at("other.json"), "other".into());
    world.creates();
}

#[test]
fn changed_data_starts_anew_and_points_to_unfinished_work() {
    for (status, is_mentioned) in [("failed", true), ("running", true), ("completed", false)] {
        let mut world = World::managed();
        let old = world.creates();
        write(
            old.state(),
            format!(r#"{{"runs":[{{"status":"{status}"}},{{"status":"failed"}}]}}"#),
        );
        write(world.at("data/notes.txt"), "NOTES");
        world.creates();
        let command =
            format!("-e '{}' -f", old.root().display().to_string().replace('\'', r"'\''"));
        assert_eq!(world.user.heard.contains(&command), is_mentioned, "{}", world.user.heard);
    }
}

#[test]
fn scripted_and_live_runs_never_share_an_execution() {
    let mut world = World::managed();
    let live = world.creates();
    world.request.scripted = true;
    let scripted = world.creates();
    assert_eq!(world.resumes(), scripted);
    world.request.scripted = false;
    assert_eq!(world.resumes(), live);

    world.request.flags.force = true;
    for (layout, scripted) in [(scripted, false), (live, true)] {
        (world.request.directory, world.request.scripted) = (Some(layout.root().into()), scripted);
        world.refuses("add -n -f");
    }
    world.request.flags.start_new = true;
    world.creates();
}

#[test]
fn some_places_cannot_hold_an_execution() {
    for (place, error) in [
        (".hankweave-executions/mine", "Cannot create new execution in ~/.hankweave-executions/."),
        ("data/notes.txt", "Execution path is not a directory: "),
        ("data/notes.txt/below", "Cannot create the execution directory "),
        ("missing/../data", "Execution directory cannot be the same as data source"),
    ] {
        let mut world = World::named(place);
        world.refuses(error);
        assert_eq!(names(&world.root), ["data"]);
        assert_eq!(names(world.at("data")), ["notes.txt"]);
    }

    let mut world = World::managed();
    world.request.directory = Some(world.creates().root().join("data"));
    world.request.managed_root = world.at("elsewhere");
    world.refuses("Cannot create execution inside another execution directory");
}

#[test]
fn an_error_leaves_no_new_execution() {
    let mut world = World::named("runs/one");
    world.request.data = Data::at(world.at("absent"));
    world.refuses("Data source not found: ");

    // Saving this text fails half way through the setup, since its home is a file.
    let home = world.at("data/notes.txt");
    world.request.data = Data::from_text(TextOrigin::Input, &b"text"[..], &home).unwrap();
    world.refuses("into the workspace");
    assert_eq!(names(&world.root), ["data"]);

    world.request.directory = None;
    world.refuses("into the workspace");
    assert!(names(&world.request.managed_root).is_empty());
}

#[test]
fn start_new_asks_before_using_a_folder_with_other_content() {
    let mut world = World::named("exec");
    write(world.at("exec/mine.txt"), "mine");
    world.request.flags.start_new = true;
    world.refuses("Operation cancelled by user.");
    world.heard("Running in existing non-empty directory: ");
    assert_eq!(names(world.at("exec")), ["mine.txt"]);
    world.user.answer = Answer::Yes;
    world.creates();
    world.heard("Continue?\nUsing directory for new execution: ");

    let start_new = Flags { start_new: true, ..Flags::default() };
    for flags in
        [Flags::default(), Flags { yes: true, ..start_new }, Flags { force: true, ..start_new }]
    {
        let mut world = World::named("exec");
        write(world.at("exec/mine.txt"), "mine");
        world.request.flags = flags;
        world.creates();
        assert!(!world.user.heard.contains("Continue?"));
    }
}

#[test]
fn starting_over_needs_force_and_loses_nothing() {
    let mut world = World::named("exec");
    world.request.flags.start_new = true;
    let layout = world.creates();
    world.heard("Created directory for new execution: ");
    write(layout.state(), "old state");
    write(layout.workspace().join("work.md"), "work");
    world.refuses("Directory already contains execution state: ");

    world.request.flags.force = true;
    world.request.flags.no_wipe = true;
    world.creates();
    assert!(!layout.state().exists());
    assert_eq!(read(layout.workspace().join("work.md")), "work");

    world.request.flags.no_wipe = false;
    let data =
        std::mem::replace(&mut world.request.data, Data::at(layout.workspace().join("work.md")));
    world.refuses("is inside the workspace");
    world.request.data = data;
    world.creates();
    assert_eq!(names(layout.workspace()), [Layout::DATA_LINK]);
    let backups = &names(layout.root())[1..];
    assert_eq!(read(layout.root().join(&backups[1]).join("state.json")), "old state");
    assert_eq!(read(layout.root().join(&backups[2]).join("agentRoot/work.md")), "work");
}

#[test]
fn changed_data_is_refused_unless_forced() {
    let mut world = World::named("exec");
    let layout = world.creates();
    for (text, flags) in [
        ("one", Flags { force: true, ..Flags::default() }),
        ("two", Flags { ignore_data_mismatch: true, ..Flags::default() }),
    ] {
        write(world.at(text).join("notes.txt"), text);
        world.request.data = Data::at(world.at(text));
        world.request.flags = Flags { yes: true, ..Flags::default() };
        world.refuses("Data source has changed since this execution was created");
        world.request.flags = flags;
        world.resumes();
        world.heard("Data source mismatch (ignored via --");
        assert_eq!(read(layout.data_link().join("notes.txt")), text);
    }
}

#[test]
fn a_changed_hank_needs_consent() {
    let mut world = World::named("exec");
    world.creates();
    world.request.hank_hash = "b".repeat(64);
    world.request.flags.ignore_data_mismatch = true;
    world.refuses("(recorded aaaaaaaaaaaa..., current bbbbbbbbbbbb...); refusing to resume");
    world.user.answer = Answer::No;
    world.refuses("Operation cancelled by user.");
    world.user.answer = Answer::Yes;
    world.resumes();
    world.heard("Continue with modified config?");

    world.user.answer = Answer::No;
    world.resumes();
    (world.request.hank_hash, world.request.flags.yes) = ("c".repeat(64), true);
    world.resumes();
}

#[test]
fn an_execution_of_the_reference_resumes_by_name_with_a_notice() {
    let mut world = World::managed();
    let layout = Layout::new(world.request.managed_root.join("1-abcd-e30411"));
    let meta = serde_json::json!({
        "version": "1.1.0", "dataHash": "e304118c63ee", "linkType": "symlink",
        "readOnlySourceDataPath": world.at("data"), "hankPath": world.request.hank_path,
        "createdAt": "2026-03-05T18:47:12.395Z",
    });
    write(layout.meta(), meta.to_string());
    write(layout.state(), r#"{"runs":[{"status":"crashed"}]}"#);
    world.creates();
    world.heard("1-abcd-e30411'\n");

    world.request.directory = Some(layout.root().into());
    world.resumes();
    world.heard("cannot be checked for changes");
    assert_eq!(json_in(layout.meta())["createdAt"], meta["createdAt"]);
    assert_eq!(json_in(layout.meta())["dataHash"], world.signature());
}

#[test]
fn damaged_metadata_is_named_and_force_gets_past_it() {
    let mut world = World::named("exec");
    let meta = world.creates().meta();
    crate::store::mirror::discard(&meta).unwrap();
    write(meta, "{");
    world.refuses("execution-meta.json");
    world.request.flags.force = true;
    world.resumes();
}

#[test]
fn half_a_copy_that_a_killed_start_left_goes_at_the_next() {
    let mut world = World::managed();
    let [abandoned, users] =
        ["1-abcd-e30411", "mine"].map(|name| Layout::new(world.request.managed_root.join(name)));
    [&abandoned, &users].iter().for_each(|layout| write(layout.data_unfinished(), ""));
    world.creates();
    assert!(!abandoned.root().exists() && users.root().exists());
}

#[test]
fn a_repository_that_git_cannot_be_kept_out_of_holds_no_execution() {
    let mut world = World::named("10:30/exec");
    write(world.at(".git/HEAD"), "");
    world.creates();
    write(world.at("10:30/.git/HEAD"), "");
    world.request.directory = Some(world.at("10:30/other"));
    world.refuses("its path holds a colon");
    assert!(!world.at("10:30/other").exists());
}
