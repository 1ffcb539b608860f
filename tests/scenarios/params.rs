//! One hank, run on new values.

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{Output, World, codon, done, obedient, step};

fn declared() -> Value {
    json!({
        "ticket": {"type": "string", "description": "The bug to fix"},
        "depth": {"type": "integer", "minimum": 1, "default": 2},
    })
}

fn with_params(server: &Server, params: Value, keys: Value) -> World {
    let world = World::serving(server, []);
    world.write_json("hank.json", &json!({"params": params, "hank": [codon("a", keys)]}));
    world
}

fn managed(world: &World, flags: &[&str]) -> Output {
    world.run(&[&["hank.json", "data", "--headless", "-o", "out"], flags].concat())
}

#[test]
fn a_value_reaches_the_prompts_once_and_as_it_is() {
    let server = Server::start([done()]);
    let keys = json!({
        "promptText": "Fix <%params.ticket%> to depth <%params.depth%>, not <%%params.depth%>.",
        "appendSystemPromptText": "Depth is <%params.depth%>.",
    });
    let world = with_params(&server, declared(), keys);
    let ticket = "ticket=é=<%DATA_DIR%> <!-- kept --> <%params.depth%>";
    world.execute(&["--param", ticket, "--param", "depth=3"]).exits(0).prints("= 3");
    let request = &server.requests()[0];
    let expected = format!("Fix {} to depth 3, not <%params.depth%>.", &ticket["ticket=".len()..]);
    assert_eq!(request.last_user_text(), expected);
    assert!(request.mentions("Depth is 3."));
}

