//! Refuses a codon that needs what its harness lacks, before anything is spent.

use super::Loader;
use super::outline::WrittenCodon;
use crate::hank::config::Stage;
use crate::hank::harnesses::{Conflict, HarnessKind, Need};
use crate::hank::plan::Codon;
use crate::model::catalog::Model;

impl Loader<'_> {
    pub(super) fn check_abilities(&mut self, written: &WrittenCodon<'_>, codon: &Codon) {
        let Some(agent) = codon.agent() else { return };
        let fallbacks = agent.fallbacks.iter().map(|it| (it.harness, &it.model));
        for (harness, model) in [(agent.harness, &agent.model)].into_iter().chain(fallbacks) {
            for need in needs(codon).chain(model.effort.map(|_| Need::Effort)) {
                self.require(written, harness, model, need);
            }
            if model.is_on_login && codon.toolset.needs_gateway {
                let (label, title) = (&written.label, harness.title());
                let message = format!("{label}: on a login, {title} cannot be held to one worker");
                let help = "give the worker an API key, and name no plan in the model";
                self.report.error(Stage::Rules, &written.at.key("harness"), message).help(help);
            }
            let outside =
                harness.outside().filter(|_| model.is_on_login && codon.toolset.limits_calls());
            if let Some(Conflict { message, help }) =
                outside.and_then(|it| (it.gate_conflict)(&agent.env))
            {
                let message = format!("{}: {message}", written.label);
                self.report.error(Stage::Rules, &written.at.key("harness"), message).help(help);
            }
        }
    }

    pub(super) fn require(
        &mut self,
        written: &WrittenCodon<'_>,
        harness: HarnessKind,
        model: &Model,
        need: Need,
    ) {
        let Some(agent) = harness.outside() else { return };
        let asks = agent.asks_permission
            || self.settings.agents.get(&harness).is_some_and(|it| it.asks_permission);
        // A worker pays with its own key, whatever login this machine has.
        let is_on_login = model.is_on_login && !self.is_sent_to_workers();
        let lacks = need == Need::Gate && !asks
            || agent.lacks.contains(&need)
            || agent.lacks_on_login.contains(&need) && is_on_login;
        let message = format!("{}: {} cannot {}", written.label, harness.title(), need.what());
        if lacks && self.reported_messages.insert(message.clone()) {
            // A fallback on a plan runs on Codex whatever the codon's `harness` says.
            let way_out = match model.wants_plan && harness == HarnessKind::Codex {
                true => format!("use \"{}\" and an API key on the built-in agent", model.full_id()),
                false => "use the harness \"builtin\"".into(),
            };
            let help = format!("{}, or {way_out}", need.cure());
            self.report.error(Stage::Rules, &written.at.key("harness"), message).help(help);
        }
    }
}

/// Dollar limits are missing here, since they are checked with the budgets that they come from.
fn needs(codon: &Codon) -> impl Iterator<Item = Need> + use<> {
    let Codon { toolset, caps, keys, .. } = codon;
    let mut listed = keys.tools.iter().flatten();
    let lists_single_tools = listed.any(|it| it.matches("__").count() > 1 && !it.ends_with("__*"));
    let has_rules = toolset.permissions.restrict();
    [
        (Need::Gate, toolset.limits_calls()),
        (Need::GatedServers, !toolset.servers.is_empty() && (has_rules || lists_single_tools)),
        (Need::ReadingWithoutCommands, toolset.leaves_out("Bash")),
        (Need::Subagents, toolset.picks("Agent")),
        (Need::WebFetch, toolset.picks("WebFetch")),
        (Need::WebSearch, toolset.picks("WebSearch")),
        (Need::Economy, codon.context.as_ref().is_some_and(|it| it.acts_on_tool_results())),
        (Need::ContextEnd, codon.fills_context),
        (Need::CompactionSwitch, keys.auto_compact.is_some()),
        (Need::SpendLimit, caps.output_tokens.or(caps.context_tokens).is_some()),
        (Need::NoLocalBinding, codon.sandbox.as_ref().is_some_and(|it| !it.local_binding)),
        (Need::Sandbox, codon.sandbox.is_some()),
    ]
    .into_iter()
    .filter_map(|(need, is_needed)| is_needed.then_some(need))
}
