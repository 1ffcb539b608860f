//! `hankweave pack`, and running what it makes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, done, shell, step};

const BUNDLE: &str = "my-demo-1.0.0.hank";
const RUN: [&str; 5] = [BUNDLE, "data", "--headless", "-o", "out"];

fn long_name() -> String {
    format!("kit/{}.txt", "é".repeat(60))
}

/// A hank in `source/` with every kind of reference.
fn author(server: &Server) -> World {
    let world = World::serving(server, []);
    let keys = json!({
        "promptFile": "prompts/the task.md",
        "rigSetup": [{"type": "copy", "copy": {"from": "kit", "to": "kit"}}, step("kit/run.sh > made.txt")],
        "verify": [{"json": "a.json", "schema": "shape.json"}],
        "outputFiles": [{"copy": ["made.txt"]}],
    });
    let meta = json!({"name": "My demo!", "version": "1.0.0"});
    world.write_json("source/hank.json", &json!({"meta": meta, "hank": [codon("a", keys)]}));
    for (path, text) in [
        ("prompts/the task.md", "\u{feff}Write a.json.\r\n"),
        ("shape.json", r#"{"type": "array"}"#),
        ("kit/run.sh", "#!/bin/sh\necho made\n"),
        ("kit/.DS_Store", "ignored"),
        (&long_name(), "long"),
        ("unrelated.txt", ""),
    ] {
        world.write(&format!("source/{path}"), text);
    }
    fs::set_permissions(world.path("source/kit/run.sh"), Permissions::from_mode(0o744)).unwrap();
    world
}

#[test]
fn a_bundle_is_reproducible_runs_without_its_source_and_resumes() {
    let server = Server::start([shell("echo [] > a.json"), done()]);
    let mut world = author(&server);
    world.run(&["pack", "source"]).exits(0).prints("WARN ignored-paths (1)").reports("6 files");
    let lock: Value = serde_json::from_str(&world.read("source/hank.lock")).unwrap();
    let files: Vec<_> = lock["files"].as_object().unwrap().keys().collect();
    assert_eq!(
        files,
        ["hank.json", "kit/run.sh", &long_name(), "prompts/the task.md", "shape.json"]
    );
    world.run(&["pack", "source/hank.json", "-o", "again.tar.zst"]).exits(0);
    assert_eq!(
        fs::read(world.path(BUNDLE)).unwrap(),
        fs::read(world.path("again.tar.zst")).unwrap()
    );

    fs::remove_dir_all(world.path("source")).unwrap();
    world.run(&RUN).exits(0).prints("Verified 5 files against hank.lock").prints("Extracted to");
    assert_eq!(world.read("out/made.txt"), "made\n");
    world.run(&RUN).exits(0).prints("Reusing verified extraction").prints("nothing to do");
    let cache = world.path("../home/.hankweave/bundles");
    assert_eq!(cache.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    fs::write(cache.join(lock["bundleHash"].as_str().unwrap()).join("kit/run.sh"), "changed")
        .unwrap();
    world.run(&[BUNDLE, "data", "--validate"]).exits(0).prints("Re-extracted");

    world.unset("ANTHROPIC_API_KEY");
    world.run(&[BUNDLE, "data", "--validate"]).exits(1).reports("ANTHROPIC_API_KEY");
}

#[test]
fn a_damaged_or_too_new_bundle_is_refused_and_leaves_nothing() {
    let world = author(&Server::start([]));
    world.run(&["pack", "source", "--min-runtime", "9.0.0", "--no-lock"]).exits(0);
    world.run(&RUN).exits(1).reports("bundle requires hankweave ≥ 9.0.0");
    let bytes = fs::read(world.path(BUNDLE)).unwrap();
    world.write(BUNDLE, &bytes[..bytes.len() / 2]);
    world.run(&RUN).exits(1).reports(BUNDLE).reports("tar offset");
    world.write(BUNDLE, "{}");
    world.run(&RUN).exits(1).reports("not a zstd archive");
    assert!(world.managed_executions().is_empty() && !world.exists("source/hank.lock"));
    assert_eq!(world.path("../home/.hankweave/bundles").read_dir().unwrap().count(), 0);
}

#[test]
fn pack_names_every_fault_at_once_and_needs_no_key() {
    let world = World::new();
    let copy = |from: &str| json!({"type": "copy", "copy": {"from": from, "to": "x"}});
    let rig = [copy("../data"), copy("link"), copy("odd"), step("curl ~/a && sh helper.sh")];
    let keys = json!({"promptFile": "none.md", "rigSetup": rig, "env": {"MY_TOKEN": "x"}});
    world.write_json("source/hank.json", &json!({"hank": [codon("a", keys)]}));
    world.write("source/odd/what?", "");
    world.write("source/helper.sh", "");
    symlink("odd", world.path("source/link")).unwrap();
    let mut output = world.run(&["pack", "source"]).exits(1).prints("4 errors · 4 warnings");
    for category in [
        "missing-file",
        "ref-escapes",
        "symlink-ref",
        "non-portable-path",
        "home-ref",
        "network-op",
        "inline-env",
        "unpacked-file",
    ] {
        output = output.prints(&format!(" {category} (1)"));
    }

    world.write_json("source/hank.json", &json!({"hank": [codon("a", json!({}))]}));
    world.run(&["pack", "source", "--check"]).exits(0).prints("0 errors");
    assert!(!world.exists("source/hank.lock") && !world.exists("source-unversioned.hank"));
    world.run(&["pack", "source", "-o", "a.zip"]).exits(2);
    world.run(&["pack", "data"]).exits(1).prints("not-a-hank");
}

#[test]
#[ignore = "needs tar"]
fn tar_reads_a_bundle() {
    let world = author(&Server::start([]));
    world.run(&["pack", "source"]).exits(0);
    world.write(
        "unpacked/a.tar",
        zstd::decode_all(fs::File::open(world.path(BUNDLE)).unwrap()).unwrap(),
    );
    world
        .launch(world.command("tar").args(["-C", "unpacked", "-xf", "unpacked/a.tar"]))
        .wait()
        .exits(0);
    for name in ["hank.lock", "prompts/the task.md", &long_name()] {
        assert_eq!(world.read(&format!("unpacked/{name}")), world.read(&format!("source/{name}")));
    }
    assert_ne!(
        world.path("unpacked/kit/run.sh").metadata().unwrap().permissions().mode() & 0o100,
        0
    );
}

#[test]
fn pack_looks_into_mcp_servers_and_a_loops_command() {
    let world = World::new();
    let local = json!({"command": "python3", "args": ["server.py"], "env": {"API_KEY": "made-up", "PASSED_TOKEN": "${T:-}"}});
    let until = json!({"type": "commandSucceeds", "run": "ls ~/x", "limit": 2});
    let items = json!([{"type": "loop", "id": "l", "name": "L", "terminateOn": until, "codons": [codon("a", json!({}))]}]);
    world.write_json(
        "hank.json",
        &json!({"overrides": {"mcpServers": {"local": local}}, "hank": items}),
    );
    world.write("server.py", "");
    let output = world.run(&["pack", "--check"]).exits(0);
    output.prints("inline-env (1)").prints("unpacked-file (1)").prints("home-ref (1)");
}

#[test]
fn the_command_that_goes_on_names_the_bundle_and_not_its_extraction() {
    let server = Server::start([crate::provider::error(401, "bad key")]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.run(&["pack", "-o", "mine.hank"]).exits(0);
    world.run(&["mine.hank", "data", "--headless", "-e", "exec"]).exits(1);
    world.run(&["--status", "-e", "exec"]).prints("mine.hank -e");
}
