//! A codon that starts again begins on the files as they were, and damage is not taken for truth.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::damage::leave_as_the_reference_would;
use crate::provider::{Server, error};
use crate::world::{World, codon, done, shell, step, wait_until};

const ROWS: &str = "for row in 1 2 3; do echo $row >> rows; done";
/// Hangs until `mend` is called, and says when it has begun to.
pub const HANG: &str = "test -f $HOME/mended || { touch $HOME/hung; sleep 600; }";
const STORE: &str = "exec/.hankweave/checkpoints/.hankweavecheckpoints";

/// Runs each line of a codon's prompt as a command, one a reply.
pub fn obedient() -> Server {
    Server::answering(|seen| {
        seen.last_user_text().lines().nth(seen.results().len()).map_or_else(done, shell)
    })
}

pub fn doing(id: &str, commands: &str, mut extra: Value) -> Value {
    extra["promptText"] = commands.into();
    codon(id, extra)
}

/// Its check fails until `mend` is called.
pub fn failing(id: &str, commands: &str, mut extra: Value) -> Value {
    extra["verify"] = json!([{"run": "test -f $HOME/mended"}]);
    extra["maxRepairs"] = 0.into();
    doing(id, commands, extra)
}

pub fn mend(world: &World) {
    world.write("../home/mended", "");
}

pub fn interrupt_when_hung(world: &World, signal: Signal) {
    let running = world.start(&[]);
    wait_until("the step to hang", || world.exists("../home/hung").then_some(()));
    running.signal(signal);
    running.wait().exits(128 + signal.as_raw());
}

/// Runs a script in the workspace, as a person would.
pub fn by_hand(world: &World, script: &str) {
    let mut shell = world.command("sh");
    let status = shell.args(["-ec", script]).current_dir(world.path("exec/agentRoot")).status();
    assert!(status.unwrap().success(), "{script}");
}

pub fn file(world: &World, path: &str) -> String {
    world.read(&format!("exec/agentRoot/{path}"))
}

fn has(world: &World, path: &str) -> bool {
    world.exists(&format!("exec/agentRoot/{path}"))
}

fn roll_back(world: &World, target: &str) -> crate::world::Output {
    world.run(&["--rollback", target, "-e", "exec"])
}

/// Every file, link and folder of the workspace but the data, with its mode and content.
fn tree(world: &World) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let walk = walkdir::WalkDir::new(world.path("exec/agentRoot")).min_depth(1).into_iter();
    let describe = |entry: walkdir::DirEntry| {
        let link = fs::read_link(entry.path()).map(|it| it.into_os_string().into_encoded_bytes());
        let content = link.or_else(|_| fs::read(entry.path())).unwrap_or_default();
        (entry.path().to_owned(), (entry.metadata().unwrap().mode(), content))
    };
    let entries = walk.filter_entry(|entry| entry.file_name() != "read_only_data_source");
    entries.map(Result::unwrap).map(describe).collect()
}

#[test]
fn rows_do_not_double_however_the_codon_comes_to_start_again() {
    let hank = |last: &str| {
        let b = failing("b", &format!("{ROWS}\n{last}"), json!({}));
        [doing("a", "echo head > rows", json!({})), b]
    };
    for cause in ["failure", "kill", "signal", "edit", "--from", "--rollback"] {
        let server = obedient();
        let is_cut = matches!(cause, "kill" | "signal" | "edit");
        let world = World::serving(&server, hank(if is_cut { HANG } else { "true" }));
        match cause {
            "failure" => drop(world.execute(&[]).exits(1)),
            "signal" => interrupt_when_hung(&world, Signal::TERM),
            "kill" | "edit" => interrupt_when_hung(&world, Signal::KILL),
            _ => {
                mend(&world);
                world.execute(&[]).exits(0);
            }
        }
        mend(&world);
        let flags: &[&str] = match cause {
            "kill" | "signal" => &["--restart-codon"],
            "--from" => &["--from", "b"],
            _ => &["-y"],
        };
        match cause {
            "edit" => world.write_json("hank.json", &json!({"hank": hank("true")})),
            "--rollback" => drop(roll_back(&world, "a").exits(0)),
            _ => {}
        }
        world.execute(flags).exits(0);
        assert_eq!(file(&world, "rows"), "head\n1\n2\n3\n", "{cause}");
        assert_eq!(world.attempts().len(), 3, "{cause}");
    }
}

