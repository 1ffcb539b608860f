//! From the moment that the model's server gives a reply to the moment that a client has its text.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use crate::project::{Project, codon};
use crate::provider::{Server, reply};
use crate::quantile;

const CLIENTS: usize = 100;
const REPLIES: usize = 200;

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub fn measure() {
    let given = Arc::new(Mutex::new(Vec::new()));
    let stamps = given.clone();
    let server = Server::answering(move |seen| {
        let (number, said) = (seen.number, reply().text(format!("Reply {}.", seen.number)));
        stamps.lock().unwrap().push(Instant::now());
        if number < REPLIES {
            said.tool("Bash", json!({"command": format!("sleep 0.05; echo {number}")}))
        } else {
            said
        }
    });
    let project = Project::new();
    let mut command = project.hankweave(&server, json!([codon("job", json!({}))]));
    let mut process =
        command.arg("--no-autostart").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines().map_while(Result::ok);
    let url = lines.find_map(|line| Some(line.split_once("WebSocket: ")?.1.to_owned())).unwrap();

    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let arrivals = tokio.block_on(async {
        let mut deaf = connect(&url).await;
        let readers = join_all((0..CLIENTS).map(|_| connect(&url))).await;
        let command = |kind| Message::text(json!({"id": "1", "type": kind}).to_string());
        deaf.send(command("codon.next")).await.unwrap();
        let arrivals =
            join_all(readers.into_iter().map(|socket| tokio::spawn(arrivals(socket)))).await;
        connect(&url).await.send(command("server.shutdown")).await.unwrap();
        arrivals
    });
    assert!(process.wait().unwrap().success());

    let given = given.lock().unwrap();
    let delays: Vec<_> = (arrivals.into_iter().map(Result::unwrap))
        .flat_map(|times| {
            times
                .into_iter()
                .zip(given.iter())
                .map(|(got, sent)| (got - *sent).as_secs_f64() * 1000.0)
        })
        .collect();
    assert_eq!(delays.len(), CLIENTS * (REPLIES + 1));
    let [median, p99] = [0.5, 0.99].map(|share| quantile(delays.clone(), share));
    println!("{} deliveries: median {median:.1} ms, p99 {p99:.1} ms", delays.len());
}

async fn connect(url: &str) -> Socket {
    // The default buffer is cleared at each read, which would be most of what is measured.
    let config = WebSocketConfig::default().read_buffer_size(4096);
    let (mut socket, _) = connect_async_with_config(url, Some(config), true).await.unwrap();
    let handshake = json!({"type": "handshake", "data": {"mode": "readandwrite"}});
    socket.send(Message::text(handshake.to_string())).await.unwrap();
    socket.next().await;
    socket
}

async fn arrivals(mut socket: Socket) -> Vec<Instant> {
    let mut times = Vec::new();
    while times.len() <= REPLIES {
        let message = socket.next().await.unwrap().unwrap();
        if message.to_text().unwrap().contains(r#""content":"Reply "#) {
            times.push(Instant::now());
        }
    }
    times
}
