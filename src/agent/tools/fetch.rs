//! `WebFetch`: a page as text.

use std::io;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT};
use reqwest::{Response, Url};
use serde::Deserialize;
use serde_json::json;

use super::call::count;
use super::capture::capped;
use super::excerpt::add_note;
use super::output::{Output, remote_result};
use super::scope::Scope;
use super::tool::{Context, Definition, Tool};
use crate::agent::contained::contained;
use crate::support::blocking::blocking;
use crate::support::http::{OUR_AGENT, causes, pinned_http_client};
use crate::support::{clock, secrets};

const TIMEOUT: Duration = Duration::from_secs(60);
const MOST_REDIRECTS: usize = 5;
const LARGEST_BODY: usize = 5 << 20;
/// Wide enough that paragraphs stay whole lines, for searching.
const PAGE_WIDTH: usize = 2000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebFetch {
    url: String,
    /// Accepted and unused: the model gets the whole page, not an answer to this prompt.
    #[serde(rename = "prompt")]
    _prompt: Option<String>,
    /// In characters.
    #[serde(default, deserialize_with = "count")]
    offset: Option<u64>,
}

impl Tool for WebFetch {
    const NAME: &'static str = "WebFetch";

    fn definition(_: &Scope) -> Definition {
        Definition::new(Self::NAME, "Fetch a URL as text.", &["url"], json!({"url": "string"}))
    }

    fn action(&self) -> String {
        format!("fetch {}", self.url)
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let page = context.stop.run_until_cancelled(fetch(context.scope, &self)).await;
        Ok(capped(remote_result(page)?, context.scope, context.spills).await)
    }
}

async fn fetch(scope: &Scope, call: &WebFetch) -> anyhow::Result<Output> {
    let url = Url::parse(&call.url).context("it is not a whole URL")?;
    let fetched = clock::timeout(TIMEOUT, follow(scope, url)).await;
    let mut page = fetched.map_err(|_| anyhow!("it took over {TIMEOUT:?}"))??;
    if let Some(offset) = call.offset.filter(|offset| *offset > 0 && !page.is_error) {
        // Mask before skipping, since a secret split by the offset would not be recognised.
        page.text = secrets::mask(&page.text).chars().skip(offset as usize).collect();
        ensure!(!page.text.is_empty(), "the page ends before that offset");
    }
    Ok(page)
}

/// An HTTP client for `url`, under the same network restrictions as a sandboxed command.
pub async fn client(url: &Url, scope: &Scope) -> anyhow::Result<reqwest::Client> {
    ensure!(matches!(url.scheme(), "http" | "https"), "only http and https can be fetched");
    let addresses = scope.sandbox.addresses_of(url).await?;
    let (url, env) = (url.clone(), scope.env.clone());
    Ok(blocking(move || pinned_http_client(&url, &env, &addresses)).await?)
}

async fn follow(scope: &Scope, mut url: Url) -> anyhow::Result<Output> {
    for _ in 0..=MOST_REDIRECTS {
        let request = (client(&url, scope).await?.get(url.clone()))
            .header(USER_AGENT, OUR_AGENT)
            .header(ACCEPT, "text/markdown, text/html, */*");
        let response = request.send().await.map_err(|error| anyhow!(causes(&error)))?;
        let location =
            response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
        let Some(location) = location else { return read(response).await };
        let next = url
            .join(&String::from_utf8_lossy(location.as_bytes()))
            .context("it redirects nowhere")?;
        // The permission rules have seen only this host.
        if next.host() != url.host() {
            return Ok(Output::text(format!(
                "[It redirects to another host. Fetch {next} to go on.]"
            )));
        }
        url = next;
    }
    bail!("it redirects more than {MOST_REDIRECTS} times")
}

async fn read(mut response: Response) -> anyhow::Result<Output> {
    let status = response.status();
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    let (kind, mut body) = (kind.unwrap_or("unknown").to_lowercase(), Vec::new());
    while body.len() <= LARGEST_BODY
        && let Some(chunk) = response.chunk().await.map_err(|error| anyhow!(causes(&error)))?
    {
        body.extend(chunk);
    }
    ensure!(!body.contains(&0), "it is not text ({kind}); download it with Bash");
    let is_cut = body.len() > LARGEST_BODY;
    let mut text = if kind.contains("html") {
        let page =
            html2text::config::plain().raw_mode(true).allow_width_overflow().no_link_wrapping();
        contained(move || page.string_from_read(&body[..], PAGE_WIDTH)).await??
    } else {
        String::from_utf8_lossy(&body).into_owned()
    };
    if is_cut {
        add_note(&mut text, "Only the first 5 MiB were fetched.");
    }
    if !status.is_success() || text.trim().is_empty() {
        add_note(&mut text, &format!("HTTP {status}"));
    }
    Ok(Output { is_error: !status.is_success(), ..Output::text(text) })
}
