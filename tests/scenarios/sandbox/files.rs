//! What may be read and written.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{LANDLOCK, Trial, bash, on};
use crate::world::{World, step};

fn write(path: &str) -> (&'static str, serde_json::Value) {
    ("Write", json!({"file_path": path, "content": "new\n"}))
}

fn read(path: &str) -> (&'static str, serde_json::Value) {
    ("Read", json!({ "file_path": path }))
}

fn assert_default_confinement(mut trial: Trial) {
    trial.world.set("HANKWEAVE_RUNTIME_TOKEN", "made-up-token");
    let runtime =
        r#"$([[ $(< ../.hankweave/runtime.lock) =~ pid\":\ *([0-9]+) ]]; echo ${BASH_REMATCH[1]})"#;
    let [inside, temporary, outside, data, cut, linked, private, hank, environment, owned] = trial
        .calls(
            &["--sandbox"],
            [
                bash("mkdir a b && echo fine > a/x && ln a/x b/x && cat b/x $P/outside/kept.txt"),
                bash("echo fine > $(mktemp) && echo $TMPDIR >/dev/stderr 2>/dev/null"),
                bash("echo x > $P/outside/new.txt"),
                bash("echo x >> read_only_data_source/notes.txt || rm $P/data/notes.txt"),
                bash("truncate -s 0 $P/data/notes.txt"),
                bash("ln $P/data/notes.txt twin && echo x >> twin"),
                bash("echo x >> ../.hankweave/facts.jsonl"),
                bash("echo x >> $P/hank.json"),
                bash(&format!("cat /proc/{runtime}/environ")),
                bash("ls /proc/self/fd"),
            ],
        );
    inside.gives("fine\nkept\n");
    temporary.gives("/tmp/hankweave-");
    assert!(!fs::exists(temporary.text.trim()).unwrap(), "it goes with the run");
    for (refused, path) in [
        (outside, "new.txt"),
        (data, "notes.txt"),
        (cut, "notes.txt"),
        (linked, "twin"),
        (private, "facts.jsonl"),
        (hank, "hank.json"),
    ] {
        refused.fails(path);
    }
    environment.fails("environ: Permission denied");
    assert_eq!(owned.text.trim(), "0\n1\n2\n3");
    assert_eq!(trial.world.read("data/notes.txt"), "alpha\nbeta\n");
    assert!(!trial.world.exists("outside/new.txt"));
}

