//! Running a fleet: draining, the cache, connections, and deleting.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::{Fleet, agent, files};
use crate::branches::{collected, command, extended, for_each, numbers};
use crate::cluster::VARIABLES;
use crate::world::wait_until;

#[test]
#[ignore = "needs Temporal"]
fn a_draining_worker_hands_its_branches_over_and_loses_no_request() {
    let work = agent(&["echo 1 >> out", "echo 2 >> out"]);
    let fleet =
        Fleet::new(json!([for_each(numbers(2), json!([work]), json!({"collect": ["out"]}))]));
    let mut first = fleet.worker("");
    fleet.gate.hold(1);
    let run = fleet.start(&[]);
    fleet.gate.until_holding(2);
    assert!(first.get("/health").ends_with("ok\n") && first.metric("branches_running") == 2);
    first.process.signal(Signal::TERM);
    first.until_it_reports("Draining: 2 branch(es)");
    assert!(first.get("/health").contains(" 503 "));
    fleet.gate.open();
    assert!(first.process.0.wait().unwrap().success() && first.processes().is_empty());
    assert!(files(&first.home.join(".hankweave/workers")).is_empty());

    let _second = fleet.worker("");
    run.wait().exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["1\n2\n", "1\n2\n"]);
    assert_eq!((fleet.requests(), fleet.booked()), (6, 6));
}

#[test]
#[ignore = "needs Temporal"]
fn shared_files_are_fetched_once_and_the_cache_keeps_to_its_size() {
    const MB: u64 = 1_000_000;
    let each = |id: &str| {
        let work = command("work", "cat big read_only_data_source/big | wc -c > out", json!({}));
        extended(
            for_each(numbers(4), json!([work]), json!({"collect": ["out"]})),
            json!({"id": id}),
        )
    };
    let fill = |id| command(id, "head -c 3000000 /dev/urandom > big", json!({}));
    let fleet = Fleet::new(json!([fill("one"), each("first"), fill("two"), each("each")]));
    fleet.world.write(
        "data/big",
        Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(5 * MB as usize)),
    );
    let worker = fleet.worker("--cache-gb 0.009");
    fleet.execute(&[]).exits(0);
    assert_eq!(collected(&fleet.world, "out"), ["8000000\n"; 4]);
    assert_eq!(worker.metric(r#"store_bytes_total{kind="read"}"#) / MB, 5 + 3 + 3);
    assert_eq!(worker.metric(r#"store_bytes_total{kind="write"}"#) / MB, 0);
    wait_until("the cache", || (worker.metric("cache_bytes") < 9 * MB).then_some(()));
    drop(worker);

    let _small = fleet.worker("--cache-gb 0.001");
    let run = fleet.start(&["-n", "-f"]);
    run.until_it_reports("(--cache-gb limits them)");
    let _large = fleet.worker("");
    run.wait().exits(0);
}

#[test]
#[ignore = "needs Temporal"]
fn what_is_missing_is_named_and_a_resume_goes_on() {
    let mut fleet = Fleet::new(json!([for_each(numbers(2), json!([agent(&[])]), json!({}))]));
    fleet.world.set("TEMPORAL_ADDRESS", "127.0.0.1:1");
    fleet.execute(&[]).exits(1).reports("Cannot reach Temporal at 127.0.0.1:1");
    fleet.world.set("TEMPORAL_ADDRESS", VARIABLES[0].1).set("TEMPORAL_NAMESPACE", "other");
    fleet.execute(&[]).exits(1).reports("namespace other");
    fleet.world.unset("TEMPORAL_NAMESPACE");
    fleet
        .execute(&["--writable-data"])
        .exits(1)
        .reports("--queue cannot be used with --writable-data");
    fleet.world.run(&["hank.json", "data", "--validate"]).exits(1).reports("ANTHROPIC_API_KEY");
    fleet
        .world
        .run(&["hank.json", "data", "--validate", "--queue", "night", "--store", "s3://hanks"])
        .exits(0);
    assert!(!fleet.world.exists("exec"));

    fleet.world.set("HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS", "1");
    fleet.execute(&[]).exits(1).reports("No worker is on the queue night");
    fleet.world.set("HANKWEAVE_RUNTIME_WAIT_FOR_OUTAGE_SECONDS", "600");
    let keyless = fleet.worker_with("", &[]);
    fleet.execute(&[]).exits(1).reports("On worker ").reports("ANTHROPIC_API_KEY");
    drop(keyless);
    let _worker = fleet.worker("");
    fleet.execute(&[]).exits(0);
    assert_eq!(fleet.requests(), 2);
}

#[test]
#[ignore = "needs Temporal"]
fn temporals_config_file_gives_tls_and_an_api_key() {
    const KEY: &str = "made-up-key-for-temporal";
    let mut fleet = Fleet::new(json!([for_each(numbers(1), json!([agent(&[])]), json!({}))]));
    let identity = rcgen::generate_simple_self_signed(["temporal.test".into()]).unwrap();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let provider = Arc::new(tokio_rustls::rustls::crypto::aws_lc_rs::default_provider());
    let mut tls = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    let (keys, seen) = std::sync::mpsc::channel();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:7443")).unwrap();
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(socket) = TlsAcceptor::from(Arc::new(tls.clone())).accept(socket).await else {
                continue;
            };
            tokio::spawn(pass_on(socket, keys.clone()));
        }
    });

    fleet.world.write("ca.pem", identity.cert.pem());
    let profile = format!(
        "[profile.default]\naddress = \"127.0.0.1:7443\"\napi_key = \"{KEY}\"\n[profile.default.tls]\nserver_name = \"temporal.test\"\n"
    );
    fleet.world.write("temporal.toml", &profile);
    fleet.world.set("TEMPORAL_CONFIG_FILE", "temporal.toml").unset("TEMPORAL_ADDRESS");
    fleet.execute(&[]).exits(1).reports("Cannot reach Temporal at 127.0.0.1:7443");
    fleet.world.write("temporal.toml", profile + "server_ca_cert_path = \"ca.pem\"\n");
    let _worker = fleet.worker("");
    fleet.execute(&[]).exits(0);
    let seen: Vec<_> = seen.try_iter().collect();
    assert!(!seen.is_empty() && seen.iter().all(|it| *it == format!("Bearer {KEY}")), "{seen:?}");
}

