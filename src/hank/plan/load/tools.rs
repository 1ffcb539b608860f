//! A codon's `tools` list, and its MCP servers.

use std::collections::BTreeMap;

use reqwest::header::{HeaderName, HeaderValue};

use super::Loader;
use super::agents::Agent;
use super::environments::{Unset, expand};
use super::outline::WrittenCodon;
use crate::hank::config::{At, McpServerKeys, McpTransport, Stage, nearest};
use crate::hank::plan::{McpServer, Transport};
use crate::hank::policy::{NamePattern, listable_tools, server_of};
use crate::model::llm::Search;
use crate::support::http::web_url;
use crate::support::process::Environment;
use crate::support::secrets::Secret;

type Servers = BTreeMap<String, McpServerKeys>;

/// The servers that every codon has.
pub struct Shared<'a> {
    /// The project's and the user's, each with the root of its file.
    pub operator: [(&'a Servers, At<'a>); 2],
    pub hank: &'a Servers,
}

/// What is wrong, its cure, and the stage that reports it.
struct Fault(String, &'static str, Stage);

impl From<Unset> for Fault {
    fn from(unset: Unset) -> Self {
        Self(unset.to_string(), Unset::HELP, Stage::Requirements)
    }
}

impl Loader<'_> {
    pub(super) fn tools_and_servers(
        &mut self,
        written: &WrittenCodon<'_>,
    ) -> (Option<Vec<NamePattern>>, Vec<McpServer>) {
        let Shared { operator, hank } = &self.servers;
        let layers = [
            (*hank, written.at.root().key("overrides")),
            (&written.spec.guardrails.mcp_servers, written.at.clone()),
            operator[0].clone(),
            operator[1].clone(),
        ];
        let mut declared = BTreeMap::new();
        let gives_way = [
            None,
            None,
            Some(("hank's", "operator's")),
            Some(("project's or the hank's", "user's")),
        ];
        for (gives_way, (servers, at)) in gives_way.into_iter().zip(&layers) {
            for (name, keys) in *servers {
                // The operator's server wins, since the operator's rules refer to it by name.
                if declared.insert(name, (keys, at.key("mcpServers").key(name))).is_some()
                    && let Some((loser, winner)) = gives_way
                {
                    self.report
                        .warn(format!("The {loser} MCP server {name} gives way to the {winner}"));
                }
            }
        }
        let names: Vec<_> = declared.keys().map(|name| format!("mcp__{name}")).collect();
        let picked = written
            .spec
            .tools
            .as_ref()
            .map(|tools| self.pick(tools, &written.at.key("tools"), &names));
        let is_wanted = |name: &str| {
            let tools = written.spec.tools.as_ref();
            tools.is_none_or(|tools| tools.iter().any(|tool| server_of(tool) == Some(name)))
        };

        let env = self.environments.for_builtin(&written.spec.env);
        let mut servers = Vec::new();
        for (name, (keys, at)) in declared.into_iter().filter(|(name, _)| is_wanted(name)) {
            match transport(name, keys, &env) {
                Ok(transport) => {
                    let (Transport::Stdio { env: values, .. }
                    | Transport::Http { headers: values, .. }) = &transport;
                    self.found_secrets.extend(values.iter().filter_map(|(name, value)| {
                        let is_login = name.eq_ignore_ascii_case("authorization");
                        if is_login { Secret::key(name, value) } else { Secret::guess(name, value) }
                    }));
                    servers.push(McpServer { name: name.clone(), transport });
                }
                Err(Fault(.., Stage::Requirements)) if self.is_sent_to_workers() => {}
                Err(Fault(what, help, stage)) => {
                    let message = format!("MCP server {name:?} {what}");
                    if self.reported_messages.insert(message.clone()) {
                        self.report.error(stage, &at, message).help(help);
                    }
                }
            }
        }
        (picked, servers)
    }

    /// Every model that may run the codon must be able to search, if its `tools` ask for that.
    pub(super) fn check_web_search(&mut self, written: &WrittenCodon<'_>, agent: &Agent) {
        let mut tools = written.spec.tools.iter().flatten();
        let Some(index) = tools.position(|tool| tool == "WebSearch") else { return };
        let mut models =
            [&agent.model].into_iter().chain(agent.fallbacks.iter().map(|it| &it.model));
        if let Some(why) = models.find_map(|model| Search::default().check(model).err()) {
            self.refuse_key(
                &written.at.key("tools").index(index),
                &format!("\"WebSearch\" cannot run: {why}"),
                "use a model of Anthropic, OpenAI or Google, or an MCP server that searches",
            );
        }
    }

    fn pick(&mut self, tools: &[String], list: &At<'_>, servers: &[String]) -> Vec<NamePattern> {
        let mut known: Vec<&str> = listable_tools().collect();
        known.extend(servers.iter().map(String::as_str));
        let mut picked = Vec::new();
        for (index, tool) in tools.iter().enumerate() {
            let group = server_of(tool).map_or(tool.clone(), |server| format!("mcp__{server}"));
            match NamePattern::new(tool).filter(|_| known.contains(&&*group)) {
                Some(pattern) => picked.push(pattern),
                None => {
                    let help = match nearest(&group, known.iter().copied()) {
                        Some(near) => format!("did you mean \"{near}\"?"),
                        None => format!(
                            "the choices are {}, and mcp__<server>__<tool>",
                            known.join(", ")
                        ),
                    };
                    self.refuse_key(
                        &list.index(index),
                        &format!("{tool:?} is no tool of this codon"),
                        &help,
                    );
                }
            }
        }
        picked
    }
}

fn transport(name: &str, keys: &McpServerKeys, env: &Environment) -> Result<Transport, Fault> {
    let fault = |what: &str, help| Fault(what.into(), help, Stage::Rules);
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_-".contains(it);
    if !(1..=40).contains(&name.len())
        || !name.chars().all(is_plain)
        || format!("_{name}_").contains("__")
    {
        let help = "use up to 40 letters, digits and -, with single _ only between them";
        return Err(fault("has a name that tools cannot carry", help));
    }
    let values = |map: &BTreeMap<String, String>| -> Result<BTreeMap<_, _>, Fault> {
        map.iter().map(|(name, value)| Ok((name.clone(), expand(value, env)?))).collect()
    };
    let says_stdio = keys.transport.map(|transport| transport == McpTransport::Stdio);
    match (&keys.command, &keys.url) {
        (Some(command), None) if says_stdio != Some(false) && keys.headers.is_empty() => {
            Ok(Transport::Stdio {
                command: expand(command, env)?,
                args: keys.args.iter().map(|arg| expand(arg, env)).collect::<Result<_, _>>()?,
                env: values(&keys.env)?,
            })
        }
        (None, Some(url))
            if says_stdio != Some(true) && keys.args.is_empty() && keys.env.is_empty() =>
        {
            let url = web_url(&expand(url, env)?);
            let url =
                url.ok_or(fault("has an invalid url", "start it with http:// or https://"))?;
            let headers = values(&keys.headers)?;
            let is_valid = |(name, value): (&String, &String)| {
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok()
            };
            match headers.iter().all(is_valid) {
                true => Ok(Transport::Http { url, headers }),
                false => Err(fault(
                    "has an invalid header",
                    "a name has no spaces, and a value is one line",
                )),
            }
        }
        _ => Err(fault(
            "is neither a command nor a url",
            "give command, args and env; or url and headers",
        )),
    }
}
