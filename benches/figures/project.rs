//! A scratch folder in which one program runs with an environment of its own, and is measured.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::provider::Server;

pub const PROMPT: &str = "Read notes.txt and write a summary to summary.md.";
pub const MODEL: &str = "claude-haiku-4-5";

pub struct Project(TempDir);

#[derive(Clone, Copy)]
pub struct Usage {
    pub seconds: f64,
    /// The peak resident size of its largest process.
    pub megabytes: f64,
    /// With the programs that it ran.
    pub processor_seconds: f64,
}

/// `benches/run.sh` names the build that is published.
fn hankweave() -> OsString {
    std::env::var_os("HANKWEAVE_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_hankweave").into())
}

/// Of every child that has ended, with its descendants.
pub fn processor_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let of_children = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    of_children.map(|hundredths| hundredths.parse::<f64>().unwrap() / 100.0).sum()
}

pub fn disk_megabytes(folder: &Path) -> f64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
    entries.map(|it| it.metadata().unwrap().blocks() * 512).sum::<u64>() as f64 / 1e6
}

pub fn codon(id: &str, keys: Value) -> Value {
    let mut plain = json!({"id": id, "name": id, "model": MODEL, "continuationMode": "fresh", "promptText": PROMPT});
    plain.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    plain
}

impl Project {
    /// Under `target/`, since the temporary folder may be in memory, where a sync costs nothing.
    pub fn new() -> Self {
        let project = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        for (path, text) in [("data/input.txt", ""), ("home/.keep", ""), ("prompt", PROMPT)] {
            project.write(path, text);
        }
        // It also keeps a peer from taking the checkout around it for its own project.
        project.write(".git/HEAD", "ref: refs/heads/main\n");
        project
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn write(&self, path: impl AsRef<Path>, text: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Through GNU time, because a child's own count of memory starts from its parent's.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/usr/bin/time");
        command.args(["-f", "%M", "-o"]).arg(self.path("kilobytes")).arg(program);
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.path("home"));
        command.current_dir(self.path("")).stdin(File::open(self.path("prompt")).unwrap());
        command
    }

    /// Runs `items` in the execution `exec`.
    pub fn hankweave(&self, server: &Server, items: Value) -> Command {
        self.write("hank.json", json!({"hank": items}).to_string());
        let mut command = self.command(hankweave());
        command.args([
            "hank.json",
            "data",
            "--headless",
            "-e",
            "exec",
            "-y",
            "--harness",
            "builtin",
        ]);
        command.env("ANTHROPIC_BASE_URL", server.url()).env("ANTHROPIC_API_KEY", "made-up");
        command.env("HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS", "1");
        command
    }

    pub fn measure(&self, command: &mut Command) -> Usage {
        let (used_before, started) = (processor_seconds(), Instant::now());
        let output = command.output().unwrap();
        let seconds = started.elapsed().as_secs_f64();
        assert!(output.status.success(), "{command:?}: {output:?}");
        let kilobytes: f64 =
            fs::read_to_string(self.path("kilobytes")).unwrap().trim().parse().unwrap();
        let processor_seconds = processor_seconds() - used_before;
        Usage { seconds, megabytes: kilobytes * 1024.0 / 1e6, processor_seconds }
    }

    pub fn journal(&self) -> String {
        let path = self.path("exec/.hankweave/events/events.jsonl");
        let bytes = fs::read(&path)
            .or_else(|_| zstd::decode_all(File::open(path.with_extension("jsonl.zst"))?));
        String::from_utf8(bytes.unwrap()).unwrap()
    }
}
