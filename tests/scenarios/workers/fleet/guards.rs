//! Secrets stay on their machines, and guardrails hold on a worker.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Fleet, WORKERS_KEY, agent};
use crate::branches::{collected, column, command, extended, for_each, index, numbers};
use crate::cluster::{S3_STORE, VARIABLES};

const TOKEN: &str = "made-up-token-0123456789";

/// All that the store and Temporal hold, with parcels unpacked.
fn stored_text(fleet: &Fleet) -> String {
    let mut all = Vec::new();
    for file in walkdir::WalkDir::new(fleet.cluster.path("")).into_iter().flatten() {
        let name = file.path().strip_prefix(fleet.cluster.path("")).unwrap().to_string_lossy();
        if file.file_type().is_file()
            && (name.starts_with("store/") || name.starts_with("temporal.db"))
        {
            let bytes = std::fs::read(file.path()).unwrap();
            let parcels =
                serde_json::from_slice::<Value>(&bytes).unwrap_or_default()["parcels"].clone();
            let heads =
                parcels.as_array().into_iter().flatten().map(|it| it["head"].as_str().unwrap());
            for packed in
                heads.map(|head| BASE64_STANDARD.decode(head).unwrap()).chain([bytes.clone()])
            {
                all.extend(zstd::decode_all(&*packed).unwrap_or(packed));
            }
        }
    }
    String::from_utf8_lossy(&all).into_owned()
}

#[test]
#[ignore = "needs Temporal"]
fn no_secret_enters_temporal_or_the_store() {
    let keeps = "case $HANKWEAVE_ITEM in 2) echo $API_TOKEN > .npmrc;; esac";
    // The last step's file is in no workspace that travels, and only in an image.
    let last =
        command("last", "case $HANKWEAVE_ITEM in 3) echo $API_TOKEN > node;; esac", json!({}));
    let rest = command("rest", "rm -f node; echo $REGION $AWS_SECRET_ACCESS_KEY > out", json!({}));
    let steps = json!([agent(&["env; echo printed-by-the-agent", keeps]), last, rest]);
    let mut fleet = Fleet::new(json!([]));
    let each = for_each(numbers(3), steps, json!({"collect": ["out"], "maxFailures": 2}));
    fleet.world.write_json(
        "hank.json",
        &json!({"requirements": {"env": ["API_TOKEN", "REGION"]}, "hank": [each]}),
    );
    fleet.world.set("API_TOKEN", "made-up-token-of-the-run").set("REGION", "north");
    let _worker = fleet.worker_with(
        "",
        &[("ANTHROPIC_API_KEY", WORKERS_KEY), ("API_TOKEN", TOKEN), ("REGION", "south")],
    );

    fleet.world.write("data/.env", "DB_PASSWORD=made-up-password-42\n");
    fleet
        .execute(&[])
        .exits(1)
        .reports("read_only_data_source/.env: it holds the secret DB_PASSWORD");
    std::fs::remove_file(fleet.world.path("data/.env")).unwrap();
    fleet.execute(&["-f", "-n"]).exits(0);
    let errors = column(&index(&fleet.world, "each"), "error");
    assert!(
        errors[1].as_str().unwrap().contains("agentRoot/.npmrc: it holds the secret API_TOKEN"),
        "{errors}"
    );
    assert!(errors[2].as_str().unwrap().contains("holds the secret API_TOKEN"), "{errors}");
    assert_eq!(fleet.world.read("exec/agentRoot/each/1-1/out"), "north\n");

    let stored = stored_text(&fleet);
    assert!(
        stored.contains("API_TOKEN=[masked secret: API_TOKEN]")
            && stored.contains("hankweave.branch")
    );
    for secret in
        [TOKEN, WORKERS_KEY, VARIABLES[3].1, "made-up-token-of-the-run", "made-up-password-42"]
    {
        assert!(!stored.contains(secret), "{secret}");
    }
    assert!(!fleet.model.requests().iter().any(|seen| seen.mentions("AWS_SECRET_ACCESS_KEY")));
}

