//! `--prune`, and the sizes in `--list`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, obedient};

const ALL: [&str; 6] = ["prune", "--keep", "0", "--include", "unfinished,undelivered", "-y"];

fn world_with_a_result(server: &Server) -> World {
    let keys =
        json!({"promptText": "$head -c 2000000 /dev/zero > result", "outputFiles": ["result"]});
    World::serving(server, [codon("a", keys)])
}

/// Returns the new execution.
fn run_anew(world: &World, arguments: &[&str], code: i32) -> PathBuf {
    world.run(&[arguments, &["--headless", "-n"]].concat()).exits(code);
    world.managed_executions().pop().unwrap()
}

fn listed(world: &World) -> Vec<Value> {
    let list = world.run(&["list", "--json"]).exits(0).stdout;
    serde_json::from_str::<Value>(&list).unwrap()["executions"].as_array().unwrap().clone()
}

#[test]
fn it_shows_what_will_go_and_deletes_only_with_consent() {
    let server = obedient();
    let world = world_with_a_result(&server);
    let [old, new] = [(); 2].map(|()| run_anew(&world, &["hank.json", "data", "-o", "out"], 0));
    world.write("other.json", world.read("hank.json"));
    let of_another_hank = run_anew(&world, &["other.json", "data", "-o", "out2"], 0);
    assert!(listed(&world)[0]["bytes"].as_u64().unwrap() > 2_000_000);
    world.run(&["list"]).exits(0).prints("SIZE").prints(" MB ");

    world.run(&["prune", "-y"]).exits(0).prints("Nothing to prune (older than 30d).");
    world.run(&["prune", "--keep", "1", "--older-than", "1h", "-y"]).exits(0).prints("Nothing to");
    let asked = world.run(&["prune", "--keep", "1"]).exits(1).prints("Nothing was deleted");
    asked.prints(old.file_name().unwrap().to_str().unwrap()).prints("Delete 1 execution(s)");
    assert!(old.exists());

    let answered = format!("echo y | {} --prune --keep 1", env!("CARGO_BIN_EXE_hankweave"));
    world.launch(world.command("sh").args(["-c", &answered])).wait().exits(0);
    assert_eq!(world.managed_executions(), [new, of_another_hank]);
    world.run(&["prune", "--older-than", "0d", "-y"]).exits(0).prints("Deleted 2 execution(s)");
    assert!(world.managed_executions().is_empty() && world.exists("out/result"));
}

#[test]
fn running_unfinished_and_undelivered_executions_are_spared() {
    let server = obedient();
    let world = world_with_a_result(&server);
    let never_delivered = run_anew(&world, &["hank.json", "data"], 0);
    let delivered_and_lost = run_anew(&world, &["hank.json", "data", "-o", "out"], 0);
    fs::remove_dir_all(world.path("out")).unwrap();
    world.write_json("bad.json", &json!({"hank": [codon("a", json!({"promptText": "Fail."}))]}));
    let failed = run_anew(&world, &["bad.json", "data"], 1);
    let mut live = world.spawn(&["hank.json", "data", "--headless", "-n", "--no-autostart"]);
    live.port();

    (world.run(&["prune", "--keep", "0", "-y"]).exits(0))
        .prints("it is running")
        .prints("--include unfinished")
        .prints("--include undelivered")
        .prints("Nothing to prune");
    world.run(&["prune", "--keep", "0", "--include", "unfinished", "-y"]).exits(0);
    assert!(!failed.exists() && never_delivered.exists() && delivered_and_lost.exists());
    world.run(&ALL).exits(0);
    let left = listed(&world);
    assert_eq!((left.len(), &left[0]["state"]), (1, &json!("running")));
}

#[test]
fn the_users_files_are_never_reached_through_a_link_or_a_folder_of_their_own() {
    let server = obedient();
    let world = world_with_a_result(&server);
    world.execute(&[]).exits(0);
    let managed = run_anew(&world, &["hank.json", "data"], 0);
    let root = managed.parent().unwrap();
    symlink(world.path("data"), managed.join("agentRoot/linked")).unwrap();
    symlink(world.path("exec"), root.join("1700000000000-abcd-123456")).unwrap();
    fs::write(managed.join("mine.txt"), "").unwrap();
    let renamed = root.join("keep-this");
    fs::rename(run_anew(&world, &["hank.json", "data"], 0), &renamed).unwrap();

    world.run(&ALL).exits(0).prints("Deleted 1 execution(s)");
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");
    assert!(world.exists("exec/agentRoot/result") && renamed.join("agentRoot/result").exists());
    assert!(managed.join("mine.txt").exists() && !managed.join("agentRoot").exists());
}

