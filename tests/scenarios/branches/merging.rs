//! `merge`, `onConflict` and `pick`.

use serde_json::{Value, json};

use super::{column, command, for_each, index, numbers, parallel, world_of};
use crate::world::{World, codon};

fn prepare() -> Value {
    command(
        "prepare",
        "seq 1 9 > list; mkdir old; touch old/a old/b gone run; printf 'a\\0' > image",
        json!({}),
    )
}

fn read(world: &World, path: &str) -> String {
    world.read(&format!("exec/agentRoot/{path}")).replace('\n', " ")
}

#[test]
fn changes_merge_three_ways_whichever_branch_ends_first() {
    let first = "until test -e $PROJECT/second; do sleep 0.05; done; sed -i s/1/one/ list; rm -r old gone; chmod +x run; echo same > both.txt";
    let second = "sed -i s/9/nine/ list; touch old/new; echo go > run; ln -s list link; echo same > both.txt; head -c 3000000 /dev/urandom > large; cksum large > sum; touch $PROJECT/second";
    let check = json!({"verify": ["test -x run && test -L link && test ! -e gone && cksum large | cmp - sum"]});
    let (world, _server) = world_of(json!([
        prepare(),
        parallel(&[("z", first), ("a", second)], check),
        command("look", "ls old > seen", json!({}))
    ]));
    world.execute(&[]).exits(0);
    assert_eq!(
        ["list", "seen", "run"].map(|it| read(&world, it)),
        ["one 2 3 4 5 6 7 8 nine ", "new ", "go "]
    );
    assert_eq!(column(&index(&world, "both"), "item"), json!(["z", "a"]));

    world.run(&["--rollback", "prepare", "-e", "exec"]).exits(0);
    assert_eq!(read(&world, "list"), "1 2 3 4 5 6 7 8 9 ");
    assert!(world.exists("exec/agentRoot/gone") && !world.exists("exec/agentRoot/both"));
}

#[test]
fn a_conflict_changes_nothing_until_a_codon_resolves_it() {
    let branches = [
        (
            "a",
            "echo a >> $PROJECT/log; sed -i s/5/a/ list; touch from-a; printf 'b\\0' > image; echo kept > gone",
        ),
        ("b", "echo b >> $PROJECT/log; sed -i s/5/b/ list; printf 'c\\0' > image; rm gone"),
        ("c", "sed -i s/1/c/ list"),
    ];
    let (world, server) =
        world_of(json!([prepare(), parallel(&branches, json!({"concurrency": 1}))]));
    world.execute(&[]).exits(1).reports("branch b conflict with earlier ones in gone, image, list");
    assert_eq!(read(&world, "list"), "1 2 3 4 5 6 7 8 9 ");
    assert!(!world.exists("exec/agentRoot/from-a"));
    assert_eq!(
        world.read(&format!(
            "exec/agentRoot/{}/agentRoot/gone",
            index(&world, "both")[0]["execution"].as_str().unwrap()
        )),
        "kept\n"
    );

    // One that leaves the conflict is asked for repairs, and fails.
    let with = |resolver| {
        json!([prepare(), parallel(&branches, json!({"concurrency": 1, "onConflict": resolver}))])
    };
    world.write_hank(with(codon("fix", json!({}))));
    world.execute(&["-y"]).exits(1).reports("gone still has its conflict");
    assert!(server.requests()[0].last_user_text().contains("gone\nimage\nlist"));

    world.write_hank(with(command(
        "fix",
        "sed -i '/^[<=>]/d' list; mv image.theirs image; rm gone.theirs",
        json!({}),
    )));
    world.execute(&["-y"]).exits(0);
    assert_eq!(
        ["list", "image", "gone"].map(|it| read(&world, it)),
        ["c 2 3 4 a b 6 7 8 9 ", "c\0", "kept "]
    );
    assert_eq!(world.read("log"), "a\nb\n");
}

#[test]
fn the_other_version_takes_the_place_of_no_file() {
    let own = "touch image list; echo mine | tee image.theirs list.theirs; mkdir image.2.theirs; touch image.2.theirs/a";
    let edit = |name| format!("printf '{name}\\0' > image; echo {name} > list");
    let (a, b) = (edit("a"), edit("b"));
    let with = |run: &str| {
        let keys = json!({"onConflict": command("fix", run, json!({}))});
        json!([
            command("prepare", own, json!({})),
            parallel(&[("a", a.as_str()), ("b", b.as_str())], keys)
        ])
    };
    let (world, _server) = world_of(with("echo both > list"));
    (world.execute(&[]).exits(1))
        .reports("in image (other version: image.3.theirs), list (other version: between its")
        .reports("image still has its conflict");
    world.write_hank(with("echo both > list; mv image.3.theirs image"));
    world.execute(&["-y"]).exits(0);
    assert_eq!(
        ["image", "list", "image.theirs", "list.theirs"].map(|it| read(&world, it)),
        ["b\0", "both ", "mine ", "mine "]
    );
}

#[test]
fn a_conflict_is_resolved_though_the_first_branches_failed_alike() {
    let run = "test $HANKWEAVE_ITEM -gt 3 || exit 1
        until test $(grep -c branch.ended $PROJECT/exec/.hankweave/events/events.jsonl) -ge 3; do sleep 0.05; done
        echo $HANKWEAVE_ITEM > list";
    let resolver = command("fix", "echo resolved > list", json!({}));
    let keys = json!({"merge": true, "concurrency": 5, "maxFailures": 3, "onConflict": resolver});
    let (world, _server) =
        world_of(json!([for_each(numbers(5), json!([command("work", run, json!({}))]), keys)]));
    world.execute(&[]).exits(0);
    assert_eq!(read(&world, "list"), "resolved ");
}

#[test]
fn the_workspace_with_the_highest_score_is_taken() {
    let work = command(
        "work",
        "echo $HANKWEAVE_ITEM > score; touch from$HANKWEAVE_ITEM; rm gone",
        json!({}),
    );
    let keys =
        json!({"pick": {"run": "echo measuring; echo noise >&2; cat score"}, "maxFailures": 1});
    let (world, _server) = world_of(json!([
        prepare(),
        for_each(json!({"values": ["9", "10.5", "none", "10.50"]}), json!([work]), keys)
    ]));
    world.execute(&[]).exits(0).reports("picked 2-10-5 with a score of 10.5");
    assert!(
        world.exists("exec/agentRoot/from10.5")
            && !world.exists("exec/agentRoot/from9")
            && !world.exists("exec/agentRoot/gone")
    );
    let entries = index(&world, "each");
    assert_eq!(column(&entries, "picked"), json!([false, true, false, false]));
    assert!(entries[2]["error"].as_str().unwrap().contains("not a number"));
}
