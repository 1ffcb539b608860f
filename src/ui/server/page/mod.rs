//! The web page. Its files hold nothing of any run, so they need no token; its data does.

#[cfg(test)]
mod tests;
#[cfg(test)]
mod typescript;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::Query;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;

use super::refusal::refusal;
use crate::protocol::{BranchQuery, Sha};
use crate::support::secrets;

/// Each read goes through a whole log or two trees, so more at once would slow the run.
const READS_AT_ONCE: usize = 2;

const HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("web/", $name)))),*] };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = embed![
    "index.html", "icon.svg", "base.css", "layout.css", "lists.css", "audit.css", "summary.css",
    "main.js", "session.js", "socket.js", "polling.js", "requests.js", "fetched.js", "token.js",
    "activity.js", "entries.js", "states.js",
    "dom.js", "format.js", "list.js", "dialog.js", "chart.js",
    "status.js", "controls.js", "gauges.js", "timeline.js", "views.js", "feed.js", "changes.js",
    "asking.js", "saying.js", "audit.js", "summary.js", "executions.js", "branches.js",
    "comparison.js",
];

/// What the page reads over HTTP.
pub trait PageSource: Send + Sync {
    /// Returns JSON, and may block. `execution` is the directory that the page has opened, if not
    /// the server's own. It is a client's word, so the source decides whether it may be shown.
    fn read(&self, execution: Option<&Path>, wanted: Wanted) -> io::Result<String>;
}

pub enum Wanted {
    /// What kind of server this is.
    Overview,
    Executions,
    View,
    Branches(BranchQuery),
    /// A part of the journal, from this byte on.
    Events {
        from: u64,
    },
    Diff {
        from: Option<Sha>,
        to: Sha,
    },
    Audit,
    /// The long tool results in an agent's log.
    Results {
        log: String,
    },
    /// The log of a rig, a command or checks.
    Printed {
        log: String,
    },
}

pub struct Page {
    pub source: Arc<dyn PageSource>,
    reads: Arc<Semaphore>,
}

pub enum Route {
    File {
        name: &'static str,
        text: &'static str,
    },
    /// `wanted` is `None` if the query lacks something.
    Data {
        execution: Option<PathBuf>,
        wanted: Option<Wanted>,
    },
}

impl Route {
    /// `None` for a request that is not the page's.
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let name = match uri.path() {
            "/" if accepted?.contains("text/html") => "index.html",
            path => path.strip_prefix("/page/")?,
        };
        if let Some(&(name, text)) = FILES.iter().find(|file| file.0 == name) {
            return Some(Self::File { name, text });
        }
        let query = Query::<HashMap<String, String>>::try_from_uri(uri).unwrap_or_default().0;
        let given = |key: &str| query.get(key).cloned();
        let wanted = match name {
            "overview" => Some(Wanted::Overview),
            "executions" => Some(Wanted::Executions),
            "view" => Some(Wanted::View),
            "branches" => given("from").and_then(|it| it.parse().ok()).map(|from| {
                let (codon_id, find) = (given("step").map(Into::into), given("find"));
                Wanted::Branches(BranchQuery { codon_id, find: find.unwrap_or_default(), from })
            }),
            "events" => {
                given("from").and_then(|it| it.parse().ok()).map(|from| Wanted::Events { from })
            }
            "diff" => given("to")
                .map(|to| Wanted::Diff { from: given("from").map(Sha::from), to: to.into() }),
            "audit" => Some(Wanted::Audit),
            "results" => given("log").map(|log| Wanted::Results { log }),
            "printed" => given("log").map(|log| Wanted::Printed { log }),
            _ => return None,
        };
        Some(Self::Data { execution: given("execution").map(PathBuf::from), wanted })
    }

    pub fn needs_token(&self) -> bool {
        !matches!(self, Self::File { .. })
    }
}

impl Page {
    pub fn new(source: impl PageSource + 'static) -> Self {
        Self { source: Arc::new(source), reads: Arc::new(Semaphore::new(READS_AT_ONCE)) }
    }

    pub async fn answer(&self, route: Route) -> Response {
        let response = match route {
            Route::File { name, text } => {
                ([(header::CONTENT_TYPE, media_type(name))], text).into_response()
            }
            Route::Data { execution, wanted: Some(wanted) } => self.read(execution, wanted).await,
            Route::Data { .. } => refusal(StatusCode::BAD_REQUEST, "The query is incomplete."),
        };
        (HEADERS, response).into_response()
    }

    async fn read(&self, execution: Option<PathBuf>, wanted: Wanted) -> Response {
        let (source, turn) = (self.source.clone(), self.reads.clone().acquire_owned().await);
        // The permit moves into the work, which goes on even if the request is dropped.
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let json = secrets::mask_json(source.read(execution.as_deref(), wanted)?);
            io::Result::Ok(([(header::CONTENT_TYPE, "application/json")], json).into_response())
        });
        work.await.unwrap_or_else(|error| Err(error.into())).unwrap_or_else(|error| {
            let status = match error.kind() {
                io::ErrorKind::NotFound => StatusCode::NOT_FOUND,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            };
            refusal(status, &error.to_string())
        })
    }
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
