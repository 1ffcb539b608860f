//! Each key of `sandbox`, with one thing that it allows and one that it stops. Every file and server
//! here is the test's own.

mod claude_code;
mod files;
mod layers;
mod network;
mod rules;

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::trial::{Trial, bash};

/// Makes the product behave as on a kernel with this version of Landlock.
const LANDLOCK: &str = "HW_INTERNAL_LANDLOCK_ABI";

fn on(mut keys: Value) -> Value {
    keys["enabled"] = true.into();
    keys
}

impl Trial {
    /// With the sandbox turned on in `hankweave.json`.
    fn operated(sandbox: Value) -> Self {
        let trial = Self::of(json!({}));
        trial.operate(sandbox);
        trial
    }

    fn operate(&self, sandbox: Value) {
        self.world.write_json("hankweave.json", &json!({ "sandbox": on(sandbox) }));
    }

    pub fn without_bubblewrap(mut self) -> Self {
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
}
