//! `Index`: what the context economy knows of the files.

use std::io;

use serde::Deserialize;
use serde_json::json;

use super::files::open_regular;
use super::output::Output;
use super::scope::Scope;
use super::tool::{Context, Definition, Tool};
use crate::agent::economy::IndexQuery;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Index {
    query: Option<String>,
    path: Option<String>,
}

impl Tool for Index {
    const NAME: &'static str = "Index";

    fn definition(_: &Scope) -> Definition {
        Definition::new(
            Self::NAME,
            "List files under path with size, description and symbols. query keeps those that \
             mention all its words.",
            &[],
            json!({"query": "string", "path": "string"}),
        )
    }

    fn is_implied(scope: &Scope) -> bool {
        scope.context.as_ref().is_some_and(|context| context.index.is_some())
    }

    fn action(&self) -> String {
        "index".into()
    }

    async fn run(self, context: Context<'_>) -> io::Result<Output> {
        context.until_stopped(context.blocking(move |scope| index(scope, &self))).await
    }
}

fn index(scope: &Scope, call: &Index) -> io::Result<Output> {
    let limits = scope.context.as_ref().and_then(|context| context.index.as_ref());
    let (path, files) = (call.path.as_deref().unwrap_or_default(), scope.sandbox.files());
    files.check_read(&scope.layout.workspace().join(path))?;
    let query = IndexQuery {
        layout: &scope.layout,
        limits: limits.ok_or(io::ErrorKind::Unsupported)?,
        path,
        words: call.query.as_deref().unwrap_or_default(),
        open: &|path| open_regular(&files, path).ok().filter(|_| !scope.hides(path)),
    };
    let mut index = scope.index.lock();
    Ok(Output::text(index.answer(&query)))
}
