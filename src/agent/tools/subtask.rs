//! `Agent`: a sub-task with an empty context. This file only defines the tool; the agent loop runs
//! it, because that needs the model.

use std::io;

use serde::Deserialize;
use serde_json::json;

use super::call::flag;
use super::output::Output;
use super::scope::Scope;
use super::tool::{Context, Definition, Tool};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subtask {
    pub prompt: String,
    #[serde(rename = "subagent_type")]
    _kind: Option<SubagentKind>,
    /// Accepted and unused: a sub-task always ends before the call returns.
    #[serde(default, deserialize_with = "flag", rename = "run_in_background")]
    _run_in_background: bool,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SubagentKind {
    GeneralPurpose,
}

impl Tool for Subtask {
    const NAME: &'static str = "Agent";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Hand a sub-task to an agent with your tools and an empty context, and get its final \
             reply. It knows only prompt.",
            &["prompt"],
            json!({"prompt": "string"}),
        )
    }

    fn action(&self) -> String {
        "start a sub-task".into()
    }

    async fn run(self, _: Context<'_>) -> io::Result<Output> {
        Err(io::Error::other("under --script no model can run it"))
    }
}
