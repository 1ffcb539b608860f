//! The requests that the gateway forwards. Others are refused, because the real key could do things
//! whose cost the gateway would never see, such as starting a batch.

use axum::http::Method;
use percent_encoding::percent_decode_str;

use crate::model::catalog::Api;

#[derive(Debug, PartialEq)]
pub enum Route {
    /// It asks for a reply, of this model if the path names one.
    Paid(Option<String>),
    Free,
}

pub fn route(api: Api, method: &Method, path: &str) -> Option<Route> {
    // Our URL parser or the provider's would take these to another place than the list has seen.
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    if decoded.contains('\\') || decoded.split('/').any(|name| matches!(name, "." | "..")) {
        return None;
    }
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let of = |model| Route::Paid(Some(percent_decode_str(model).decode_utf8_lossy().into()));
    Some(match (api, method.as_str(), &segments[..]) {
        (Api::Anthropic, "POST", ["v1", "messages"])
        | (Api::OpenaiResponses, "POST", ["responses"])
        | (Api::OpenaiChat, "POST", ["chat", "completions"]) => Route::Paid(None),
        (Api::Bedrock, "POST", ["model", model, "invoke" | "invoke-with-response-stream"]) => {
            of(model)
        }
        (
            Api::Anthropic,
            "POST",
            ["projects", _, "locations", _, "publishers", "anthropic", "models", call],
        ) => match call.rsplit_once(':')? {
            ("count-tokens", "rawPredict") => Route::Free,
            (model, "rawPredict" | "streamRawPredict") => of(model),
            _ => return None,
        },
        (Api::Gemini, "POST", ["v1beta", "models", call]) => match call.rsplit_once(':')? {
            (model, "generateContent" | "streamGenerateContent") => of(model),
            (_, "countTokens") => Route::Free,
            _ => return None,
        },
        (Api::Anthropic, "POST", ["v1", "messages", "count_tokens"])
        | (Api::Anthropic, "GET", ["v1", "models"] | ["v1", "models", _])
        | (Api::OpenaiResponses | Api::OpenaiChat, "GET", ["models"])
        | (Api::Bedrock, "POST", ["model", _, "count-tokens"]) => Route::Free,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leads_out_of_its_route() {
        let of_model = |name| route(Api::Anthropic, &Method::GET, &format!("/v1/models/{name}"));
        for name in [r"..\files", "..%5Cfiles", "..", ".", "%2e%2E", ".%2e", "..%2Ffiles"] {
            assert_eq!(of_model(name), None, "{name}");
        }
        assert_eq!(of_model("profile%2Fclaude-4.5"), Some(Route::Free));
    }
}
