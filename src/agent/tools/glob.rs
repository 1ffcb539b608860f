//! `Glob`: the files whose names match a pattern.

use std::io;

use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::excerpt::{Excerpt, add_note};
use super::output::Output;
use super::scope::Scope;
use super::search::{MAX_PATHS, MORE_MATCHES, NO_MATCHES, Selection, display, files};
use super::tool::{Context, Definition, Tool};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Glob {
    pattern: String,
    path: Option<String>,
}

impl Tool for Glob {
    const NAME: &'static str = "Glob";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "List files under path that match a pattern such as src/**/*.ts, honouring .gitignore.",
            &["pattern"],
            json!({"pattern": "string", "path": "string"}),
        )
    }

    fn action(&self) -> String {
        "search".into()
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        let stop = context.stop.clone();
        context.until_stopped(context.blocking(move |scope| glob(scope, &self, &stop))).await
    }
}

fn glob(scope: &Scope, call: &Glob, stop: &CancellationToken) -> io::Result<Output> {
    let mut shown = Excerpt::new(MAX_PATHS, scope.max_bytes);
    let is_whole = files(scope, call.path.as_deref(), Selection::of(&call.pattern)?, stop)?
        .all(|path| shown.push(&display(scope, &path)));
    let mut text = shown.into_text();
    if !is_whole {
        add_note(&mut text, &format!("{MORE_MATCHES} Narrow the pattern or the path to see them."));
    } else if text.is_empty() {
        add_note(&mut text, NO_MATCHES);
    }
    Ok(Output::text(text))
}
