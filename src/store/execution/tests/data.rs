use std::fs::File;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::time::SystemTime;

use super::*;
use crate::store::execution::data::Contents;
use crate::store::execution::data::TEXT_LIMIT;

fn backdate(path: PathBuf) {
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

#[test]
fn the_signature_follows_content_at_any_depth() {
    let world = World::managed();
    let deep = world.at("data/a/b/c/d/e/f.txt");
    let mut seen = vec![world.signature()];
    let mut changes = |change: &dyn Fn()| {
        change();
        assert!(!seen.contains(&world.signature()), "change {}", seen.len());
        seen.push(world.signature());
    };
    changes(&|| write(&deep, "one"));
    changes(&|| write(&deep, "two"));
    changes(&|| fs::rename(&deep, deep.with_extension("md")).unwrap());
    changes(&|| fs::create_dir(world.at("data/empty")).unwrap());
    changes(&|| symlink(".", world.at("data/cycle")).unwrap());
    changes(&|| symlink("../outside", world.at("data/link")).unwrap());
    changes(&|| write(world.at("outside"), "now the link has a target"));

    changes(&|| symlink(world.at("elsewhere"), world.at("data/linked")).unwrap());
    changes(&|| write(world.at("elsewhere/a"), "one"));
    changes(&|| write(world.at("elsewhere/a"), "two"));
    for name in [".env", "a/node_modules/x", "dist/x", "build", "__pycache__/x", "a/nohup.out"] {
        changes(&|| write(world.at("data").join(name), "counted"));
    }
    changes(&|| symlink("..", world.at("data/around")).unwrap());

    let before = world.signature();
    backdate(world.at("data/notes.txt"));
    for skipped in ["../beside", ".DS_Store", ".hankweave-cache/x"] {
        write(world.at("data").join(skipped), "skipped");
    }
    assert_eq!(world.signature(), before);
}

#[test]
fn a_remembered_hash_never_hides_a_write_that_keeps_the_size_and_the_time() {
    let mut world = World::named("exec");
    backdate(world.at("data/notes.txt"));
    // A hash is remembered only for a file that has been quiet for a moment.
    std::thread::sleep(std::time::Duration::from_millis(50));
    world.creates();
    write(world.at("data/notes.txt"), "NOTES");
    backdate(world.at("data/notes.txt"));
    world.refuses("Data source has changed since this execution was created (see \"notes.txt\")");
}

#[test]
fn a_damaged_manifest_leaves_the_signature_to_decide() {
    let mut world = World::named("exec");
    let layout = world.creates();
    let whole = fs::read(layout.data_manifest()).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        write(layout.data_manifest(), damaged);
        world.resumes();
    }
    write(layout.data_manifest(), "");
    write(world.at("data/notes.txt"), "other");
    world.refuses("Data source has changed");
}

#[test]
fn the_signature_in_use_changes_only_when_changed_data_is_accepted() {
    let mut world = World::named("exec");
    world.request.flags.writable_data = true;
    let mut start = |force, edit: Option<&str>| {
        world.request.flags.force = force;
        let execution = world.open();
        edit.inspect(|text| write(execution.layout().data_link().join("notes.txt"), text));
        (execution.data_signature().unwrap().to_owned(), execution.accepted_changed_data())
    };
    let first = start(false, Some("the hank's edit"));
    assert!(!first.1);
    assert_eq!(start(true, None), first);

    write(world.at("data/notes.txt"), "notes");
    world.request.flags.force = true;
    let execution = world.open();
    assert!(execution.accepted_changed_data());
    assert_ne!(execution.data_signature().unwrap(), first.0, "the hank's work is gone");
}

#[test]
fn a_signature_by_the_first_rules_is_kept_and_the_new_rules_hold_from_then_on() {
    for mut world in [World::managed(), World::named("exec")] {
        fs::remove_dir_all(world.at("data")).unwrap();
        write(world.at("data/notes.txt"), "alpha\nbeta\n");
        write(world.at("data/sub/deep.txt"), "deep\n");
        write(world.at("data/build/plan.txt"), "plan\n");
        let layout = world.creates();
        let mut meta = json_in(layout.meta());
        // What the first version calls this data.
        (meta["dataHash"], meta["dataHashVersion"]) = ("a42e6962ce99".into(), 1.into());
        write(layout.meta(), meta.to_string());
        crate::store::mirror::discard(&layout.meta()).unwrap();
        fs::remove_file(layout.data_manifest()).unwrap();
        for _ in 0..2 {
            let execution = world.open();
            assert_eq!(execution.layout(), &layout);
            assert_eq!(execution.data_signature(), Some("a42e6962ce99"));
            assert!(!execution.accepted_changed_data());
        }
        write(world.at("data/build/plan.txt"), "another plan");
        assert!(world.try_open().map_or(true, |execution| execution.is_new()));
    }
}

