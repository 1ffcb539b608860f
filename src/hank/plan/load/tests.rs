//! Hanks written to a scratch directory and loaded as a run would load them.

mod agents;
mod branches;
mod diagnostics;
mod meaning;
mod overnight;
mod rules;
mod settings;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::hank::config::{Flags, Machine, Problems};
use crate::hank::plan::{Access, Codon, Inputs, Loaded, load};
use crate::support::process::Environment;

struct Project {
    dir: tempfile::TempDir,
    env: Environment,
    flags: Flags,
    access: Access,
}

impl Project {
    fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("hank é $& ").tempdir().unwrap();
        let mut env = Environment::default();
        env.set("ANTHROPIC_API_KEY", "made-up");
        env.set("HOME", dir.path().join("home"));
        env.set("PATH", dir.path().join("bin"));
        Self { dir, env, flags: Flags::default(), access: Access::Live }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// An empty program on `PATH`. Loading never runs it.
    fn install(&self, program: &str) {
        let name = format!("bin/{program}");
        self.write(&name, "");
        fs::set_permissions(self.path(&name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn load_text(&self, hank: impl AsRef<[u8]>) -> Result<Loaded, Problems> {
        self.write("hank.json", hank);
        let Self { dir, env, flags, access } = self;
        load(Inputs {
            hank: "hank.json".as_ref(),
            machine: Machine { cwd: dir.path(), env, settings_files: &Default::default() },
            flags,
            access: *access,
        })
    }

    #[track_caller]
    fn load(&self, hank: &Value) -> Loaded {
        self.load_text(format!("{hank:#}")).unwrap_or_else(|problems| panic!("{problems}"))
    }

    #[track_caller]
    fn errors(&self, hank: &Value) -> String {
        self.load_text(format!("{hank:#}")).expect_err(&hank.to_string()).to_string()
    }
}

/// `base` with the keys of `changes`, where `"-"` removes one.
fn changed(mut base: Value, changes: Value) -> Value {
    for (key, value) in changes.as_object().unwrap() {
        match value == "-" {
            true => _ = base.as_object_mut().unwrap().shift_remove(key),
            false => base[key] = value.clone(),
        }
    }
    base
}

fn codon(id: &str, changes: Value) -> Value {
    let base = json!({
        "id": id, "name": id.to_uppercase(), "model": "haiku",
        "continuationMode": "fresh", "promptText": "Work."
    });
    changed(base, changes)
}

fn plain(id: &str) -> Value {
    codon(id, json!({}))
}

fn continuing(id: &str, changes: Value) -> Value {
    changed(codon(id, json!({ "continuationMode": "continue-previous" })), changes)
}

fn repeat(codons: &[Value], changes: Value) -> Value {
    let base = json!({
        "type": "loop", "id": "l", "name": "L",
        "terminateOn": { "type": "iterationLimit", "limit": 2 }, "codons": codons
    });
    changed(base, changes)
}

fn hank(items: &[Value]) -> Value {
    json!({ "hank": items })
}

/// A hank of one codon, `a`.
fn one(changes: Value) -> Value {
    hank(&[codon("a", changes)])
}

fn with_root(changes: Value) -> Value {
    changed(one(json!({})), changes)
}

fn copying(from: &str, to: &str) -> Value {
    one(json!({ "rigSetup": [{ "type": "copy", "copy": { "from": from, "to": to } }] }))
}

fn running(run: &str) -> Value {
    one(json!({ "rigSetup": [{ "type": "command", "command": { "run": run } }] }))
}

fn sentinel(changes: Value) -> Value {
    let base = json!({
        "id": "s", "name": "S", "model": "anthropic/claude-haiku-4-5", "userPromptText": "Why?",
        "trigger": { "type": "event", "on": ["tool.result"] },
        "execution": { "strategy": "immediate" }
    });
    changed(base, changes)
}

fn nth(loaded: &Loaded, index: usize) -> &Codon {
    loaded.plan.codons().nth(index).unwrap()
}

#[track_caller]
fn assert_has(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected: {expected}\nin:\n{text}");
}
