//! Whether spans are exported, and where to: the `telemetry` keys and OpenTelemetry's variables.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::file::TelemetryKeys;
use crate::hank::config::{Report, switch};
use crate::support::http::web_url;
use crate::support::process::Environment;

const TRACES_PATH: &str = "/v1/traces";
/// The reference reports to this domain, so settings that were written for it may name it.
const REFERENCE_TELEMETRY_DOMAIN: &str = ".southbridge.ai";

#[derive(Debug, Clone)]
pub struct TraceExport {
    /// `None` for `telemetry.debug`, which prints instead.
    pub collector: Option<Collector>,
    pub resource: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub struct Collector {
    pub url: Url,
    pub headers: HeaderMap,
}

/// A fault only warns, since OpenTelemetry's variables may be there for other programs.
pub(super) fn resolve(
    variables: &TelemetryKeys,
    file: &TelemetryKeys,
    env: &Environment,
    report: &mut Report,
) -> Option<TraceExport> {
    let has_opted_out = variables.enabled.or(file.enabled) == Some(false)
        || switch(env, "HANKWEAVE_TELEMETRY") == Some(false)
        || switch(env, "DO_NOT_TRACK") == Some(true)
        || switch(env, "OTEL_SDK_DISABLED") == Some(true)
        || env.get("OTEL_TRACES_EXPORTER") == Some("none");
    if has_opted_out {
        return None;
    }
    let debug = switch(env, "HANKWEAVE_TELEMETRY_DEBUG").or(variables.debug).or(file.debug);
    let collector = if debug == Some(true) {
        None
    } else {
        let refuse = |why| report.warn(format!("No traces are exported: {why}"));
        Some(collector(variables, file, env).map_err(refuse).ok()??)
    };
    let mut resource = BTreeMap::from([
        ("service.name".into(), env!("CARGO_PKG_NAME").into()),
        ("service.version".into(), env!("CARGO_PKG_VERSION").into()),
    ]);
    resource.extend(pairs(env, "OTEL_RESOURCE_ATTRIBUTES").flatten());
    resource.extend(env.get("OTEL_SERVICE_NAME").map(|name| ("service.name".into(), name.into())));
    Some(TraceExport { collector, resource })
}

/// Each names the setting at fault.
#[derive(Debug, thiserror::Error)]
enum BadCollector {
    #[error("{0} is not a URL such as http://localhost:4318")]
    NotAUrl(&'static str),
    #[error("{0} names the TypeScript Hankweave's usage service. Remove it")]
    ReferenceService(&'static str),
    #[error("{0} is grpc. Name the collector's HTTP port in HANKWEAVE_TELEMETRY_ENDPOINT")]
    Grpc(&'static str),
    #[error("{0} is not a list of name=value")]
    Headers(&'static str),
}

fn collector(
    variables: &TelemetryKeys,
    file: &TelemetryKeys,
    env: &Environment,
) -> Result<Option<Collector>, BadCollector> {
    const WHOLE_URL: &str = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT";
    let variable = |name| Some((name, env.get(name)?));
    let Some((name, written)) = variable("HANKWEAVE_TELEMETRY_ENDPOINT")
        .or(variables.endpoint.as_deref().map(|url| ("HANKWEAVE_RUNTIME_TELEMETRY_ENDPOINT", url)))
        .or(variable(WHOLE_URL))
        .or(variable("OTEL_EXPORTER_OTLP_ENDPOINT"))
        .or(file.endpoint.as_deref().map(|url| ("telemetry.endpoint", url)))
    else {
        return Ok(None);
    };
    let mut url = web_url(written).ok_or(BadCollector::NotAUrl(name))?;
    let host = format!(".{}", url.host_str().unwrap_or_default().trim_end_matches('.'));
    if host.ends_with(REFERENCE_TELEMETRY_DOMAIN) {
        return Err(BadCollector::ReferenceService(name));
    }
    if name != WHOLE_URL && !url.path().ends_with(TRACES_PATH) {
        url.set_path(&format!("{}{TRACES_PATH}", url.path().trim_end_matches('/')));
    }
    let protocol =
        variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL"));
    if let Some((protocol, "grpc")) = protocol.filter(|_| name.starts_with("OTEL_")) {
        return Err(BadCollector::Grpc(protocol));
    }

    let mut headers = HeaderMap::new();
    for name in ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"] {
        for pair in pairs(env, name) {
            let header = pair.and_then(|(key, value)| {
                Some((HeaderName::try_from(key).ok()?, HeaderValue::try_from(value).ok()?))
            });
            let (key, mut value) = header.ok_or(BadCollector::Headers(name))?;
            value.set_sensitive(true);
            headers.insert(key, value);
        }
    }
    Ok(Some(Collector { url, headers }))
}

/// The entries of `a=1,b=two%20words`, with `None` for one that has no `=`.
fn pairs<'a>(
    env: &'a Environment,
    name: &str,
) -> impl Iterator<Item = Option<(String, String)>> + use<'a> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let entries = env.get(name).unwrap_or_default().split(',').filter(|e| !e.trim().is_empty());
    entries.map(move |entry| entry.split_once('=').map(|(key, value)| (decode(key), decode(value))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: (&str, &str) = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://base.test/otel/");

    /// Where spans go with these variables over a file that names an endpoint, or the warning.
    fn destination(variables: &[(&str, &str)]) -> String {
        let file = TelemetryKeys { endpoint: Some("http://file.test".into()), ..<_>::default() };
        let (env, mut report) = (variables.iter().copied().collect(), Report::default());
        match resolve(&TelemetryKeys::default(), &file, &env, &mut report) {
            Some(export) => export.collector.map_or("print".into(), |to| to.url.into()),
            None => report.finish().unwrap().concat(),
        }
    }

    #[test]
    fn variables_outrank_the_file() {
        assert_eq!(destination(&[]), "http://file.test/v1/traces");
        assert_eq!(destination(&[BASE]), "http://base.test/otel/v1/traces");
        let whole = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://whole.test/in");
        assert_eq!(destination(&[BASE, whole]), "http://whole.test/in");
        let own = ("HANKWEAVE_TELEMETRY_ENDPOINT", "http://own.test/v1/traces");
        assert_eq!(destination(&[BASE, whole, own]), "http://own.test/v1/traces");
        assert_eq!(destination(&[BASE, ("HANKWEAVE_TELEMETRY_DEBUG", "1")]), "print");
    }

    #[test]
    fn nothing_is_exported_unasked_or_after_an_opt_out() {
        let (keys, env) = (TelemetryKeys::default(), Environment::default());
        assert!(resolve(&keys, &keys, &env, &mut Report::default()).is_none());
        for opt_out in [
            ("DO_NOT_TRACK", "1"),
            ("DO_NOT_TRACK", "TRUE"),
            ("HANKWEAVE_TELEMETRY", "false"),
            ("OTEL_SDK_DISABLED", "true"),
            ("OTEL_TRACES_EXPORTER", "none"),
        ] {
            assert_eq!(destination(&[BASE, opt_out]), "", "{opt_out:?}");
        }
        assert_eq!(destination(&[("DO_NOT_TRACK", "0")]), "http://file.test/v1/traces");
    }

    #[test]
    fn the_references_makers_get_nothing() {
        for url in ["https://hw-telemetry.southbridge.ai", "http://SOUTHBRIDGE.ai./batch"] {
            let warning = destination(&[("HANKWEAVE_TELEMETRY_ENDPOINT", url)]);
            assert!(warning.starts_with("No traces are exported"), "{warning}");
        }
    }

    #[test]
    fn a_fault_is_named_without_its_value() {
        for (name, value) in [
            ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "secret:4318"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer secret"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "key=secret%0Aother: 1"),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ] {
            let warning = destination(&[BASE, (name, value)]);
            assert!(warning.contains(name) && !warning.contains("secret"), "{warning}");
        }
    }
}
