//! A run and its workers, with a real Temporal server.

mod faults;
mod guards;
mod operating;
mod parity;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

use crate::cluster::{Cluster, MODEL_HOST, S3_STORE, VARIABLES, Worker};
use crate::provider::{Seen, Server, reply};
use crate::world::{Output, Running, World, codon, done, wait_until};

const WORKERS_KEY: &str = "made-up-key-of-a-worker";
/// The lines of a prompt between which its commands stand.
const COMMANDS: &str = "Run these:";
const END: &str = "That is all.";
/// In dollars, at Haiku's prices.
const REPLY_COST: f64 = 0.001;

pub struct Fleet {
    pub world: World,
    pub model: Server,
    /// The requests that the model holds back.
    pub gate: Arc<Gate>,
    store: String,
    pub cluster: Cluster,
}

#[derive(Default)]
pub struct Gate {
    /// The turn whose requests wait, and how many do.
    state: Mutex<(Option<usize>, usize)>,
    opened: Condvar,
}

/// A codon whose agent runs each command in a turn of its own, and then is done.
pub fn agent(commands: &[&str]) -> Value {
    let lines = [&[COMMANDS], commands, &[END]].concat();
    codon("work", json!({"promptText": lines.join("\n")}))
}

impl Gate {
    /// The first request of a conversation is turn 0.
    pub fn hold(&self, turn: usize) {
        *self.state.lock().unwrap() = (Some(turn), 0);
    }

    pub fn until_holding(&self, count: usize) {
        wait_until("the requests", || (self.state.lock().unwrap().1 >= count).then_some(()));
    }

    pub fn open(&self) {
        self.state.lock().unwrap().0 = None;
        self.opened.notify_all();
    }

    fn pass(&self, turn: usize) {
        let mut state = self.state.lock().unwrap();
        state.1 += usize::from(state.0 == Some(turn));
        drop(self.opened.wait_while(state, |(held, _)| *held == Some(turn)));
    }
}

impl Fleet {
    /// With a folder as the store. The run itself has no key.
    pub fn new(steps: Value) -> Self {
        let (cluster, gate) = (Cluster::new(), Arc::<Gate>::default());
        let holding = gate.clone();
        let model = Server::answering_at(MODEL_HOST, move |seen: &Seen| {
            // A call that was cut off is made again, as a model would.
            let turn = seen
                .results()
                .iter()
                .filter(|(text, _)| {
                    !text.starts_with("Interrupted") && !text.starts_with("Not run")
                })
                .count();
            holding.pass(turn);
            let prompt = seen.user_texts().into_iter().flat_map(str::lines);
            let commands = prompt.skip_while(|line| *line != COMMANDS).skip(1);
            let tool = seen.tools.iter().find(|it| it.eq_ignore_ascii_case("bash")).unwrap();
            let call = |line| reply().tool(tool, json!({"command": line, "description": "Work"}));
            let command = commands.take_while(|line| *line != END).nth(turn);
            command.map_or_else(done, call).usage(500, 100)
        });
        let mut world = World::new();
        world.write_hank(steps);
        VARIABLES.iter().for_each(|(name, value)| _ = world.set(name, value));
        world
            .set("ANTHROPIC_BASE_URL", model.url())
            .unset("HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS");
        Self { world, model, gate, store: cluster.folder_store(), cluster }
    }

    /// With an S3 server as the store, so that no two machines share a folder.
    pub fn on_s3(steps: Value) -> Self {
        let mut fleet = Self::new(steps);
        fleet.cluster.start_s3();
        fleet.store = S3_STORE.into();
        fleet
    }

    pub fn worker(&self, flags: &str) -> Worker {
        self.worker_with(flags, &[("ANTHROPIC_API_KEY", WORKERS_KEY)])
    }

    pub fn worker_with(&self, flags: &str, variables: &[(&str, &str)]) -> Worker {
        let (url, project, others) = (self.model.url(), self.world.path(""), self.cluster.path(""));
        let variables = [&[("ANTHROPIC_BASE_URL", &*url)], variables].concat();
        let mut hidden = vec![project.parent().unwrap()];
        hidden.extend((self.store == S3_STORE).then_some(&*others));
        self.cluster.worker(
            &format!("--queue night --store {} {flags}", self.store),
            &variables,
            &hidden,
        )
    }

    pub fn start(&self, flags: &[&str]) -> Running {
        self.world.start(
            &[&["--queue", "night", "--store", &self.store, "--worker-timeout", "4"], flags]
                .concat(),
        )
    }

    pub fn execute(&self, flags: &[&str]) -> Output {
        self.start(flags).wait()
    }

    /// Runs the hank on this machine alone, and returns its outputs and how many requests it made.
    pub fn run_locally(&self) -> (BTreeMap<PathBuf, String>, usize) {
        let (before, mut run) =
            (self.requests(), self.world.command(env!("CARGO_BIN_EXE_hankweave")));
        run.args(["hank.json", "data", "--headless", "-n", "-f", "-e", "local", "-o", "local-out"]);
        self.world.launch(run.env("ANTHROPIC_API_KEY", "made-up-key-of-the-run")).wait().exits(0);
        (files(&self.world.path("local-out")), self.requests() - before)
    }

    pub fn outputs(&self) -> BTreeMap<PathBuf, String> {
        files(&self.world.path("out"))
    }

    pub fn requests(&self) -> usize {
        self.model.requests().len()
    }

    /// How many replies the run's ledger has.
    pub fn booked(&self) -> usize {
        (self.world.status()["cost"].as_f64().unwrap() / REPLY_COST).round() as usize
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.gate.open();
    }
}

pub fn files(folder: &Path) -> BTreeMap<PathBuf, String> {
    let all =
        walkdir::WalkDir::new(folder).into_iter().flatten().filter(|it| it.file_type().is_file());
    // A store that is in use has files that come and go.
    let read = |path: &Path| {
        String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
    };
    all.map(|it| (it.path().strip_prefix(folder).unwrap().to_owned(), read(it.path()))).collect()
}
