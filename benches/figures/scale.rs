//! Long runs, many files and large outputs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::agents::WORKSPACE;
use crate::median;
use crate::project::{Project, Usage, codon, disk_megabytes};
use crate::provider::{Server, reply};

const ROUNDS: usize = 5;
const FILES: usize = 20_000;
const EVENTS: usize = 1_000_000;

/// Each codon runs this one command and ends.
fn running(command: &'static str) -> Server {
    Server::answering(move |seen| match seen.follows_tool() {
        false => reply().tool("Bash", json!({"command": command})),
        true => reply().text("Done."),
    })
}

/// One fresh codon, and then a loop of the others.
fn codons(count: u32, continuation: &str, checkpointed: &str) -> Value {
    let first = codon("first", json!({"checkpointedFiles": [checkpointed]}));
    let step = codon("step", json!({"continuationMode": continuation}));
    let until = json!({"type": "iterationLimit", "limit": count - 1});
    json!([first, {"type": "loop", "id": "loop", "name": "Loop", "terminateOn": until, "codons": [step]}])
}

fn run_loop(project: &Project, count: u32, continuation: &str) -> Usage {
    let server = running("echo $HANKWEAVE_ITERATION > count.md");
    project.measure(&mut project.hankweave(&server, codons(count, continuation, "*.md")))
}

pub fn long_loop() {
    for continuation in ["fresh", "continue-previous"] {
        let round = |_| [30, 300].map(|count| run_loop(&Project::new(), count, continuation));
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect();
        println!("{continuation:18}{:>10}{:>10}", "30 codons", "300");
        let row = |name: &str, figure: fn(Usage) -> f64| {
            let [short, long] = [0, 1].map(|size| median(rounds.iter().map(|it| figure(it[size]))));
            println!("  {name:16}{short:10.2}{long:10.2}  {:.2}x", long / short);
        };
        row("seconds", |usage| usage.seconds);
        row("processor", |usage| usage.processor_seconds);
        row("MB", |usage| usage.megabytes);
    }
}

/// The file is random, so that compression saves nothing.
pub fn growing_file() {
    let (project, server) = (Project::new(), running("echo a line >> large.bin"));
    let mut bytes = vec![0; 20_000_000];
    fastrand::fill(&mut bytes);
    project.write(format!("{WORKSPACE}/large.bin"), bytes);
    let Usage { seconds, megabytes, .. } =
        project.measure(&mut project.hankweave(&server, codons(10, "fresh", "*.bin")));
    let stored = disk_megabytes(&project.path("exec/.hankweave"));
    println!("{stored:.1} MB stored; {seconds:.1} s, {megabytes:.0} MB of memory");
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
    let Usage { seconds, megabytes, .. } =
        project.measure(&mut project.hankweave(&server, json!([codon("job", json!({}))])));
    assert!(server.requests()[1].mentions("1000000000 bytes"));
    println!("1 GB of tool output: {megabytes:.1} MB, {seconds:.1} s");
}

/// Each start adds one codon, and is timed to its exit.
pub fn resume() {
    let project = Project::new();
    project.write("hankweave.json", r#"{"dietOnFinalize": false}"#);
    run_loop(&project, 1000, "fresh");
    let journal = project.journal();
    let mut file =
        BufWriter::new(File::create(project.path("exec/.hankweave/events/events.jsonl")).unwrap());
    let activity = journal.lines().filter(|line| !line.contains(r#""type":"state."#));
    let lines = activity.cycle().take(EVENTS - journal.lines().count()).chain(journal.lines());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    drop(file);
    // Or the padding would be taken for damage.
    std::fs::remove_file(project.path("exec/.hankweave/events/.events.jsonl.sums")).unwrap();
    run_loop(&project, 1001, "fresh");
    project.write("hankweave.json", "{}");
    rustix::fs::sync();

    let Usage { seconds, megabytes, .. } = run_loop(&project, 1002, "fresh");
    println!("With a plain journal, as after a kill: {seconds:.2} s, {megabytes:.1} MB");
    let rounds: Vec<_> = (1003..).take(ROUNDS).map(|it| run_loop(&project, it, "fresh")).collect();
    let seconds = median(rounds.iter().map(|usage| usage.seconds));
    let megabytes = median(rounds.iter().map(|usage| usage.megabytes));
    println!("With a compressed one, as after an exit: {seconds:.2} s, {megabytes:.1} MB");
    assert!(project.journal().lines().count() > EVENTS);
}