#[test]
fn modes_folders_links_ignored_files_and_repositories_come_back_and_an_undo_reverses_it() {
    let make = "mkdir -p empty locked swap .git/refs; echo '*.db' > .gitignore; \
        echo 1 | tee a.db key tool locked/f swap/f .git/HEAD 'é x'; ln -s key link; ln key twin; \
        chmod 600 key; chmod 750 tool; chmod 500 locked; chmod 1777 empty";
    let spoil = "echo 2 | tee -a a.db new.db .git/HEAD .git/refs/new; chmod 644 key tool; \
        rmdir empty; mkdir -p new/empty; chmod 700 locked; rm locked/f twin; chmod 555 locked; \
        rm -r swap 'é x'; echo 2 > swap; ln -sf tool link";
    let server = obedient();
    let world = World::serving(&server, [doing("a", make, json!({}))]);
    world.execute(&[]).exits(0);
    let before = tree(&world);
    let hank = [doing("a", make, json!({})), doing("b", spoil, json!({}))];
    world.write_json("hank.json", &json!({ "hank": hank }));
    world.execute(&["-y"]).exits(0);
    let after = tree(&world);
    assert_eq!(file(&world, "swap"), "2\n");

    roll_back(&world, "a").exits(0);
    assert_eq!(tree(&world), before);
    roll_back(&world, "undo").exits(0);
    assert_eq!(tree(&world), after);
    assert!(!world.exists("exec/.hankweave/replaced"));
    by_hand(&world, "chmod 700 locked");
}

#[test]
fn a_finished_rig_runs_again_only_if_it_was_edited_or_is_asked_for() {
    let hank = |seed: &str, last: &str| {
        let rig = format!("echo ran >> $HOME/rigs; mkdir once && echo {seed} >> rows");
        let b = failing("b", &format!("{ROWS}; {last}"), json!({"rigSetup": [step(&rig)]}));
        json!({"hank": [codon("a", json!({"promptText": "true"})), b]})
    };
    let server = obedient();
    let world = World::serving(&server, []);
    for (seed, last, flags, rigs) in [
        ("old", "true", &["-y"][..], 1),
        ("old", "true", &["-y"], 1),
        ("old", ":", &["-y"], 1),
        ("new", ":", &["-y"], 2),
        ("new", ":", &["--from", "b"], 3),
    ] {
        world.write_json("hank.json", &hank(seed, last));
        world.execute(flags).exits(1).reports("Verification failed");
        assert_eq!(file(&world, "rows"), format!("{seed}\n1\n2\n3\n"));
        assert_eq!(world.read("../home/rigs").lines().count(), rigs, "{seed} {last} {flags:?}");
    }
}

#[test]
fn an_interrupted_rig_runs_again_on_the_files_that_it_first_found() {
    for signal in [Signal::KILL, Signal::TERM] {
        let server = obedient();
        let rig = json!({"rigSetup": [step("mkdir once"), step(ROWS), step(HANG)]});
        let world = World::serving(&server, [doing("a", "true", rig)]);
        interrupt_when_hung(&world, signal);
        mend(&world);
        world.execute(&[]).exits(0);
        assert_eq!(file(&world, "rows"), "1\n2\n3\n");
    }
}

#[test]
fn what_a_person_changed_between_runs_stays_unless_the_undone_work_changed_it_too() {
    let server = obedient();
    let tracked = json!({"checkpointedFiles": ["config", "stale", "rows"]});
    let a = doing("a", "echo old | tee config stale rows", tracked);
    let world =
        World::serving(&server, [a, failing("b", &format!("{ROWS}; mkdir made"), json!({}))]);
    world.execute(&[]).exits(1);
    by_hand(&world, "echo fixed > config; echo mine | tee mine made/mine >> rows; rm stale");
    world.execute(&[]).exits(1).reports("is now at");
    mend(&world);
    for flags in [&[][..], &["--from", "b"]] {
        world.execute(flags).exits(0);
        let files = ["config", "mine", "made/mine", "rows"].map(|path| file(&world, path));
        assert_eq!(files, ["fixed\n", "mine\n", "mine\n", "old\n1\n2\n3\n"]);
        assert!(!has(&world, "stale"));
    }
    let mut lots = fs::read_dir(world.path("exec/.hankweave/replaced")).unwrap();
    let kept = fs::read_to_string(lots.next().unwrap().unwrap().path().join("rows")).unwrap();
    assert_eq!(kept, "old\n1\n2\n3\nmine\n");

    // A checkpoint that is asked for by name comes back as it was saved.
    roll_back(&world, "a").exits(0);
    assert_eq!([file(&world, "config"), file(&world, "made/mine")], ["old\n", "mine\n"]);
}

