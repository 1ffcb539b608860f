//! A closed world for one test: its own home, project folder and environment.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::client::Client;
use crate::journals;
use crate::provider::{Reply, Server, error, reply};

/// Only a hang takes this long, however loaded the machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// The system's programs, less any agent that this machine happens to have.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs");
    fs::create_dir_all(&folder).unwrap();
    for program in ["/usr/bin", "/bin"].into_iter().flat_map(fs::read_dir).flatten().flatten() {
        if !["claude", "codex", "gemini", "opencode"].iter().any(|it| program.file_name() == *it) {
            // It is there already if an earlier run, or the other folder, had it.
            let _ = symlink(program.path(), folder.join(program.file_name()));
        }
    }
    folder
});

pub struct World {
    root: PathBuf,
    env: BTreeMap<String, OsString>,
    /// When it was made. `None` if its journals are not checked.
    began: Option<String>,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Output {
    /// 128 plus the signal, if one killed the process.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Dropping it kills the process.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// A fresh codon on `haiku`, with `extra` keys added or replaced.
pub fn codon(id: &str, extra: Value) -> Value {
    let mut codon = json!({
        "id": id, "name": format!("Codon {id}"), "model": "haiku",
        "continuationMode": "fresh", "promptText": format!("Do {id}."),
    });
    codon.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    codon
}

pub fn fixture(path: &str) -> String {
    format!("{}/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn wait_until<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The `data` of each event of this type.
pub fn of_type<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["type"] == kind).map(|event| &event["data"]).collect()
}

/// Each event's type, with a transition as `T:<type>` or `T:<new status>`.
pub fn outline(events: &[Value]) -> Vec<String> {
    let name = |event: &Value| match event["data"]["transitionType"].as_str() {
        Some(kind) => {
            format!("T:{}", event["data"]["transition"]["data"]["to"].as_str().unwrap_or(kind))
        }
        None => event["type"].as_str().unwrap().to_owned(),
    };
    events.iter().map(name).collect()
}

impl World {
    /// With `data/notes.txt` in the project folder, and no key.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut world = Self {
            root: root.clone(),
            env: BTreeMap::new(),
            began: Some(journals::now()),
            _folder: folder,
        };
        for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            fs::create_dir(root.join(name)).unwrap();
            world.set(variable, root.join(name));
        }
        world.set("PATH", &*PROGRAMS).set("HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS", "1");
        world
            .set("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .set("AWS_EC2_METADATA_DISABLED", "true");
        world.set("HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS", "0");
        world.point_models_at("http://127.0.0.1:0");
        world.write("data/notes.txt", "alpha\nbeta\n");
        world
    }