#[test]
fn with_nothing_installed_only_the_workspace_and_a_temporary_folder_are_writable() {
    assert_default_confinement(Trial::of(json!({})).without_bubblewrap());
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_stands_in_for_landlock() {
    let mut trial = Trial::of(json!({}));
    trial.world.set(LANDLOCK, "0");
    assert_default_confinement(trial);
}

#[test]
fn rigs_checks_and_before_copy_are_confined_and_only_in_their_own_codon() {
    let attempt = |name: &str| format!("echo in > {name}; echo out > $P/outside/{name}; true");
    let keys = |sandbox| {
        json!({
            "sandbox": {"enabled": sandbox},
            "rigSetup": [step(&attempt("rig"))],
            "verify": [{"run": attempt("check")}],
            "outputFiles": [{"beforeCopy": [step(&attempt("copy"))], "copy": ["*"]}],
        })
    };
    for sandbox in [true, false] {
        let trial = Trial::of(keys(sandbox));
        trial.calls(&[], []);
        for name in ["rig", "check", "copy"] {
            assert_eq!(trial.world.read(&format!("out/{name}")), "in\n");
            assert_eq!(trial.world.exists(&format!("outside/{name}")), !sandbox, "{name}");
        }
    }
}

#[test]
fn the_file_tools_and_the_runtime_follow_no_link_out() {
    let mut trial = Trial::of(json!({
        "rigSetup": [step("ln -s $P/outside away; ln -s /proc/self/environ AGENTS.md")],
    }));
    trial.world.set("HANKWEAVE_SENTINEL_NOTE", "only-for-the-runtime");
    let edit = json!({"file_path": "away/kept.txt", "old_string": "kept", "new_string": "x"});
    let [inside, above, linked, edited, open, own, searched] = trial.calls(
        &["--sandbox"],
        [
            write("new/a.txt"),
            write("../.hankweave/a.txt"),
            write("away/a.txt"),
            ("Edit", edit),
            read("away/kept.txt"),
            read("AGENTS.md"),
            ("Grep", json!({"pattern": "only", "path": "/proc/self/environ"})),
        ],
    );
    inside.gives("Wrote");
    open.gives("kept");
    [above, linked, edited].iter().for_each(|it| it.fails("sandbox does not allow writing"));
    [own, searched].iter().for_each(|it| it.fails("sandbox does not allow reading"));
    let system = &trial.server.requests()[0].system;
    assert!(system.contains("sandbox") && !system.contains("only-for-the-runtime"));
}

#[test]
fn allow_write_opens_a_path_but_not_one_that_an_agent_links_there() {
    let trial = Trial::of(json!({})).without_bubblewrap();
    let open = format!("/{}/**", trial.world.path("outside/größe 1").display());
    trial.operate(json!({"filesystem": {"allowWrite": [open, "~/.cache/tool/", "./cache"]}}));
    let [listed, by_tool, beside, _, linked, linked_by_tool] = trial.calls(
        &[],
        [
            bash("echo a > \"$P/outside/größe 1/a\" && echo b > ~/.cache/tool/b && echo fine"),
            write("../../outside/größe 1/c"),
            bash("echo x > ~/.cache/other"),
            bash("ln -s $P/outside cache"),
            bash("echo x > cache/kept.txt"),
            write("cache/kept.txt"),
        ],
    );
    listed.gives("fine");
    by_tool.gives("Wrote");
    beside.fails("Permission denied");
    linked.fails("Permission denied");
    linked_by_tool.fails("does not allow writing");
}

#[test]
#[ignore = "needs bubblewrap"]
fn deny_write_holds_inside_the_workspace_whether_or_not_the_path_exists() {
    let trial = Trial::operated(json!({"filesystem": {"denyWrite": ["./app/tests", "later/on"]}}));
    trial.world.write("exec/agentRoot/app/tests/t.txt", "test\n");
    let [beside, changed, by_tool, moved, created] = trial.calls(
        &[],
        [
            bash("echo a > app/a.txt && cat app/tests/t.txt"),
            bash("echo x > app/tests/t.txt"),
            write("app/tests/t.txt"),
            bash("mv app other"),
            bash("mkdir -p later/on && echo x > later/on/x"),
        ],
    );
    beside.gives("test");
    changed.fails("Read-only file system");
    by_tool.fails("does not allow writing");
    moved.fails("busy");
    created.fails("Read-only file system");
    assert!(!trial.world.exists("exec/agentRoot/later"), "placeholders go with the run");
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_data_the_hank_and_the_execution_stay_read_only_inside_a_writable_folder() {
    let trial = Trial::of(json!({}));
    trial.operate(json!({"filesystem": {"allowWrite": [trial.world.path("")]}}));
    let [open, data, hank, settings, private, moved] = trial.calls(
        &[],
        [
            bash("echo a > $P/outside/a && echo b > b && echo fine"),
            bash("echo x >> $P/data/notes.txt"),
            bash("echo x >> $P/hank.json"),
            bash("echo x >> $P/hankweave.json"),
            bash("echo x >> ../.hankweave/facts.jsonl"),
            bash("mv $P/exec $P/other"),
        ],
    );
    open.gives("fine");
    [data, hank, settings, private].iter().for_each(|it| it.fails("Read-only file system"));
    moved.fails("busy");
}

#[test]
#[ignore = "needs bubblewrap"]
fn deny_read_hides_a_path_and_allow_read_shows_a_narrower_one() {
    let trial = Trial::of(json!({}));
    trial.operate(json!({"filesystem": {
        "denyRead": [trial.world.path(""), ".env", "read_only_data_source/private.txt"],
        "allowRead": [trial.world.path("outside/shown")],
    }}));
    trial.world.write("outside/shown/a.txt", "plain shown\n");
    trial.world.write("data/private.txt", "plain hidden\n");
    trial.world.write("exec/agentRoot/.env", "plain hidden\n");
    let [shown, folder, file, data, by_tool, shown_by_tool, found, listed] = trial.calls(
        &[],
        [
            bash("cat $P/outside/shown/a.txt read_only_data_source/notes.txt"),
            bash("ln -s $P/outside/kept.txt link; cat link"),
            bash("cat .env"),
            bash("rm read_only_data_source; ln -s $P/data read_only_data_source; cat $P/data/pri*"),
            read("link"),
            read("../../outside/shown/a.txt"),
            ("Grep", json!({"pattern": "plain|kept|alpha"})),
            ("Glob", json!({"pattern": "../../outside/*"})),
        ],
    );
    shown.gives("plain shown\nalpha");
    folder.fails("No such file");
    [file, data].iter().for_each(|it| it.fails("Permission denied"));
    [by_tool, listed].iter().for_each(|it| it.fails("does not allow reading"));
    shown_by_tool.gives("plain shown");
    assert_eq!(found.text.trim(), "read_only_data_source/notes.txt:1:alpha");
}

#[test]
#[ignore = "needs bubblewrap"]
fn what_is_hidden_stays_hidden_in_the_datas_mount_or_copy() {
    for flags in [&[][..], &["--copy"]] {
        let trial = Trial::of(json!({}));
        let hidden = ["data/by_path.txt", "outside/keys"].map(|path| trial.world.path(path));
        trial.operate(json!({"filesystem": {
            "denyRead": [hidden[0], hidden[1], "read_only_data_source/by_name.txt"],
        }}));
        for file in ["data/by_path.txt", "data/by_name.txt", "outside/keys/key"] {
            trial.world.write(file, "plain hidden\n");
        }
        symlink(trial.world.path("outside"), trial.world.path("data/linked")).unwrap();
        let [all, by_tool] = trial.calls(
            flags,
            [
                bash("cd read_only_data_source; cat *.txt linked/*.txt linked/keys/key; true"),
                ("Grep", json!({"pattern": "plain|alpha"})),
            ],
        );
        all.gives("kept");
        by_tool.gives("alpha");
        assert!(!all.text.contains("plain") && !by_tool.text.contains("plain"), "{all:?}");
    }
}

#[test]
fn writable_data_is_writable_in_the_sandbox_too() {
    let trial = Trial::of(json!({})).without_bubblewrap();
    trial.calls(&["--sandbox", "--writable-data"], [bash("echo x > read_only_data_source/new")]);
    assert_eq!(trial.world.read("data/new"), "x\n");
}

#[test]
fn copied_data_lies_outside_the_workspace_and_is_linked_in_again_at_a_resume() {
    let trial = Trial::of(json!({})).without_bubblewrap();
    let [seen, changed, _] = trial.calls(
        &["--sandbox", "--copy"],
        [
            bash("cat read_only_data_source/notes.txt"),
            bash("echo x >> read_only_data_source/notes.txt"),
            bash("rm read_only_data_source"),
        ],
    );
    seen.gives("alpha");
    changed.fails("Permission denied");
    trial.world.execute(&["--sandbox"]).exits(0);
    let link = fs::read_link(trial.world.path("exec/agentRoot/read_only_data_source")).unwrap();
    assert!(link.starts_with("../.hankweave"), "{link:?}");
    assert_eq!(trial.world.read("exec/agentRoot/read_only_data_source/notes.txt"), "alpha\nbeta\n");
}

#[test]
fn a_codons_variables_take_effect_only_inside_the_sandbox() {
    let trial = Trial::of(json!({"sandbox": on(json!({})), "env": {"LD_PRELOAD": "/absent.so"}}));
    let [answer] = trial.calls(&[], [bash("echo $LD_PRELOAD")]);
    assert_eq!(answer.text.matches("cannot be preloaded").count(), 1, "bash alone: {answer:?}");
}

#[test]
fn the_starter_hank_is_sandboxed_and_needs_nothing_installed() {
    let mut world = World::new();
    fs::remove_dir_all(world.path("data")).unwrap();
    world.run(&["--init"]).exits(0);
    fs::create_dir(world.path("programs")).unwrap();
    symlink("/bin/false", world.path("programs/claude")).unwrap();
    let programs = world.path("programs");
    world.set("PATH", programs).set("ANTHROPIC_API_KEY", "made-up");
    world.run(&["hank.json", "data", "--validate"]).exits(0).prints("sandbox").prints("builtin");
    world.execute(&["--script", "script"]).exits(0);
    assert!(world.exists("out/brief.md"));
}