#[test]
fn a_retry_after_the_codons_own_failure_begins_on_its_rigs_files_with_no_writer_left() {
    let server = obedient();
    let second_try = "test -f $HOME/tried || { touch $HOME/tried; false; }";
    let extra = json!({
        "rigSetup": [step("echo rig >> rows; test -f $HOME/rigged || { touch $HOME/rigged; false; }")],
        "verify": [{"run": second_try}], "maxRepairs": 0,
        "onFailure": "retry", "retryConfig": {"delayMs": 0},
    });
    let writer =
        "test -f $HOME/tried || while :; do touch junk; sleep 0.01; done >/dev/null 2>&1 &";
    let world =
        World::serving(&server, [doing("a", &format!("{ROWS}\n{writer}\nsleep 0.1"), extra)]);
    world.execute(&[]).exits(0);
    assert_eq!(world.attempts(), ["a failed", "a failed", "a completed"]);
    assert_eq!(file(&world, "rows"), "rig\n1\n2\n3\n");
    assert!(!has(&world, "junk"));
}

#[test]
fn a_retry_after_the_providers_failure_keeps_the_conversation_with_its_files() {
    let busy = error(429, "slow down").header("retry-after", "3600");
    let server = Server::start([shell(ROWS), busy, done()]);
    let extra = json!({
        "onFailure": "retry", "retryConfig": {"maxDelayMs": 0}, "verify": [{"files": ["rows"]}],
    });
    let mut world = World::serving(&server, [codon("a", extra)]);
    world.execute(&[]).exits(0).reports("Retrying codon a");
    let requests = server.requests();
    assert_eq!((requests.len(), &requests[2].items), (3, &requests[1].items));
    assert_eq!(file(&world, "rows"), "1\n2\n3\n");
    world.set("HANKWEAVE_REPLAY_MAX_DELAY_MS", "0");
    world.run(&["--replay", "exec", "--headless"]).exits(0);
}

#[test]
fn a_redo_begins_anew_and_keeps_what_a_person_put_there_meanwhile() {
    let server = obedient();
    let rigged = json!({"rigSetup": [step("echo rig >> rows")]});
    let world = World::serving(&server, [doing("a", ROWS, rigged)]);
    let mut running = world.start(&["--no-autostart"]);
    let mut client = running.client();
    client.until("server.idle");
    let without_rig = json!({"codonId": "a", "skipPreCommands": true});
    for (command, data) in
        [("codon.next", json!({})), ("codon.redo", json!({})), ("codon.start", without_rig)]
    {
        client.send(command, data);
        client.until("server.idle");
        assert_eq!(file(&world, "rows"), "rig\n1\n2\n3\n", "{command}");
        by_hand(&world, "echo mine >> mine");
    }
    assert_eq!(file(&world, "mine").lines().count(), 3);
}

#[test]
fn what_an_undone_codon_archived_is_not_there_when_it_runs_again() {
    let server = obedient();
    let b = doing("b", &format!("{ROWS}; echo b >> brief"), json!({"archiveOnSuccess": ["*"]}));
    let world = World::serving(&server, [doing("a", "echo a > brief", json!({})), b]);
    world.execute(&[]).exits(0);
    world.execute(&[]).exits(0).prints("nothing to do");
    assert!(!has(&world, "brief"));
    world.execute(&["--from", "b"]).exits(0);
    let archived = ["rows", "brief"].map(|name| world.read(&format!("exec/rigArchive/b/{name}")));
    assert_eq!(archived, ["1\n2\n3\n", "a\nb\n"]);
}

