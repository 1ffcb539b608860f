//! Where the sandbox and the permission rules meet.

use serde_json::json;

use super::{Trial, bash, on};
use crate::site::{Site, page};

#[test]
fn a_confined_command_is_spared_the_question_unless_a_pattern_asks() {
    let permissions = json!({"defaultMode": "ask", "ask": ["Bash(mkdir *)"]});
    let under = |sandbox| {
        Trial::of(json!({})).under(json!({"permissions": permissions, "sandbox": on(sandbox)}))
    };
    let leaving = ("Bash", json!({"command": "touch c", "dangerouslyDisableSandbox": true}));
    let [spared, patterned, left] = under(json!({"allowUnsandboxedCommands": true}))
        .calls(&[], [bash("touch a"), bash("mkdir b"), leaving]);
    spared.gives("");
    patterned.fails("ask rule");
    left.fails("nobody is there");
    under(json!({"autoAllowBashIfSandboxed": false})).calls(&[], [bash("touch a")])[0]
        .fails("nobody is there");

    let hanks =
        Trial::of(json!({"sandbox": on(json!({}))})).under(json!({"permissions": permissions}));
    hanks.calls(&[], [bash("touch a")])[0].fails("nobody is there");
}

#[test]
fn excluded_commands_run_unconfined_and_a_hank_adds_none() {
    let trial = Trial::of(json!({"sandbox": {"excludedCommands": ["touch *"]}}));
    trial.operate(json!({"excludedCommands": ["mkdir *"]}));
    let (output, [freed, held]) =
        trial.run(&[], [bash("cd $P && mkdir outside/a"), bash("touch $P/outside/b")]);
    freed.gives("");
    held.fails("outside/b");
    output.prints("excludedCommands \"touch *\" has no effect");
}

#[test]
fn path_and_domain_rules_join_the_sandboxs_lists() {
    let trial = Trial::of(json!({}));
    let outside = trial.world.path("outside").display().to_string();
    let permissions = json!({"allow": [format!("Edit(/{outside}/open/**)")]});
    let trial = trial.under(json!({"permissions": permissions, "sandbox": on(json!({}))}));
    let [opened, closed] =
        trial.calls(&[], [bash("mkdir $P/outside/open/a"), bash("mkdir $P/outside/a")]);
    opened.gives("");
    closed.fails("outside/a");
}

#[test]
fn the_runtimes_own_requests_keep_to_the_sandboxs_hosts() {
    let site = Site::start(|_| page(200, "Content-Type: text/plain", "served"));
    let keys = json!({"tools": ["WebFetch"], "sandbox": on(json!({}))});
    Trial::of(keys).calls(&[], [("WebFetch", json!({"url": site.url}))])[0]
        .fails("sandbox does not allow");
    let keys = json!({"mcpServers": {"far": {"url": site.url}}, "sandbox": on(json!({}))});
    Trial::of(keys).world.execute(&[]).exits(1).reports("sandbox does not allow");
    assert!(site.visits().is_empty());
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_read_rule_stops_scripts_too_and_a_domain_rule_opens_its_host() {
    let site = Site::start(|_| page(200, "Content-Type: text/plain", "served"));
    let permissions = json!({"deny": ["Read(//**/none)", "Read(../../outside)"], "allow": ["WebFetch(domain:127.0.0.1)"]});
    let trial = Trial::of(
        json!({"tools": ["WebFetch"], "permissions": permissions, "sandbox": on(json!({}))}),
    );
    let fetch = ("WebFetch", json!({"url": site.url}));
    let [hidden, by_command, by_tool] = trial.calls(
        &[],
        [
            bash("f=$P/outside/kept.txt; read line < $f"),
            bash(&format!("curl -sS {}", site.url)),
            fetch,
        ],
    );
    hidden.fails("kept.txt");
    by_command.gives("served");
    by_tool.gives("served");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_rig_makes_the_files_that_rules_keep_from_the_agent() {
    let rig = [crate::world::step("echo 1 > a.lock; echo A=1 > .env; . ./.env")];
    let permissions = json!({"deny": ["Edit(a.lock)", "Read(.env)", "Edit(later.lock)"]});
    let trial = Trial::of(json!({"rigSetup": rig, "permissions": permissions}));
    let [locked, hidden, listed, shared_memory] = trial.calls(
        &["--sandbox"],
        [
            bash("f=a.lock; echo 2 > $f"),
            bash("f=.env; read x < $f"),
            bash("echo *"),
            bash("ls /dev/shm; touch /dev/shm/own"),
        ],
    );
    locked.fails("Read-only");
    hidden.fails(".env");
    assert_eq!(listed.text.trim(), "a.lock read_only_data_source");
    shared_memory.gives("");
}
