//! What may be connected to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;

use serde_json::json;

use super::{LANDLOCK, Trial, bash, on};
use crate::world::{codon, done, shell, step};

/// Answers each request with its head, and takes a CONNECT as an upstream proxy would.
fn echo(stream: impl Read + Write) {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    loop {
        let start = head.len();
        while !head[start..].ends_with("\r\n\r\n") {
            if stream.read_line(&mut head).unwrap_or(0) == 0 {
                return;
            }
        }
        if !head[start..].starts_with("CONNECT") {
            let _ = write!(stream.get_mut(), "HTTP/1.0 200 OK\r\n\r\nserved {head}");
            return;
        }
        let _ = write!(stream.get_mut(), "HTTP/1.1 200 OK\r\n\r\n");
    }
}

pub(super) fn serve(address: &str) -> u16 {
    let listener = TcpListener::bind((address, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().flatten().for_each(echo));
    port
}

fn serve_socket(path: &Path) {
    let listener = UnixListener::bind(path).unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(echo));
}

fn curl(arguments: &str) -> (&'static str, serde_json::Value) {
    bash(&format!("curl -sS --fail-with-body {arguments}"))
}

#[test]
fn by_default_there_is_no_network() {
    let port = serve("127.0.0.1");
    for (flags, landlock) in [(&[][..], "9"), (&["--sandbox"], "9"), (&["--sandbox"], "3")] {
        let mut trial = Trial::of(json!({})).without_bubblewrap();
        trial.world.set(LANDLOCK, landlock);
        let connect = |kind| bash(&format!("echo > /dev/{kind}/127.0.0.1/{port} && echo sent"));
        for answer in trial.calls(flags, [connect("tcp"), connect("udp")]) {
            if flags.is_empty() { answer.gives("sent") } else { answer.fails("not permitted") }
        }
    }
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn allowed_domains_are_reached_through_the_proxy_and_denied_ones_are_not() {
    let (named, other_port) = (serve("127.0.0.1"), serve("127.0.0.1"));
    let (second, denied, unlisted) = (serve("127.0.0.2"), serve("127.0.0.2"), serve("127.0.0.3"));
    let trial = Trial::operated(json!({"network": {
        "allowedDomains": [format!("LocalHost:{named}"), "127.0.0.2"],
        "deniedDomains": [format!("127.0.0.2:{denied}")],
    }}));
    let [plain, tunnelled, by_port, by_denial, by_name, direct, anonymous] = trial.calls(
        &[],
        [
            curl(&format!("-H 'Host: other.localhost' 'localhost:{named}/a?b'")),
            curl(&format!("--proxytunnel 127.0.0.2:{second}/c")),
            curl(&format!("localhost:{other_port}")),
            curl(&format!("--proxytunnel 127.0.0.2:{denied}")),
            curl(&format!("127.0.0.3:{unlisted}")),
            curl(&format!("--noproxy '*' 127.0.0.2:{second}")),
            curl(&format!("-x ${{http_proxy#*@}} 127.0.0.2:{second}")),
        ],
    );
    plain.gives("served GET /a?b HTTP/1.1");
    plain.gives(&format!("Host: localhost:{named}"));
    assert!(!plain.text.to_lowercase().contains("proxy"), "{plain:?}");
    tunnelled.gives("served GET /c");
    by_port.fails(&format!("does not allow connecting to localhost:{other_port}"));
    by_denial.fails("403");
    by_name.fails("does not allow connecting to 127.0.0.3");
    direct.fails("onnect");
    anonymous.fails("407");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn no_entry_opens_the_runtimes_port_and_no_wildcard_opens_loopback() {
    let (own, other) = (serve("127.0.0.1"), serve("127.0.0.2"));
    let trial = Trial::operated(json!({"network": {"allowedDomains": ["localhost", "*"]}}));
    let port = "$(grep -o '\"port\": *[0-9]*' ../.hankweave/runtime.lock | tr -dc 0-9)";
    let [named, runtime, wild] = trial.calls(
        &[],
        [
            curl(&format!("localhost:{own}")),
            curl(&format!("localhost:{port}")),
            curl(&format!("127.0.0.2:{other}")),
        ],
    );
    named.gives("served");
    assert!(!runtime.text.contains("localhost:80."), "{runtime:?}");
    [runtime, wild].iter().for_each(|it| it.fails("does not allow connecting"));
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn each_codon_has_its_own_hosts() {
    let port = serve("127.0.0.2");
    let trial = Trial::operated(json!({"network": {"allowedDomains": ["127.0.0.2"]}}));
    let tight = json!({"sandbox": {"network": {"deniedDomains": ["*"]}}});
    let hank = json!({"hank": [codon("open", json!({})), codon("tight", tight)]});
    trial.world.write_json("hank.json", &hank);
    let fetch = shell(&format!("curl -sS --fail-with-body 127.0.0.2:{port}"));
    trial.server.push([fetch.clone(), done(), fetch, done()]);
    trial.world.execute(&[]).exits(0);
    assert!(trial.server.requests()[1].mentions("served"));
    trial.answers::<1>()[0].fails("does not allow connecting");
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn the_proxy_goes_through_the_runtimes_own() {
    let mut trial = Trial::operated(json!({"network": {"allowedDomains": ["*.localhost"]}}));
    let upstream = format!("http://made:up@127.0.0.2:{}", serve("127.0.0.2"));
    trial.world.set("HTTP_PROXY", &upstream).set("HTTPS_PROXY", &upstream);
    let port = serve("127.0.0.1");
    let [plain, tunnelled, parent] = trial.calls(
        &[],
        [
            curl(&format!("a.localhost:{port}/x")),
            curl(&format!("--proxytunnel b.localhost:{port}/y")),
            curl(&format!("localhost:{port}")),
        ],
    );
    plain.gives(&format!("served GET http://a.localhost:{port}/x"));
    tunnelled.gives(&format!("served CONNECT b.localhost:{port}"));
    tunnelled.gives("Basic bWFkZTp1cA==");
    tunnelled.gives("GET /y");
    parent.fails("does not allow connecting");
}

#[test]
#[ignore = "needs bubblewrap, curl and Perl"]
fn local_binding_lets_one_command_serve_the_next_on_a_private_loopback() {
    let machines = serve("127.0.0.1");
    let server = r#"perl -MIO::Socket::INET -e '
        $s = IO::Socket::INET->new(LocalAddr => "127.0.0.1:8080", Listen => 1) or die "no: $!";
        exit if fork; close STDOUT; close STDERR;
        while ($c = $s->accept) { while (<$c>) { last if /^\r$/ } print $c "HTTP/1.0 200 OK\n\nours"; close $c }'"#;
    for (binding, landlock) in [(true, "9"), (true, "0"), (false, "9"), (false, "3")] {
        let sandbox = on(json!({
            "network": {"allowLocalBinding": binding, "allowedDomains": ["127.0.0.2:9"]},
            "filesystem": {"denyRead": ["~"]},
        }));
        let rig = [step(&format!("{server} 2> rig.log; true"))];
        let mut trial = Trial::of(json!({"sandbox": sandbox, "rigSetup": rig}));
        trial.world.set(LANDLOCK, landlock);
        let [own, beyond] =
            trial.calls(&[], [curl("127.0.0.1:8080"), curl(&format!("127.0.0.1:{machines}"))]);
        if binding {
            own.gives("ours");
        } else {
            own.fails("");
            assert!(trial.world.read("exec/agentRoot/rig.log").starts_with("no: "));
        }
        beyond.fails("");
    }
}

#[test]
#[ignore = "needs curl"]
fn a_unix_socket_is_reached_only_if_it_is_listed() {
    let mut trial = Trial::of(json!({}));
    let (listed, other) = (trial.world.path("listed"), trial.world.path("other"));
    serve_socket(&listed);
    serve_socket(&other);
    let both =
        || ["listed", "other"].map(|name| curl(&format!("--unix-socket $P/{name} localhost")));
    trial.operate(json!({"network": {"allowUnixSockets": [listed]}}));
    // SAFETY: with no attributes and this flag, the call only returns Landlock's version.
    if unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) } >= 9 {
        let [listed, other] = trial.calls(&[], both());
        listed.gives("served");
        other.fails("onnect");
    } else {
        trial.world.execute(&[]).exits(1).reports("allowUnixSockets needs Landlock 9");
    }

    trial.operate(json!({}));
    trial.world.set(LANDLOCK, "8");
    trial.calls(&["--start-new", "--force"], both()).iter().for_each(|it| it.fails("onnect"));
}
