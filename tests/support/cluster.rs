//! A cluster on one machine: a real Temporal server, a real S3 server, and workers that each have a
//! network and a view of the disk of their own. It needs root, or a user namespace.
//!
//! The thread that makes it enters a new network, so ports are fixed and nothing outside can be reached.

// The tests and the benchmarks each use their own part of this.
#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Of Temporal and the store.
const SERVERS: &str = "10.9.0.1";
/// Where a worker reaches the model, also while it is cut off from the servers.
pub const MODEL_HOST: &str = "10.9.0.2";
pub const S3_STORE: &str = "s3://hanks/nightly";
/// With these, no client asks a metadata address for any.
pub const VARIABLES: [(&str, &str); 4] = [
    ("TEMPORAL_ADDRESS", "10.9.0.1:7233"),
    ("AWS_ENDPOINT_URL", "http://10.9.0.1:8333"),
    ("AWS_ACCESS_KEY_ID", "made-up-id"),
    ("AWS_SECRET_ACCESS_KEY", "made-up-key-of-the-store"),
];
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const METRICS_PORT: u16 = 9464;
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Cluster {
    pub temporal: Option<Process>,
    pub s3: Option<Process>,
    /// A command that new workers are started through.
    pub wrapper: &'static str,
    /// The name of their home, for workers that are to have the same paths. Only one may run at a time.
    pub home: Option<String>,
    workers: std::cell::Cell<usize>,
    folder: tempfile::TempDir,
}

/// Dropping it kills the process.
pub struct Process(pub Child);

/// Dropping it kills all that runs in its network.
pub struct Worker {
    pub process: Process,
    /// Its home, as this thread sees it.
    pub home: PathBuf,
    address: String,
    network: PathBuf,
    /// While it is open, no other network gets that name.
    _network: File,
    log: PathBuf,
}

