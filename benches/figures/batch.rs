//! The batch job: many items with three turns each, beside LangGraph and DBOS.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::median;
use crate::project::{MODEL, Project, disk_megabytes, processor_seconds};
use crate::provider::{Server, reply};

const AT_A_TIME: usize = 16;
const LOOPBACK: &str = "127.0.0.1";
const ROUNDS: usize = 3;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
const PROGRAMS: [&str; 3] = ["hankweave", "langgraph", "dbos"];

/// The peaks are of the proportional set size, in megabytes.
#[derive(Default)]
struct Measured {
    seconds: f64,
    /// Of all the processes, in user and kernel mode.
    processor_seconds: f64,
    all_processes: f64,
    first_process: f64,
}

/// The prompt is a file's path. It is read, and its summary is written under the same name.
pub fn model(host: &str, delay: Duration) -> Server {
    Server::answering_at(host, move |seen| {
        let path = seen.user_texts()[0];
        let tool = |name: &str| seen.tools.iter().find(|it| it.eq_ignore_ascii_case(name)).unwrap();
        let written = json!({"file_path": Path::new(path).file_name().unwrap().to_str(), "content": "Short."});
        let turn = match seen.results().len() {
            0 => reply().tool(tool("bash"), json!({"command": format!("cat {path}")})),
            1 => reply().tool(tool("write"), written),
            _ => reply().text("Done."),
        };
        turn.delay(delay)
    })
}

pub fn with_items(count: usize) -> Project {
    let project = Project::new();
    fs::remove_file(project.path("data/input.txt")).unwrap();
    (0..count).for_each(|it| project.write(format!("data/{it}.out"), format!("Report {it}.\n")));
    project
}

pub fn step(inputs: bool) -> Value {
    let mut step = json!({
        "type": "forEach", "id": "read", "items": {"files": ["read_only_data_source/*"]},
        "concurrency": AT_A_TIME, "collect": ["*.out"],
        "codons": [{"id": "summarize", "model": MODEL, "promptText": "<%item%>"}],
    });
    if inputs {
        step["inputs"] = json!([]);
    }
    step
}

fn command(program: &str, project: &Project, server: &Server) -> Command {
    if program == "hankweave" {
        return project.hankweave(server, json!([step(true)]));
    }
    let peers = std::env::var("HANKWEAVE_BENCH_PEERS").expect("benches/run.sh sets it");
    let mut command = project.command(format!("{peers}/python/bin/python"));
    command.arg(format!("{}/benches/peers/{program}_batch.py", env!("CARGO_MANIFEST_DIR")));
    command.arg(AT_A_TIME.to_string());
    command.env("ANTHROPIC_BASE_URL", server.url()).env("ANTHROPIC_API_KEY", "made-up");
    command
}

pub fn children(process: &str) -> Vec<String> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    lists.split_whitespace().map(String::from).collect()
}

fn megabytes(process: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    line.map_or(0.0, |kilobytes| kilobytes.trim().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

fn with_descendants(process: &str) -> f64 {
    megabytes(process) + children(process).iter().map(|it| with_descendants(it)).sum::<f64>()
}

fn measure(mut command: Command) -> Measured {
    let used_before = processor_seconds();
    let (started, mut peaks) = (Instant::now(), Measured::default());
    let timer = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let timer_id = timer.id().to_string();
    let waiter = std::thread::spawn(move || (timer.wait_with_output().unwrap(), started.elapsed()));
    while !waiter.is_finished() {
        for first in children(&timer_id) {
            peaks.first_process = peaks.first_process.max(megabytes(&first));
            peaks.all_processes = peaks.all_processes.max(with_descendants(&first));
        }
        std::thread::sleep(SAMPLE_INTERVAL);
    }
    let (output, time) = waiter.join().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    Measured {
        seconds: time.as_secs_f64(),
        processor_seconds: processor_seconds() - used_before,
        ..peaks
    }
}

fn run(program: &str, items: usize, delay: Duration) -> Measured {
    let (project, server) = (with_items(items), model(LOOPBACK, delay));
    let measured = measure(command(program, &project, &server));
    assert_eq!(server.requests().len(), 3 * items);
    measured
}

pub fn beside_peers() {
    let rounds: Vec<_> =
        (0..ROUNDS).map(|_| PROGRAMS.map(|it| run(it, 100, Duration::ZERO))).collect();
    for (index, program) in PROGRAMS.iter().enumerate() {
        let instant = median(rounds.iter().map(|round| round[index].seconds));
        let Measured { seconds, all_processes, .. } = run(program, 100, Duration::from_secs(1));
        println!(
            "{program:10} instant {instant:5.2} s; 1 s replies {seconds:5.2} s, {all_processes:4.0} MB"
        );
    }
}

pub fn many_items() {
    for items in [1000, 10_000] {
        let Measured { seconds, processor_seconds, first_process, .. } =
            run("hankweave", items, Duration::ZERO);
        let each = 1000.0 * processor_seconds / items as f64;
        println!(
            "{items:6} items {seconds:6.1} s, {each:4.1} ms of processor time each, the parent {first_process:3.0} MB"
        );
    }
}

pub fn disk_and_reuse() {
    let (project, server) = (with_items(100), model(LOOPBACK, Duration::ZERO));
    for number in 0..5000 {
        let text: String = (0..300)
            .map(|line| format!("let value_{line} = compute({number}, {line});\n"))
            .collect();
        project.write(format!("exec/agentRoot/{}/{number}.txt", number % 50), text);
    }
    let one_copy = disk_megabytes(&project.path("exec"));
    let seconds = measure(project.hankweave(&server, json!([step(false)]))).seconds;
    let all = disk_megabytes(&project.path("exec"));
    println!(
        "100 branches of {one_copy:.0} MB: {all:.0} MB, {:.2} copies, {seconds:.0} s",
        all / one_copy
    );

    let (project, server) = (with_items(200), model(LOOPBACK, Duration::ZERO));
    measure(command("hankweave", &project, &server));
    project.write("data/7.out", "Changed.\n");
    let mut again = command("hankweave", &project, &server);
    again.args(["-f"]);
    let seconds = measure(again).seconds;
    println!("1 of 200 changed: {} requests, {seconds:.1} s", server.requests().len() - 600);
}
