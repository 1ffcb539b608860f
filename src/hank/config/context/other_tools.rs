//! The keys of Hawa Code and OpenWolf where those tools have them, so that their settings work when
//! pasted into `hankweave.json`. Each stands for a key of `context`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::keys::{
    AnatomyKeys, BashKeys, CerebrumKeys, ContextKeys, DreamKeys, DuplicateMode, MemoryKeys,
    ReadKeys, ReviewKeys, SummaryKeys,
};
use crate::hank::config::{Document, Report};
use crate::hank::harnesses::{GEMINI, HarnessKind, OPENCODE};

/// The keys of `openwolf` that have no counterpart, each with what there is instead.
const NOT_TAKEN: [(&str, &str); 11] = [
    ("anatomy/auto_scan_on_init", SCANS),
    ("anatomy/rescan_interval_hours", SCANS),
    ("context/budgets/cursor", "there is no such harness"),
    ("context/state_budgets", "cerebrum.max_tokens bounds the notes"),
    ("memory", "autoMemory keeps notes, and autoDream consolidates them"),
    ("token_audit", "`hankweave --report` shows where the tokens went"),
    ("dashboard", "a run serves its web page on \"host\" and \"port\""),
    ("visibility", "notices are events of the run"),
    ("updates", NO_DAEMON),
    ("daemon", NO_DAEMON),
    ("cron", NO_DAEMON),
];
const SCANS: &str = "the Index tool scans when it is called";
const NO_DAEMON: &str = "nothing runs between runs";

// Flattened into the settings file, like `GuardrailKeys`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OtherToolsKeys {
    /// As context.language.
    #[schemars(length(min = 1, max = 100))]
    language: Option<String>,
    #[serde(default)]
    session_summary: SummaryKeys,
    #[serde(default)]
    auto_memory: MemoryKeys,
    #[serde(default)]
    auto_dream: DreamKeys,
    openwolf: Option<OpenWolfKeys>,
    /// Accepted for Hawa Code's files. No prompts are suggested in any case.
    #[serde(rename = "disableSuggestion")]
    _disable_suggestion: Option<bool>,
}

/// OpenWolf's block, with OpenWolf's defaults. The keys of "context" outrank it.
#[derive(Debug, Deserialize, JsonSchema)]
struct OpenWolfKeys {
    /// The default is true.
    enabled: Option<bool>,
    #[serde(default)]
    reads: ReadKeys,
    #[serde(default)]
    bash: BashKeys,
    #[serde(default)]
    context: OpenWolfContext,
    #[serde(default)]
    anatomy: AnatomyKeys,
    #[serde(default)]
    task_review: ReviewKeys,
    #[serde(default)]
    cerebrum: CerebrumKeys,
}

/// As the keys of the same names in "context".
#[derive(Debug, Default, Deserialize, JsonSchema)]
struct OpenWolfContext {
    session_digest_budget_tokens: Option<u32>,
    #[serde(default)]
    budgets: BTreeMap<HarnessKind, u32>,
    reinjection_interval: Option<u32>,
}

impl OtherToolsKeys {
    /// The `context` blocks that these keys stand for.
    pub fn blocks(&self) -> impl Iterator<Item = ContextKeys> {
        let hawa_code = ContextKeys {
            language: self.language.clone(),
            session_summary: self.session_summary.clone(),
            auto_memory: self.auto_memory.clone(),
            auto_dream: self.auto_dream.clone(),
            ..ContextKeys::default()
        };
        // An empty block would turn everything on.
        let hawa_code = (hawa_code != ContextKeys::default()).then_some(hawa_code);
        let openwolf = self.openwolf.as_ref().filter(|keys| keys.enabled != Some(false));
        hawa_code.into_iter().chain(openwolf.map(OpenWolfKeys::block))
    }
}

impl OpenWolfKeys {
    fn block(&self) -> ContextKeys {
        let mut block = ContextKeys {
            enabled: Some(true),
            reads: self.reads.clone(),
            bash: self.bash.clone(),
            anatomy: self.anatomy.clone(),
            task_review: self.task_review.clone(),
            cerebrum: self.cerebrum.clone(),
            session_digest_budget_tokens: self.context.session_digest_budget_tokens,
            budgets: self.context.budgets.clone(),
            reinjection_interval: self.context.reinjection_interval,
            ..ContextKeys::default()
        };
        block.reads.duplicate_mode.get_or_insert(DuplicateMode::Warn);
        block.task_review.enabled.get_or_insert(false);
        block
    }
}

/// Takes OpenWolf's keys that have no counterpart out of a settings file, and names each. Its agents
/// get the names that they have here.
pub fn adapt_openwolf_keys(document: &mut Document, report: &mut Report) {
    for (path, instead) in NOT_TAKEN {
        let at = document.at(format!("/openwolf/{path}"));
        if at.value().is_some() {
            let key = path.replace('/', ".");
            report.warn_in(at.place(), format!("openwolf.{key} has no effect: {instead}"));
        }
    }
    document.rewrite(|file| {
        for (path, _) in NOT_TAKEN {
            let pointer = format!("/openwolf/{path}");
            let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
            if let Some(Value::Object(keys)) = file.pointer_mut(parent) {
                keys.shift_remove(key);
            }
        }
        if let Some(Value::Object(budgets)) = file.pointer_mut("/openwolf/context/budgets") {
            for agent in [GEMINI, OPENCODE] {
                if let Some(tokens) = budgets.shift_remove(agent) {
                    budgets.entry(format!("acp:{agent}")).or_insert(tokens);
                }
            }
        }
        // The version of OpenWolf's own file.
        if let Some(keys) = file.as_object_mut().filter(|keys| keys.contains_key("openwolf")) {
            keys.shift_remove("version");
        }
    });
}
