//! The web page. Its files hold nothing of any run, so they need no token; its data does.

#[cfg(test)]
mod tests;
#[cfg(test)]
mod typescript;

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::extract::Query;
use axum::http::{HeaderMap, HeaderName, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;

use super::refusal::refusal;
use crate::protocol::Sha;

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
    "index.html", "icon.svg", "base.css", "layout.css", "lists.css",
    "main.js", "session.js", "token.js", "execution.js", "entries.js",
    "dom.js", "format.js", "list.js", "dialog.js", "chart.js",
    "status.js", "controls.js", "gauges.js", "timeline.js", "views.js", "feed.js", "changes.js",
    "asking.js", "audit.js", "audit.css",
];

/// What the page shows beyond the events. Each call may block.
pub trait PageSource: Send + Sync {
    fn overview(&self) -> io::Result<Value>;
    fn diff(&self, from: Option<&Sha>, to: &Sha) -> io::Result<Value>;
    fn audit(&self) -> io::Result<Value>;
}

pub struct Page {
    source: Arc<dyn PageSource>,
    reads: Arc<Semaphore>,
}

pub enum Route {
    File { name: &'static str, text: &'static str },
    Overview,
    Diff,
    Audit,
}

#[derive(Deserialize)]
struct Between {
    from: Option<Sha>,
    to: Sha,
}

impl Route {
    /// `None` for a request that is not the page's.
    pub fn of(uri: &Uri, headers: &HeaderMap) -> Option<Self> {
        let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let name = match uri.path() {
            "/" if accepted?.contains("text/html") => "index.html",
            "/page/overview" => return Some(Self::Overview),
            "/page/diff" => return Some(Self::Diff),
            "/page/audit" => return Some(Self::Audit),
            path => path.strip_prefix("/page/")?,
        };
        FILES.iter().find(|file| file.0 == name).map(|&(name, text)| Self::File { name, text })
    }

    pub fn needs_token(&self) -> bool {
        !matches!(self, Self::File { .. })
    }
}

impl Page {
    pub fn new(source: impl PageSource + 'static) -> Self {
        Self { source: Arc::new(source), reads: Arc::new(Semaphore::new(READS_AT_ONCE)) }
    }

    pub async fn answer(&self, route: Route, uri: &Uri) -> Response {
        let response = match route {
            Route::File { name, text } => {
                ([(header::CONTENT_TYPE, media_type(name))], text).into_response()
            }
            Route::Overview => self.read(|source| source.overview()).await,
            Route::Audit => self.read(|source| source.audit()).await,
            Route::Diff => match Query::try_from_uri(uri) {
                Ok(Query(Between { from, to })) => {
                    self.read(move |source| source.diff(from.as_ref(), &to)).await
                }
                Err(_) => refusal(StatusCode::BAD_REQUEST, "Name a checkpoint with ?to=<commit>."),
            },
        };
        (HEADERS, response).into_response()
    }

    async fn read(
        &self,
        ask: impl FnOnce(&dyn PageSource) -> io::Result<Value> + Send + 'static,
    ) -> Response {
        let (source, turn) = (self.source.clone(), self.reads.clone().acquire_owned().await);
        // The permit moves into the work, which goes on even if the request is dropped.
        let work = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut value = ask(&*source)?;
            crate::support::secrets::mask_value(&mut value);
            io::Result::Ok(Json(value).into_response())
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
