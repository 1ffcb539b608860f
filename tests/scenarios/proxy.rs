//! `--proxy`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::provider::{Server, reply};
use crate::world::{PATIENCE, World, codon, done, of_type, shell};

const KEY: &str = "made-up-key-for-tests";

fn assert_runs_through_the_proxy(server: &Server, world: &mut World) {
    // A company's proxy, which cannot reach ours.
    let company = Server::start([]);
    world.set("HTTP_PROXY", company.url()).set("HTTPS_PROXY", company.url());
    let output = world.execute(&["--proxy"]).exits(0);
    let log = world.read("exec/.hankweave/logs/server.log");
    let requests = server.requests();
    assert!(
        requests.len() >= 2 && requests.iter().all(|seen| seen.header("x-api-key") == Some(KEY))
    );
    assert_eq!(log.matches("model=claude-haiku-4-5 messages=").count(), requests.len(), "{log}");
    assert!(log.contains("[LOGGING-MIDDLEWARE] Received request POST /v1/messages\n"), "{log}");
    assert!(![log, output.stdout, output.stderr].concat().contains(KEY));
}

#[test]
fn the_built_in_agents_requests_are_logged_without_their_key() {
    let server = Server::start([shell("true"), done()]);
    assert_runs_through_the_proxy(&server, &mut World::serving(&server, [codon("a", json!({}))]));
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_codes_requests_are_logged_without_their_key() {
    let server = Server::start([shell("true"), done().forever()]);
    let mut world = World::serving(&server, [codon("a", json!({}))]).with_claude_code();
    assert_runs_through_the_proxy(&server, &mut world);
}

#[test]
fn the_announced_port_streams_a_reply_before_it_ends() {
    let server = Server::start([reply().text("never ends").stall()]);
    let world = World::serving(&server, [codon("a", json!({}))]);
    let mut running = world.start(&["--proxy", "--no-autostart"]);
    let client = running.client();
    let port = of_type(&client.received, "server.ready")[0]["proxyPort"].as_u64().unwrap();

    let mut socket = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let messages = json!([{"role": "user", "content": "secret-prompt"}]);
    let body =
        json!({"model": "m", "max_tokens": 9, "stream": true, "messages": messages}).to_string();
    let head = "POST /v1/messages?key=secret-query HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer secret-token";
    write!(socket, "{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
    assert!(BufReader::new(socket).lines().any(|line| line.unwrap().contains("text_delta")));

    assert_eq!(server.requests()[0].header("authorization"), Some("Bearer secret-token"));
    let log = world.read("exec/.hankweave/logs/server.log");
    assert!(log.contains("Response status 200") && !log.contains("secret-"), "{log}");
}
