//! One MCP server, over stdio or streamable HTTP.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use reqwest::Url;
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, JsonObject, ResourceContents, Tool,
};
use rmcp::service::{RoleClient, RunningService, ServiceExt};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use tokio_util::task::AbortOnDropHandle;

use crate::clock::timeout;
use crate::plan::{McpServer, Transport};
use crate::process::{self, Child, Command};
use crate::tools::excerpt::add_note;
use crate::tools::read::{MAX_IMAGE_BYTES, image_type};
use crate::tools::{Image, Output, Scope, fetch};

/// Room for `npx` to download a server.
const START_TIME: Duration = Duration::from_secs(120);
const CALL_TIME: Duration = Duration::from_secs(600);
const KEPT_STDERR_BYTES: usize = 2000;

type Client = RunningService<RoleClient, ()>;

/// Dropping it ends the server's process.
pub struct Connection {
    client: Client,
    process: Option<Process>,
}

struct Process {
    stderr: Arc<Mutex<Vec<u8>>>,
    watching: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn open(server: &McpServer, scope: &Scope) -> anyhow::Result<(Self, Vec<Tool>)> {
        let mut process = None;
        let start = async {
            let client = match &server.transport {
                Transport::Stdio { command, args, env } => {
                    let mut child = spawn(command, args, env, scope)
                        .with_context(|| format!("cannot run {command}"))?;
                    let pipes = child.take_pipes().context("it has no pipes")?;
                    process = Some(Process::watch(child));
                    ().serve(pipes).await?
                }
                Transport::Http { url, headers } => over_http(url, headers, scope).await?,
            };
            let tools = client.list_all_tools().await?;
            anyhow::Ok((client, tools))
        };
        let started = timeout(START_TIME, start).await;
        match started.unwrap_or_else(|_| Err(anyhow!("it gave no answer in {START_TIME:?}"))) {
            Ok((client, tools)) => Ok((Self { client, process }, tools)),
            Err(error) => {
                if let Some(process) = &mut process {
                    // Its last words are what explains the failure.
                    let _ = timeout(Duration::from_secs(1), &mut process.watching).await;
                }
                let said = process.as_ref().map(Process::last_words).unwrap_or_default();
                Err(anyhow!("MCP server {} did not start: {error:#}{said}", server.name))
            }
        }
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: JsonObject,
        sees_images: bool,
    ) -> anyhow::Result<Output> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let answered = timeout(CALL_TIME, self.client.call_tool(request)).await;
        let result = answered.map_err(|_| anyhow!("its server gave no answer in {CALL_TIME:?}"))?;
        let said = || self.process.as_ref().map(Process::last_words).unwrap_or_default();
        Ok(output_of(result.map_err(|error| anyhow!("{error}{}", said()))?, sees_images))
    }
}

fn spawn(
    program: &str,
    args: &[String],
    own: &BTreeMap<String, String>,
    scope: &Scope,
) -> std::io::Result<Child> {
    let mut env = scope.env.clone();
    own.iter().for_each(|(name, value)| env.set(name, value));
    let command = Command::new(program, scope.layout.workspace(), &env).args(args).conversing();
    let line = args.iter().fold(program.to_owned(), |line, arg| format!("{line} {arg}"));
    scope.supervisor.spawn(scope.sandbox.for_program(&line).confine(command)?)
}

async fn over_http(
    url: &Url,
    headers: &BTreeMap<String, String>,
    scope: &Scope,
) -> anyhow::Result<Client> {
    let headers = headers.iter().map(|(name, value)| anyhow::Ok((name.parse()?, value.parse()?)));
    let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
        .custom_headers(headers.collect::<anyhow::Result<_>>()?);
    let transport =
        StreamableHttpClientTransport::with_client(fetch::client(url, scope).await?, config);
    Ok(().serve(transport).await?)
}

impl Process {
    fn watch(child: Child) -> Self {
        let (stderr, mut child) = (Arc::<Mutex<Vec<u8>>>::default(), child.masked());
        let kept = stderr.clone();
        let watching = tokio::spawn(async move {
            while let process::Output::Stderr(bytes) = child.next().await {
                let mut kept = kept.lock();
                kept.extend(bytes);
                let excess = kept.len().saturating_sub(KEPT_STDERR_BYTES);
                kept.drain(..excess);
            }
        });
        Self { stderr, watching: AbortOnDropHandle::new(watching) }
    }

    fn last_words(&self) -> String {
        match self.stderr.lock().trim_ascii() {
            [] => String::new(),
            words => format!(". Its stderr ends: {}", String::from_utf8_lossy(words)),
        }
    }
}

fn output_of(result: CallToolResult, sees_images: bool) -> Output {
    let (mut texts, mut image) = (Vec::new(), None);
    for block in result.content {
        texts.push(match block {
            ContentBlock::Text(content) => content.text,
            ContentBlock::Image(content) if sees_images && image.is_none() => {
                let bytes = BASE64_STANDARD.decode(content.data).unwrap_or_default();
                let kind = image_type(&bytes).filter(|_| bytes.len() as u64 <= MAX_IMAGE_BYTES);
                image = kind.map(|media_type| Image { media_type, bytes });
                format!("[{}]", kind.unwrap_or("An image that is too large or of an unknown kind"))
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => text,
                _ => "[A binary resource, which cannot be shown]".into(),
            },
            ContentBlock::ResourceLink(link) => format!("[Resource {}]", link.uri),
            _ => "[Audio or an image, which cannot be shown]".into(),
        });
    }
    let mut text = match result.structured_content {
        Some(value) if texts.is_empty() => value.to_string(),
        _ => texts.join("\n"),
    };
    if text.trim().is_empty() {
        add_note(&mut text, "No output.");
    }
    Output { image, is_error: result.is_error == Some(true), ..Output::text(text) }
}
