//! One MCP server, over stdio or streamable HTTP.

use std::time::Duration;

use anyhow::{anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ContentBlock, Implementation, InitializeRequestParams,
    JsonObject, ProtocolVersion, ResourceContents, Tool,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RoleClient, RunningService,
    ServiceError,
};

use super::endpoint::Endpoint;
use super::process::Process;
use crate::agent::tools::excerpt::add_note;
use crate::agent::tools::format::{MAX_IMAGE_BYTES, image_type};
use crate::agent::tools::output::Image;
use crate::agent::tools::{Output, Scope};
use crate::hank::plan::{McpServer, Transport};
use crate::support::clock::timeout;

/// Room for `npx` to download a server.
const START_TIME: Duration = Duration::from_secs(120);
const CALL_TIME: Duration = Duration::from_secs(600);
const MOST_REDIRECTS: usize = 5;

const RESTARTED: &str = "Its server had exited and was started again, so it may have lost state.";

type Client = RunningService<RoleClient, InitializeRequestParams>;

/// Dropping it ends the server's process.
pub struct Connection {
    server: McpServer,
    client: Client,
    process: Option<Process>,
}

impl Connection {
    pub async fn open(server: &McpServer, scope: &Scope) -> anyhow::Result<(Self, Vec<Tool>)> {
        let mut process = None;
        let start = async {
            let client = connect(&server.transport, scope, &mut process).await?;
            let tools = client.list_all_tools().await?;
            anyhow::Ok((client, tools))
        };
        let started = timeout(START_TIME, start).await;
        match started.unwrap_or_else(|_| Err(anyhow!("it gave no answer in {START_TIME:?}"))) {
            Ok((client, tools)) => Ok((Self { server: server.clone(), client, process }, tools)),
            Err(error) => {
                if let Some(process) = &mut process {
                    process.exits().await;
                }
                let said = process.as_ref().map(Process::stderr_tail).unwrap_or_default();
                Err(anyhow!("MCP server {} did not start: {error:#}{said}", server.name))
            }
        }
    }

    /// Restarts a server that has exited and repeats the call, unless the server may already have
    /// read it.
    pub async fn call(
        &mut self,
        tool: &str,
        arguments: JsonObject,
        scope: &Scope,
    ) -> anyhow::Result<Output> {
        let request = CallToolRequestParams::new(tool.to_owned()).with_arguments(arguments);
        let mut was_restarted = false;
        loop {
            let mark = self.process.as_ref().map_or(0, Process::written);
            let answered = timeout(CALL_TIME, self.client.call_tool(request.clone())).await;
            let error = match answered {
                Ok(Ok(result)) => {
                    let mut output = output_of(result, scope.sees_images);
                    if was_restarted {
                        add_note(&mut output.text, RESTARTED);
                    }
                    return Ok(output);
                }
                Ok(Err(error)) => error,
                Err(_) => bail!("its server gave no answer in {CALL_TIME:?}"),
            };
            let Some(process) = &mut self.process else { bail!("{error}") };
            if !matches!(error, ServiceError::TransportClosed | ServiceError::TransportSend(_)) {
                bail!("{error}{}", process.stderr_tail());
            }
            if !process.missed_all_after(mark).await || was_restarted {
                bail!(
                    "its server exited during the call, which may have had its effect. The next \
                     call starts it again{}",
                    process.stderr_tail()
                );
            }
            (*self, was_restarted) = (Self::open(&self.server, scope).await?.0, true);
        }
    }
}

/// Leaves the process in `process` whatever happens, since its stderr explains a failure.
async fn connect(
    transport: &Transport,
    scope: &Scope,
    process: &mut Option<Process>,
) -> anyhow::Result<Client> {
    match transport {
        Transport::Stdio { command, args, env } => {
            negotiate(|lifecycle| {
                let spawned = Process::spawn(command, args, env, scope);
                let pipes = spawned.map(|(spawned, pipes)| {
                    *process = Some(spawned);
                    pipes
                });
                async { Ok(introduction().serve_with_lifecycle(pipes?, lifecycle).await?) }
            })
            .await
        }
        Transport::Http { url, headers } => {
            let mut endpoint = Endpoint::new(url, headers, scope).await?;
            for _ in 0..=MOST_REDIRECTS {
                let connected = negotiate(|lifecycle| {
                    let transport = endpoint.transport();
                    async { Ok(introduction().serve_with_lifecycle(transport, lifecycle).await?) }
                });
                let connected = connected.await;
                if connected.is_ok() || !endpoint.follow_redirect().await? {
                    return connected;
                }
            }
            bail!("it redirects more than {MOST_REDIRECTS} times")
        }
    }
}

/// Tries `initialize`, then the discovery of protocol 2026-07-28, which has no `initialize`. Older
/// servers may hang or exit if anything else comes first.
async fn negotiate<F: Future<Output = anyhow::Result<Client>>>(
    mut start: impl FnMut(ClientLifecycleMode) -> F,
) -> anyhow::Result<Client> {
    let refusal = match start(ClientLifecycleMode::Initialize).await {
        Ok(client) => return Ok(client),
        Err(error) => match error.downcast_ref() {
            None | Some(ClientInitializeError::ConnectionClosed(_)) => return Err(error),
            Some(_) => error,
        },
    };
    let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
    let discovered = start(ClientLifecycleMode::Discover { preferred_versions }).await;
    discovered.map_err(|error| match error.downcast_ref() {
        Some(ClientInitializeError::NoCompatibleProtocolVersion { .. }) => error,
        _ => refusal,
    })
}

fn introduction() -> InitializeRequestParams {
    let mut introduction = InitializeRequestParams::default();
    introduction.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
    introduction.client_info = Implementation::new("hankweave", env!("CARGO_PKG_VERSION"));
    introduction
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
