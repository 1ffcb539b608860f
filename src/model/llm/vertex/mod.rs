//! Vertex AI serves Gemini and Claude in their makers' formats, at addresses of its own.

mod account;

use serde_json::{Map, Value};

pub use account::Account;

const CLAUDE_VERSION: &str = "vertex-2023-10-16";

/// Turns a request for the maker's own API into one for Vertex. `base_path` names the project and
/// the location, and replaces any that the request names itself.
pub fn readdress(request: &mut reqwest::Request, base_path: &str) {
    let rest = request.url().path().strip_prefix(base_path).unwrap_or_default().to_owned();
    let published = if let Some((_, published)) = rest.split_once("/publishers/") {
        published.into()
    } else if let Some(call) = rest.strip_prefix("/v1beta/models/") {
        format!("google/models/{call}")
    } else if rest == "/v1/messages"
        && let Some(model) = take_model(request)
    {
        format!("anthropic/models/{model}:streamRawPredict")
    } else {
        return;
    };
    request.url_mut().set_path(&format!("{base_path}/publishers/{published}"));
}

/// Vertex refuses a body that names the model, and one that does not name the API's version.
fn take_model(request: &mut reqwest::Request) -> Option<String> {
    let mut body: Map<String, Value> = serde_json::from_slice(request.body()?.as_bytes()?).ok()?;
    let model = body.shift_remove("model")?.as_str()?.to_owned();
    body.insert("anthropic_version".into(), CLAUDE_VERSION.into());
    *request.body_mut() = Some(Value::Object(body).to_string().into());
    Some(model)
}
