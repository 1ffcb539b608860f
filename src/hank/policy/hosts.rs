//! Which hosts the proxy connects to.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::str::FromStr;

use reqwest::Url;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Hosts {
    pub allowed: Vec<HostPattern>,
    /// It wins over `allowed`.
    pub denied: Vec<HostPattern>,
    /// The runtime's socket that [`TUNNEL_HOST`] leads to.
    pub tunnel: Option<PathBuf>,
    /// The port on the runtime's loopback that [`GATEWAY_HOST`] leads to.
    pub gateway_port: Option<u16>,
}

/// The name by which a sandboxed agent reaches the gateway. Inside the sandbox, 127.0.0.1 may mean
/// its own servers.
pub const GATEWAY_HOST: &str = "gateway.hankweave.invalid";

/// Most kernels cannot let a command reach one Unix socket and no other, so the proxy carries it.
pub const TUNNEL_HOST: &str = "hankweave.invalid";

/// `example.com`, `*.example.com` or `*`, each with an optional `:port`.
#[derive(Debug, Clone, PartialEq)]
pub struct HostPattern {
    names: Names,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq)]
enum Names {
    All,
    /// The suffix, with its leading dot.
    Under(String),
    Exactly(String),
}

impl FromStr for HostPattern {
    type Err = ();

    fn from_str(written: &str) -> Result<Self, ()> {
        let written = written.trim();
        let (host, port) = match written.rsplit_once(':') {
            Some((host, port)) if !written.ends_with(']') => {
                (host, Some(port.parse().map_err(drop)?))
            }
            _ => (written, None),
        };
        let names = match host.strip_prefix("*.") {
            _ if host == "*" => Names::All,
            Some(parent) => Names::Under(format!(".{}", normal_host(parent).ok_or(())?)),
            None => Names::Exactly(normal_host(host).ok_or(())?),
        };
        Ok(Self { names, port })
    }
}

impl HostPattern {
    /// The one server that `url` names.
    pub fn of_url(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let names = Names::Exactly(normal_host(url.host_str()?)?);
        Some(Self { names, port: url.port_or_known_default() })
    }

    /// Whether this matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_names = match (&self.names, &other.names) {
            (Names::All, _) => true,
            (Names::Under(suffix), Names::Under(name) | Names::Exactly(name)) => {
                name.ends_with(suffix)
            }
            (own, other) => own == other,
        };
        covers_names && self.port.is_none_or(|port| other.port == Some(port))
    }

    fn matches(&self, host: &str, port: u16) -> bool {
        self.covers(&Self { names: Names::Exactly(host.into()), port: Some(port) })
    }

    pub fn names_exactly(&self, host: &str) -> bool {
        matches!(&self.names, Names::Exactly(name) if name == host)
    }
}

impl Hosts {
    /// `host` is in the form of [`normal_host`].
    pub fn admit(&self, host: &str, port: u16) -> bool {
        let matches = |pattern: &HostPattern| pattern.matches(host, port);
        self.allowed.iter().any(matches) && !self.denied.iter().any(matches)
    }

    /// Whether an admitted `host` may lead to `address`. A wildcard never leads to this machine or
    /// its link, where services trust whoever can reach them.
    pub fn admit_address(&self, host: &str, address: IpAddr, port: u16) -> bool {
        let literal = literal(address);
        let is_named = self.allowed.iter().any(|p| p.names_exactly(host) && p.matches(host, port));
        (is_named || !is_local(address))
            && !self.denied.iter().any(|pattern| pattern.matches(&literal, port))
    }
}

pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.is_loopback() || v4.is_link_local() || v4 == Ipv4Addr::UNSPECIFIED,
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unicast_link_local() || v6.is_unspecified(),
    }
}

/// One spelling for each host: lower case, ASCII, no final dot, and an address in its usual form.
pub fn normal_host(written: &str) -> Option<String> {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if let Some(address) = written.strip_prefix('[') {
        return address.strip_suffix(']')?.parse().ok().map(literal);
    }
    let url = Url::parse(&format!("http://{written}/")).ok();
    let host = url.as_ref().filter(|_| written.chars().all(is_plain))?.host_str()?;
    let host = host.strip_suffix('.').unwrap_or(host);
    host.split('.').all(|label| !label.is_empty()).then(|| host.into())
}

fn literal(address: IpAddr) -> String {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.to_string(),
        IpAddr::V6(v6) => format!("[{v6}]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(allowed: &[&str], denied: &[&str]) -> Hosts {
        let parse = |list: &[&str]| list.iter().map(|entry| entry.parse().unwrap()).collect();
        Hosts { allowed: parse(allowed), denied: parse(denied), ..Hosts::default() }
    }

    #[test]
    fn a_host_matches_however_it_is_spelled() {
        let hosts = hosts(
            &["*.Example.test", "bücher.test:443", "127.0.0.2", "[::1]"],
            &["ads.example.test."],
        );
        for (host, port, expected) in [
            ("a.b.EXAMPLE.test.", 80, true),
            ("example.test", 80, false),
            ("badexample.test", 80, false),
            ("ADS.example.test", 443, false),
            ("xn--bcher-kva.test", 443, true),
            ("xn--bcher-kva.test", 80, false),
            ("0x7f.2", 80, true),
            ("[::ffff:127.0.0.2]", 80, true),
            ("[0:0::1]", 80, true),
        ] {
            assert_eq!(hosts.admit(&normal_host(host).unwrap(), port), expected, "{host}:{port}");
        }
    }

    #[test]
    fn a_name_does_not_lead_to_a_denied_address_nor_a_wildcard_to_a_local_one() {
        let hosts = hosts(&["*", "localhost:80"], &["192.0.2.7"]);
        let admits = |host, ip: &str, port| hosts.admit_address(host, ip.parse().unwrap(), port);
        assert!(admits("a.test", "192.0.2.1", 80) && admits("localhost", "127.0.0.1", 80));
        assert!(!admits("localhost", "127.0.0.1", 81));
        for address in ["192.0.2.7", "127.0.0.1", "0.0.0.0", "169.254.0.9", "::ffff:127.0.0.1"] {
            assert!(!admits("a.test", address, 80), "{address}");
        }
    }

    #[test]
    fn what_is_not_a_host_is_refused() {
        for entry in
            ["", "https://a.test", "a.test/x", "a*.test", "a.test:x", ".a.test", "u@a.test", "::1"]
        {
            assert_eq!(entry.parse::<HostPattern>(), Err(()), "{entry}");
        }
    }
}
