//! `hankweave worker`.

use std::net::SocketAddr;

use clap::Parser;

use super::args::values;
use crate::hank::config::Machine;

/// Runs the branches of any run that has the same --queue and --store, with this machine's keys, agents
/// and guardrails. It runs whatever that queue is given.
#[derive(Parser)]
#[command(name = "hankweave worker", no_binary_name = true)]
#[command(
    after_help = "TEMPORAL_ADDRESS and Temporal's other variables, or its temporal.toml, say where Temporal is.\nSIGTERM hands the running branches to other workers."
)]
pub struct WorkerArgs {
    /// The Temporal task queue
    #[arg(long, value_name = "NAME", value_parser = values::queue)]
    queue: String,
    /// The object store: s3://, gs://, az://, or a shared file:// folder
    #[arg(long, value_name = "URL", value_parser = values::store)]
    store: String,
    /// How many branches to run at a time (1-1000)
    #[arg(long, value_name = "N", default_value = "4", value_parser = values::whole::<usize, 1, 1000>)]
    slots: usize,
    /// How much to keep of the files that branches share
    #[arg(long, value_name = "GB", default_value = "20", value_parser = values::positive)]
    cache_gb: f64,
    /// After SIGTERM, how long a request or a tool call may take to end
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = values::whole::<u64, 0, 86400>)]
    drain_time: u64,
    /// Serve /health and /metrics here, as in 0.0.0.0:9464
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

#[cfg(feature = "cluster")]
pub fn run(args: WorkerArgs, machine: Machine<'_>) -> anyhow::Result<()> {
    use super::print;
    use crate::runtime::cluster::{WorkerOptions, serve};
    use crate::support::printable::one_line;

    let WorkerArgs { queue, store, slots, cache_gb, drain_time, listen } = args;
    let (cache_bytes, drain_time) =
        ((cache_gb * 1e9) as u64, std::time::Duration::from_secs(drain_time));
    print::stop_blocking_on_readers();
    let options = WorkerOptions { queue, store, slots, cache_bytes, drain_time, listen };
    serve(options, machine, super::signals::catch, |line| print::err(one_line(line)))
}

#[cfg(not(feature = "cluster"))]
pub fn run(_: WorkerArgs, _: Machine<'_>) -> anyhow::Result<()> {
    crate::runtime::cluster::require_feature()
}
