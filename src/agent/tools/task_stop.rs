//! `TaskStop`: ends a command that runs in the background.

use std::io;

use serde::Deserialize;
use serde_json::json;

use super::call::word;
use super::output::Output;
use super::scope::Scope;
use super::tool::{Context, Definition, Tool};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskStop {
    #[serde(deserialize_with = "word", alias = "shell_id")]
    task_id: String,
}

impl Tool for TaskStop {
    const NAME: &'static str = "TaskStop";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "Stop a background task.",
            &["task_id"],
            json!({"task_id": "string"}),
        )
    }

    fn is_implied(scope: &Scope) -> bool {
        scope.toolset.offers("Bash")
    }

    fn action(&self) -> String {
        "stop the task".into()
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        context.tasks.stop(&self.task_id, context.spills).await
    }
}
