//! Claude on Vertex AI: Anthropic's format, with the model in the path.

use serde_json::Value;

use super::seen::Seen;

pub fn read(body: &Value, seen: &mut Seen) {
    let call = seen.path.rsplit('/').next().unwrap_or_default();
    seen.model = call.split(':').next().unwrap_or_default().into();
    if body["anthropic_version"] != "vertex-2023-10-16" || body.get("model").is_some() {
        seen.flaws.push("the body must name anthropic_version, and no model".into());
    }
    super::anthropic::read(body, seen);
}
