//! JSON-RPC with a child process, one object a line.

#[cfg(any(test, fuzzing))]
mod fuzzed;

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::ChildStdin;
use tokio::sync::mpsc;

const METHOD_NOT_FOUND: i32 = -32601;

/// Dropping it closes the child's stdin, once all that was sent is written.
pub struct Connection {
    lines: mpsc::UnboundedSender<String>,
    /// The method of each of our requests that has no response yet.
    open: HashMap<u64, &'static str>,
    next_id: u64,
}

/// The id of one of the agent's requests. It numbers them apart from ours.
#[derive(Debug, Clone, PartialEq)]
pub struct RequestId(Value);

#[derive(Debug, PartialEq)]
pub enum Incoming {
    Request { id: RequestId, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { method: &'static str, result: Result<Value, RpcError> },
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Value,
}

impl Connection {
    pub fn new(mut stdin: ChildStdin) -> Self {
        let (lines, mut queued) = mpsc::unbounded_channel::<String>();
        // On a task of its own, so that a child that does not read blocks nothing.
        tokio::spawn(async move {
            while let Some(line) = queued.recv().await
                && stdin.write_all(line.as_bytes()).await.is_ok()
            {}
        });
        Self { lines, open: HashMap::new(), next_id: 0 }
    }

    pub fn request(&mut self, method: &'static str, params: Value) {
        self.next_id += 1;
        self.open.insert(self.next_id, method);
        self.send(json!({"id": self.next_id, "method": method, "params": params}));
    }

    pub fn notify(&self, method: &str) {
        self.send(json!({"method": method}));
    }

    pub fn respond(&self, id: RequestId, result: Value) {
        self.send(json!({"id": id.0, "result": result}));
    }

    /// An agent would wait for ever on a request that got no answer.
    pub fn reject(&self, id: RequestId) {
        let error = json!({"code": METHOD_NOT_FOUND, "message": "Nobody is there to answer"});
        self.send(json!({"id": id.0, "error": error}));
    }

    fn send(&self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        _ = self.lines.send(format!("{message}\n"));
    }

    /// `None` for an object that is no message, or answers nothing that we asked.
    pub fn read(&mut self, mut message: Value) -> Option<Incoming> {
        let mut take = |key: &str| message.get_mut(key).map(Value::take).filter(|it| !it.is_null());
        let (id, params) = (take("id"), take("params").unwrap_or_default());
        Some(match (take("method"), id) {
            (Some(Value::String(method)), Some(id)) => {
                Incoming::Request { id: RequestId(id), method, params }
            }
            (Some(Value::String(method)), None) => Incoming::Notification { method, params },
            (_, id) => {
                let method = self.open.remove(&id?.as_u64()?)?;
                let result = match take("error") {
                    Some(error) => Err(RpcError::deserialize(error).unwrap_or_default()),
                    None => Ok(take("result").unwrap_or_default()),
                };
                Incoming::Response { method, result }
            }
        })
    }
}