#[test]
fn a_cache_is_left_as_it_is_unless_it_is_checkpointed_or_its_folder_goes() {
    let server = obedient();
    let install = "mkdir -p node_modules; echo 1 | tee node_modules/free > node_modules/patched";
    let a = doing("a", install, json!({"checkpointedFiles": ["node_modules/patched"]}));
    let work = "echo 2 | tee -a node_modules/free >> node_modules/patched; \
        mkdir app && mkdir app/target && touch app/target/CACHEDIR.TAG";
    let world = World::serving(&server, [a, doing("b", work, json!({}))]);
    world.execute(&[]).exits(0);
    world.execute(&["--from", "b"]).exits(0).reports("app/target");
    assert_eq!(file(&world, "node_modules/patched"), "1\n2\n");
    assert_eq!(file(&world, "node_modules/free"), "1\n2\n2\n");
    roll_back(&world, "a").exits(0);
    assert!(!has(&world, "app"));
    roll_back(&world, "undo").exits(0);
    assert!(has(&world, "app/target/CACHEDIR.TAG"));
}

const WIPES: [&str; 3] = [
    "rm -rf ../agentRoot",
    "rm -f rows first",
    "find . -path './read_only*' -prune -o -type f -exec rm {} +",
];

#[test]
fn an_emptied_workspace_is_restored_after_an_orderly_end() {
    for (wipe, end) in WIPES.into_iter().zip(["finished", "between", "inside"]) {
        let server = obedient();
        let a = doing("a", "echo a | tee first .hidden", json!({}));
        let last = if end == "inside" { HANG } else { "true" };
        let extra = json!({"requireApproval": end == "between"});
        let world = World::serving(&server, [a, doing("b", &format!("{ROWS}\n{last}"), extra)]);
        match end {
            "inside" => interrupt_when_hung(&world, Signal::TERM),
            _ => drop(world.execute(&[]).exits(if end == "between" { 75 } else { 0 })),
        }
        by_hand(&world, wipe);
        let flags: &[&str] = if end == "between" { &["--approve", "b"] } else { &[] };
        world.execute(flags).exits(0).reports("had been emptied");
        let files = ["first", ".hidden", "rows"].map(|path| file(&world, path));
        assert_eq!(files, ["a\n", "a\n", "1\n2\n3\n"], "{end}");
        assert_eq!(server.requests().len(), 5, "{end}");
    }
}

#[test]
fn a_workspace_that_is_emptied_after_a_kill_makes_the_codon_start_again() {
    for (wipe, has_first) in WIPES.into_iter().zip([false, true, true]) {
        let server = obedient();
        let a = has_first.then(|| doing("a", "echo a > first", json!({})));
        let b = doing("b", &format!("{ROWS}\n{HANG}"), json!({}));
        let world = World::serving(&server, a.into_iter().chain([b]));
        interrupt_when_hung(&world, Signal::KILL);
        by_hand(&world, wipe);
        mend(&world);
        world.execute(&[]).exits(0).reports("has been emptied");
        assert_eq!((&*file(&world, "rows"), has(&world, "first")), ("1\n2\n3\n", has_first));
    }
}

#[test]
fn an_agent_may_empty_the_workspace_itself() {
    let server = obedient();
    let world =
        World::serving(&server, [doing("a", &format!("{ROWS}\nrm rows\n{HANG}"), json!({}))]);
    interrupt_when_hung(&world, Signal::KILL);
    world.execute(&[]).exits(0).reports("Resuming inside codon a");
    assert!(!has(&world, "rows"));
}

#[test]
fn an_emptied_workspace_that_cannot_be_restored_is_refused_every_time() {
    let server = obedient();
    let world = World::serving(&server, [doing("a", ROWS, json!({}))]);
    world.execute(&[]).exits(0);
    by_hand(&world, "rm rows");
    fs::remove_file(loose_object(&world, "1\n2\n3\n")).unwrap();
    for _ in 0..2 {
        world.execute(&[]).exits(1).reports("the saved copy of rows is damaged");
    }
}

#[test]
fn with_no_image_an_emptied_workspace_is_refused_until_a_checkpoint_is_restored() {
    let server = obedient();
    let world = World::serving(&server, [doing("a", ROWS, json!({"checkpointedFiles": ["rows"]}))]);
    world.execute(&[]).exits(0);
    leave_as_the_reference_would(&world.path("exec"));
    by_hand(&world, WIPES[0]);
    world.execute(&[]).exits(1).reports("has been emptied");
    roll_back(&world, "nowhere").exits(1);
    world.execute(&[]).exits(1).reports("--rollback last-success");
    roll_back(&world, "last-success").exits(0);
    world.execute(&[]).exits(0).prints("nothing to do");
    assert_eq!(file(&world, "rows"), "1\n2\n3\n");
}

