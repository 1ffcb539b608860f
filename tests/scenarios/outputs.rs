//! The output directory holds the results, all of them, and nothing of a person's is replaced.

use std::fs;

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{World, codon, done, obedient, of_type, repeated, shell, step};

fn making(id: &str, command: &str, globs: Value) -> Value {
    codon(id, json!({"promptText": format!("${command}"), "outputFiles": [{"copy": globs}]}))
}

/// `name=content` for each file directly in `folder`.
fn listing(world: &World, folder: &str) -> Vec<String> {
    let mut all: Vec<_> = (world.path(folder).read_dir().unwrap().flatten())
        .map(|entry| {
            let content = fs::read_to_string(entry.path()).unwrap();
            format!("{}={}", entry.file_name().display(), content.trim_end())
        })
        .collect();
    all.sort();
    all
}

#[test]
fn a_missing_output_is_repaired_in_the_same_conversation() {
    for before_copy in [json!([]), json!([step("true")])] {
        let server = Server::start([done(), shell("echo late > final.md"), done()]);
        let outputs = json!([{"copy": ["final.md"], "beforeCopy": before_copy}]);
        let world = World::serving(&server, [codon("a", json!({"outputFiles": outputs}))]);
        world.execute(&[]).exits(0).reports("asking for a repair (1/2)");
        assert_eq!(listing(&world, "out"), ["final.md=late"]);
        let repair = &server.requests()[1];
        assert!(
            repair.mentions("Do a.") && repair.mentions("No file matches the outputs `final.md`")
        );
        assert!(of_type(&world.events(), "codon.verified").is_empty());
        world.execute(&[]).exits(0).prints("nothing to do");
    }
}

#[test]
fn an_output_that_never_comes_fails_the_run_unless_it_is_optional_or_not_delivered() {
    for before_copy in [json!([]), json!([step("true")])] {
        let server = obedient();
        let hank = |optional: bool| {
            let group =
                json!({"copy": ["final.md"], "beforeCopy": before_copy, "optional": optional});
            codon("a", json!({"outputFiles": [group]}))
        };
        let world = World::serving(&server, [hank(false)]);
        world.execute(&[]).exits(1).reports("No file matches the outputs `final.md`");
        assert_eq!(server.requests().len(), 3);
        world.run(&["hank.json", "data", "--headless"]).exits(0);
        let late = world.run(&["hank.json", "data", "--headless", "-o", "out"]);
        late.exits(1).reports("No file matches the outputs").reports("--from a");
        World::serving(&server, [hank(true)]).execute(&[]).exits(0);
    }
}

#[test]
fn a_new_result_replaces_ours_and_lies_beside_a_persons() {
    let server = obedient();
    let command = "for f in final.md notes.md; do head -1 read_only_data_source/* > $f; done";
    let world = World::serving(&server, [making("a", command, json!(["*.md"]))]);
    let run_on = |data: &str| {
        world.write("data/notes.txt", data);
        world.run(&["hank.json", "data", "--headless", "-o", "out"]).exits(0)
    };
    run_on("monday");
    world.write("out/notes.md", "mine");
    run_on("monday").prints("nothing to do");
    assert_eq!(listing(&world, "out"), ["final.md=monday", "notes.md=mine"]);

    run_on("tuesday").reports("beside notes.md");
    for day in ["wednesday", "monday"] {
        run_on(day);
        let found = listing(&world, "out");
        assert_eq!(found[..2], [&format!("final.md={day}"), "notes.md=mine"]);
        assert!(matches!(&found[2..], [ours] if ours.ends_with(day)), "{found:?}");
    }
}

#[test]
fn a_later_start_delivers_what_each_codon_left_with_no_model_call() {
    let server = obedient();
    let mut archived =
        making("r", "echo $HANKWEAVE_ITERATION > $HANKWEAVE_ITERATION.txt", json!(["?.txt"]));
    archived["archiveOnSuccess"] = json!(["?.txt"]);
    let built = json!([{"beforeCopy": [step("echo built >> site.html")], "copy": ["site.html"]}]);
    let hank = [
        making("a", "echo first > draft.md", json!(["draft.md"])),
        repeated(2, json!([archived])),
        codon("z", json!({"promptText": "$rm draft.md", "outputFiles": built})),
    ];
    let world = World::serving(&server, hank);
    world.run(&["hank.json", "data", "--headless", "-e", "exec"]).exits(0);
    let paid = server.requests().len();
    for _ in 0..2 {
        world.execute(&[]).exits(0).reports("Outputs:    4 file(s)");
        assert_eq!(
            listing(&world, "out"),
            ["0.txt=0", "1.txt=1", "draft.md=first", "site.html=built"]
        );
        fs::remove_dir_all(world.path("out")).unwrap();
    }
    assert_eq!(server.requests().len(), paid);
}

