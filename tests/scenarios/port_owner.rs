//! With no token, the ports belong to the user who started the run.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;

use serde_json::json;

use crate::provider::Server;
use crate::world::{World, codon, done};

const NOBODY: u32 = 65534;
const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";
const ROUTES: [(&str, &str, &str); 4] = [
    ("/ws", UPGRADE, "101"),
    ("/", "Accept: text/html\r\n", "200"),
    ("/page/overview", "", "200"),
    ("/other", "", "400"),
];

fn loopbacks() -> Vec<&'static str> {
    match TcpListener::bind("[::1]:0") {
        Ok(_) => vec!["127.0.0.1", "::1", "::ffff:127.0.0.1"],
        Err(_) => vec!["127.0.0.1"],
    }
}

fn request(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")
}

fn status_for_us(address: &str, port: u16, request: &str) -> String {
    let mut stream = TcpStream::connect((address, port)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

/// Empty if the server hangs up.
fn status_for_nobody(world: &World, address: &str, port: u16, request: &str) -> String {
    let script = r#"exec 3<>"/dev/tcp/$1/$2" || exit 1
        trap '' PIPE; printf %s "$3" >&3; read -r _ status _ <&3; printf %s "$status""#;
    let mut bash = world.command("/bin/bash");
    bash.args(["-c", script, "-", address, &port.to_string(), request]);
    world.launch(bash.current_dir("/").uid(NOBODY).gid(NOBODY)).wait().exits(0).stdout
}

fn world() -> World {
    World::serving(&Server::start([done()]), [codon("a", json!({}))])
}

#[test]
fn the_owner_needs_no_token_on_any_loopback_address() {
    let world = world();
    let mut running = world.start(&["--no-autostart"]);
    for address in loopbacks() {
        for (path, headers, status) in ROUTES {
            assert_eq!(status_for_us(address, running.port(), &request(path, headers)), status);
        }
    }
}

#[test]
#[ignore = "needs root, to be a second user"]
fn another_user_is_refused_everywhere_unless_they_have_the_token() {
    let world = world();
    let mut running = world.start(&["--no-autostart", "--proxy"]);
    let client = running.client();
    let proxy = client.received.last().unwrap()["data"]["proxyPort"].as_u64().unwrap() as u16;
    for address in loopbacks() {
        for (path, headers, _) in ROUTES {
            let request = request(path, headers);
            assert_eq!(status_for_nobody(&world, address, running.port(), &request), "403");
        }
        assert_eq!(status_for_us(address, proxy, &request("/health", "")), "200");
        assert_eq!(status_for_nobody(&world, address, proxy, &request("/health", "")), "");
    }
    drop(running);

    let mut running = world.start(&["--no-autostart", "--token", "made-up-token"]);
    for (path, status) in [("/ws", "401"), ("/ws?token=made-up-token", "101")] {
        let request = request(path, UPGRADE);
        assert_eq!(status_for_nobody(&world, "127.0.0.1", running.port(), &request), status);
    }
}
