//! A client's socket to the server of a run on this machine.

use anyhow::{Context, bail};
use tokio::net::TcpStream;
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
