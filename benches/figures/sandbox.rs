//! What the sandbox adds to one command. It times whole runs of a hank whose rig is many commands
//! that do nothing, so the sandbox's start-up is shared out among them.

use serde_json::{Value, json};

use crate::median;
use crate::project::{Project, codon};
use crate::provider::{Server, reply};

const COMMANDS: usize = 200;
const ROUNDS: usize = 7;

pub fn measure() {
    let hosts = json!({"allowedDomains": ["localhost:9"]});
    let hidden = json!({"denyRead": ["~/.ssh"]});
    let policies = [
        ("none", json!({})),
        ("default", json!({"enabled": true})),
        ("allowedDomains", json!({"enabled": true, "network": hosts})),
        ("denyRead", json!({"enabled": true, "filesystem": hidden})),
        ("both", json!({"enabled": true, "network": hosts, "filesystem": hidden})),
    ];
    let round = |_| policies.each_ref().map(|(_, policy)| milliseconds_per_command(policy));
    let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    let time = |policy: usize| median(rounds.iter().map(|round| round[policy]));
    for (policy, (name, _)) in policies.iter().enumerate() {
        println!("{name:16}{:5.1} ms a command, {:+.1}", time(policy), time(policy) - time(0));
    }
}

fn milliseconds_per_command(sandbox: &Value) -> f64 {
    let (project, server) = (Project::new(), Server::start([reply().text("Done.")]));
    project.write("home/.ssh/config", "");
    let rig = vec![json!({"type": "command", "command": {"run": ":"}}); COMMANDS];
    let items = json!([codon("job", json!({"rigSetup": rig, "sandbox": sandbox}))]);
    project.measure(&mut project.hankweave(&server, items)).seconds * 1000.0 / COMMANDS as f64
}
