//! HTTP clients that follow the proxy and CA variables of an [`Environment`], and what it takes
//! to pass a request on.

mod trust;

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::http::{HeaderMap, Uri};
use reqwest::{NoProxy, Proxy, Url, redirect};

use crate::support::process::Environment;

pub const OUR_AGENT: &str = concat!("hankweave/", env!("CARGO_PKG_VERSION"));

/// Twice what Anthropic accepts.
pub const FORWARDED_BODY_LIMIT: usize = 64 << 20;

/// A setting that no request can be made with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

/// `None` unless it is an `http` or `https` URL.
pub fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

/// Whether the host is this machine, or is named or numbered as one on a private network is.
pub fn is_private(url: &str) -> bool {
    let Some(url) = web_url(url) else { return false };
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse() {
        // 100.64.0.0/10 is where VPNs such as Tailscale number their hosts.
        Ok(IpAddr::V4(ip)) => {
            ip.is_loopback()
                || ip.is_private()
                || ip.is_unspecified()
                || matches!(ip.octets(), [100, 64..128, ..])
        }
        Ok(IpAddr::V6(ip)) => ip.is_loopback() || ip.is_unique_local(),
        Err(_) => host.rsplit_once('.').is_none_or(|(_, last)| {
            ["localhost", "local", "internal", "lan", "arpa", "svc"].contains(&last)
        }),
    }
}

/// A client for the server at `url` alone. It follows no redirect, which could carry a key to
/// another host.
pub fn http_client(url: &Url, env: &Environment) -> Result<reqwest::Client, Unusable> {
    pinned_http_client(url, env, &[])
}

/// The same, keeping to `addresses` if there are any.
pub fn pinned_http_client(
    url: &Url,
    env: &Environment,
    addresses: &[SocketAddr],
) -> Result<reqwest::Client, Unusable> {
    let mut builder = reqwest::Client::builder().no_proxy().redirect(redirect::Policy::none());
    if let Some(name) = url.domain().filter(|_| !addresses.is_empty()) {
        builder = builder.resolve_to_addrs(name, addresses);
    }
    let mut uses_tls = url.scheme() == "https";
    if let Some((name, address)) = proxy_variable(url, env) {
        // The address may hold a password, so it is not quoted.
        let proxy = Proxy::all(address)
            .map_err(|_| Unusable(format!("{name} is not a URL such as http://host:3128")))?;
        let exceptions = NoProxy::from_string(no_proxy(env));
        builder = builder.proxy(proxy.no_proxy(exceptions));
        uses_tls |= address.starts_with("https:");
    }
    // Reading the system's certificates takes longer than the rest of start-up.
    builder = match uses_tls {
        true => {
            let config = trust::trusting(trust::named_certificates(env)?);
            builder.tls_backend_preconfigured(config.map_err(|error| without_tls(&error))?)
        }
        false => builder.tls_certs_only([]),
    };
    builder.build().map_err(|error| without_tls(&error))
}

pub fn without_tls(error: &dyn Error) -> Unusable {
    let advice = "Install the system's CA certificates, or name yours in SSL_CERT_FILE";
    Unusable(format!("Cannot set up TLS: {}. {advice}", causes(error)))
}

/// The variable that names the proxy for `url`, and its value. A proxy on another machine cannot
/// reach this one's loopback or link, where a cloud serves credentials, so those are never proxied.
fn proxy_variable<'a>(url: &Url, env: &'a Environment) -> Option<(&'static str, &'a str)> {
    let host = url.host_str()?.trim_matches(['[', ']']);
    let is_local = host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_link_local());
    // `NoProxy` applies a `*` to names but not to addresses.
    if is_local || no_proxy(env).trim() == "*" {
        return None;
    }
    let names = match url.scheme() {
        "https" => ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"],
    };
    names.into_iter().find_map(|name| Some((name, env.get(name)?.trim())))
}

fn no_proxy(env: &Environment) -> &str {
    env.get("no_proxy").or(env.get("NO_PROXY")).unwrap_or_default()
}

/// What lies under an HTTP error, whose own words only repeat the URL.
pub fn causes(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    if causes.is_empty() { error.to_string() } else { causes.join(": ") }
}

/// Where a request for `uri` goes, when it is passed on to the server at `base`.
pub fn below(base: &Url, uri: &Uri) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{}", base.path().trim_end_matches('/'), uri.path()));
    url.set_query(uri.query());
    url
}

/// Without the headers that describe one connection.
pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [
        "host",
        "connection",
        "keep-alive",
        "transfer-encoding",
        "te",
        "trailer",
        "upgrade",
        "expect",
        "proxy-authorization",
        "proxy-connection",
    ] {
        headers.remove(name);
    }
    headers
}
