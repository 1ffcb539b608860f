//! What the page's server and `--view` answer over plain HTTP.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::Server;
use crate::web_page::{VIEW, finished_world, world_of};
use crate::world::{PATIENCE, World, codon, obedient, of_type, step};

struct Answer {
    status: u16,
    head: String,
    body: String,
}

fn get(port: u16, path: &str, headers: &[&str]) -> Answer {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
    let request = format!("GET {path} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (head, body) = text.split_once("\r\n\r\n").unwrap();
    Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
}

fn get_json(port: u16, path: &str) -> Value {
    serde_json::from_str(&get(port, path, &[]).body).unwrap()
}

fn files_of(world: &World) -> BTreeMap<PathBuf, (u64, SystemTime)> {
    let entries = walkdir::WalkDir::new(world.path("exec")).into_iter().map(Result::unwrap);
    entries
        .map(|entry| (entry.metadata().unwrap(), entry.into_path()))
        .map(|(metadata, path)| (path, (metadata.len(), metadata.modified().unwrap())))
        .collect()
}

#[test]
fn the_pages_routes_keep_the_token_origin_and_host_rules() {
    let world = world_of(&Server::start([]), &["a"]);
    let mut running = world.start(&["--no-autostart", "--token", "made+up"]);
    let port = running.port();

    let page = get(port, "/", &["Accept: text/html,*/*"]);
    assert_eq!(page.status, 200);
    assert!(page.head.contains("content-security-policy: default-src 'none'"), "{}", page.head);
    let not_html = get(port, "/", &["Accept: */*"]);
    assert_eq!(not_html.status, 400);
    assert!(not_html.body.contains("HTTP API not available"));

    let token = "Authorization: Bearer made+up";
    let found = ["overview", "view", "events?from=0", "audit"].map(|name| (name, 200));
    let missing =
        ["diff?to=abc", "executions", "printed?log=a", "results?log=a"].map(|name| (name, 404));
    for (name, allowed) in found.into_iter().chain(missing) {
        let path = &format!("/page/{name}");
        for (headers, status) in [
            (&[token][..], allowed),
            (&[], 401),
            (&["Authorization: Bearer wrong"], 401),
            (&[token, "Origin: http://elsewhere.example"], 403),
            (&[token, "Host: elsewhere.example"], 403),
        ] {
            let answer = get(port, path, headers);
            assert_eq!(answer.status, status, "{path} with {headers:?}: {}", answer.body);
            assert!(!answer.head.contains("access-control-allow-origin"), "{}", answer.head);
        }
    }
    assert_eq!(get(port, "/page/diff", &[token]).status, 400);
    for (given, status) in [("made+up", 200), ("made%2Bup", 200), ("made%20up", 401)] {
        assert_eq!(get(port, &format!("/page/view?token={given}"), &[]).status, status, "{given}");
    }
    assert_eq!(get(port, "/page/main.js", &["Host: elsewhere.example"]).status, 403);
}

#[test]
fn view_serves_a_dieted_execution_and_changes_nothing() {
    let world = finished_world();
    world.run(&["--rollback", "a", "-e", "exec"]).exits(0);
    world.run(&["--diet-journal", "exec"]).exits(0);
    let before = files_of(&world);

    let mut viewer = world.spawn(&VIEW);
    let mut client = viewer.client();
    client.send("history.sync", json!({}));
    while client.until("history.batch")["hasMore"] == true {}
    let batches = of_type(&client.received, "history.batch");
    let synced: Vec<_> = batches.iter().map(|batch| batch["events"][0].clone()).collect();
    assert_eq!(synced, world.events());
    client.send("rollback.toLastSuccess", json!({}));
    assert_eq!(client.until("error")["code"], "INSUFFICIENT_PERMISSIONS");

    assert_eq!(get_json(viewer.port(), "/page/events?from=0")["events"], json!(synced));
    let view = get_json(viewer.port(), "/page/view");
    let [a, b] = [0, 1].map(|index| &view["timeline"]["attempts"][index]);
    assert_eq!((&view["state"], &a["state"]), (&json!("stopped"), &json!("completed")));
    assert_eq!((&a["rolledBack"], &b["rolledBack"]), (&json!(false), &json!(true)));
    let [from, to] = ["from", "to"].map(|key| b["checkpoints"][0][key].as_str().unwrap());
    let diff = get_json(viewer.port(), &format!("/page/diff?from={from}&to={to}"));
    assert!(diff["files"][0]["patch"].as_str().unwrap().ends_with("-one\n+two\n"), "{diff}");
    assert_eq!(files_of(&world), before);

    // This needs the lock.
    world.run(&["--restore-journal", "exec"]).exits(0);
    drop(client);
    viewer.signal(Signal::INT);
    viewer.wait().exits(0);
    assert_eq!(world.path("../tmp").read_dir().unwrap().count(), 0, "the copy is removed");
}

#[test]
fn only_what_a_server_shows_can_be_opened_and_only_logs_can_be_read() {
    let server = obedient();
    let world = World::serving(&server, [codon("a", json!({"rigSetup": [step("seq 3")]}))]);
    world.run(&["--view", "-e", "data"]).exits(1).reports("Not an execution directory");
    world.run(&["hank.json", "data", "--headless"]).exits(0);
    world.execute(&[]).exits(0);
    let (managed, named) = (world.managed_executions().remove(0), world.path("exec"));
    let inner = managed.join(".hankweave/inner");
    world.run(&["hank.json", "data", "--headless", "-e", "moved"]).exits(0);
    std::fs::rename(world.path("moved"), &inner).unwrap();
    std::os::unix::fs::symlink(&named, managed.join(".hankweave/link")).unwrap();

    let status = |port, path: &PathBuf| {
        get(port, &format!("/page/view?execution={}", path.display()), &[]).status
    };
    let mut list = world.spawn(&["--view"]);
    let port = list.page_port();
    assert_eq!(get_json(port, "/page/executions")[0]["execution"], json!(managed));
    assert_eq!([&managed, &inner].map(|path| status(port, path)), [200, 200]);
    let outside = [&named, &managed.join(".hankweave/link"), &managed.join("../../project/exec")];
    assert_eq!(outside.map(|path| status(port, path)), [404; 3]);
    assert_eq!(get(port, "/page/view", &[]).status, 404);

    let mut one = world.spawn(&VIEW);
    let port = one.port();
    assert_eq!([&named, &managed].map(|path| status(port, path)), [200, 404]);
    let events = world.events();
    let log = of_type(&events, "rig.output")[0]["log"].as_str().unwrap();
    let printed = get_json(port, &format!("/page/printed?log={log}"));
    assert!(printed.as_str().unwrap().contains("1\n2\n3\n"), "{printed}");
    world.write("elsewhere.log", "private");
    let link = log.replace("-rig", "-link");
    std::os::unix::fs::symlink(world.path("elsewhere.log"), named.join(&link)).unwrap();
    for other in [".hankweave/facts.jsonl", "../elsewhere.log", &link] {
        assert_eq!(get(port, &format!("/page/printed?log={other}"), &[]).status, 404, "{other}");
    }
}
