//! One codon whose model makes the tool calls that a test gives, and what each is answered.

use serde_json::{Value, json};

use crate::provider::{Reply, Server, reply};
use crate::world::{Output, World, codon, done};

pub struct Trial {
    pub world: World,
    pub server: Server,
}

/// A tool's result.
#[derive(Debug)]
pub struct Answer {
    pub text: String,
    pub is_error: bool,
}

pub fn bash(command: &str) -> (&'static str, Value) {
    ("Bash", json!({ "command": command }))
}

impl Trial {
    /// One codon with these further keys. `$P` is the project folder, which holds `outside/`.
    pub fn of(keys: Value) -> Self {
        let server = Server::start([]);
        let mut world = World::serving(&server, [codon("work", keys)]);
        let project = world.path("");
        world.set("HANKWEAVE_P", &project).set("P", project);
        world.write("outside/kept.txt", "kept\n");
        Self { world, server }
    }

    pub fn on_claude_code(self) -> Self {
        Self { world: self.world.with_claude_code(), ..self }
    }

    /// With these keys as its `hankweave.json`.
    pub fn under(self, settings: Value) -> Self {
        self.world.write_json("hankweave.json", &settings);
        self
    }

    pub fn calls<const N: usize>(&self, flags: &[&str], calls: [(&str, Value); N]) -> [Answer; N] {
        self.run(flags, calls).1
    }

    pub fn run<const N: usize>(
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
    pub fn answers<const N: usize>(&self) -> [Answer; N] {
        let last = self.server.requests().pop().unwrap();
        let results = last.results().into_iter();
        let answers = results.map(|(text, is_error)| Answer { text: text.into(), is_error });
        answers.collect::<Vec<_>>().try_into().unwrap()
    }
}

impl Answer {
    #[track_caller]
    pub fn gives(&self, text: &str) {
        assert!(!self.is_error && self.text.contains(text), "wanted {text:?}: {self:?}");
    }

    #[track_caller]
    pub fn fails(&self, text: &str) {
        assert!(self.is_error && self.text.contains(text), "wanted failure {text:?}: {self:?}");
    }
}