impl Cluster {
    /// With Temporal running. Call it before anything listens or connects.
    pub fn new() -> Self {
        // SAFETY: it changes only which network this thread and its children use.
        assert_eq!(
            unsafe { libc::unshare(libc::CLONE_NEWNET) },
            0,
            "it needs root or `unshare -r`"
        );
        sh(&format!(
            "ip link set lo up; ip address add {SERVERS} dev lo; ip address add {MODEL_HOST} dev lo"
        ));
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut cluster =
            Self { temporal: None, s3: None, wrapper: "", home: None, workers: 0.into(), folder };
        cluster.start_temporal();
        cluster
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A `file://` store, which workers that are not isolated from it can share.
    pub fn folder_store(&self) -> String {
        fs::create_dir_all(self.path("store")).unwrap();
        format!("file://{}", self.path("store").display())
    }

    /// It has what an earlier one has stored.
    pub fn start_temporal(&mut self) {
        // Its parts reach each other on loopback, so it must listen there too.
        let arguments = "server start-dev --headless --ip 0.0.0.0 --db-filename temporal.db";
        self.temporal = Some(self.serve("temporal", arguments));
        // It prints its address once its namespace can be used.
        until("Temporal", || {
            fs::read_to_string(self.path("temporal.log")).unwrap().contains("Server:")
        });
    }

    pub fn start_s3(&mut self) {
        let arguments = format!(
            "server -s3 -dir=/tmp -ip={SERVERS} -ip.bind={SERVERS} -master.telemetry=false \
             -master.volumeSizeLimitMB=64 -volume.max=200 -master.electionTimeout=300ms \
             -master.heartbeatInterval=100ms"
        );
        self.s3 = Some(self.serve("weed", &arguments));
        let (address, user) = (VARIABLES[1].1, format!("{}:{}", VARIABLES[2].1, VARIABLES[3].1));
        let mut put = Command::new("curl");
        put.env_clear().args(["-sf", "-m", "20", "-X", "PUT", "-d", "x", "--user", &user]);
        put.args([
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        put.arg(format!("{address}/hanks/ready"));
        until("the S3 server", || put.output().unwrap().status.success());
    }

    /// An S3 server that ignores conditional writes, in place of the other.
    pub fn start_careless_s3(&mut self) {
        fs::create_dir_all(self.path("buckets/hanks")).unwrap();
        self.s3 = Some(self.serve("rclone", &format!("serve s3 buckets --addr {SERVERS}:8333")));
        until("the S3 server", || TcpStream::connect((SERVERS, 8333)).is_ok());
    }

    /// `name` is one of the programs that `.ci/run` installs.
    pub fn program(&self, name: &str) -> Command {
        let programs = std::env::var_os("HANKWEAVE_TEST_CLUSTER")
            .expect("HANKWEAVE_TEST_CLUSTER names a folder with temporal, weed and rclone");
        let program = Path::new(&programs).join(name);
        let mut command =
            Command::new(if name == "weed" { "unshare".into() } else { program.clone() });
        if name == "weed" {
            // It has sockets of fixed names in /tmp, by which two clusters would get mixed up.
            let script =
                r#"exec 3<"$0"; mount --bind . /tmp && cd /tmp && exec /proc/self/fd/3 "$@""#;
            command.args(["--mount", "sh", "-c", script]).arg(program);
        }
        command.env_clear().envs(VARIABLES).env("PATH", SYSTEM_PATH).env("HOME", self.path(""));
        command.current_dir(self.path("")).stdin(Stdio::null());
        command
    }

    fn serve(&self, name: &str, arguments: &str) -> Process {
        let log = File::create(self.path(&format!("{name}.log"))).unwrap();
        let mut command = self.program(name);
        command.args(arguments.split_whitespace()).stdout(log.try_clone().unwrap()).stderr(log);
        Process(command.spawn().unwrap())
    }

    /// Runs `hankweave worker` with `arguments`, and waits until it is on its queue. The folders of
    /// `hidden` are empty for it, and its home has a path that no other worker's has.
    pub fn worker(&self, arguments: &str, variables: &[(&str, &str)], hidden: &[&Path]) -> Worker {
        let number = self.workers.replace(self.workers.get() + 1) + 1;
        let (disk, subnet) = (self.path(&format!("worker-{number}")), format!("10.9.{number}"));
        // Processes are known by their worker's path, and all workers here share one table of them.
        let name = self.home.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let (home, log) = (disk.join(&name), disk.join("log"));
        fs::create_dir_all(&home).unwrap();
        let hide: String =
            hidden.iter().map(|it| format!("mount -t tmpfs none '{}'; ", it.display())).collect();
        let script = format!(
            "set -e; mount --bind '{}' /mnt; cd /mnt; {hide} ip link set lo up
             until ip address add {subnet}.2/30 dev eth0 2>/dev/null; do sleep 0.02; done
             ip link set eth0 up; ip route add default via {subnet}.1; exec {} \"$@\"",
            disk.display(),
            self.wrapper
        );
        let mut command = Command::new("unshare");
        command.args([
            "--net",
            "--mount",
            "sh",
            "-c",
            &script,
            "sh",
            env!("CARGO_BIN_EXE_hankweave"),
            "worker",
        ]);
        command
            .args(["--listen", &format!("0.0.0.0:{METRICS_PORT}")])
            .args(arguments.split_whitespace());
        command
            .env_clear()
            .envs(VARIABLES)
            .env("PATH", SYSTEM_PATH)
            .env("HOME", format!("/mnt/{name}"));
        command
            .env("HANKWEAVE_RUNTIME_NO_ONLINE_MODEL_CHECKS", "1")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("HANKWEAVE_RUNTIME_HARNESS", "builtin").envs(variables.iter().copied());
        let process = Process(
            command.stdin(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap(),
        );

        let id = process.0.id();
        let network = || fs::read_link(format!("/proc/{id}/ns/net")).unwrap();
        until("the worker's network", || {
            network() != fs::read_link("/proc/thread-self/ns/net").unwrap()
        });
        sh(&format!(
            "ip link add to{number} type veth peer name eth0 netns {id}
             ip address add {subnet}.1/30 dev to{number}; ip link set to{number} up"
        ));
        let worker = Worker {
            network: network(),
            _network: File::open(format!("/proc/{id}/ns/net")).unwrap(),
            process,
            home,
            address: format!("{subnet}.2"),
            log,
        };
        worker.until_it_reports("slot(s) on the queue");
        worker
    }
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Worker {
    /// With SIGTERM.
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.0.wait().unwrap().success());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn until_it_reports(&self, text: &str) {
        until(text, || {
            let log = self.log();
            assert!(log.contains(text) || !log.contains("Error: "), "{log}");
            log.contains(text)
        });
    }

    /// Those in its network, all of which it has started.
    pub fn processes(&self) -> Vec<Pid> {
        let all = fs::read_dir("/proc").unwrap().flatten();
        let own = all.filter(|it| {
            fs::read_link(it.path().join("ns/net")).is_ok_and(|it| it == self.network)
        });
        own.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// As a power cut or a suspension would. A second round gets those that were just starting.
    pub fn signal_machine(&self, signal: Signal) {
        for _ in 0..2 {
            self.processes().into_iter().for_each(|process| _ = kill_process(process, signal));
        }
    }

    /// Whether Temporal and the store can be reached from it.
    pub fn set_link(&self, is_up: bool) {
        let (id, verb) = (self.process.0.id(), if is_up { "del" } else { "add" });
        sh(&format!("nsenter --target {id} --net ip route {verb} blackhole {SERVERS}"));
    }

    /// The whole answer to a GET of its health or metrics.
    pub fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect((&*self.address, METRICS_PORT)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    /// `name` is without the prefix that all have, and with its labels.
    pub fn metric(&self, name: &str) -> u64 {
        let (text, start) = (self.get("/metrics"), format!("hankweave_worker_{name} "));
        text.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.signal_machine(Signal::KILL);
        if std::thread::panicking() {
            eprintln!("worker {}:\n{}", self.address, self.log());
        }
    }
}

fn sh(script: &str) {
    let mut command = Command::new("sh");
    let status =
        command.env_clear().env("PATH", SYSTEM_PATH).args(["-ec", script]).status().unwrap();
    assert!(status.success(), "{script}");
}

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
