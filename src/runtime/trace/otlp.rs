//! Spans in OTLP's JSON encoding, where ids are hex and 64-bit integers are strings.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;

use crate::protocol::Time;

/// Names come from hanks and models, so they are cut to keep a span small.
const LONGEST_TEXT: usize = 256;
const STATUS_ERROR: u8 = 2;

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Internal = 1,
    Client = 3,
}

#[skip_serializing_none]
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Span {
    trace_id: String,
    span_id: String,
    parent_span_id: Option<String>,
    name: String,
    kind: u8,
    start_time_unix_nano: String,
    end_time_unix_nano: String,
    attributes: Vec<Attribute>,
    status: Option<Status>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpanId {
    trace: String,
    span: String,
}

#[derive(Debug, Serialize)]
struct Status {
    code: u8,
}

#[derive(Debug, Serialize)]
struct Attribute {
    key: String,
    value: AnyValue,
}

#[derive(Debug, Serialize)]
pub enum AnyValue {
    #[serde(rename = "stringValue")]
    Text(String),
    #[serde(rename = "intValue")]
    Integer(String),
    #[serde(rename = "doubleValue")]
    Real(f64),
}

impl From<&str> for AnyValue {
    fn from(text: &str) -> Self {
        Self::Text(cut(text).into())
    }
}

impl From<u64> for AnyValue {
    fn from(number: u64) -> Self {
        Self::Integer(i64::try_from(number).unwrap_or(i64::MAX).to_string())
    }
}

impl From<f64> for AnyValue {
    fn from(number: f64) -> Self {
        Self::Real(number)
    }
}

impl Span {
    /// The root of a new trace. By the GenAI conventions its name is `<operation> <subject>`.
    pub fn root(operation: &str, subject: &str, start: Time) -> Self {
        let span = Self {
            trace_id: format!("{:032x}", fastrand::u128(1..)),
            span_id: format!("{:016x}", fastrand::u64(1..)),
            parent_span_id: None,
            name: format!("{operation} {}", cut(subject)),
            kind: Kind::Internal as u8,
            start_time_unix_nano: nanos(start),
            end_time_unix_nano: String::new(),
            attributes: Vec::new(),
            status: None,
        };
        span.with("gen_ai.operation.name", operation)
    }

    pub fn child(&self, kind: Kind, operation: &str, subject: &str, start: Time) -> Self {
        Self { kind: kind as u8, ..Self::root(operation, subject, start).under(self.id()) }
    }

    pub fn under(self, parent: SpanId) -> Self {
        Self { trace_id: parent.trace, parent_span_id: Some(parent.span), ..self }
    }

    pub fn id(&self) -> SpanId {
        SpanId { trace: self.trace_id.clone(), span: self.span_id.clone() }
    }

    /// Replaces an earlier value, since keys must be unique.
    pub fn set(&mut self, key: &str, value: impl Into<AnyValue>) {
        self.attributes.retain(|attribute| attribute.key != key);
        self.attributes.push(Attribute { key: key.into(), value: value.into() });
    }

    pub fn with(mut self, key: &str, value: impl Into<AnyValue>) -> Self {
        self.set(key, value);
        self
    }

    /// Only the kind is kept, because an error's message may quote a prompt or a file.
    pub fn fail(&mut self, kind: &str) {
        self.set("error.type", kind);
        self.status = Some(Status { code: STATUS_ERROR });
    }

    pub fn end(self, time: Time) -> Self {
        Self { end_time_unix_nano: nanos(time), ..self }
    }
}

/// An `ExportTraceServiceRequest`.
pub fn request(resource: &BTreeMap<String, String>, spans: &[Span]) -> String {
    let attribute = |(key, value): (&String, &String)| Attribute {
        key: key.clone(),
        value: AnyValue::Text(value.clone()),
    };
    let scope = json!({ "name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION") });
    json!({ "resourceSpans": [{
        "resource": { "attributes": resource.iter().map(attribute).collect::<Vec<_>>() },
        "scopeSpans": [{ "scope": scope, "spans": spans }],
    }] })
    .to_string()
}

fn nanos(time: Time) -> String {
    time.timestamp().as_nanosecond().to_string()
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}