fn processes_get_values_as_variables(prepare: fn(World) -> World) {
    let server = Server::answering(|seen| match seen.follows_tool() {
        true => done(),
        false => crate::world::shell(r#"printenv HANKWEAVE_PARAM_TICKET > agent"#),
    });
    let keys = json!({
        "rigSetup": [step("printenv HANKWEAVE_PARAM_DEPTH > rig; ! printenv HANKWEAVE_PARAM_OUTER")],
        "verify": [{"run": "printenv HANKWEAVE_PARAM_TICKET > check"}],
    });
    let mut world = prepare(with_params(&server, declared(), keys));
    world.set("HANKWEAVE_PARAM_OUTER", "of another run");
    world.execute(&["--param", "ticket=$(touch ran); 'x"]).exits(0);
    let read = |name| world.read(&format!("exec/agentRoot/{name}"));
    assert_eq!(
        ["rig", "agent", "check"].map(read),
        ["2\n", "$(touch ran); 'x\n", "$(touch ran); 'x\n"]
    );
    assert!(!world.exists("exec/agentRoot/ran"));
}

#[test]
fn rigs_agents_and_checks_get_values_as_variables() {
    processes_get_values_as_variables(|world| world);
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_gets_values_as_variables() {
    processes_get_values_as_variables(World::with_claude_code);
}

#[test]
fn other_values_mean_another_managed_execution_with_outputs_of_its_own() {
    let server = obedient();
    let keys =
        json!({"promptText": "$touch <%params.ticket%>.md", "outputFiles": [{"copy": ["*.md"]}]});
    let world = with_params(&server, declared(), keys);
    managed(&world, &["--param", "ticket=A-1"]).exits(0);
    managed(&world, &["--param", "ticket=A-2"]).exits(0);
    world.write("values.json", "\u{feff}{\r\n\"ticket\": \"other\", \"depth\": 2.0}\r\n");
    let again = managed(&world, &["--params", "values.json", "--param", "ticket=A-1"]);
    again.exits(0).prints("nothing to do");
    assert_eq!((world.managed_executions().len(), server.requests().len()), (2, 4));
    assert!(world.exists("out/A-1.md") && world.exists("out/A-2.md"));
    world.run(&["list"]).exits(0).prints("depth=2 ticket=A-1").prints("depth=2 ticket=A-2");
}

#[test]
fn a_named_execution_keeps_its_values_and_new_ones_are_an_edit() {
    let server = obedient();
    let keys =
        json!({"rigSetup": [step("echo $HANKWEAVE_PARAM_TICKET $HANKWEAVE_PARAM_DEPTH >> seen")]});
    let world = with_params(&server, declared(), keys);
    world.execute(&["--param", "ticket=A-1", "--param", "depth=5"]).exits(0);
    world.execute(&[]).exits(0).prints("nothing to do");
    world.execute(&["--param", "ticket=A-2"]).exits(0).reports("the parameters have changed");
    assert_eq!(world.read("exec/agentRoot/seen"), "A-2 5\n");
    assert_eq!(world.status()["params"], json!({"depth": 5, "ticket": "A-2"}));
    world.run(&["--replay", "exec", "--headless"]).exits(0);
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn the_schema_decides_how_a_typed_value_is_read() {
    let server = Server::start([done()]);
    let params = json!({"id": {"type": "string"}, "level": {"enum": [1, 2]}, "tags": {"type": "array"}, "any": {}});
    let world = with_params(&server, params, json!({"promptText": "<%params.tags%>"}));
    let pairs = ["id=7", "level=2", r#"tags=["a", "b"]"#, "any=true"];
    world.execute(&pairs.map(|pair| ["--param", pair]).concat()).exits(0);
    let expected = json!({"any": "true", "id": "7", "level": 2, "tags": ["a", "b"]});
    assert_eq!(world.status()["params"], expected);
    assert_eq!(server.requests()[0].last_user_text(), r#"["a","b"]"#);
}

#[test]
fn a_wrong_value_is_refused_by_name_before_an_execution_is_made() {
    let server = Server::start([]);
    let mut world = with_params(&server, declared(), json!({}));
    world.set("TRACKER_TOKEN", "made-up-token-number-1");
    world.write("data/.env", "DB_PASSWORD=made-up-password-99");
    world.write("list.json", "[]");
    world.write("quoted.json", r#"{"ticket": "A", "depth": "3"}"#);
    let long = format!("ticket={}", "x".repeat(70_000));
    for (flags, words) in [
        (&[][..], "Missing parameter ticket: The bug to fix"),
        (&["--param", "tiket=A"], "did you mean ticket?"),
        (&["--param", "ticket"], "must be NAME=VALUE"),
        (&["--param", "ticket=A", "--param", "ticket=B"], "--param ticket is given twice"),
        (
            &["--param", "ticket=A", "--param", "depth=0"],
            "depth, from --param, does not fit: 0 is less",
        ),
        (&["--param", "ticket=A", "--param", "depth=deep"], r#"is not of type "integer""#),
        (&["--param", "ticket=made-up-token-number-1"], "holds a secret"),
        (&["--param", "ticket=made-up-password-99"], "holds a secret"),
        (&["--param", &long], "over 64 KiB"),
        (&["--params", "none.json"], "none.json does not exist"),
        (&["--params", "list.json"], "must hold one JSON object"),
        (&["--params", "quoted.json"], "depth, from --params, does not fit"),
    ] {
        world.execute(flags).exits(1).reports(words);
        assert!(!world.exists("exec"), "{flags:?}");
    }
}

#[test]
fn a_wrong_declaration_or_use_is_refused_at_load() {
    let server = Server::start([]);
    for (params, keys, words) in [
        (declared(), json!({"promptText": "<%params.tiket%>"}), "did you mean <%params.ticket%>?"),
        (json!({}), json!({"promptText": "<%params.x%>"}), r#"declare it under "params""#),
        (
            declared(),
            json!({"rigSetup": [step("echo <%params.ticket%>")]}),
            r#""$HANKWEAVE_PARAM_TICKET""#,
        ),
        (json!({"my-name": {}}), json!({}), "my-name is not a name"),
        (json!({"id": {}, "ID": {}}), json!({}), "would both be HANKWEAVE_PARAM_ID"),
        (json!({"n": {"type": "whole"}}), json!({}), "n is not a JSON Schema"),
        (
            json!({"n": {"type": "integer", "default": "two"}}),
            json!({}),
            "from its default, does not fit",
        ),
    ] {
        let world = with_params(&server, params, keys);
        world.run(&["hank.json", "data", "--validate"]).exits(1).reports(words);
    }
}

#[test]
fn validating_and_packing_need_no_values() {
    let server = Server::start([]);
    let world = with_params(&server, declared(), json!({"promptText": "<%params.ticket%>"}));
    let output = world.run(&["validate", "hank.json", "data"]).exits(0);
    output.prints("ticket  string   (required)  The bug to fix").prints("depth   integer  = 2");
    world.run(&["pack", "hank.json"]).exits(0);
}

#[test]
fn a_prompt_that_its_value_leaves_empty_is_not_sent() {
    let server = Server::start([]);
    let world = with_params(&server, declared(), json!({"promptText": "<%params.ticket%>"}));
    world.execute(&["--param", "ticket="]).exits(1).reports("empty with these parameters");
    assert!(server.requests().is_empty());
}

#[test]
fn a_verb_is_a_mode_unless_a_file_has_its_name() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    world.execute(&[]).exits(0);
    world.run(&["status", "-e", "exec"]).exits(0).prints("1 of 1 codon(s) completed");
    world.write("status/notes.txt", "The data of this run.");
    world.run(&["status", "--headless"]).exits(0).reports("Run completed");
    assert_eq!(server.requests().len(), 2);
}
