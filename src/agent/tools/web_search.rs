//! `WebSearch`: the provider's own search. This file only defines the tool; the agent loop runs it,
//! because that needs the model.

use std::io;

use serde::Deserialize;
use serde_json::json;

use super::output::Output;
use super::scope::Scope;
use super::tool::{Context, Definition, Tool};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebSearch {
    pub query: String,
    #[serde(default)]
    pub allowed_domains: Vec<String>,
    #[serde(default)]
    pub blocked_domains: Vec<String>,
}

impl Tool for WebSearch {
    const NAME: &'static str = "WebSearch";

    fn definition(_: &Scope) -> Definition {
        let domains = json!({"type": "array", "items": {"type": "string"}});
        Definition::new(
            Self::NAME,
            "Search the web, and get a summary with its sources. Each call costs money.",
            &["query"],
            json!({"query": "string", "allowed_domains": domains, "blocked_domains": domains}),
        )
    }

    fn action(&self) -> String {
        "search the web".into()
    }

    async fn run(self, _: Context<'_>) -> io::Result<Output> {
        Err(io::Error::other("under --script no model can run it"))
    }
}
