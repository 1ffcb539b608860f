//! What the sandbox adds to one command: `cargo bench --bench sandbox`.
//!
//! It times whole runs of a hank whose rig is many commands that do nothing, under each policy in
//! turn, so the sandbox's start-up is shared out among them.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

const COMMANDS: usize = 200;
const ROUNDS: usize = 7;

fn main() {
    let hosts = json!({"allowedDomains": ["localhost:9"]});
    let hidden = json!({"denyRead": ["~/.ssh"]});
    let policies = [
        ("none", json!({})),
        ("default", json!({"enabled": true})),
        ("allowedDomains", json!({"enabled": true, "network": hosts})),
        ("denyRead", json!({"enabled": true, "filesystem": hidden})),
        ("both", json!({"enabled": true, "network": hosts, "filesystem": hidden})),
    ];
    let mut samples = policies.each_ref().map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, policy), samples) in policies.iter().zip(&mut samples) {
            samples.push(milliseconds_per_command(policy));
        }
    }

    println!("Milliseconds per command: median and least of {ROUNDS} runs of {COMMANDS} commands.");
    println!("{:16}{:>8}{:>8}{:>8}{:>8}", "sandbox", "median", "added", "least", "added");
    let mut unconfined = None;
    for ((name, _), samples) in policies.iter().zip(samples) {
        match samples.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(mut times) => {
                times.sort_by(f64::total_cmp);
                let (median, least) = (times[ROUNDS / 2], times[0]);
                let base = unconfined.get_or_insert((median, least));
                let added = (median - base.0, least - base.1);
                println!("{name:16}{median:8.1}{:8.1}{least:8.1}{:8.1}", added.0, added.1);
            }
            Err(why) => println!("{name:16}not measured: {why}"),
        }
    }
}

fn milliseconds_per_command(sandbox: &Value) -> Result<f64, String> {
    let folder = tempfile::tempdir().unwrap();
    write_project(folder.path(), sandbox);
    let started = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_hankweave"))
        .args(["hank.json", "data", "--headless", "--script", "script", "-e", "execution"])
        .current_dir(folder.path())
        .env_clear()
        .env("PATH", "/usr/local/bin:/usr/bin:/bin")
        .env("HOME", folder.path())
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().into());
    }
    Ok(started.elapsed().as_secs_f64() * 1000.0 / COMMANDS as f64)
}

fn write_project(folder: &Path, sandbox: &Value) {
    let rig = vec![json!({"type": "command", "command": {"run": ":"}}); COMMANDS];
    let hank = json!({"hank": [{
        "id": "work", "name": "Work", "model": "haiku", "continuationMode": "fresh",
        "promptText": "Do nothing.", "rigSetup": rig, "sandbox": sandbox,
    }]});
    let reply = json!({"type": "assistant", "message": {
        "id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5",
        "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn",
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }});
    for name in ["data", "script", ".ssh"] {
        fs::create_dir(folder.join(name)).unwrap();
    }
    fs::write(folder.join("hank.json"), hank.to_string()).unwrap();
    fs::write(folder.join("script/work.jsonl"), reply.to_string()).unwrap();
}
