use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::*;
use crate::ui::server::hub::PENDING_CONNECTION_LIMIT;

const UPGRADED: u16 = 101;

/// The status of an upgrade request, which goes to loopback whatever its headers say.
async fn status(rig: &Rig, path: &str, headers: &[(&'static str, &str)]) -> u16 {
    let mut request = format!("ws://127.0.0.1:{}{path}", rig.port).into_client_request().unwrap();
    for (name, value) in headers {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    match connect_async(request).await {
        Ok((_, response)) => response.status().as_u16(),
        Err(Error::Http(response)) => response.status().as_u16(),
        Err(error) => panic!("{error}"),
    }
}

fn refusal(options: Options) -> String {
    Listener::bind(options).err().unwrap().to_string()
}

#[tokio::test]
async fn both_loopbacks_share_one_port_that_nobody_else_can_take() {
    let rig = Rig::new();
    assert_eq!(status(&rig, "/", &[]).await, UPGRADED);
    if std::net::TcpListener::bind("[::1]:0").is_ok() {
        connect_async(format!("ws://[::1]:{}/any/path", rig.port)).await.unwrap();
    }
    assert!(refusal(Options { port: rig.port, ..Options::default() }).contains("already in use"));
}

#[tokio::test]
async fn plain_http_gets_the_references_reply() {
    let rig = Rig::new();
    let mut stream = TcpStream::connect(("127.0.0.1", rig.port)).await.unwrap();
    let request = "POST /api HTTP/1.1\r\nHost: localhost:4100\r\nConnection: close\r\n\r\n";
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut reply = String::new();
    soon(stream.read_to_string(&mut reply)).await.unwrap();
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");
    assert!(reply.contains("content-type: application/json\r\n"));
    assert!(reply.contains("access-control-allow-origin: *\r\n"));
    assert!(reply.ends_with(
        r#"{"error":"HTTP API not available","message":"This server only accepts WebSocket connections","websocket":"ws://localhost:4100/ws","help":"Connect to the WebSocket endpoint to interact with Hankweave"}"#
    ));
}

#[tokio::test]
async fn foreign_origins_and_hosts_are_refused_unless_listed() {
    let allowed_origins = vec!["https://App.example/".into()];
    let rig = Rig::with(Options { allowed_origins, ..Options::default() }, []);
    let own = format!("http://localhost:{}", rig.port);
    for (header, value, expected) in [
        ("origin", &*own, UPGRADED),
        ("origin", "https://app.example", UPGRADED),
        ("origin", "http://app.example", 403),
        ("origin", "https://app.example.other.example", 403),
        ("origin", "http://localhost:1", 403),
        ("origin", "null", 403),
        ("host", "LOCALHOST:1", UPGRADED),
        ("host", "app.example:8443", UPGRADED),
        ("host", "localhost.other.example", 403),
        ("host", "192.0.2.1", 403),
    ] {
        assert_eq!(status(&rig, "/", &[(header, value)]).await, expected, "{header}: {value}");
    }
    let rebound = [("host", "other.example:1"), ("origin", "http://other.example:1")];
    assert_eq!(status(&rig, "/", &rebound).await, 403);
    let tunnelled = [("host", "localhost:1"), ("origin", "http://localhost:1")];
    assert_eq!(status(&rig, "/", &tunnelled).await, UPGRADED);
}

#[tokio::test]
async fn a_wider_host_needs_a_token_and_every_client_must_show_it() {
    let wide = |token: Option<&str>| Options {
        host: Some("0.0.0.0".into()),
        token: token.map(Into::into),
        ..Options::default()
    };
    assert!(refusal(wide(None)).contains("needs a token"));
    assert!(refusal(wide(Some(""))).contains("needs a token"));

    let rig = Rig::with(wide(Some("made&up")), []);
    for wrong in ["/", "/?token=", "/?token=made", "/?other=made%26up"] {
        assert_eq!(status(&rig, wrong, &[]).await, 401, "{wrong}");
    }
    assert_eq!(status(&rig, "/", &[("authorization", "Bearer other")]).await, 401);
    assert_eq!(status(&rig, "/", &[("authorization", "bearer made&up")]).await, UPGRADED);
    assert_eq!(status(&rig, "/ws?a=b&token=made%26up", &[("host", "192.0.2.1:9")]).await, UPGRADED);
}

#[tokio::test]
async fn silent_connections_are_pushed_out_and_clients_are_not() {
    let mut rig = Rig::new();
    let (mut client, _) = rig.join("readonly").await;
    let mut upgraded = Client::connect(rig.port).await;
    let mut silent = TcpStream::connect(("127.0.0.1", rig.port)).await.unwrap();
    // Connections are accepted in order, so this shows that the silent one has been.
    let (mut later, _) = rig.join("readonly").await;

    // Stand-ins for sockets, of which a test may not have this many.
    let nowhere = ([127, 0, 0, 1], 0).into();
    let ends = crate::support::process::ConnectionEndpoints::new(nowhere, nowhere);
    let _crowd: Vec<_> =
        (0..PENDING_CONNECTION_LIMIT).map(|_| rig.server.hub.admit(ends)).collect();
    assert_eq!(upgraded.next_if_open().await, None);
    assert_eq!(soon(silent.read(&mut [0])).await.unwrap(), 0);
    client.answers_a_ping().await;
    later.answers_a_ping().await;
    rig.join("readandwrite").await;
}