fn loose_object(world: &World, content: &str) -> PathBuf {
    let id =
        git2::Oid::hash_object(git2::ObjectType::Blob, content.as_bytes()).unwrap().to_string();
    world.path(&format!("{STORE}/objects/{}/{}", &id[..2], &id[2..]))
}

fn two_versions(server: &Server, second: &str) -> World {
    let tracked = || json!({"checkpointedFiles": ["**"]});
    let world = World::serving(
        server,
        [doing("a", "echo one > f", tracked()), doing("b", second, tracked())],
    );
    world.execute(&[]).exits(0);
    world
}

#[test]
fn a_damaged_object_is_written_anew_before_its_file_is_removed() {
    for (damage, has_images) in [(&b""[..], true), (b"", false), (b"x\x01junk", true)] {
        let server = obedient();
        let world = two_versions(&server, "echo only > g");
        if !has_images {
            leave_as_the_reference_would(&world.path("exec"));
        }
        fs::write(loose_object(&world, "only\n"), damage).unwrap();
        roll_back(&world, "a").exits(0);
        assert!(!has(&world, "g"));
        roll_back(&world, "undo").exits(0);
        assert_eq!(file(&world, "g"), "only\n");
        let mut kept = fs::read_dir(world.path(&format!("{STORE}/damaged"))).unwrap();
        assert_eq!(fs::read(kept.next().unwrap().unwrap().path()).unwrap(), damage);
    }
}

#[test]
fn damage_during_a_run_is_found_before_its_file_is_removed() {
    let server = obedient();
    let world = two_versions(&server, "echo only > g; sleep 0.1");
    let mut running = world.start(&["--no-autostart"]);
    let mut client = running.client();
    client.until("server.idle");
    for (command, is_damaged) in [("b", false), ("a", true)] {
        if is_damaged {
            fs::write(loose_object(&world, "only\n"), "").unwrap();
        }
        client.send("rollback.toCodon", json!({"codonId": command, "checkpointType": "end"}));
        client.until("server.idle");
    }
    client.send("server.shutdown", json!({}));
    running.wait();
    assert!(!has(&world, "g"));
    roll_back(&world, "undo").exits(0);
    assert_eq!(file(&world, "g"), "only\n");
}

#[test]
fn the_files_of_a_damaged_pack_are_written_anew_too() {
    let empty: fn(&mut Vec<u8>) = Vec::clear;
    let garble: fn(&mut Vec<u8>) = |bytes| bytes[20..600].fill(0x55);
    for (extension, damage) in [("pack", empty), ("pack", garble), ("idx", empty)] {
        let server = obedient();
        let world = two_versions(&server, "for n in $(seq 40); do echo $n > many-$n; done");
        let before = tree(&world);
        let packs = fs::read_dir(world.path(&format!("{STORE}/objects/pack"))).unwrap();
        let mut paths = packs.map(|entry| entry.unwrap().path());
        let path = paths.find(|path| path.extension().unwrap() == extension).unwrap();
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(path, bytes).unwrap();
        roll_back(&world, "a").exits(0);
        assert!(!has(&world, "many-1"));
        roll_back(&world, "undo").exits(0);
        assert_eq!(tree(&world), before);
    }
}

#[test]
fn a_target_that_cannot_be_read_is_refused_before_any_file_changes() {
    for has_images in [true, false] {
        let server = obedient();
        let world = two_versions(&server, "echo two | tee f g");
        if !has_images {
            leave_as_the_reference_would(&world.path("exec"));
        }
        fs::write(loose_object(&world, "one\n"), "").unwrap();
        let before = tree(&world);
        roll_back(&world, "a").exits(1).reports("the saved copy of f is damaged");
        world.execute(&["--from", "b"]).exits(1).reports("No file has changed");
        assert_eq!((tree(&world), server.requests().len()), (before, 4));
        world.execute(&["--from", "a"]).exits(0);
    }
}
