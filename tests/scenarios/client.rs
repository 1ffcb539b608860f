//! A blocking WebSocket client.

use std::net::TcpStream;

use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::world::PATIENCE;

pub struct Client {
    socket: WebSocket<TcpStream>,
    /// Every message so far, the handshake's answer first.
    pub received: Vec<Value>,
    commands: usize,
}

impl Client {
    /// Returns after `server.ready`.
    pub fn connect(port: u16, mode: &str) -> Self {
        Self::shake_hands(port, json!({"mode": mode, "sendPreviousEvents": true}))
    }

    /// One that says that a person is behind it.
    pub fn answering(port: u16) -> Self {
        Self::shake_hands(port, json!({"mode": "readandwrite", "canAnswer": true}))
    }

    /// One that asks for the execution's view.
    pub fn viewing(port: u16) -> Self {
        Self::shake_hands(port, json!({"mode": "readandwrite", "view": true}))
    }

    pub fn shake_hands(port: u16, data: Value) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let (socket, _) = tungstenite::client(format!("ws://localhost:{port}/ws"), stream).unwrap();
        let mut client = Self { socket, received: Vec::new(), commands: 0 };
        client.send_text(&json!({"type": "handshake", "data": data}).to_string());
        client.until("server.ready");
        client
    }

    pub fn send_text(&mut self, text: &str) {
        self.socket.send(Message::text(text)).unwrap();
    }

    /// Returns the command's id.
    pub fn send(&mut self, kind: &str, data: Value) -> String {
        self.commands += 1;
        let id = format!("command-{}", self.commands);
        self.send_text(&json!({"id": id, "type": kind, "data": data}).to_string());
        id
    }

    /// The `data` of the next message of this type.
    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        while let Some(message) = self.next_message() {
            if message["type"] == kind {
                return message["data"].clone();
            }
        }
        panic!("the connection ended before {kind}, after {:#?}", self.received.last());
    }

    /// Every message of the connection, once the server has closed it.
    pub fn until_closed(mut self) -> Vec<Value> {
        while self.next_message().is_some() {}
        self.received
    }

    fn next_message(&mut self) -> Option<Value> {
        loop {
            if let Message::Text(text) = self.socket.read().ok()? {
                self.received.push(serde_json::from_str(&text).unwrap());
                return self.received.last().cloned();
            }
        }
    }
}
