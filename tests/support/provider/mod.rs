//! A scripted model server on loopback. It answers in the dialect that the route asks for, and
//! shares no code with the product. It refuses what the real APIs refuse, and a refusal fails the
//! test when the server is dropped.
//!
//! ```ignore
//! let server = Server::start([
//!     error(429, "slow down").header("retry-after", "0"),
//!     reply().thinking("hm").tool("Write", json!({"file_path": "a", "content": "b"})),
//!     reply().text("done").usage(1000, 50),
//! ]);
//! let server = Server::answering(|seen| reply().text(seen.last_user_text()));
//! ```
//!
//! Anthropic, Gemini and Bedrock clients take [`Server::url`], and OpenAI's [`Server::url_v1`].

// Each test binary uses its own part of this.
#![allow(dead_code, unused_imports)]

mod anthropic;
mod bedrock;
mod chat;
mod gemini;
mod responses;
mod script;
mod seen;
mod strict;
mod vertex;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
pub use script::{Reply, Usage, error, raw, reply, silence, too_long};
pub use seen::{Dialect, Item, Seen};
use tokio::sync::oneshot;

/// Serves on a thread of its own until it is dropped.
pub struct Server {
    address: std::net::SocketAddr,
    shared: Arc<Shared>,
    _running: oneshot::Sender<()>,
}

struct Shared {
    otherwise: Box<dyn Fn(&Seen) -> Reply + Send + Sync>,
    books: Mutex<Books>,
    arrival: Condvar,
}

#[derive(Default)]
struct Books {
    script: VecDeque<Reply>,
    scripts_by_model: HashMap<String, VecDeque<Reply>>,
    requests: Vec<Seen>,
    refusals: Vec<String>,
    window: Option<u64>,
    ledger: Vec<(String, Usage)>,
}

impl Server {
    /// Gives these replies in order, and a 400 after the last.
    pub fn start(script: impl IntoIterator<Item = Reply>) -> Self {
        let server = Self::answering(|_| error(400, "the script has no more replies"));
        server.push(script);
        server
    }

    /// Asks `answer` whenever no script has a reply. It may block, to hold a reply back.
    pub fn answering(answer: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Self {
        Self::answering_at("127.0.0.1", answer)
    }

    /// As `answering`, on an address of a network that the test has made.
    pub fn answering_at(
        host: &str,
        answer: impl Fn(&Seen) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let (books, arrival) = Default::default();
        let shared = Arc::new(Shared { otherwise: Box::new(answer), books, arrival });
        let listener = std::net::TcpListener::bind((host, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let app = axum::Router::new().fallback(serve).layer(DefaultBodyLimit::disable());
        let app = app.with_state(shared.clone());
        let (running, dropped) = oneshot::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.unwrap();
            runtime.spawn(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app).await
            });
            let _ = runtime.block_on(dropped);
            runtime.shutdown_background();
        });
        Self { address, shared, _running: running }
    }

    pub fn push(&self, replies: impl IntoIterator<Item = Reply>) {
        self.shared.books().script.extend(replies);
    }

    /// A script for the requests that name one model, such as a sentinel's.
    pub fn push_for(&self, model: &str, replies: impl IntoIterator<Item = Reply>) {
        self.shared.books().scripts_by_model.entry(model.into()).or_default().extend(replies);
    }

    /// Input and the output limit together may not exceed this, whatever the model.
    pub fn with_window(self, tokens: u64) -> Self {
        self.shared.books().window = Some(tokens);
        self
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn url_v1(&self) -> String {
        format!("{}/v1", self.url())
    }

    /// Every request for a reply, refused ones too.
    pub fn requests(&self) -> Vec<Seen> {
        self.shared.books().requests.clone()
    }

    /// Blocks until `count` requests have come.
    pub fn wait_for_requests(&self, count: usize) -> Vec<Seen> {
        let (books, limit) = (self.shared.books(), Duration::from_secs(120));
        let wait =
            self.shared.arrival.wait_timeout_while(books, limit, |b| b.requests.len() < count);
        let requests = wait.unwrap().0.requests.clone();
        assert!(requests.len() >= count, "only {} of {count} requests came", requests.len());
        requests
    }

    /// Why requests got a 400 that no script asked for.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.books().refusals.clone()
    }

    /// For a test that expects refusals.
    pub fn take_refusals(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.books().refusals)
    }

    /// The tokens of every reply, as far as its stream reports them.
    pub fn ledger(&self) -> Usage {
        self.shared.books().ledger.iter().map(|(_, usage)| *usage).sum()
    }

    pub fn ledger_of(&self, model: &str) -> Usage {
        let books = self.shared.books();
        books.ledger.iter().filter(|(name, _)| name == model).map(|(_, usage)| *usage).sum()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let refusals = self.take_refusals();
        match std::thread::panicking() {
            true => refusals.iter().for_each(|reason| eprintln!("the server refused: {reason}")),
            false => assert!(refusals.is_empty(), "the server refused: {refusals:#?}"),
        }
    }
}

impl Shared {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// Records the request, and takes its reply from a script if one has any.
    fn admit(&self, seen: &mut Seen, bytes: usize) -> Option<Reply> {
        let books = &mut *self.books();
        seen.number = books.requests.len();
        books.requests.push(seen.clone());
        self.arrival.notify_all();
        if let Err(reason) = seen.check().and_then(|()| strict::check(seen, books.window)) {
            books.refusals.push(reason.clone());
            return Some(error(400, reason));
        }
        if let Some(error) = strict::too_large(seen, bytes, books.window) {
            return Some(error);
        }
        let script = books.scripts_by_model.get_mut(&seen.model).unwrap_or(&mut books.script);
        match script.front()? {
            reply if reply.repeats => Some(reply.clone()),
            _ => script.pop_front(),
        }
    }
}

async fn serve(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if uri.path().ends_with("/count_tokens") {
        return axum::Json(serde_json::json!({"input_tokens": body.len() / 4})).into_response();
    }
    let Some(mut seen) = Seen::read(&uri, &headers, &body) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let reply = match shared.admit(&mut seen, body.len()) {
        Some(reply) => reply,
        None => {
            let (shared, seen) = (shared.clone(), seen.clone());
            tokio::task::spawn_blocking(move || (shared.otherwise)(&seen)).await.unwrap()
        }
    };
    tokio::time::sleep(reply.delay).await;
    let (response, usage) = wire::respond(&seen, &reply);
    shared.books().ledger.push((seen.model, usage));
    response
}