#[test]
fn a_rerun_takes_back_what_its_result_no_longer_has() {
    let server = obedient();
    let pages = |command: &str| {
        let mut item = making("a", command, json!(["*.md"]));
        item["checkpointedFiles"] = json!(["*.md"]);
        item
    };
    let world = World::serving(&server, [pages("touch one.md two.md three.md")]);
    world.execute(&[]).exits(0);
    world.write("out/three.md", "mine");
    world.write_hank(json!([pages("echo new > one.md")]));
    world.execute(&["-y"]).exits(0).reports("Removed 1 earlier output(s)");
    assert_eq!(listing(&world, "out"), ["one.md=new", "three.md=mine"]);
}

#[test]
fn a_link_within_the_workspace_is_readable_where_it_is_delivered() {
    let server = obedient();
    let command = "mkdir v; echo text > v/2.md; ln -s v/2.md final.md; \
        ln -s read_only_data_source/notes.txt input.md";
    let world = World::serving(&server, [making("a", command, json!(["final.md", "input.md"]))]);
    world.execute(&[]).exits(0);
    world.run(&["--cleanup", "-e", "exec", "-y"]).exits(0);
    assert_eq!(listing(&world, "out"), ["final.md=text", "input.md=alpha\nbeta"]);
}

const MANAGED: [&str; 5] = ["hank.json", "data", "--headless", "-o", "out"];
const WITHOUT_OUTPUT: [&str; 5] = ["hank.json", "data", "--headless", "-e", "exec"];

#[test]
fn a_new_execution_takes_back_the_unchanged_outputs_of_the_same_hank_and_data() {
    let server = obedient();
    let command = "for f in $(cat read_only_data_source/notes.txt); do echo $f > $f.md; done";
    let world = World::serving(&server, [making("a", command, json!(["*.md"]))]);
    world.write("other/notes.txt", "other");
    world.run(&["hank.json", "other", "--headless", "-o", "out"]).exits(0);
    world.write("out/same.md", "same\n");
    world.write("data/notes.txt", "old edited same");
    world.run(&MANAGED).exits(0);
    world.write("out/edited.md", "mine");

    world.write("data/notes.txt", "new");
    world.run(&MANAGED).exits(0).reports("Removed 1 earlier output(s)");
    assert_eq!(
        listing(&world, "out"),
        ["edited.md=mine", "new.md=new", "other.md=other", "same.md=same"]
    );
    let lots = (world.managed_executions().into_iter())
        .flat_map(|execution| execution.join(".hankweave/replaced").read_dir())
        .flatten();
    let saved: Vec<_> = lots.flat_map(|lot| fs::read(lot.unwrap().path().join("old.md"))).collect();
    assert_eq!(saved, [b"old\n"]);
}

#[test]
fn a_kill_leaves_us_exactly_the_files_that_we_wrote() {
    let server = obedient();
    let both = |text: &str| making("a", &format!("echo {text} | tee a > b"), json!(["a", "b"]));
    let mut world = World::serving(&server, [both("1")]);
    world.set("HANKWEAVE_FAULT_POINT", "output.rename:2").execute(&[]).exits(137);
    world.unset("HANKWEAVE_FAULT_POINT");
    world.write("out/b", "1\n");
    world.write_hank(json!([both("2")]));
    world.execute(&["-y", "--from", "a"]).exits(0);
    let found = listing(&world, "out");
    assert!(
        matches!(&found[..], [a, b, ours] if a == "a=2" && b == "b=1" && ours.ends_with("=2")),
        "{found:?}"
    );
}

#[test]
fn an_incomplete_run_takes_nothing_back() {
    let server = obedient();
    let mut item = making("a", "echo 1 > one.md", json!(["*.md"]));
    let world = World::serving(&server, [item.clone()]);
    world.execute(&[]).exits(0);
    item["promptText"] = "$echo 2 > two.md".into();
    item["budget"] = json!({"maxOutputTokens": 1});
    world.write_hank(json!([item]));
    for _ in 0..2 {
        world.execute(&["-y"]).exits(75).reports("Run incomplete");
        assert_eq!(world.read("out/one.md"), "1\n");
    }
    item["budget"] = json!({"maxOutputTokens": 100_000});
    world.write_hank(json!([item]));
    world.execute(&["-y"]).exits(0);
    assert_eq!(listing(&world, "out"), ["two.md=2"]);
}

#[test]
fn links_into_and_out_of_the_data_are_readable_after_the_run() {
    let server = obedient();
    let command =
        "ln -s read_only_data_source/far.txt chain.txt; ln -s read_only_data_source/more d";
    let globs = json!(["chain.txt", "d", "read_only_data_source/*.txt"]);
    for flags in [&[][..], &["--copy"], &["--writable-data"]] {
        let world = World::serving(&server, [making("a", command, globs.clone())]);
        world.write("outside/far.txt", "far");
        let link = |target, name| std::os::unix::fs::symlink(target, world.path(name)).unwrap();
        link(world.path("outside/far.txt"), "data/far.txt");
        link("../outside".into(), "data/more");
        link(world.path("data/notes.txt"), "data/near.txt");
        world.execute(flags).exits(0);
        world.run(&["--cleanup", "-e", "exec", "-y"]).exits(0);
        for name in ["chain.txt", "d/far.txt", "read_only_data_source/far.txt"] {
            assert_eq!(world.read(&format!("out/{name}")), "far", "{name} with {flags:?}");
        }
        assert_eq!(world.read("out/read_only_data_source/near.txt"), "alpha\nbeta\n");
    }
}

