//! The same job on every agent, against a model that answers at once.

use std::path::Path;

use crate::agents::{Agent, Call, PEERS, WORKSPACE};
use crate::median;
use crate::noisy::{self, Step};
use crate::project::{Project, Usage};
use crate::provider::{Server, reply};

const ROUNDS: usize = 11;

struct Run {
    usage: Usage,
    /// The bytes of each request.
    requests: Vec<usize>,
    project: Project,
}

fn run(agent: Agent, files: &[(String, String)], calls: &[Call]) -> Run {
    let project = Project::new();
    files.iter().for_each(|(path, text)| project.write(Path::new(WORKSPACE).join(path), text));
    let replies = calls.iter().map(|call| agent.ask_for(*call, &project.path(WORKSPACE)));
    let server = Server::start(replies.chain([reply().text("Done.")]));
    let usage = project.measure(&mut agent.command(&project, &server));

    let requests = server.requests();
    let results = requests.last().unwrap().results();
    assert_eq!((requests.len(), results.len()), (calls.len() + 1, calls.len()), "{agent:?}");
    assert!(results.iter().all(|(_, is_error)| !is_error), "{agent:?}: {results:?}");
    Run {
        usage,
        requests: requests.iter().map(|seen| seen.body.to_string().len()).collect(),
        project,
    }
}

pub fn standard() {
    let files = [("notes.txt".into(), "alpha\nbeta\n".into())];
    let calls = [Call::Shell("cat notes.txt"), Call::Write("summary.md", "Summary.")];
    let agents = [&[Agent::Hankweave][..], &PEERS].concat();
    let mut samples = vec![Vec::new(); agents.len()];
    for _ in 0..ROUNDS {
        for (agent, samples) in agents.iter().zip(&mut samples) {
            let Run { usage, requests, project } = run(*agent, &files, &calls);
            assert!(project.path(WORKSPACE).join("summary.md").is_file(), "{agent:?}");
            samples.push([usage.seconds * 1000.0, usage.megabytes, requests[0] as f64]);
        }
    }
    let medians =
        |runs: &Vec<[f64; 3]>| [0, 1, 2].map(|figure| median(runs.iter().map(|run| run[figure])));
    let rows: Vec<_> = samples.iter().map(medians).collect();
    println!("{:12}{:>8}{:>8}{:>16}", "", "ms", "MB", "first request");
    for (agent, [time, memory, bytes]) in agents.iter().zip(&rows) {
        println!("{:12}{time:8.1}{memory:8.1}{bytes:16}", format!("{agent:?}"));
    }
    let times_ours = |figure: usize| {
        rows[1..].iter().map(|row| row[figure] / rows[0][figure]).fold(f64::MAX, f64::min)
    };
    println!(
        "Against the best peer: time 1/{:.1}, memory 1/{:.1}, request {:.2}x",
        times_ours(0),
        times_ours(1),
        1.0 / times_ours(2)
    );
}

pub fn noisy() {
    let calls = noisy::STEPS.map(|step| match step {
        Step::Shell(command) => Call::Shell(command),
        Step::Read(path) => Call::Read(path),
    });
    let bytes_of = |agent| {
        let bytes: usize = run(agent, &noisy::files(), &calls).requests.iter().sum();
        println!("{:22}{bytes:9} bytes in all requests", format!("{agent:?}"));
        bytes as f64
    };
    let leanest = PEERS.map(bytes_of).into_iter().fold(f64::MAX, f64::min);
    let [plain, thrifty] =
        [Agent::Hankweave, Agent::HankweaveWithEconomy].map(|agent| bytes_of(agent) / leanest);
    println!("Against the leanest peer: {plain:.2}x, and {thrifty:.2}x with the economy");
}
