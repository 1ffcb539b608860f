//! How an outside agent reaches the gateway.

use crate::agent::harness::Assignment;
use crate::hank::policy::hosts::GATEWAY_HOST;
use crate::model::gateway::Gateway;
use crate::support::http::web_url;
use crate::support::process::Environment;

/// A sandbox has a loopback of its own, and reaches ours by a name that its proxy knows.
pub fn url(gateway: &Gateway, assignment: &Assignment) -> String {
    match assignment.sandbox.policy() {
        Some(_) => format!("http://{GATEWAY_HOST}"),
        None => format!("http://127.0.0.1:{}", gateway.port()),
    }
}

/// Otherwise an agent would send its requests for loopback to a corporate proxy.
pub fn bypass_proxy(url: &str, env: &mut Environment) {
    let direct = env.get("no_proxy").or(env.get("NO_PROXY")).map(str::trim);
    if direct != Some("*") && web_url(url).is_some_and(|url| url.host_str() == Some("127.0.0.1")) {
        let direct = direct.map_or("127.0.0.1".into(), |hosts| format!("{hosts},127.0.0.1"));
        env.set("no_proxy", &direct);
        env.set("NO_PROXY", direct);
    }
}
