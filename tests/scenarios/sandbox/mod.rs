//! Each key of `sandbox`, with one thing that it allows and one that it stops. Every file and server
//! here is the test's own.

mod claude_code;
mod files;
mod layers;
mod network;

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::provider::{Reply, Server, reply};
use crate::world::{Output, World, codon, done};

/// Makes the product behave as on a kernel with this version of Landlock.
const LANDLOCK: &str = "HW_INTERNAL_LANDLOCK_ABI";

struct Trial {
    world: World,
    server: Server,
}

/// A tool's result.
#[derive(Debug)]
struct Answer {
    text: String,
    is_error: bool,
}

fn bash(command: &str) -> (&'static str, Value) {
    ("Bash", json!({ "command": command }))
}

fn on(mut keys: Value) -> Value {
    keys["enabled"] = true.into();
    keys
}

impl Trial {
    /// One codon with these further keys. `$P` is the project folder, which holds `outside/`.
    fn of(keys: Value) -> Self {
        let server = Server::start([]);
        let mut world = World::serving(&server, [codon("work", keys)]);
        let project = world.path("");
        world.set("HANKWEAVE_P", &project).set("P", project);
        world.write("outside/kept.txt", "kept\n");
        Self { world, server }
    }

    /// With the sandbox turned on in `hankweave.json`.
    fn operated(sandbox: Value) -> Self {
        let trial = Self::of(json!({}));
        trial.operate(sandbox);
        trial
    }

    fn operate(&self, sandbox: Value) {
        self.world.write_json("hankweave.json", &json!({ "sandbox": on(sandbox) }));
    }

    fn without_bubblewrap(mut self) -> Self {
        let programs = self.world.path("programs");
        fs::create_dir(&programs).unwrap();
        for name in ["bash", "cat", "ls", "ln", "mv", "rm", "mkdir", "truncate", "mktemp"] {
            let folder = ["/usr/bin", "/bin"].map(|folder| format!("{folder}/{name}"));
            let program = folder.into_iter().find(|path| fs::exists(path).unwrap());
            symlink(program.unwrap(), programs.join(name)).unwrap();
        }
        self.world.set("PATH", programs);
        self
    }

    fn calls<const N: usize>(&self, flags: &[&str], calls: [(&str, Value); N]) -> [Answer; N] {
        self.run(flags, calls).1
    }

    fn run<const N: usize>(
        &self,
        flags: &[&str],
        calls: [(&str, Value); N],
    ) -> (Output, [Answer; N]) {
        let one_each = calls.into_iter().map(|(name, input)| reply().tool(name, input));
        self.server.push(one_each.chain([done()]).collect::<Vec<Reply>>());
        let output = self.world.execute(flags).exits(0);
        (output, self.answers())
    }

    /// Those in the last request.
    fn answers<const N: usize>(&self) -> [Answer; N] {
        let last = self.server.requests().pop().unwrap();
        let results = last.results().into_iter();
        let answers = results.map(|(text, is_error)| Answer { text: text.into(), is_error });
        answers.collect::<Vec<_>>().try_into().unwrap()
    }
}

impl Answer {
    #[track_caller]
    fn gives(&self, text: &str) {
        assert!(!self.is_error && self.text.contains(text), "wanted {text:?}: {self:?}");
    }

    #[track_caller]
    fn fails(&self, text: &str) {
        assert!(self.is_error && self.text.contains(text), "wanted failure {text:?}: {self:?}");
    }
}
