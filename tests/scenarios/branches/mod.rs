//! `forEach` and `parallel`: branches, and what they hand back.

mod calls;
mod clients;
mod comparing;
mod examples;
mod guarded;
mod items;
pub mod limits;
mod merging;
mod paths;
mod reuse;
mod saying;
mod showing;
mod stopping;

use serde_json::{Value, json};

use crate::provider::Server;
pub use crate::steps::command;
use crate::world::{World, codon, obedient, of_type};

pub fn extended(mut step: Value, extra: Value) -> Value {
    step.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    step
}

/// The step `each`.
pub fn for_each(items: Value, steps: Value, extra: Value) -> Value {
    extended(json!({"type": "forEach", "id": "each", "items": items, "codons": steps}), extra)
}

/// The step `both`, each of whose branches runs one command.
pub fn parallel(commands: &[(&str, &str)], extra: Value) -> Value {
    let branch =
        |(name, run): &(&str, &str)| (name.to_string(), json!([command("work", run, json!({}))]));
    let branches: Value = commands.iter().map(branch).collect();
    extended(json!({"type": "parallel", "id": "both", "branches": branches}), extra)
}

pub fn numbers(count: usize) -> Value {
    json!({"values": (1..=count).collect::<Vec<_>>()})
}

/// A codon whose agent runs `script`, in two requests.
pub fn running(script: &str) -> Value {
    codon("work", json!({"promptText": format!("${script}")}))
}

/// With `$PROJECT` for its commands, and a server that runs them.
pub fn world_of(steps: Value) -> (World, Server) {
    let server = obedient();
    (world_on(&server, steps), server)
}

pub fn world_on(server: &Server, steps: Value) -> World {
    let mut world = World::serving(server, steps.as_array().unwrap().clone());
    let project = world.path("");
    world.set("PROJECT", project);
    world
}

pub fn index(world: &World, step: &str) -> Vec<Value> {
    serde_json::from_str(&world.read(&format!("exec/agentRoot/{step}/index.json"))).unwrap()
}

pub fn column(index: &[Value], key: &str) -> Value {
    index.iter().map(|entry| entry[key].clone()).collect()
}

/// The file `name` that each branch of `each` handed back.
pub fn collected(world: &World, name: &str) -> Vec<String> {
    let read = |entry: &Value| {
        world.read(&format!("exec/agentRoot/{}/{name}", entry["dir"].as_str().unwrap()))
    };
    index(world, "each").iter().map(read).collect()
}

#[test]
fn each_file_is_read_in_a_workspace_of_its_own_and_clients_see_one_codon() {
    let work = running("cat rubric.md '<%item%>' > score.txt; ls -A > seen.txt; echo x > junk");
    let keys = json!({"collect": ["*.txt"], "concurrency": 2, "outputFiles": ["each/**"]});
    let (world, server) = world_of(json!([
        command(
            "prepare",
            "echo rubric > rubric.md; mkdir node_modules; touch node_modules/a",
            json!({})
        ),
        for_each(json!({"files": ["read_only_data_source/**/*.md"]}), json!([work]), keys),
    ]));
    for name in ["b.md", "a é.md", "deep/c.md"] {
        world.write(&format!("data/{name}"), name);
    }
    world.run(&["--validate"]).exits(0).prints("for each file of");
    world.execute(&[]).exits(0).reports("3 of 3 branches completed");

    let entries = index(&world, "each");
    assert_eq!(column(&entries, "dir"), json!(["each/1-a", "each/2-b", "each/3-c"]));
    assert_eq!(entries[0]["item"], "read_only_data_source/a é.md");
    assert_eq!(
        collected(&world, "score.txt"),
        ["rubric\na é.md", "rubric\nb.md", "rubric\ndeep/c.md"]
    );
    assert_eq!(
        collected(&world, "seen.txt")[2],
        "node_modules\nread_only_data_source\nrubric.md\nscore.txt\nseen.txt\n"
    );
    assert_eq!(world.read("out/each/2-b/score.txt"), "rubric\nb.md");
    assert!(!world.exists("exec/agentRoot/junk"));

    let costs: f64 = entries.iter().map(|entry| entry["cost"].as_f64().unwrap()).sum();
    let billed = server.ledger().cost(1.0, 5.0, 0.1, 1.25);
    assert!(
        (costs - billed).abs() < 1e-9 && (world.cost() - billed).abs() < 1e-9,
        "{costs} {billed}"
    );
    assert_eq!(world.attempts(), ["prepare completed", "each completed"]);
    assert_eq!(of_type(&world.events(), "branch.ended").len(), 3);

    // A finished branch keeps only what it changed, and can be inspected but not run.
    let branch = format!("exec/agentRoot/{}", entries[1]["execution"].as_str().unwrap());
    assert!(
        world.exists(&format!("{branch}/agentRoot/junk"))
            && !world.exists(&format!("{branch}/agentRoot/rubric.md"))
    );
    world.run(&["--status", "-e", &branch]).exits(0).prints("work");
    world
        .run(&["hank.json", "data", "--headless", "-e", &branch])
        .exits(1)
        .reports("That is a branch");

    world.execute(&[]).exits(0).prints("nothing to do");
    world.run(&["hank.json", "data", "--headless", "--replay", "exec"]).exits(0);
    assert_eq!(server.requests().len(), 6);
}