#[test]
fn new_globs_are_collected_as_each_codon_left_them_and_run_no_command_again() {
    let server = obedient();
    let hank = |first: Value, each: Value| {
        let command = "$echo a | tee a.md b.md > c.txt; ln -s $PWD/c.txt link.md";
        let outputs = json!([{"beforeCopy": [step("echo built >> b.md")], "copy": first}]);
        let mut turn = making("r", "echo r | tee log > $HANKWEAVE_ITERATION.md", each);
        turn["archiveOnSuccess"] = json!(["0.md"]);
        vec![
            codon("a", json!({"promptText": command, "outputFiles": outputs})),
            repeated(2, json!([turn])),
            codon("z", json!({"promptText": "$echo z | tee b.md c.txt > z.md; rm 1.md"})),
        ]
    };
    let world = World::serving(&server, hank(json!(["a.md"]), json!(["log"])));
    world.execute(&[]).exits(0);
    let paid = server.requests().len();
    world.write_hank(hank(json!(["*.md"]), json!(["log", "[0-9].md"])).into());
    world.execute(&["-y"]).exits(0);
    assert_eq!(
        listing(&world, "out"),
        ["0.md=r", "1.md=r", "a.md=a", "b.md=a\nbuilt", "link.md=a", "log=r"]
    );
    assert_eq!((world.read("exec/agentRoot/b.md"), server.requests().len()), ("z\n".into(), paid));
}

#[test]
fn outputs_that_can_no_longer_be_collected_leave_the_run_incomplete() {
    let built = json!([{"beforeCopy": [step("cp draft site.html")], "copy": ["site.html"]}]);
    let cached = json!([{"copy": ["node_modules/*"]}]);
    for (outputs, why, file) in [
        (built, "beforeCopy commands for `site.html` have not run", "out/site.html"),
        (cached, "no saved copy has all that `node_modules/*` matched", "out/node_modules/m"),
    ] {
        let server = obedient();
        let writing = |id: &str| {
            let command = format!("$mkdir -p node_modules; echo {id} | tee draft > node_modules/m");
            codon(id, json!({"promptText": command}))
        };
        let mut hank = [writing("a"), writing("z")];
        let world = World::serving(&server, hank.clone());
        world.run(&WITHOUT_OUTPUT).exits(0);
        hank[0]["outputFiles"] = outputs;
        world.write_hank(json!(hank));
        world.execute(&["-y"]).exits(75).reports(why).reports("--from a");
        assert!(!world.exists(file) && world.status()["state"] == "incomplete");
        world.execute(&["--from", "a"]).exits(0);
        assert_eq!(world.read(file), "a\n");
    }
}

#[test]
fn a_late_command_need_not_run_for_an_iteration_whose_file_a_later_one_replaces() {
    let server = obedient();
    let outputs = json!([{"beforeCopy": [step("cp draft final")], "copy": ["final"]}]);
    let extra = json!({"promptText": "$echo $HANKWEAVE_ITERATION > draft", "outputFiles": outputs});
    let world = World::serving(&server, [repeated(2, json!([codon("r", extra)]))]);
    world.run(&WITHOUT_OUTPUT).exits(0);
    world.execute(&[]).exits(0);
    assert_eq!(listing(&world, "out"), ["final=1"]);
}

#[test]
fn undoing_a_rollback_brings_its_outputs_back() {
    let server = obedient();
    let command = "n=$(cat ../../word); echo $n | tee final.md > $n.md";
    let world = World::serving(&server, [making("a", command, json!(["*.md"]))]);
    world.write("word", "first");
    world.execute(&[]).exits(0);
    world.write("word", "second");
    world.execute(&["--from", "a"]).exits(0);
    assert_eq!(listing(&world, "out"), ["final.md=second", "second.md=second"]);
    world.run(&["--rollback", "undo", "-e", "exec"]).exits(0);
    assert_eq!(listing(&world, "out"), ["final.md=first", "first.md=first"]);
    assert_eq!(world.status()["state"], "completed");
}

#[test]
fn overwriting_holds_for_one_start() {
    let server = obedient();
    let world = World::serving(&server, [making("a", "echo ours > final.md", json!(["final.md"]))]);
    world.write("out/final.md", "mine");
    world.execute(&["--overwrite-output"]).exits(0);
    assert_eq!(listing(&world, "out"), ["final.md=ours"]);
    world.write("out/final.md", "mine again");
    world.execute(&[]).exits(0);
    assert_eq!(listing(&world, "out"), ["final.md=mine again"]);
}
