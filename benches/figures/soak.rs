//! One run for an hour under a memory cap, with all that could leak: commands, checks, checkpoints,
//! branches, a sentinel, and clients that come and go.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::json;
use tokio_tungstenite::tungstenite::{self, Message};

use crate::batch::children;
use crate::median;
use crate::project::{Project, codon};
use crate::provider::{Server, reply};

/// Of the heap and the stacks of each process.
const CAP_BYTES: u64 = 128 << 20;
const PERIODS: u32 = 6;
const TURNS: usize = 8;
const REPLY_TIME: Duration = Duration::from_millis(500);

/// `HANKWEAVE_BENCH_SOAK_MINUTES` changes its length.
pub fn measure() {
    let minutes =
        std::env::var("HANKWEAVE_BENCH_SOAK_MINUTES").map_or(60, |it| it.parse().unwrap());
    let server = Server::answering(|seen| {
        let said = match seen.results().len() {
            _ if seen.tools.is_empty() => reply().text("All is well."),
            TURNS => reply().text("Done."),
            turn if turn % 2 == 0 => {
                reply().tool("Bash", json!({"command": "seq 2000; date >> log.md"}))
            }
            _ => reply()
                .tool("Write", json!({"file_path": "a.md", "content": seen.number.to_string()})),
        };
        said.delay(REPLY_TIME)
    });
    let project = Project::new();
    let mut command = project.hankweave(&server, hank());
    let mut timer = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(timer.stdout.take().unwrap()).lines().map_while(Result::ok);
    let url = lines.find_map(|line| Some(line.split_once("WebSocket: ")?.1.to_owned())).unwrap();
    std::thread::spawn(move || lines.count());
    let run = children(&timer.id().to_string()).remove(0);
    let pid = Pid::from_raw(run.parse().unwrap()).unwrap();
    let cap = Rlimit { current: Some(CAP_BYTES), maximum: Some(CAP_BYTES) };
    prlimit(Some(pid), Resource::Data, cap).unwrap();

    println!(
        "minute  requests  heap MB  resident MB  descriptors  threads  children (median, most)"
    );
    let started = Instant::now();
    for period in 1..=PERIODS {
        let mut samples = Vec::new();
        while started.elapsed() < Duration::from_secs(minutes * 60) * period / PERIODS {
            assert!(timer.try_wait().unwrap().is_none(), "the run has ended");
            visit(&url);
            samples.push(sample(&run));
        }
        let [heap, resident, descriptors, threads, processes] =
            [0, 1, 2, 3, 4].map(|figure| median(samples.iter().map(|it| it[figure])));
        let most = samples.iter().map(|it| it[4]).fold(0.0, f64::max);
        let (minute, requests) = (started.elapsed().as_secs() / 60, server.requests().len());
        println!(
            "{minute:6}{requests:10}{heap:9.1}{resident:13.1}{descriptors:13}{threads:9}{processes:10}, {most}"
        );
    }
    let journal = project.journal();
    kill_process(pid, Signal::TERM).unwrap();
    timer.wait().unwrap();
    let count = |kind: &str| journal.matches(&format!(r#""type":"{kind}""#)).count();
    println!("{} codons, {} errors", count("codon.completed"), count("error"));
}

fn hank() -> serde_json::Value {
    let watcher = json!({
        "id": "watch", "name": "Watch", "model": "anthropic/claude-haiku-4-5",
        "trigger": {"type": "event", "on": ["tool.result"]},
        "execution": {"strategy": "count", "threshold": 4},
        "userPromptText": "How is it going?",
    });
    let work = json!({
        "checkpointedFiles": ["*.md"],
        "verify": [{"run": "test -s log.md"}],
        "sentinels": [{"sentinelConfig": watcher}],
    });
    let each = json!({
        "type": "forEach", "id": "each", "items": {"values": [1, 2]},
        "codons": [codon("item", json!({}))],
    });
    let until = json!({"type": "iterationLimit", "limit": 1000});
    let codons = json!([codon("work", work), each]);
    json!([{"type": "loop", "id": "loop", "name": "Loop", "terminateOn": until, "codons": codons}])
}

/// A client that listens for a second, and leaves without a word.
fn visit(url: &str) {
    let (mut socket, _) = tungstenite::connect(url).unwrap();
    let handshake = json!({"type": "handshake", "data": {"mode": "readonly"}});
    socket.send(Message::text(handshake.to_string())).unwrap();
    socket.read().unwrap();
    std::thread::sleep(Duration::from_secs(1));
}

fn sample(process: &str) -> [f64; 5] {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let field = |name: &str| -> f64 {
        status.split_once(name).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
    };
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).unwrap().count();
    let [heap, resident] = ["RssAnon:", "VmRSS:"].map(|name| field(name) * 1024.0 / 1e6);
    [heap, resident, descriptors as f64, field("Threads:"), children(process).len() as f64]
}
