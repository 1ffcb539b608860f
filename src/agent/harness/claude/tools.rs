//! A codon's toolset in Claude Code's own terms.

use serde_json::{Map, Value, json};

use crate::agent::harness::Assignment;
use crate::hank::plan::{Toolset, Transport};
use crate::hank::policy::listable_tools;
use crate::protocol::{Fault, FaultKind};

/// The tools to hide from the model, because the gate would refuse every call of them.
pub fn hidden(toolset: &Toolset) -> Vec<String> {
    listable_tools()
        .chain(["NotebookEdit"])
        .filter(|tool| !toolset.offers(tool))
        .map(String::from)
        .chain(toolset.permissions.denied_names())
        .collect()
}

/// The text of an `--mcp-config` file.
pub fn mcp_config(toolset: &Toolset) -> Option<String> {
    let entry = |transport: &Transport| match transport {
        Transport::Stdio { command, args, env } => {
            json!({"command": command, "args": args, "env": env})
        }
        Transport::Http { url, headers } => {
            json!({"type": "http", "url": url.as_str(), "headers": headers})
        }
    };
    let servers =
        toolset.servers.iter().map(|server| (server.name.clone(), entry(&server.transport)));
    let servers: Map<_, _> = servers.collect();
    (!servers.is_empty()).then(|| json!({"mcpServers": servers}).to_string())
}

/// A fault if one of the codon's MCP servers did not start. Claude Code only notes that in its
/// `init` line, and goes on.
pub fn missing_server(init: &Value, assignment: &Assignment) -> Option<Fault> {
    let is_ours =
        |name: &Value| assignment.toolset.servers.iter().any(|server| *name == server.name);
    let is_down = |status: &Value| status == "failed" || status == "needs-auth";
    let listed = init["mcp_servers"].as_array()?;
    let server =
        listed.iter().find(|server| is_ours(&server["name"]) && is_down(&server["status"]))?;
    let text = format!(
        "MCP server {} did not start: Claude Code reports {}",
        server["name"].as_str()?,
        server["status"]
    );
    Some(Fault::new(FaultKind::Setup, text))
}