#[test]
fn a_pipe_is_never_opened() {
    let mut world = World::named("exec");
    let pipe = world.at("data/pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    world.request.flags.copy = true;
    assert_eq!(names(world.creates().data_link()), ["notes.txt"]);
    world.request.data = Data::at(pipe);
    world.refuses("neither a file nor a directory");
}

#[test]
fn the_hank_outputs_and_executions_may_lie_among_the_data() {
    for (copy, place) in [(false, "data/runs/one"), (true, "data/runs/one"), (true, "data")] {
        let mut world = World::named(place);
        symlink(world.at("data"), world.at("alias")).unwrap();
        world.request.flags = Flags { copy, start_new: true, yes: true, ..Flags::default() };
        world.request.hank_path = world.at("alias/hank.json");
        world.request.hank_files = vec![world.at("data/prompts/a.md")];
        world.request.output_directory = Some(world.at("data/results/today"));
        write(world.at("data/prompts/a.md"), "prompt");
        let layout = world.creates();
        assert_eq!(read(layout.data_link().join("notes.txt")), "notes");
        if copy {
            assert_eq!(tree::size(&layout.data_link()), "notesprompt".len() as u64);
        }

        write(layout.workspace().join("work.md"), "work");
        for ours in ["hank.json", "prompts/a.md", "results/today/x.md", "old/run/agentRoot/x"] {
            write(world.at("data").join(ours), "changed");
        }
        let outputs = world.at("data/results/today");
        symlink("x.md", outputs.join("link")).unwrap();
        for name in ["x.md", "link"] {
            note_delivery(&layout, &outputs.join(name), &outputs).unwrap();
        }
        write(Layout::new(world.at("data/old/run")).meta(), "{}");
        world.request.flags = Flags::default();
        world.resumes();
        write(world.at("data/results/today/mine"), "this is data");
        world.refuses("Data source has changed");
    }
}

#[test]
fn a_file_appears_under_its_name_and_follows_a_move() {
    let mut world = World::managed();
    world.request.data = Data::at(world.at("data/notes.txt"));
    let layout = world.creates();
    assert!(!layout.data_link().is_symlink() && layout.data_link().join("notes.txt").is_symlink());

    fs::rename(world.at("data"), world.at("moved")).unwrap();
    world.request.data = Data::at(world.at("moved/notes.txt"));
    assert_eq!(world.resumes(), layout);
    assert_eq!(read(layout.data_link().join("notes.txt")), "notes");
}

#[test]
fn a_writable_copy_stays_as_it_was_left_and_is_saved_before_it_is_replaced() {
    let mut world = World::named("exec");
    (world.request.flags.copy, world.request.flags.writable_data) = (true, true);
    let layout = world.creates();
    let copied = layout.data_link().join("notes.txt");
    write(&copied, "the agent's edit");
    assert_eq!(read(world.at("data/notes.txt")), "notes");

    world.request.flags.copy = false;
    world.resumes();
    assert_eq!(read(&copied), "the agent's edit");
    assert_eq!(json_in(layout.meta())["linkType"], "copy");

    write(world.at("data/notes.txt"), "new notes");
    world.request.flags.force = true;
    world.resumes();
    assert_eq!(read(&copied), "new notes");
    assert!(!layout.data_link().is_symlink());
    let backup = names(layout.private()).into_iter().find(|it| it.starts_with("data.backup-"));
    let backup = layout.private().join(backup.unwrap());
    assert_eq!(read(backup.join("notes.txt")), "the agent's edit");
}

#[test]
fn equal_text_resumes_the_same_execution() {
    let mut world = World::managed();
    let home = world.root.clone();
    let text = |text: &str| Data::from_text(TextOrigin::Stdin, text.as_bytes(), &home).unwrap();
    world.request.data = text("héllo");
    world.signature();
    assert_eq!(names(&home), ["data"]);

    let layout = world.creates();
    let name = format!("stdin-{:.16}.txt", crate::support::digest::sha256("héllo"));
    assert_eq!(read(layout.data_link().join(&name)), "héllo");
    assert_eq!(world.resumes(), layout);
    world.request.data = Data::at(Meta::read(layout.root()).unwrap().unwrap().data_path.unwrap());
    assert_eq!(world.request.data.path(), home.join(".hankweave-cache/inputs").join(name));
    assert_eq!(world.resumes(), layout);
    world.request.data = text("other");
    world.creates();

    let too_much = std::io::repeat(b'y').take(TEXT_LIMIT * 2);
    let error = Data::from_text(TextOrigin::Stdin, too_much, &home).unwrap_err();
    assert!(error.to_string().contains("larger than 64 MiB"));
}

#[test]
fn a_write_during_a_run_counts_for_good_only_where_commands_could_see_it() {
    for is_live in [true, false] {
        let mut world = World::named("exec");
        let (layout, notes) = (world.creates(), world.at("data/notes.txt"));
        let contents = Contents::read(&world.request, Some(&layout), |_| {}).unwrap();
        let signature = contents.signature().to_owned();
        let at_start = contents.record(&layout, &signature, false).unwrap();
        let watch = DataWatch::new(&layout, &world.request, at_start, is_live);
        fs::hard_link(&notes, world.at("backup")).unwrap();
        assert_eq!(watch.change(), None);

        // As a change that was taken back leaves it.
        backdate(notes.clone());
        assert_eq!(watch.change().is_some(), is_live);
        write(&notes, "other");
        assert_eq!(watch.change(), Some("notes.txt".into()));
        write(&notes, "notes");
        assert_eq!(watch.change().is_some(), is_live);
        assert_eq!(world.try_open().is_err(), is_live);
    }
}

#[test]
fn a_file_that_replaced_the_link_never_overwrites_a_later_edit_of_the_original() {
    let mut world = World::named("exec");
    let original = world.at("data/notes.txt");
    (world.request.data, world.request.flags.writable_data) = (Data::at(&original), true);
    let execution = world.open();
    let link = execution.layout().data_link().join("notes.txt");
    fs::remove_file(&link).unwrap();
    write(&link, "the agent's");
    let later = SystemTime::now() + std::time::Duration::from_secs(60);
    File::open(&original).unwrap().set_modified(later).unwrap();
    assert_eq!(
        execution.data_link().restore().unwrap(),
        Some(DataDamage::Superseded("notes.txt".into()))
    );
    assert_eq!([read(original), read(link)], ["notes", "notes"]);
    assert_eq!(read(execution.layout().replaced().join("data/notes.txt")), "the agent's");
}
