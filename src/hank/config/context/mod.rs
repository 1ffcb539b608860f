//! The `context` block, resolved key by key through the layers that have one.

mod keys;
mod other_tools;

use std::time::Duration;

use super::seconds;
use crate::hank::harnesses::HarnessKind;
use keys::FilterMode;
pub use keys::{ContextKeys, DuplicateMode, GovernorMode};
pub use other_tools::{OtherToolsKeys, adapt_openwolf_keys};
use std::collections::BTreeMap;

const USUAL_REMINDER_INTERVAL: u32 = 25;
const USUAL_EXCLUDES: &str = "node_modules vendor target dist build out coverage venv .venv \
    __pycache__ .cache .next .tox .mypy_cache .pytest_cache .gradle";

/// The blocks that do not come from a codon, strongest first.
#[derive(Debug, Clone, Default)]
pub struct ContextLayers {
    /// The flag and the variables.
    pub above_codon: Vec<ContextKeys>,
    /// The hank's `overrides`, and `hankweave.json`.
    pub below_codon: Vec<ContextKeys>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Context {
    pub language: Option<String>,
    pub rules: Vec<String>,
    /// Rounds of tool calls; 0 for never.
    pub reminder_interval: u32,
    pub digest_tokens: u32,
    pub digest_tokens_by_harness: BTreeMap<HarnessKind, u32>,
    pub governor: Governor,
    pub duplicate_reads: DuplicateMode,
    pub outlines: bool,
    pub index: Option<IndexLimits>,
    pub review: Option<ReviewPace>,
    pub summary: Option<SummaryPace>,
    pub memory: Option<MemoryPace>,
}

/// Each family's mode is no stronger than the governor's own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Governor {
    pub threshold_tokens: u32,
    pub grep_flood: GovernorMode,
    pub file_print: GovernorMode,
    pub git_show: GovernorMode,
    pub test: GovernorMode,
    pub build: GovernorMode,
    pub unknown: GovernorMode,
    pub advises_logging: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct IndexLimits {
    pub max_files: usize,
    pub description_length: usize,
    pub excludes: Vec<String>,
    pub respects_gitignore: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ReviewPace {
    pub failures: u32,
    pub interval: Duration,
    pub cooldown: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct SummaryPace {
    pub first_tokens: u64,
    pub later_tokens: u64,
    pub calls: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct MemoryPace {
    pub min_tokens: usize,
    pub min_replies: usize,
    pub dream: Option<DreamPace>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DreamPace {
    pub gap: Duration,
    pub runs: u32,
    pub target_tokens: u32,
}

impl Context {
    pub fn digest_tokens(&self, harness: HarnessKind) -> u32 {
        self.digest_tokens_by_harness.get(&harness).copied().unwrap_or(self.digest_tokens)
    }

    /// Whether it asks for a part that works between tool calls, and not only on the prompts.
    pub fn acts_on_tool_results(&self) -> bool {
        let Governor { grep_flood, file_print, git_show, test, build, unknown, .. } = self.governor;
        [grep_flood, file_print, git_show, test, build, unknown] != [GovernorMode::Off; 6]
            || self.governor.advises_logging
            || self.duplicate_reads != DuplicateMode::Off
            || self.outlines
            || self.index.is_some()
            || self.review.is_some()
            || self.summary.is_some()
            || ![0, USUAL_REMINDER_INTERVAL].contains(&self.reminder_interval)
    }
}

impl ContextLayers {
    /// `None` where no layer has a block, or the strongest one that says turns it off.
    pub fn resolve(&self, codon: Option<&ContextKeys>) -> Option<Context> {
        let layers: Vec<_> =
            self.above_codon.iter().chain(codon).chain(&self.below_codon).collect();
        macro_rules! first {
            ($($key:ident).+) => {
                layers.iter().find_map(|layer| layer.$($key).+.clone())
            };
        }
        /// Whether any layer has a key in this part.
        macro_rules! has {
            ($($part:ident).+) => {
                layers.iter().any(|layer| layer.$($part).+ != Default::default())
            };
        }
        if layers.is_empty() || first!(enabled) == Some(false) {
            return None;
        }
        // Only `enabled: true` or an empty block turns on every part. Any other key turns on just
        // its own.
        let is_whole = first!(enabled) == Some(true) || layers.contains(&&ContextKeys::default());
        let (replace, suggest) = (GovernorMode::Replace, GovernorMode::Suggest);
        let strongest = first!(bash.governor.mode);
        let threshold = first!(bash.governor.threshold_tokens);
        let governs_all = is_whole || strongest.is_some() || threshold.is_some();
        let mode = |set: Option<GovernorMode>, usual| {
            let usual = if governs_all { usual } else { GovernorMode::Off };
            set.unwrap_or(usual).min(strongest.unwrap_or(replace))
        };
        let duplicates = if is_whole { DuplicateMode::Deny } else { DuplicateMode::Off };
        let minutes = |set: Option<f64>| seconds(set.unwrap_or(5.0) * 60.0);
        let digest =
            first!(session_digest_budget_tokens).unwrap_or(if is_whole { 1500 } else { 0 });
        let max_files = first!(anatomy.max_files).unwrap_or(500) as usize;

        Some(Context {
            language: first!(language),
            rules: layers.iter().rev().flat_map(|layer| layer.rules.clone()).flatten().collect(),
            reminder_interval: first!(reinjection_interval).unwrap_or(USUAL_REMINDER_INTERVAL),
            digest_tokens: digest,
            digest_tokens_by_harness: layers
                .iter()
                .rev()
                .flat_map(|it| it.budgets.clone())
                .collect(),
            governor: Governor {
                threshold_tokens: threshold.unwrap_or(2000),
                grep_flood: mode(first!(bash.governor.families.grep_flood), replace),
                file_print: mode(first!(bash.governor.families.file_print), replace),
                git_show: mode(first!(bash.governor.families.git_show), replace),
                test: mode(first!(bash.governor.families.test), suggest),
                build: mode(first!(bash.governor.families.build), suggest),
                unknown: mode(first!(bash.governor.families.unknown), suggest),
                advises_logging: first!(bash.filter_mode)
                    .map_or(is_whole, |it| it != FilterMode::Off),
            },
            duplicate_reads: first!(reads.duplicate_mode).unwrap_or(duplicates),
            outlines: first!(reads.skeleton_hints).unwrap_or(is_whole),
            index: ((is_whole || has!(anatomy)) && max_files > 0).then(|| IndexLimits {
                max_files,
                description_length: first!(anatomy.max_description_length).unwrap_or(100) as usize,
                excludes: first!(anatomy.exclude_patterns)
                    .unwrap_or_else(|| USUAL_EXCLUDES.split(' ').map(String::from).collect()),
                respects_gitignore: first!(anatomy.respect_gitignore).unwrap_or(true),
            }),
            review: first!(task_review.enabled).unwrap_or(is_whole || has!(task_review)).then(
                || ReviewPace {
                    failures: first!(task_review.failure_threshold).unwrap_or(2),
                    interval: minutes(first!(task_review.interval_minutes)),
                    cooldown: minutes(first!(task_review.cooldown_minutes)),
                },
            ),
            summary: first!(session_summary.enabled).unwrap_or(false).then(|| SummaryPace {
                first_tokens: first!(session_summary.config.minimum_message_tokens_to_init)
                    .map_or(10_000, u64::from),
                later_tokens: first!(session_summary.config.minimum_tokens_between_update)
                    .map_or(5_000, u64::from),
                calls: first!(session_summary.config.tool_calls_between_updates).unwrap_or(3)
                    as usize,
            }),
            memory: first!(auto_memory.enabled).unwrap_or(false).then(|| MemoryPace {
                min_tokens: first!(auto_memory.min_tokens).unwrap_or(3000) as usize,
                min_replies: first!(auto_memory.min_turns).unwrap_or(3) as usize,
                dream: first!(auto_dream.enabled).unwrap_or(false).then(|| DreamPace {
                    gap: Duration::from_hours(first!(auto_dream.min_hours).map_or(24, u64::from)),
                    runs: first!(auto_dream.min_sessions).unwrap_or(5),
                    target_tokens: first!(cerebrum.max_tokens).unwrap_or(2000),
                }),
            }),
        })
    }

    /// Whether consolidation is asked for with no notes to consolidate.
    pub fn dreams_without_memory(&self) -> bool {
        let mut layers = self.above_codon.iter().chain(&self.below_codon);
        layers.find_map(|layer| layer.auto_dream.enabled) == Some(true)
            && self.resolve(None).is_some_and(|context| context.memory.is_none())
    }
}
