//! A client's socket to the server of a run on this machine.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::{StatusCode, header};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config, tungstenite};

use crate::support::clock::timeout;

const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub struct Joined {
    pub socket: Socket,
    /// As a path on the server's machine.
    pub execution: PathBuf,
    /// What came before `server.ready`, such as the response to the handshake.
    pub earlier: Vec<Value>,
}

/// Connects, sends a handshake with this `data`, and waits until the server is ready.
pub async fn join(port: u16, token: Option<&str>, data: Value) -> anyhow::Result<Joined> {
    let shake_hands = async {
        let (mut socket, mut earlier) = (connect(port, token).await?, Vec::new());
        write(&mut socket, json!({"type": "handshake", "data": data})).await;
        loop {
            let event: Value =
                read(&mut socket).await.context("The server closed the connection")?;
            if event["type"] == "server.ready" {
                let execution = event["data"]["executionPath"].as_str().unwrap_or("").into();
                return Ok(Joined { socket, execution, earlier });
            }
            earlier.push(event);
        }
    };
    timeout(JOIN_TIMEOUT, shake_hands)
        .await
        .map_err(|_| anyhow!("The server on port {port} did not answer within {JOIN_TIMEOUT:?}"))?
}

async fn connect(port: u16, token: Option<&str>) -> anyhow::Result<Socket> {
    let mut request = format!("ws://localhost:{port}/ws").into_client_request()?;
    if let Some(token) = token {
        let bearer = format!("Bearer {token}").parse().context("The token is not valid")?;
        request.headers_mut().insert(header::AUTHORIZATION, bearer);
    }
    match connect_async_with_config(request, None, true).await {
        Ok((socket, _)) => Ok(socket),
        Err(tungstenite::Error::Http(reply)) if reply.status() == StatusCode::UNAUTHORIZED => {
            bail!(
                "The server on port {port} needs its token. Give it with --token or HANKWEAVE_RUNTIME_TOKEN"
            )
        }
        Err(error) => bail!("No Hankweave server answers on port {port} ({error})"),
    }
}

/// The next message that is a `T`. `None` once the connection has ended.
pub async fn read<T: DeserializeOwned>(socket: &mut Socket) -> Option<T> {
    loop {
        if let Message::Text(text) = socket.next().await?.ok()?
            && let Ok(event) = serde_json::from_str(&text)
        {
            return Some(event);
        }
    }
}

/// A broken connection shows in the next read.
pub async fn write(socket: &mut Socket, message: Value) {
    let _ = socket.send(Message::text(message.to_string())).await;
}
