//! The batch job on workers, with Temporal and an S3 server on the same machine.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::batch::{model, step, with_items};
use crate::cluster::{Cluster, MODEL_HOST, Process, S3_STORE, VARIABLES, Worker};
use crate::provider::Server;

const SLOTS: usize = 8;
const ITEMS: usize = 1000;
const ONE_BY_ONE: usize = 50;

pub fn measure() {
    let mut cluster = Cluster::new();
    cluster.start_s3();
    one_by_one(&cluster);
    let mut first = None;
    for count in [1, 2, 4] {
        let server = model(MODEL_HOST, Duration::from_secs(1));
        // Temporal may give a task to a worker that has just gone, so each round has a queue of its own.
        let queue = format!("of-{count}");
        let workers: Vec<_> = (0..count).map(|_| worker(&cluster, &server, &queue)).collect();
        let servers = [&cluster.temporal, &cluster.s3].map(|it| it.as_ref().unwrap());
        let (busy_before, used_before) = (busy_seconds(), servers.map(processor_seconds));
        let seconds = run(&server, ITEMS, count * (SLOTS + 2), Some(&queue));
        let busy = busy_seconds() - busy_before;
        let of_workers: f64 = workers.iter().map(|it| processor_seconds(&it.process)).sum();
        let [temporal, store] = [0, 1].map(|it| processor_seconds(servers[it]) - used_before[it]);
        let each = |seconds: f64| 1000.0 * seconds / ITEMS as f64;
        println!(
            "{count} worker(s): {seconds:5.1} s, {:3.0}% of linear, {:.2} cores busy; ms of processor time a branch: {:.0} in all, workers {:.0}, Temporal {:.0}, the store {:.0}",
            100.0 * *first.get_or_insert(seconds) / seconds / count as f64,
            busy / seconds,
            each(busy),
            each(of_workers),
            each(temporal),
            each(store),
        );
    }
}

fn one_by_one(cluster: &Cluster) {
    let server = model(MODEL_HOST, Duration::ZERO);
    let worker = worker(cluster, &server, "one-by-one");
    let [here, there] = [None, Some("one-by-one")]
        .map(|queue| 1000.0 * run(&server, ONE_BY_ONE, 1, queue) / ONE_BY_ONE as f64);
    let each = |name: &str, kind: &str| {
        worker.metric(&format!("store_{name}_total{{kind=\"{kind}\"}}")) as f64 / ONE_BY_ONE as f64
    };
    println!(
        "a branch: {here:.0} ms here, {there:.0} ms on a worker, which makes {:.1} writes of {:.0} KB and {:.1} reads of {:.1} KB",
        each("requests", "write"),
        each("bytes", "write") / 1000.0,
        each("requests", "read"),
        each("bytes", "read") / 1000.0,
    );
}

fn worker(cluster: &Cluster, server: &Server, queue: &str) -> Worker {
    let url = server.url();
    let variables = [("ANTHROPIC_BASE_URL", &*url), ("ANTHROPIC_API_KEY", "made-up")];
    cluster.worker(&format!("--queue {queue} --store {S3_STORE} --slots {SLOTS}"), &variables, &[])
}

/// Returns its seconds.
fn run(server: &Server, items: usize, concurrency: usize, queue: Option<&str>) -> f64 {
    let (project, mut step, before) = (with_items(items), step(true), server.requests().len());
    step["concurrency"] = concurrency.into();
    let mut command = project.hankweave(server, json!([step]));
    command
        .envs(VARIABLES)
        .args(queue.iter().flat_map(|name| ["--queue", name, "--store", S3_STORE]));
    let started = Instant::now();
    project.measure(&mut command);
    assert_eq!(server.requests().len() - before, 3 * items);
    started.elapsed().as_secs_f64()
}

/// With that of its children that have ended.
fn processor_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.0.id())).unwrap();
    hundredths(stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4))
}

/// Of all processors: all but their time idle or waiting for the disk.
fn busy_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let fields: Vec<_> = stat.split_whitespace().skip(1).take(7).collect();
    hundredths([&fields[..3], &fields[5..]].concat())
}

fn hundredths<'a>(fields: impl IntoIterator<Item = &'a str>) -> f64 {
    fields.into_iter().map(|it| it.parse::<f64>().unwrap() / 100.0).sum()
}
