//! The user's own settings file, and settings that change during a run.

use serde_json::{Value, json};

use crate::provider::{Server, reply};
use crate::world::{World, codon, done, obedient, shell};

const VALIDATE: [&str; 3] = ["hank.json", "data", "--validate"];
const USERS: &str = "../config/hankweave/hankweave.json";

fn world_of(server: &Server, user: Value, project: Value) -> World {
    let mut world = World::serving(server, [codon("a", json!({}))]);
    let folder = world.path("").parent().unwrap().join("config");
    world.set("XDG_CONFIG_HOME", folder).write_json(USERS, &user);
    world.write_json("hankweave.json", &project);
    world
}

/// Whether each tool call failed.
fn refusals(server: &Server) -> Vec<bool> {
    server.requests().pop().unwrap().results().iter().map(|(_, is_error)| *is_error).collect()
}

#[test]
fn it_lies_in_the_platforms_usual_place_and_its_faults_name_it() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({}))]);
    let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let file = format!("{usual}/hankweave/hankweave.json");
    world.write_json(&format!("../home/{file}"), &json!({"prot": 1}));
    world.write_json("hankweave.json", &json!({}));
    world.run(&VALIDATE).exits(1).reports(&format!("{file}:\n")).reports("did you mean \"port\"");
}

#[test]
fn providers_follow_the_user_and_the_project_outranks_the_rest() {
    let server = obedient();
    let lab = json!({"api": "openai-chat", "baseUrl": server.url_v1()});
    let user = json!({
        "providers": {"lab": lab}, "model": "lab/big", "language": "Basque",
        "onEnd": "cat > status.json",
    });
    let world = world_of(&server, user, json!({"language": "Welsh"}));
    world.execute(&[]).exits(0).prints("lab/big");
    let request = &server.requests()[0];
    assert!(request.mentions("Welsh") && !request.mentions("Basque"));
    assert!(world.exists("../config/hankweave/status.json"));
    world.run(&["pack", "hank.json"]).exits(0);
    assert!(!world.read("hank.lock").contains("hankweave.json"));
}

#[test]
fn a_project_tightens_the_users_rules_and_lifts_none() {
    let calls = ["touch a", "touch denied", "touch tightened", "mkdir b", "rm a"];
    let server = Server::start(calls.map(shell));
    let user = json!({"permissions": {
        "defaultMode": "deny", "allow": ["Bash(touch *)", "Write"], "deny": ["Bash(touch denied)"],
    }});
    let project = json!({"permissions": {
        "defaultMode": "allow", "allow": ["Bash(touch denied)", "Bash(mkdir *)"],
        "deny": ["Bash(touch tightened)"], "ask": ["Bash(rm *)"],
    }});
    let world = world_of(&server, user, project);
    let overwrite = json!({"file_path": world.path(USERS), "content": "{}"});
    server.push([reply().tool("Write", overwrite), done()]);
    (world.execute(&[]).exits(0))
        .prints("The project's allow rule Bash(mkdir *) lifts only its own rules")
        .reports("the file holds the permission rules");
    assert_eq!(refusals(&server), [false, true, true, true, true, true]);
}

#[test]
fn a_projects_judge_does_not_answer_the_users_questions() {
    let server = Server::start([shell("touch a"), done()]);
    let project = json!({"autoMode": {"enabled": true, "model": "sonnet"}});
    let world = world_of(&server, json!({"permissions": {"ask": ["Bash(touch *)"]}}), project);
    world.execute(&[]).exits(0);
    assert_eq!((server.requests().len(), refusals(&server)), (2, vec![true]));
}

#[test]
fn the_lower_of_the_two_ceilings_holds() {
    let server = Server::answering(|_| shell("true").usage(2_000_000, 0));
    for (user, project) in [(1, 500), (500, 1)] {
        let budget = |dollars| json!({"budget": {"maxDollars": dollars}});
        let world = world_of(&server, budget(user), budget(project));
        world.execute(&[]).exits(75);
        assert!(world.cost() < 5.0);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_project_tightens_the_users_sandbox_and_opens_nothing() {
    let calls = ["touch free", "touch ../../open/a", "mkdir ../../open/b", "touch ../../mine/a"];
    let server = Server::start(calls.map(shell));
    server.push([shell("touch ../../mine/locked/a"), done()]);
    let world = world_of(&server, json!({}), json!({}));
    for folder in ["open", "mine/locked"] {
        world.write(&format!("{folder}/file"), "");
    }
    let user = json!({"enabled": true, "filesystem": {"allowWrite": [world.path("mine")]}});
    world.write_json(USERS, &json!({ "sandbox": user }));
    let project = json!({
        "enabled": false, "excludedCommands": ["mkdir"],
        "filesystem": {"allowWrite": [world.path("open")], "denyWrite": [world.path("mine/locked")]},
    });
    world.write_json("hankweave.json", &json!({"sandbox": project, "onEnd": "touch ended"}));
    (world.execute(&[]).exits(0))
        .prints("The project's sandbox.enabled: false has no effect")
        .prints("The project's onEnd has no effect");
    assert_eq!(refusals(&server), [false, true, true, false, true]);
    assert!(!world.exists("ended"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_projects_narrower_path_does_not_lift_the_users_denial() {
    let server = Server::start([shell("cat ../../keys/one"), done()]);
    let world = world_of(&server, json!({}), json!({}));
    world.write("keys/one", "private");
    let paths = |key: &str, path, is_on| json!({"sandbox": {"enabled": is_on, "filesystem": {key: [world.path(path)]}}});
    world.write_json(USERS, &paths("denyRead", "keys", false));
    world.write_json("hankweave.json", &paths("allowRead", "keys/one", true));
    world.execute(&[]).exits(0).prints("keys/one\" has no effect");
    assert_eq!(refusals(&server), [true]);
}

#[test]
fn safe_settings_reload_between_codons_and_the_others_ask_for_a_restart() {
    let edit = "$cp ../../next.json ../../hankweave.json; cp ../../users.json ../../../config/hankweave/hankweave.json";
    let server = obedient();
    let world = world_of(&server, json!({}), json!({}));
    world.write_hank(json!([
        codon("a", json!({ "promptText": edit })),
        codon("b", json!({"promptText": "$touch b", "rigSetup": ["false"]})),
    ]));
    let next = json!({
        "language": "Welsh", "ignoreRigFailures": true, "dietOnFinalize": false,
        "model": "sonnet", "onEnd": "touch ended", "context": {"autoMemory": {"enabled": false}},
    });
    world.write_json("next.json", &next);
    world.write_json("users.json", &json!({"permissions": {"deny": ["Bash(touch *)"]}}));
    (world.execute(&[]).exits(0))
        .reports("Reloaded dietOnFinalize, ignoreRigFailures, language from")
        .reports("The change to context.autoMemory, model, onEnd in")
        .reports("needs a restart")
        .reports("Codon b started: claude-haiku")
        .reports("Reloaded the permission rules from /");
    let in_welsh: Vec<_> = server.requests().iter().map(|it| it.mentions("Welsh")).collect();
    assert_eq!(in_welsh, [false, false, true, true]);
    assert!(!world.exists("exec/agentRoot/b") && !world.exists("ended"));
    assert!(world.exists("exec/.hankweave/events/events.jsonl"));
}
