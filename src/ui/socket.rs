//! A client's socket to the server of a run on this machine.

use anyhow::{Context, bail};
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::http::{StatusCode, header};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config, tungstenite};

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub async fn connect(port: u16, token: Option<&str>) -> anyhow::Result<Socket> {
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
