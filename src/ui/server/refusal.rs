//! The HTTP response to a request that is refused.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub fn refusal(status: StatusCode, message: &str) -> Response {
    tracing::info!("Refused a connection: {message}");
    (status, Json(json!({"error": status.canonical_reason(), "message": message}))).into_response()
}
