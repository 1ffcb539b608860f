//! The Destinations block: every server that gets a key, prompts or the hank's names.

use std::path::Path;

use super::codons;
use super::layout::table;
use crate::hank::harnesses::OutsideAgent;
use crate::hank::plan::{Access, Codon, Loaded, Transport};
use crate::model::catalog::Model;
use crate::runtime::trace::Upload;
use crate::support::http::web_url;
use crate::support::printable::one_line;
use crate::support::process::Environment;

/// Where, and what goes there.
type Row = [String; 2];

pub fn block(loaded: &Loaded, access: Access) -> String {
    let live = codons(loaded).filter(|_| access == Access::Live);
    let all = (live.flat_map(models)).chain(codons(loaded).flat_map(servers)).chain(traces(loaded));
    let mut rows = Vec::new();
    for row in all.chain(store(loaded)) {
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    super::under("Destinations", table(&rows).iter().map(|line| format!("\n  {line}")).collect())
}

/// Any part of a URL but its origin may hold a secret.
fn row(url: &str, what: &str) -> Option<Row> {
    Some([web_url(url.trim())?.origin().ascii_serialization(), one_line(what)])
}

fn models(codon: &Codon) -> Vec<Row> {
    let of_model = |Model { provider, .. }: &Model| {
        let has_key =
            provider.key_variable.is_some() || provider.is_vertex() || !provider.headers.is_empty();
        let what = if has_key { "key and prompts" } else { "prompts" };
        row(&provider.base_url, &format!("{what} ({})", provider.id))
    };
    let Some(agent) = codon.agent() else { return Vec::new() };
    let fallbacks = agent.fallbacks.iter().map(|it| (&it.model, it.harness, &it.agent_env));
    let mut rows = Vec::new();
    for (model, harness, env) in
        [(&agent.model, agent.harness, &agent.env)].into_iter().chain(fallbacks)
    {
        rows.extend(match model.is_on_login {
            true => Some([format!("where {} is logged in", harness.title()), "prompts".into()]),
            false => of_model(model),
        });
        rows.extend(
            harness
                .outside()
                .into_iter()
                .flat_map(|agent| of_agent(agent, env, &model.provider.base_url)),
        );
    }
    let judges = codon.toolset.operators_judge.iter().chain(&codon.toolset.hanks_judge);
    rows.extend(judges.filter_map(|judge| of_model(&judge.model)));
    let watches = codon.sentinels.iter().flat_map(|sentinel| &sentinel.watch);
    rows.extend(watches.filter_map(|watch| of_model(&watch.model)));
    rows
}

/// An outside agent has variables of its own that can send it elsewhere.
fn of_agent(
    agent: &OutsideAgent,
    env: &Environment,
    provider_url: &str,
) -> impl Iterator<Item = Row> {
    env.iter().filter_map(move |(name, url)| {
        let (name, url) = (name.to_str()?, url.to_str()?);
        let moves_it = (agent.is_address_variable)(name);
        row(url, &format!("key and prompts ({name})"))
            .filter(|_| moves_it && url.trim_end_matches('/') != provider_url)
    })
}

fn servers(codon: &Codon) -> impl Iterator<Item = Row> {
    codon.toolset.servers.iter().filter_map(|server| match &server.transport {
        Transport::Http { url, .. } => {
            row(url.as_str(), &format!("tool calls (MCP server {})", server.name))
        }
        Transport::Stdio { .. } => None,
    })
}

/// Its URL is shown whole, since one with credentials is refused.
fn store(loaded: &Loaded) -> Option<Row> {
    let url = loaded.summary.store.as_ref().filter(|_| loaded.plan.sends_branches())?;
    Some([one_line(url), "the hank, data, files and conversations (branches)".into()])
}

fn traces(loaded: &Loaded) -> Vec<Row> {
    let collector = loaded.settings.traces.as_ref().and_then(|traces| traces.collector.as_ref());
    let spans = collector.and_then(|it| row(it.url.as_str(), "names, ids and costs (traces)"));
    let upload = Upload::of(&loaded.env, Path::new(""));
    let uploads = upload.iter().flat_map(Upload::services);
    let uploads = uploads.map(|it| [it.into(), "the whole execution (hankweave-trace)".into()]);
    spans.into_iter().chain(uploads).collect()
}
