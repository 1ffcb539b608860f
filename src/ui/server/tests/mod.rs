//! Real sockets on loopback, against a server with no engine behind it.

mod access;
mod commands;
mod delivery;

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};

use super::*;
use crate::protocol::EventBody;
use crate::store::{Journal, Layout};

struct Rig {
    _home: TempDir,
    journal: Journal,
    server: Server,
    port: u16,
    inbox: mpsc::Receiver<FromClient>,
}

impl Rig {
    fn new() -> Self {
        Self::with(Options::default(), [])
    }

    fn with(options: Options, past: impl IntoIterator<Item = String>) -> Self {
        let home = TempDir::new().unwrap();
        let mut journal = Journal::open(&Layout::new(home.path()), || Ok(vec![])).unwrap().0;
        past.into_iter().for_each(|line| journal.append(&line).unwrap());
        let listener = Listener::bind(options).unwrap();
        let port = listener.port();
        let ready = EventBody::ServerReady {
            server_version: "test".into(),
            execution_path: "/x".into(),
            agent_root_path: "/x/agentRoot".into(),
            data_path: "/x/agentRoot/read_only_data_source".into(),
            port,
            proxy_port: None,
            output_directory: None,
        };
        let (sender, inbox) = mpsc::channel(64);
        let server = listener.serve(ready, journal.history().unwrap(), sender);
        Self { _home: home, journal, server, port, inbox }
    }

    fn publish(&mut self, line: &str) {
        self.journal.append(line).unwrap();
        self.journal.flush().unwrap();
        self.server.publish(line, None);
    }

    async fn join(&mut self, mode: &str) -> (Client, ClientId) {
        let mut client = Client::connect(self.port).await;
        let response = client.shake_hands(json!({ "mode": mode })).await;
        let id = ClientId::from(response["clientId"].as_str().unwrap());
        let joined = FromClient::Joined {
            client: id.clone(),
            can_write: mode == "readandwrite",
            can_answer: false,
        };
        assert_eq!(self.received().await, joined);
        (client, id)
    }

    async fn received(&mut self) -> FromClient {
        soon(self.inbox.recv()).await.unwrap()
    }
}

struct Client(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Client {
    async fn connect(port: u16) -> Self {
        Self(connect_async(format!("ws://127.0.0.1:{port}/ws")).await.unwrap().0)
    }

    /// Returns the response's data.
    async fn shake_hands(&mut self, data: Value) -> Value {
        let mut response = self.ask(json!({"type": "handshake", "data": data})).await;
        assert_eq!(response["type"], "handshake.response");
        assert_eq!(self.next().await["type"], "server.ready");
        response["data"].take()
    }

    async fn send(&mut self, message: Value) {
        self.0.send(Message::text(message.to_string())).await.unwrap();
    }

    async fn ask(&mut self, message: Value) -> Value {
        self.send(message).await;
        self.next().await
    }

    async fn next(&mut self) -> Value {
        self.next_if_open().await.expect("an open socket")
    }

    async fn next_if_open(&mut self) -> Option<Value> {
        match soon(self.0.next()).await?.ok()? {
            Message::Text(text) => Some(serde_json::from_str(&text).unwrap()),
            _ => None,
        }
    }

    /// Also shows that nothing else was waiting.
    async fn answers_a_ping(&mut self) {
        let pong = self.ask(json!({"id": "p", "type": "ping"})).await;
        assert_eq!((&pong["type"], &pong["data"]["commandId"]), (&json!("pong"), &json!("p")));
    }
}

/// Turns a hang into a failure.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("no hang")
}

fn event(number: usize) -> String {
    padded(number, 0)
}

fn padded(number: usize, bytes: usize) -> String {
    format!(r#"{{"id":"{number}","type":"info","data":{{"message":"{}"}}}}"#, "x".repeat(bytes))
}

fn number(event: &Value) -> usize {
    event["id"].as_str().unwrap().parse().unwrap()
}