/// Passes each call on to Temporal, and reports its `authorization`.
async fn pass_on(
    socket: tokio_rustls::server::TlsStream<tokio::net::TcpStream>,
    keys: std::sync::mpsc::Sender<String>,
) {
    use hyper_util::rt::{TokioExecutor, TokioIo};
    let temporal = TokioIo::new(tokio::net::TcpStream::connect(VARIABLES[0].1).await.unwrap());
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), temporal).await.unwrap();
    tokio::spawn(connection);
    let service = hyper::service::service_fn(move |call: hyper::Request<hyper::body::Incoming>| {
        let key = call.headers().get("authorization").map(|it| it.to_str().unwrap().to_owned());
        let _ = keys.send(key.unwrap_or_default());
        sender.clone().send_request(call)
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let _ = server.serve_connection(TokioIo::new(socket), service).await;
}

#[test]
#[ignore = "needs Temporal"]
fn cleanup_and_prune_cover_the_store() {
    let fleet = Fleet::new(json!([for_each(numbers(1), json!([agent(&["true"])]), json!({}))]));
    let (worker, world, store) = (fleet.worker(""), &fleet.world, fleet.cluster.path("store"));
    world
        .run(&["hank.json", "data", "--headless", "--queue", "night", "--store", &fleet.store])
        .exits(0);
    let of_managed = files(&store);

    // Each of two starts leaves a branch on the worker, and the first becomes a backup.
    let let_go = || worker.metric(r#"branches_total{outcome="replaced"}"#);
    fleet.gate.hold(1);
    for starts in 1..=2 {
        let _killed = fleet.start(&["-n", "-f"]);
        fleet.gate.until_holding(starts);
    }
    wait_until("the backup's branch to end", || (let_go() == 1).then_some(()));
    world
        .run(&["--cleanup", "-e", "exec", "-y"])
        .exits(0)
        .prints("Its branches in the object store go too");
    wait_until("the other to end", || (let_go() == 2).then_some(()));
    assert_eq!(files(&store), of_managed);

    let prune = ["--prune", "--keep", "0", "--include", "undelivered", "-y"];
    std::fs::rename(&store, fleet.cluster.path("away")).unwrap();
    world.run(&prune).exits(1).reports("--force leaves them there");
    std::fs::rename(fleet.cluster.path("away"), &store).unwrap();
    world.run(&prune).exits(0);
    assert!(files(&store).is_empty() && world.managed_executions().is_empty());
}