#[test]
fn failed_branches_let_the_others_finish_and_alone_run_again() {
    let work = command(
        "work",
        "echo $HANKWEAVE_ITEM >> $PROJECT/log; test $HANKWEAVE_ITEM != 2 || test -e $PROJECT/fixed && touch result",
        json!({}),
    );
    let step = |extra| {
        for_each(
            numbers(4),
            json!([work]),
            extended(json!({"collect": ["result"], "concurrency": 1}), extra),
        )
    };
    let (world, _server) = world_of(json!([step(json!({}))]));
    world.execute(&[]).exits(1).reports("3 of 4 branches completed, 1 failed");
    assert_eq!(
        column(&index(&world, "each"), "status"),
        json!(["completed", "failed", "completed", "completed"])
    );
    world.write("fixed", "");
    world.execute(&[]).exits(0);
    assert_eq!((&*world.read("log"), collected(&world, "result").len()), ("1\n2\n3\n4\n2\n", 4));

    let (world, _server) = world_of(json!([step(json!({"maxFailures": 1}))]));
    world.execute(&[]).exits(0);
    assert!(index(&world, "each")[1]["error"].as_str().unwrap().contains("exited with code 1"));
}

#[test]
fn a_branch_with_nothing_to_collect_is_repaired_or_fails() {
    let (world, server) = world_of(json!([for_each(
        numbers(1),
        json!([running("true")]),
        json!({"collect": ["a", "b"], "maxFailures": 5})
    )]));
    world.execute(&[]).exits(1).reports("0 of 1 branches completed");
    assert!(server.requests()[2].last_user_text().contains("No file matches `a` or `b`"));
    let (world, _server) = world_of(json!([for_each(
        numbers(1),
        json!([command("a", "true", json!({}))]),
        json!({"collect": ["a"]})
    )]));
    world.execute(&[]).exits(1).reports("No file matches `a`");
}

#[test]
fn a_fault_that_every_branch_would_meet_starts_no_more() {
    let keys = json!({"concurrency": 1, "maxFailures": 50});
    let server = Server::answering(|_| crate::provider::error(401, "invalid x-api-key"));
    world_on(&server, json!([for_each(numbers(20), json!([running("true")]), keys.clone())]))
        .execute(&[])
        .exits(1)
        .reports("No more were started");
    assert_eq!(server.requests().len(), 1);

    let work = command("work", "echo $HANKWEAVE_ITEM >> $PROJECT/log; no-such-program", json!({}));
    let (world, _server) = world_of(json!([for_each(numbers(20), json!([work]), keys)]));
    world.execute(&[]).exits(1);
    world.execute(&[]).exits(1);
    assert_eq!(world.read("log"), "1\n2\n3\n4\n5\n6\n");
}

#[test]
fn branches_nest_and_stand_in_loops() {
    let inner = parallel(
        &[("a", "echo a$HANKWEAVE_ITEM > a"), ("b", "echo b$HANKWEAVE_ITEM > b")],
        json!({}),
    );
    let join = command("join", "cat a b >> all$HANKWEAVE_ITEM; rm a b", json!({}));
    let step = for_each(numbers(2), json!([inner, join]), json!({"merge": true}));
    let (world, _server) = world_of(json!([crate::world::repeated(2, json!([step]))]));
    world.execute(&["--jobs", "1"]).exits(0);
    assert_eq!(world.read("exec/agentRoot/all2"), "a2\nb2\na2\nb2\n");
}

#[test]
fn a_script_answers_for_every_branch() {
    let world = World::new();
    world.write_hank(json!([for_each(
        numbers(2),
        json!([running("")]),
        json!({"collect": ["n"]})
    )]));
    let call = json!({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "echo $HANKWEAVE_ITEM > n"}});
    let replies = [call, json!({"type": "text", "text": "Done."})]
        .map(|block| json!({"type": "assistant", "message": {"content": [block]}}).to_string());
    world.write("script/work.jsonl", replies.join("\n"));
    world.execute(&["--script", "script"]).exits(0);
    assert_eq!(collected(&world, "n"), ["1\n", "2\n"]);
}

#[test]
fn steps_that_cannot_work_are_refused_by_name() {
    let each = |extra| for_each(numbers(1), json!([running("true")]), extra);
    for (step, message) in [
        (each(json!({"items": {"csv": "a.csv", "lines": "b"}})), "exactly one of"),
        (each(json!({"items": {"csv": "../a.csv"}})), "not a path inside"),
        (each(json!({"items": {"json": "a", "pointer": "tasks"}})), "write \"/tasks\""),
        (each(json!({"merge": true, "pick": {"run": "echo 1"}})), "cannot be used with pick"),
        (
            each(json!({"onConflict": {"model": "haiku", "promptText": "Fix."}})),
            "no effect without a merge",
        ),
        (each(json!({"budget": {"maxDollars": 1, "onExceeded": "complete"}})), "is not complete"),
        (each(json!({"concurrency": 0})), "greater than or equal to 1"),
        (each(json!({"id": "read_only_data_source"})), "another id"),
        (
            each(json!({"codons": [codon("a", json!({"outputFiles": ["a"]}))]})),
            "no output directory",
        ),
        (each(json!({"codons": [codon("a", json!({"model": "no-such-model"}))]})), "Invalid model"),
        (each(json!({"codons": [command("a", "cat <%item%>", json!({}))]})), "HANKWEAVE_ITEM"),
        (running("<%item%>"), "only the steps of a forEach"),
        (parallel(&[("../a", "true")], json!({})), "name of a folder"),
        (parallel(&[], json!({})), "at least one branch"),
    ] {
        world_of(json!([step])).0.run(&["--validate"]).exits(1).reports(message);
    }
}
