//! The `permissions` and `autoMode` keys, as `hankweave.json`, `overrides` and a codon write them.

use schemars::JsonSchema;
use serde::Deserialize;

/// Which tool calls run. Deny is tried first, then ask, then allow. A hank can only tighten the
/// operator's rules.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PermissionKeys {
    /// Rules for calls that run, such as "Bash(npm test)" or "Edit(src/**)".
    #[serde(default)]
    pub allow: Vec<String>,
    /// Rules for calls that a person must allow. With nobody there, they are refused.
    #[serde(default)]
    pub ask: Vec<String>,
    /// Rules for calls that are refused.
    #[serde(default)]
    pub deny: Vec<String>,
    pub default_mode: Option<DefaultMode>,
    pub disable_bypass_permissions_mode: Option<Disable>,
    /// Seconds that a person has to answer before the call is refused. The default is 300.
    #[schemars(range(min = 1, max = 1500))]
    pub ask_timeout_seconds: Option<u32>,
}

/// What becomes of a call that matches no rule. The default is "allow", or "ask" under autoMode.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DefaultMode {
    #[default]
    Allow,
    Ask,
    Deny,
}

/// With "disable", no call runs only because it matches no rule: defaultMode is at least "ask".
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Disable {
    Disable,
}

/// A model judges the calls that match no rule, and those that an ask rule names.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AutoModeKeys {
    /// The default is false.
    pub enabled: Option<bool>,
    /// The model that judges, such as "haiku".
    #[schemars(length(min = 1))]
    pub model: Option<String>,
    /// After so many refusals in a row, a person is asked instead. The default is 3.
    #[schemars(range(min = 1))]
    pub max_consecutive_denials: Option<u32>,
    /// After so many refusals in one run, a person is asked instead. The default is 20.
    #[schemars(range(min = 1))]
    pub max_total_denials: Option<u32>,
    /// Whether a Write or Edit in the workspace that no ask rule names skips the model. The
    /// default is true.
    pub accept_edits: Option<bool>,
}

impl AutoModeKeys {
    pub const MAX_CONSECUTIVE_DENIALS: u32 = 3;
    pub const MAX_TOTAL_DENIALS: u32 = 20;

    /// The project's keys over the user's. A judge that the user set up can only be turned off, or
    /// given lower limits.
    pub fn within(&self, user: &Self) -> Self {
        if user.enabled != Some(true) {
            return self.over(user);
        }
        let lower = |own: Option<u32>, users: Option<u32>, usual| {
            own.into_iter().chain([users.unwrap_or(usual)]).min()
        };
        Self {
            enabled: self.enabled.or(user.enabled),
            model: user.model.clone().or(self.model.clone()),
            max_consecutive_denials: lower(
                self.max_consecutive_denials,
                user.max_consecutive_denials,
                Self::MAX_CONSECUTIVE_DENIALS,
            ),
            max_total_denials: lower(
                self.max_total_denials,
                user.max_total_denials,
                Self::MAX_TOTAL_DENIALS,
            ),
            accept_edits: Some(![self.accept_edits, user.accept_edits].contains(&Some(false))),
        }
    }

    pub fn over(&self, lower: &Self) -> Self {
        Self {
            enabled: self.enabled.or(lower.enabled),
            model: self.model.clone().or(lower.model.clone()),
            max_consecutive_denials: self.max_consecutive_denials.or(lower.max_consecutive_denials),
            max_total_denials: self.max_total_denials.or(lower.max_total_denials),
            accept_edits: self.accept_edits.or(lower.accept_edits),
        }
    }
}
