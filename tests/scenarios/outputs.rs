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
    world.execute(&["-y"]).exits(0).reports("Removed 1 output(s) of work that was rolled back");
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
