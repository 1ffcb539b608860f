//! Long runs, many files and large outputs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::agents::WORKSPACE;
use crate::median;
use crate::project::{Project, Usage, codon};
use crate::provider::{Server, reply};

const ROUNDS: usize = 5;
const FILES: usize = 20_000;
const EVENTS: usize = 1_000_000;

/// Each codon runs this one command and ends.
fn running(command: &'static str) -> Server {
    Server::answering(move |seen| match seen.results().is_empty() {
        true => reply().tool("Bash", json!({"command": command})),
        false => reply().text("Done."),
    })
}

fn run_loop(project: &Project, limit: u32) -> Usage {
    let codons = [codon("step", json!({"checkpointedFiles": ["*.md"]}))];
    let until = json!({"type": "iterationLimit", "limit": limit});
    let items = json!([{"type": "loop", "id": "loop", "name": "Loop", "terminateOn": until, "codons": codons}]);
    project.measure(&mut project.hankweave(&running("echo $HANKWEAVE_ITERATION > count.md"), items))
}

pub fn long_loop() {
    let rounds: Vec<_> = (0..ROUNDS)
        .map(|_| [100, 1000].map(|limit| run_loop(&Project::new(), limit).seconds))
        .collect();
    let [short, long] = [0, 1].map(|size| median(rounds.iter().map(|round| round[size])));
    println!("100 codons {short:.2} s, 1,000 codons {long:.2} s: {:.1}x", long / short);
}

pub fn checkpoint() {
    let rounds: Vec<_> = (0..ROUNDS).map(|_| [our_checkpoints(), gits_commits()]).collect();
    for (case, name) in ["First", "After one change"].iter().enumerate() {
        let [ours, gits] =
            [0, 1].map(|who| median(rounds.iter().map(|round| round[who][case])) * 1000.0);
        println!("{name:18}{ours:6.0} ms, git {gits:6.0} ms: {:.2}x", ours / gits);
    }
}

fn many_files() -> Project {
    let project = Project::new();
    for number in 0..FILES {
        let text: String = (0..40)
            .map(|line| format!("let value_{line} = compute({number}, {line});\n"))
            .collect();
        project.write(format!("{WORKSPACE}/{}/{number}.txt", number % 200), text);
    }
    // Both distrust the timestamps of files that were written a moment ago.
    std::thread::sleep(Duration::from_secs(3));
    rustix::fs::sync();
    project
}

/// By the journal's times: the baseline before the agent, and the checkpoint after it.
fn our_checkpoints() -> [f64; 2] {
    let (project, server) = (many_files(), running("echo changed >> 7/7.txt"));
    project.measure(
        &mut project
            .hankweave(&server, json!([codon("job", json!({"checkpointedFiles": ["**/*"]}))])),
    );
    let journal = project.journal();
    let time_of = |transition: &str| -> Timestamp {
        let line =
            journal.lines().find(|line| line.contains(&format!("\"{transition}\""))).unwrap();
        serde_json::from_str::<Value>(line).unwrap()["timestamp"].as_str().unwrap().parse().unwrap()
    };
    [("CodonStarted", "CodonTransitioned"), ("CodonFinalCostSet", "CheckpointCreated")]
        .map(|(from, to)| time_of(to).duration_since(time_of(from)).as_secs_f64())
}

fn gits_commits() -> [f64; 2] {
    let project = many_files();
    let shell = |script: &str| {
        let mut command = project.command("sh");
        project.measure(command.args(["-c", script]).current_dir(project.path(WORKSPACE))).seconds
    };
    project.write(
        "home/.gitconfig",
        "[user]\nname = Bench\nemail = bench@localhost\n[gc]\nauto = 0\n",
    );
    ["git init -q", "echo changed >> 7/7.txt"].map(|before| {
        shell(before);
        shell("git add -A && git commit -qm Save")
    })
}

pub fn memory() {
    let (project, server) =
        (Project::new(), running("yes 'a line of output' | head -c 1000000000"));
    let Usage { seconds, megabytes } =
        project.measure(&mut project.hankweave(&server, json!([codon("job", json!({}))])));
    assert!(server.requests()[1].mentions("1000000000 bytes"));
    println!("1 GB of tool output:        {megabytes:5.1} MB, {seconds:.1} s");

    let project = Project::new();
    project.write("hankweave.json", r#"{"dietOnFinalize": false}"#);
    run_loop(&project, 1000);
    let journal = project.journal();
    let mut file =
        BufWriter::new(File::create(project.path("exec/.hankweave/events/events.jsonl")).unwrap());
    let activity = journal.lines().filter(|line| !line.contains(r#""type":"state."#));
    let lines = activity.cycle().take(EVENTS - journal.lines().count()).chain(journal.lines());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    drop(file);
    // Or the padding would be taken for damage.
    std::fs::remove_file(project.path("exec/.hankweave/events/.events.jsonl.sums")).unwrap();
    project.write("hankweave.json", "{}");
    let Usage { seconds, megabytes } = run_loop(&project, 1001);
    println!(
        "Resuming 1,000,000 events:  {megabytes:5.1} MB, {seconds:.1} s with the closing compression"
    );
}
