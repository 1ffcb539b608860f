//! Who may say what, the ways out, and policies that are refused.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{LANDLOCK, Trial, bash, on};

#[test]
fn a_hank_cannot_loosen_the_operators_sandbox() {
    let trial = Trial::of(json!({"sandbox": {
        "enabled": false,
        "allowUnsandboxedCommands": true,
        "filesystem": {"allowWrite": ["~", "../../outside"]},
        "network": {"allowedDomains": ["localhost"], "allowLocalBinding": true},
    }}))
    .without_bubblewrap();
    let leaving = json!({"command": "echo x > ~/a", "dangerouslyDisableSandbox": true});
    let (output, [home, beside, left]) = trial.run(
        &["--sandbox"],
        [bash("echo x > ~/a"), bash("echo x > $P/outside/a"), ("Bash", leaving)],
    );
    [home, beside].iter().for_each(|it| it.fails("Permission denied"));
    left.fails("dangerouslyDisableSandbox is not allowed");
    for key in [
        "enabled: false",
        "allowUnsandboxedCommands",
        "filesystem.allowWrite \"~\"",
        "filesystem.allowWrite \"../../outside\"",
        "network.allowedDomains \"localhost\"",
        "network.allowLocalBinding",
    ] {
        let warning = format!("sandbox.{key} has no effect");
        assert!(output.stdout.contains(&warning), "{warning}: {}", output.stdout);
    }
}

#[test]
fn a_hank_can_tighten_it_and_a_codon_adds_to_its_hank() {
    let mut trial = Trial::of(json!({"sandbox": {"filesystem": {"allowWrite": ["out"]}}}));
    let mut hank: serde_json::Value = serde_json::from_str(&trial.world.read("hank.json")).unwrap();
    hank["overrides"] = json!({"sandbox": {"filesystem": {"denyWrite": [".", "~/b"]}}});
    trial.world.write_json("hank.json", &hank);
    trial.world.set("HANKWEAVE_RUNTIME_SANDBOX_ENABLED", "yes");
    trial.world.set("HANKWEAVE_RUNTIME_SANDBOX_FILESYSTEM_ALLOW_WRITE", "~/a, ~/b");
    let [open, workspace, home] = trial.calls(
        &[],
        [bash("touch out/x ~/a/x && echo fine"), bash("touch x"), bash("mkdir -p ~/b/x")],
    );
    open.gives("fine");
    [workspace, home].iter().for_each(|it| it.fails("Permission denied"));
}

#[test]
fn a_call_leaves_the_sandbox_only_where_that_is_allowed() {
    for allowed in [true, false] {
        let trial = Trial::operated(json!({ "allowUnsandboxedCommands": allowed }));
        let leaving =
            json!({"command": "touch $P/outside/left", "dangerouslyDisableSandbox": true});
        let [plain, left] = trial.calls(&[], [bash("touch $P/outside/plain"), ("Bash", leaving)]);
        plain.fails("Permission denied");
        assert_eq!(trial.world.exists("outside/left"), allowed);
        assert_eq!(left.text.contains("dangerouslyDisableSandbox is not allowed"), !allowed);
        let offered = trial.server.requests()[0].body["tools"].to_string();
        assert_eq!(offered.contains("dangerouslyDisableSandbox"), allowed);
    }
}

#[test]
fn a_policy_that_cannot_be_enforced_stops_the_run_and_names_what_is_missing() {
    for (keys, landlock, missing) in [
        (json!({"filesystem": {"denyRead": ["~/.ssh"]}}), "9", "bubblewrap for hiding /"),
        (json!({"filesystem": {"denyWrite": ["a"]}}), "9", "agentRoot/a read-only inside"),
        (json!({"network": {"allowedDomains": ["localhost"]}}), "9", "bubblewrap for network.all"),
        (json!({"network": {"allowUnixSockets": ["/a"]}}), "8", "allowUnixSockets needs Landlock"),
        (json!({}), "2", "bubblewrap for want of Landlock"),
    ] {
        let mut trial = Trial::of(json!({ "sandbox": on(keys) })).without_bubblewrap();
        trial.world.set(LANDLOCK, landlock);
        for flags in [&[][..], &["--validate"]] {
            let output = trial.world.execute(flags).exits(1);
            output.reports("The sandbox of codon work cannot be enforced").reports(missing);
        }
        assert!(!trial.world.exists("exec") && trial.server.requests().is_empty());
    }
}

#[test]
fn a_bubblewrap_that_does_not_work_is_quoted() {
    let trial = Trial::operated(json!({"filesystem": {"denyRead": ["~"]}})).without_bubblewrap();
    trial.world.write("programs/bwrap", "#!/bin/sh\necho no namespaces >&2; exit 1");
    fs::set_permissions(trial.world.path("programs/bwrap"), Permissions::from_mode(0o755)).unwrap();
    trial.world.execute(&[]).exits(1).reports("bwrap does not work here").reports("no namespaces");
}

#[test]
fn entries_that_mean_nothing_are_refused_by_name() {
    let trial = Trial::operated(json!({
        "filesystem": {"denyRead": ["**/.env", "/", "$HOME/.ssh", ""]},
        "network": {"allowedDomains": ["https://example.test/"]},
    }));
    let output = trial.world.execute(&["--validate"]).exits(1);
    output
        .reports("sandbox.filesystem.denyRead: \"**/.env\" holds a wildcard")
        .reports("\"/\" would hide the system's programs")
        .reports("\"$HOME/.ssh\" is not expanded")
        .reports("\"\" is not a path")
        .reports("sandbox.network.allowedDomains: \"https://example.test/\" is not a host");

    let off = Trial::of(json!({"sandbox": {"filesystem": {"denyRead": ["~"]}}}));
    off.world.execute(&["--validate"]).exits(1).reports("no effect without \"enabled\": true");
}