    /// With `items` as its `hank.json`, and made-up keys for models that `server` answers for.
    pub fn serving(server: &Server, items: impl IntoIterator<Item = Value>) -> Self {
        let mut world = Self::new();
        world.point_models_at(&server.url());
        for key in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
            world.set(key, "made-up-key-for-tests");
        }
        world.write_json("hank.json", &json!({ "hank": items.into_iter().collect::<Value>() }));
        world
    }

    fn point_models_at(&mut self, url: &str) {
        self.set("ANTHROPIC_BASE_URL", url)
            .set("GOOGLE_GEMINI_BASE_URL", url)
            .set("OPENAI_BASE_URL", format!("{url}/v1"));
    }

    pub fn set(&mut self, variable: &str, value: impl Into<OsString>) -> &mut Self {
        self.env.insert(variable.into(), value.into());
        self
    }

    /// For a test that writes a journal itself, and breaks its rules.
    pub fn leave_journals_unchecked(&mut self) {
        self.began = None;
    }

    pub fn unset(&mut self, variable: &str) {
        self.env.remove(variable);
    }

    /// Lets Anthropic models run on the real Claude Code, which `.ci/run` installs.
    pub fn with_claude_code(mut self) -> Self {
        let program = std::env::var_os("HANKWEAVE_TEST_CLAUDE")
            .expect("HANKWEAVE_TEST_CLAUDE names Claude Code");
        self.set("CLAUDE_PATH_TO_CLAUDE_EXECUTABLE", program);
        self
    }

    /// Puts the real Codex, Gemini CLI and opencode, which `.ci/run` installs, on the `PATH`.
    pub fn with_other_agents(mut self) -> Self {
        let folder = std::env::var_os("HANKWEAVE_TEST_AGENTS")
            .expect("HANKWEAVE_TEST_AGENTS names a folder with codex, gemini, opencode and node");
        self.set("PATH", std::env::join_paths([folder.into(), PROGRAMS.clone()]).unwrap());
        self.set("npm_config_offline", "true");
        self
    }

    /// `path` is relative to the project folder, in which commands run.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join("project").join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_json(&self, path: &str, value: &Value) {
        self.write(path, format!("{value:#}"));
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// `program` with this world's environment and nothing else.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    /// `HANKWEAVE_TEST_BINARY` names another build, such as a release build for a long test.
    pub fn spawn(&self, arguments: &[&str]) -> Running {
        let program = std::env::var_os("HANKWEAVE_TEST_BINARY");
        let program = program.unwrap_or_else(|| env!("CARGO_BIN_EXE_hankweave").into());
        self.launch(self.command(program).args(arguments))
    }

    pub fn launch(&self, command: &mut Command) -> Running {
        let (stdout, stderr) = (
            NamedTempFile::new_in(&self.root).unwrap(),
            NamedTempFile::new_in(&self.root).unwrap(),
        );
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()).process_group(0);
        Running { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait()
    }

    /// Starts `hank.json` headless in the execution `exec`, with outputs going to `out`.
    pub fn start(&self, flags: &[&str]) -> Running {
        self.spawn(
            &[&["hank.json", "data", "--headless", "-e", "exec", "-o", "out"], flags].concat(),
        )
    }

    /// [`World::start`], to its end.
    pub fn execute(&self, flags: &[&str]) -> Output {
        self.start(flags).wait()
    }

    pub fn write_hank(&self, items: Value) {
        self.write_json("hank.json", &json!({"hank": items}));
    }

    /// What `--status --json` says of `exec`.
    pub fn status(&self) -> Value {
        let output = self.run(&["--status", "--json", "-e", "exec"]).exits(0);
        serde_json::from_str(&output.stdout).unwrap()
    }

    /// The `state.json` of `exec`.
    pub fn state(&self) -> Value {
        serde_json::from_str(&self.read("exec/.hankweave/state.json")).unwrap()
    }

    /// Every attempt of `exec` as `<codon id> <status>`, oldest first.
    pub fn attempts(&self) -> Vec<String> {
        let state = self.state();
        let records = state["runs"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .flat_map(|run| run["codons"].as_array().unwrap());
        records
            .map(|record| {
                format!(
                    "{} {}",
                    record["codonId"].as_str().unwrap(),
                    record["status"].as_str().unwrap()
                )
            })
            .collect()
    }

    /// What every attempt of `exec` cost together.
    pub fn cost(&self) -> f64 {
        let state = self.state();
        let runs = state["runs"].as_array().unwrap().iter();
        let records = runs.flat_map(|run| run["codons"].as_array().unwrap());
        let cost = |record: &Value| {
            ["finalCost", "partialCost", "currentCost"].iter().find_map(|key| record[key].as_f64())
        };
        records.filter_map(cost).sum()
    }

    /// The processes that work in the workspace of `exec`. Only Linux tells.
    pub fn processes(&self) -> Vec<i32> {
        let workspace = self.path("exec/agentRoot").canonicalize().unwrap();
        let all = fs::read_dir("/proc").into_iter().flatten().flatten();
        all.filter(|it| {
            fs::read_link(it.path().join("cwd")).is_ok_and(|at| at.starts_with(&workspace))
        })
        .filter_map(|process| process.file_name().to_str()?.parse().ok())
        .collect()
    }

    /// The journal of `exec`, compressed or not.
    pub fn events(&self) -> Vec<Value> {
        String::from_utf8(journals::read(&self.path("exec/.hankweave/events")).unwrap())
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn managed_executions(&self) -> Vec<PathBuf> {
        let entries =
            fs::read_dir(self.root.join("home/.hankweave-executions")).into_iter().flatten();
        let mut folders: Vec<_> =
            entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
        folders.sort();
        folders
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some(began) = self.began.as_ref().filter(|_| !std::thread::panicking()) {
            journals::check_all(&self.root, began);
        }
    }
}

impl Running {
    pub fn port(&mut self) -> u16 {
        self.port_between("WebSocket: ws://localhost:", '\n')
    }

    /// Of a server that has only its page.
    pub fn page_port(&mut self) -> u16 {
        self.port_between("http://localhost:", '/')
    }

    pub fn until_it_reports(&self, text: &str) {
        wait_until(text, || fs::read_to_string(&self.stderr).unwrap().contains(text).then_some(()));
    }

    fn port_between(&mut self, before: &str, after: char) -> u16 {
        wait_until("the server's address", || {
            let ended = self.has_ended();
            let stdout = fs::read_to_string(&self.stdout).unwrap();
            let port = stdout.split_once(before).and_then(|(_, rest)| rest.split_once(after));
            assert!(
                port.is_some() || !ended,
                "no server started: {}",
                fs::read_to_string(&self.stderr).unwrap()
            );
            port.map(|(port, _)| port.parse().unwrap())
        })
    }

    /// A client that may send any command, past its handshake.
    pub fn client(&mut self) -> Client {
        Client::connect(self.port(), "readandwrite")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Returns whether it has stopped.
    pub fn wait_until_stopped_or_ended(&self) -> bool {
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED;
        let options = changes | WaitIdOptions::NOWAIT | WaitIdOptions::NOHANG;
        let id = || WaitId::Pid(Pid::from_child(&self.child));
        wait_until("the process to stop", || waitid(id(), options).unwrap()).stopped()
    }

    pub fn wait(mut self) -> Output {
        let status = wait_until("the process to exit", || self.child.try_wait().unwrap());
        Output {
            code: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: fs::read_to_string(&self.stdout).unwrap(),
            stderr: fs::read_to_string(&self.stderr).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// On stdout.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "{text:?} is not in stdout:\n{}", self.stdout);
        self
    }

    /// On stderr.
    #[track_caller]
    pub fn reports(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "{text:?} is not in stderr:\n{}", self.stderr);
        self
    }
}

/// A reply that runs one shell command.
pub fn shell(command: &str) -> Reply {
    reply().tool("Bash", json!({ "command": command }))
}

pub fn done() -> Reply {
    reply().text("Done.")
}

/// Runs a prompt that starts with `$` as a command, fails on `Fail.`, and takes any other as done.
pub fn obedient() -> Server {
    Server::answering(|seen| match seen.last_user_text() {
        "Fail." => error(400, "bad request"),
        prompt if prompt.starts_with('$') && !seen.follows_tool() => shell(&prompt[1..]),
        _ => done(),
    })
}

pub fn repeated(limit: u32, codons: Value) -> Value {
    json!({
        "type": "loop", "id": "round", "name": "Round", "codons": codons,
        "terminateOn": {"type": "iterationLimit", "limit": limit},
    })
}

/// A rig or `beforeCopy` step.
pub fn step(run: &str) -> Value {
    json!({"type": "command", "command": {"run": run}})
}