#[test]
fn an_execution_that_holds_the_data_of_one_that_stays_is_spared() {
    let server = obedient();
    let world = world_with_a_result(&server);
    let first = run_anew(&world, &["hank.json", "data", "-o", "out"], 0);
    run_anew(&world, &["hank.json", first.join("agentRoot/result").to_str().unwrap()], 0);
    world.run(&["prune", "--keep", "1", "-y"]).exits(0).prints("has its hank or data there");
    assert!(first.exists());
}

#[test]
#[cfg(target_os = "linux")]
fn a_mount_inside_an_execution_stops_its_deletion() {
    let server = obedient();
    let world = world_with_a_result(&server);
    let point = run_anew(&world, &["hank.json", "data"], 0).join("agentRoot/my data");
    fs::create_dir(&point).unwrap();
    let in_own_mounts = |script: &str| {
        world.launch(world.command("unshare").args(["-Urm", "sh", "-c", script])).wait()
    };
    let mount = format!("mount --bind data '{}'", point.display());
    if in_own_mounts(&mount).code != 0 {
        return eprintln!("skipped: this machine allows no mounts");
    }
    let prune = format!("{mount} && {} {}", env!("CARGO_BIN_EXE_hankweave"), ALL.join(" "));
    in_own_mounts(&prune).exits(1).reports("is mounted on").reports("my data");
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\n");
    assert_eq!(listed(&world)[0]["state"], "completed");
}

#[test]
#[cfg(debug_assertions)]
fn a_kill_half_way_leaves_no_execution_and_the_next_prune_finishes() {
    let server = obedient();
    for point in ["delete.renamed", "delete.moved"] {
        let mut world = world_with_a_result(&server);
        let execution = run_anew(&world, &["hank.json", "data"], 0);
        world.set("HANKWEAVE_FAULT_POINT", format!("{point}:1")).run(&ALL).exits(137);
        world.unset("HANKWEAVE_FAULT_POINT");
        assert!(execution.exists() && listed(&world).is_empty());
        world.run(&["status", "-e", execution.to_str().unwrap()]).exits(1).reports("Not an exec");
        world.run(&["prune", "-y"]).exits(0).prints("half deleted");
        assert!(!execution.exists());
    }
}

#[test]
fn cached_bundles_and_inputs_go_once_nothing_uses_them() {
    let server = obedient();
    let world = world_with_a_result(&server);
    world.run(&["pack", "hank.json", "-o", "a.hank"]).exits(0);
    run_anew(&world, &["a.hank", "-i", "a ticket", "-o", "out"], 0);
    let count = |folder| fs::read_dir(world.path(&format!("../home/{folder}"))).unwrap().count();
    let cached = || [".hankweave/bundles", ".hankweave-cache/inputs"].map(count);
    world.write("../home/.hankweave/bundles/mine/file", "");
    world.run(&["prune", "--keep", "1", "-y"]).exits(0).prints("Nothing to prune");

    let mut live = world.spawn(&["a.hank", "data", "--headless", "-e", "exec", "--no-autostart"]);
    live.port();
    world.run(&ALL).exits(0).prints("input text");
    assert_eq!(cached(), [2, 0]);
    drop(live);
    world.run(&ALL).exits(0).prints("unpacked bundle");
    assert_eq!(cached(), [1, 0]);
    world.run(&["a.hank", "data", "--headless", "-e", "exec"]).exits(0);
}

#[test]
fn bad_criteria_are_refused_by_name() {
    let world = World::new();
    for (arguments, message) in [
        (&["prune", "--older-than", "30"][..], "as in 90m, 12h, 7d or 4w"),
        (&["prune", "--keep", "few"], "Invalid --keep value"),
        (&["prune", "--include", "running"], "must be unfinished or undelivered"),
        (&["prune", "-e", "exec"], "use --cleanup"),
        (&["hank.json", "--keep", "3"], "go with --prune"),
    ] {
        world.run(arguments).exits(1).reports(message);
    }
}
