//! Who may connect. Any web page can make a browser open a WebSocket to loopback, which `Origin`
//! gives away, or point its own name at loopback, which `Host` gives away.

use std::net::IpAddr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::http::uri::Authority;

use super::Options;
use crate::support::digest::sha256;

pub struct Access {
    port: u16,
    /// Hashes are compared, so that the time taken does not reveal even the token's length.
    token_hash: Option<String>,
    origins: Vec<String>,
    /// The names, besides `localhost`, by which this server may be addressed.
    names: Vec<String>,
}

impl Access {
    pub fn new(options: &Options, port: u16) -> Self {
        let origins: Vec<_> = options.allowed_origins.iter().map(|text| normal(text)).collect();
        let listed = origins.iter().filter_map(|origin| authority(origin));
        let mut names: Vec<_> = listed.map(|authority| authority.host().to_owned()).collect();
        names.extend(options.host.as_deref().map(normal));
        Self { port, token_hash: options.token.as_ref().map(sha256), origins, names }
    }

    /// Without a token, only the user who runs this process is let in.
    pub fn has_token(&self) -> bool {
        self.token_hash.is_some()
    }

    /// The port is not checked, since tunnels and containers change it.
    pub fn allows_host(&self, host: &str) -> bool {
        authority(&normal(host)).is_some_and(|host| {
            is_loopback(&host)
                || self.names.iter().any(|name| name == host.host())
                || (self.has_token() && address(&host).is_some())
        })
    }

    /// `host` is the request's `Host` header, which has been allowed.
    pub fn allows_origin(&self, origin: &str, host: Option<&str>) -> bool {
        let origin = normal(origin);
        self.origins.contains(&origin)
            || authority(&origin).is_some_and(|origin| {
                host.is_some_and(|host| origin == *host)
                    || (is_loopback(&origin) && origin.port_u16() == Some(self.port))
            })
    }

    pub fn allows_any_token<'a>(&self, mut offered: impl Iterator<Item = &'a str>) -> bool {
        self.token_hash.as_ref().is_none_or(|expected| {
            offered.any(|token| {
                verify_slices_are_equal(sha256(token).as_bytes(), expected.as_bytes()).is_ok()
            })
        })
    }
}

fn normal(text: &str) -> String {
    text.trim_end_matches('/').to_ascii_lowercase()
}

/// The host and port of an origin or a `Host` header.
fn authority(text: &str) -> Option<Authority> {
    text.split_once("://").map_or(text, |(_, rest)| rest).parse().ok()
}

fn address(authority: &Authority) -> Option<IpAddr> {
    authority.host().trim_matches(['[', ']']).parse().ok()
}

fn is_loopback(authority: &Authority) -> bool {
    authority.host() == "localhost" || address(authority).is_some_and(|ip| ip.is_loopback())
}
