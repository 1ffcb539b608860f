//! The tools of MCP servers. When there are many, the model gets `ToolSearch` and `ToolCall`
//! instead, so that its tool list stays small and fixed and the prompt cache holds.

mod connection;
mod endpoint;
mod process;

use std::cmp::Reverse;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::tool::Definition;
use super::{Output, Scope};
use crate::hank::plan::McpServer;
use crate::support::digest::sha256;
use crate::support::secrets::masked_start;
use connection::Connection;

pub const SEARCH: &str = "ToolSearch";
pub const CALL: &str = "ToolCall";
const MOST_LISTED: usize = 20;
const MOST_LISTED_BYTES: usize = 20_000;
const MOST_FOUND: usize = 5;
const DESCRIPTION_BYTES: usize = 2000;
/// The longest tool name that every provider accepts.
const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Servers {
    connections: Vec<Connection>,
    tools: Vec<Tool>,
}

struct Tool {
    definition: Definition,
    connection: usize,
    /// What its server calls it.
    own_name: String,
    /// What rules call it. The model may have been given a shorter name.
    full_name: String,
    is_offered: bool,
}

impl Servers {
    pub async fn connect(
        servers: &[McpServer],
        scope: &Scope,
        is_offered: impl Fn(&str) -> bool,
    ) -> anyhow::Result<Self> {
        let opened =
            try_join_all(servers.iter().map(|server| Connection::open(server, scope))).await?;
        let mut all = Self::default();
        for (server, (connection, tools)) in servers.iter().zip(opened) {
            for tool in tools {
                let plain =
                    tool.name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
                let full_name = format!("mcp__{}__{plain}", server.name);
                let name = all.name_for(&full_name, &tool.name);
                let description = masked_start(
                    tool.description.as_deref().unwrap_or_default(),
                    DESCRIPTION_BYTES,
                );
                let mut parameters = Value::Object((*tool.input_schema).clone());
                // Some providers refuse an object schema with no `properties`.
                if parameters["properties"].is_null() {
                    parameters["properties"] = json!({});
                }
                all.tools.push(Tool {
                    is_offered: is_offered(&full_name),
                    full_name,
                    definition: Definition {
                        name: name.into(),
                        description: description.into(),
                        parameters,
                    },
                    connection: all.connections.len(),
                    own_name: tool.name.into(),
                });
            }
            all.connections.push(connection);
        }
        Ok(all)
    }

    fn name_for(&self, name: &str, tool: &str) -> String {
        if name.len() <= LONGEST_NAME && !self.has(name) {
            return name.into();
        }
        format!("{name:.kept$}_{:.8}", sha256(tool), kept = LONGEST_NAME - 9)
    }

    pub fn full_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.tool(name).map_or(name, |it| &it.full_name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tool(name).is_some()
    }

    fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.iter().find(|tool| tool.definition.name == name)
    }

    fn offered(&self) -> impl Iterator<Item = &Definition> {
        self.tools.iter().filter(|tool| tool.is_offered).map(|tool| &tool.definition)
    }

    pub fn are_on_demand(&self) -> bool {
        let bytes = self.offered().map(|it| it.description.len() + it.parameters.to_string().len());
        self.offered().count() > MOST_LISTED || bytes.sum::<usize>() > MOST_LISTED_BYTES
    }

    pub fn definitions(&self) -> Vec<Definition> {
        if !self.are_on_demand() {
            return self.offered().cloned().collect();
        }
        let names = self.offered().map(|tool| &*tool.name).collect::<Vec<_>>().join(", ");
        let text = json!({"type": "string"});
        vec![
            Definition::new(
                SEARCH,
                format!(
                    "Get the description and arguments of further tools, by name or keywords. They are: {}",
                    masked_start(&names, 4000)
                ),
                &["query"],
                json!({"query": text}),
            ),
            Definition::new(
                CALL,
                "Call a tool that ToolSearch described. arguments is a JSON object, as text.",
                &["name", "arguments"],
                json!({"name": text, "arguments": text}),
            ),
        ]
    }

    pub fn search(&self, query: &str) -> Output {
        let query = query.to_lowercase();
        let words: Vec<_> = query.split([' ', ',']).filter(|word| !word.is_empty()).collect();
        let score = |tool: &Definition| {
            let (name, description) = (tool.name.to_lowercase(), tool.description.to_lowercase());
            let of_word = |word: &&str| match name.contains(word) {
                true if name.ends_with(&format!("__{word}")) || name == *word => 100,
                true => 10,
                false => usize::from(description.contains(word)),
            };
            words.iter().map(of_word).sum::<usize>()
        };
        let mut found: Vec<_> = self.offered().filter(|tool| score(tool) > 0).collect();
        found.sort_by_cached_key(|tool| Reverse(score(tool)));
        let shown = found.iter().take(MOST_FOUND);
        let shown = shown
            .map(|it| format!("{}: {}\nArguments: {}\n\n", it.name, it.description, it.parameters));
        let count = format!("[{} of {} matching tools]", found.len().min(MOST_FOUND), found.len());
        Output::text(shown.chain([count]).collect())
    }

    pub async fn call(
        &mut self,
        name: &str,
        input: &Value,
        scope: &Scope,
    ) -> anyhow::Result<Output> {
        let tool = self.tool(name).ok_or_else(|| anyhow::anyhow!("there is no such tool"))?;
        let arguments = input.as_object().cloned().unwrap_or_default();
        let (connection, own_name) = (tool.connection, tool.own_name.clone());
        self.connections[connection].call(&own_name, arguments, scope).await
    }
}