#[test]
#[ignore = "needs Temporal and bubblewrap"]
fn the_guardrails_of_the_worker_and_of_the_run_both_hold() {
    let last = "echo 'touch $HOME/escaped; cat read_only_d*/* > out; ls >> out' > run; sh run";
    let work = agent(&[
        "touch workers",
        "mkdir runs",
        "ln -s a variables",
        "cp read_only_data_source/ruled copy",
        last,
    ]);
    let mut fleet = Fleet::new(json!([]));
    let data = fleet.world.path("data");
    fleet
        .world
        .set("HOME", data.parent().unwrap())
        .set("HANKWEAVE_RUNTIME_PERMISSIONS_DENY", "Bash(ln *)");
    fleet.world.write("data/ruled", "ruled");
    fleet.world.write("data/hidden", "hidden");
    let rules = json!({"deny": ["Bash(mkdir *)", "Read(~/data/ruled)"]});
    let files = json!({"enabled": false, "filesystem": {"denyRead": [data.join("hidden")]}});
    fleet.world.write_json("hankweave.json", &json!({"permissions": rules, "sandbox": files}));
    let worker = fleet.worker("");

    // Each side turns the sandbox on once.
    for (keys, workers_sandbox, flag) in [
        (json!({"collect": ["out"]}), json!({"enabled": true}), "-y"),
        (
            json!({"collect": ["out"], "inputs": ["read_only_data_source/*"]}),
            json!({}),
            "--sandbox",
        ),
    ] {
        let settings =
            json!({"permissions": {"deny": ["Bash(touch workers)"]}, "sandbox": workers_sandbox});
        write(&worker.home.join(".config/hankweave/hankweave.json"), &settings.to_string());
        let each = for_each(numbers(1), json!([work]), keys);
        fleet.world.write_json(
            "hank.json",
            &json!({"overrides": {"permissions": {"allow": ["Bash"]}}, "hank": [each]}),
        );
        fleet.execute(&["-n", "-f", flag]).exits(0);
        assert_eq!(
            collected(&fleet.world, "out"),
            ["alpha\nbeta\nout\nread_only_data_source\nrun\n"]
        );
    }
    assert!(!worker.home.join("escaped").exists());

    let moved = extended(agent(&[]), json!({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}}));
    fleet.world.write_hank(json!([for_each(numbers(1), json!([moved]), json!({}))]));
    fleet.execute(&["-n", "-f"]).exits(1).reports("would send a worker's key to another address");
}

#[test]
#[ignore = "needs Temporal"]
fn no_branch_gets_data_that_another_has_changed() {
    let run = "test $HANKWEAVE_ITEM = 2 || echo x >> read_only_data_source/notes.txt; cp read_only_data_source/notes.txt out";
    let keys = json!({"collect": ["out"], "maxFailures": 1, "concurrency": 1});
    let mut fleet =
        Fleet::new(json!([for_each(numbers(2), json!([command("work", run, json!({}))]), keys)]));
    let mut mounting = fleet.worker("");
    fleet.execute(&[]).exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["alpha\nbeta\n"; 2]);
    mounting.stop();

    fleet.cluster.wrapper = "setpriv --bounding-set -sys_admin";
    let _worker = fleet.worker("");
    fleet
        .execute(&["-n", "-f"])
        .exits(0)
        .reports("A branch changed read_only_data_source/notes.txt");
    assert_eq!(fleet.world.read("exec/agentRoot/each/2-2/out"), "alpha\nbeta\n");
}

#[test]
#[ignore = "needs Temporal"]
fn a_worker_runs_nothing_that_is_damaged_or_of_another_version() {
    let fleet = Fleet::new(json!([for_each(numbers(1), json!([agent(&[])]), json!({}))]));
    let run = fleet.start(&[]);
    run.until_it_reports("No worker is on the queue night. Start one with: hankweave worker --queue night --store file://");
    for name in super::files(&fleet.cluster.path("store"))
        .keys()
        .filter(|it| it.iter().any(|it| it == "chunks"))
    {
        write(&fleet.cluster.path("store").join(name), "changed");
    }
    let worker = fleet.worker("");
    run.until_it_reports("in the store is missing or damaged");

    let arguments = "activity start --activity-id next --type hankweave.branch --task-queue night --start-to-close-timeout 9s --input";
    let mut start = fleet.cluster.program("temporal");
    assert!(
        start
            .args(arguments.split(' '))
            .arg(r#"{"version": 999}"#)
            .output()
            .unwrap()
            .status
            .success()
    );
    worker.until_it_reports("The run speaks version 999 of the protocol");
    assert_eq!(fleet.requests(), 0);
}

#[test]
#[ignore = "needs Temporal and rclone"]
fn a_store_that_ignores_conditional_writes_is_refused() {
    let mut fleet = Fleet::new(json!([for_each(numbers(1), json!([agent(&[])]), json!({}))]));
    fleet.cluster.start_careless_s3();
    let flags = ["--queue", "night", "--store", S3_STORE];
    fleet.world.execute(&flags).exits(1).reports("ignores conditional writes");
    fleet
        .world
        .run(&[&["worker"], &flags[..]].concat())
        .exits(1)
        .reports("ignores conditional writes");
    assert!(!fleet.world.exists("exec"));
}

fn write(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}
