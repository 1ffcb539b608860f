//! From the `permissions` and `autoMode` keys of the operator, the hank and a codon to what holds
//! for that codon.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Loader;
use super::outline::WrittenCodon;
use crate::hank::config::hank::Overrides;
use crate::hank::config::{At, AutoModeKeys, GuardrailKeys, Layers, Report, Stage, dotted};
use crate::hank::plan::{Access, Denials, Item, Judge};
use crate::hank::policy::{LiveRules, Rules};

/// The keys that hold for every codon.
pub struct Shared<'a> {
    pub user: Arc<LiveRules>,
    pub user_trusts_judge: bool,
    pub operator: Arc<LiveRules>,
    pub denials: Arc<Mutex<Denials>>,
    /// Of each hank that has called this one, outermost first.
    pub callers: Vec<Rules>,
    callers_auto: AutoModeKeys,
    hank: Rules,
    operators_auto: (AutoModeKeys, At<'a>),
    hanks_auto: &'a AutoModeKeys,
    home: Option<PathBuf>,
}

impl<'a> Shared<'a> {
    pub fn read(
        layers: &'a Layers<'_>,
        callers: &[GuardrailKeys],
        overrides: &'a Overrides,
        root: &At<'_>,
        access: Access,
        report: &mut Report,
    ) -> Self {
        let (home, at) = (layers.home(), root.key("overrides").key("permissions"));
        let variables = &layers.variables.guardrails.auto_mode;
        let [projects, users] = layers.files().map(|file| &file.keys.guardrails.auto_mode);
        let operators_auto = variables.over(&projects.within(users));
        let user_trusts_judge = variables.over(users).enabled == Some(true);
        let are_judged = [
            is_judged(&variables.over(projects), access),
            user_trusts_judge && is_judged(users, access),
        ];
        let [operator, user] = LiveRules::read(layers, are_judged, report);
        for (live, file) in [&operator, &user].into_iter().zip(layers.files()) {
            if live.rules().leave_judge_unused() {
                refuse_unused_judge(&file.root().key("autoMode"), report);
            }
        }
        for rule in operator.rules().exceeding(&user.rules()) {
            let why = "a project can only tighten the rules of the user's settings";
            report.warn(format!("The project's allow rule {rule} lifts only its own rules: {why}"));
        }
        let of_caller = |keys: &GuardrailKeys| {
            let mut rules =
                Rules::read(&keys.permissions, &at, home.as_deref(), Stage::Shape, report);
            rules.is_judged = is_judged(&keys.auto_mode, access);
            rules
        };
        Self {
            callers: callers.iter().map(of_caller).collect(),
            callers_auto: (callers.iter())
                .fold(AutoModeKeys::default(), |outer, keys| keys.auto_mode.within(&outer)),
            user: Arc::new(user),
            user_trusts_judge,
            operator: Arc::new(operator),
            denials: Arc::default(),
            hank: Rules::read(
                &overrides.guardrails.permissions,
                &at,
                home.as_deref(),
                Stage::Shape,
                report,
            ),
            operators_auto: (operators_auto, layers.file_with("autoMode").root().key("autoMode")),
            hanks_auto: &overrides.guardrails.auto_mode,
            home,
        }
    }
}

/// `autoMode` needs a live run: under `--script`, no model is there to judge calls.
fn is_judged(keys: &AutoModeKeys, access: Access) -> bool {
    keys.enabled == Some(true) && access == Access::Live
}

fn refuse_unused_judge(at: &At<'_>, report: &mut Report) {
    let message =
        "autoMode is enabled, but with defaultMode \"allow\" and no ask rule it judges nothing";
    report
        .error_in(Stage::Rules, at.place(), message)
        .help("remove permissions.defaultMode, or list the calls to judge in permissions.ask");
}

/// Whoever writes only `allow` may believe that everything else is refused.
pub fn warn_of_idle_allow_rules(items: &[Item], report: &mut Report) {
    let mut rules = BTreeMap::new();
    for codon in items.iter().flat_map(Item::codons) {
        for (rule, matters) in codon.toolset.permissions.allow_rules(codon.sandbox.is_some()) {
            *rules.entry(rule).or_insert(false) |= matters;
        }
    }
    let idle: Vec<_> = rules.into_iter().filter(|(_, matters)| !matters).map(|it| it.0).collect();
    if !idle.is_empty() {
        report.warn(format!(
            "permissions.allow has no effect for {}: every call that no ask or deny rule names runs anyway. To hold the others back, set permissions.defaultMode to \"ask\" or \"deny\"",
            idle.join(", ")
        ));
    }
}

impl Loader<'_> {
    /// The codon's rules joined with those of `overrides`.
    pub(super) fn hank_rules(&mut self, written: &WrittenCodon<'_>) -> Rules {
        let Shared { user, operator, callers, hank, hanks_auto, home, .. } = &self.permissions;
        let (keys, at) = (&written.spec.guardrails.permissions, written.at.key("permissions"));
        let mut rules =
            Rules::read(keys, &at, home.as_deref(), Stage::Shape, self.report).over(hank);
        rules.is_judged =
            is_judged(&written.spec.guardrails.auto_mode.over(hanks_auto), self.inputs.access);
        if rules.leave_judge_unused() {
            refuse_unused_judge(&written.at.key("autoMode"), self.report);
        }
        let bounds = [user.rules(), operator.rules()];
        for rule in bounds.iter().flat_map(|bound| rules.exceeding(bound)) {
            let why = "a hank can only tighten the rules that the operator set";
            self.report
                .warn(format!("The hank's allow rule {rule} lifts only its own rules: {why}"));
        }
        for rule in callers.iter().flat_map(|bound| rules.exceeding(bound)) {
            let why = "a hank can only tighten the rules of its caller";
            self.report
                .warn(format!("The allow rule {rule} lifts only its own hank's rules: {why}"));
        }
        rules
    }

    /// The judges of the operator's questions and of the hank's. The hank can turn the first off or
    /// lower its limits, and nothing more.
    pub(super) fn judges(&mut self, written: &WrittenCodon<'_>) -> [Option<Judge>; 2] {
        let (operator, operators_at) = self.permissions.operators_auto.clone();
        let Shared { hanks_auto, callers_auto, .. } = &self.permissions;
        let hank = written.spec.guardrails.auto_mode.over(hanks_auto).within(callers_auto);
        let its_own_codon = Some(written).filter(|_| callers_auto.enabled != Some(true));
        let places =
            [written.at.clone(), written.at.root().key("overrides")].map(|it| it.key("autoMode"));
        let says = |key| places.iter().find(|at| at.key(key).value().is_some());
        let hanks_at = says("model").or(says("enabled")).unwrap_or(&operators_at);

        let both = hank.over(&operator);
        let is_undecided = both.enabled.is_none() && both.model.is_some();
        if is_undecided && self.unknown_models.insert(dotted(hanks_at)) {
            self.report
                .error_in(
                    Stage::Rules,
                    hanks_at.place(),
                    "autoMode names a model and is not enabled",
                )
                .help("add \"enabled\": true, or false to leave it off");
        }
        let mut operators = self.judge(&operator, &operators_at, None);
        let hanks = self.judge(&both, hanks_at, its_own_codon);
        operators.take_if(|_| hank.enabled == Some(false));
        if let Some((Judge { limits, accepts_edits, .. }, bound)) =
            operators.as_mut().zip(hanks.as_ref())
        {
            limits.in_a_row = limits.in_a_row.min(bound.limits.in_a_row);
            limits.total = limits.total.min(bound.limits.total);
            *accepts_edits &= bound.accepts_edits;
        }
        [operators, hanks]
    }

    /// The judge of the operator or of a caller gets no variable of the codon's, which could point it elsewhere.
    fn judge(
        &mut self,
        keys: &AutoModeKeys,
        at: &At<'_>,
        codon: Option<&WrittenCodon<'_>>,
    ) -> Option<Judge> {
        if keys.enabled != Some(true) {
            return None;
        }
        let Some(name) = &keys.model else {
            if self.unknown_models.insert(dotted(at)) {
                let message = "autoMode is enabled and names no model";
                self.report
                    .error_in(Stage::Rules, at.place(), message)
                    .help("add \"model\", such as \"haiku\"");
            }
            return None;
        };
        let own = codon.map(|codon| codon.spec.env.clone()).unwrap_or_default();
        let (model, env) = self.side_model(name, &own, &at.key("model"))?;
        let limits = Denials {
            in_a_row: keys.max_consecutive_denials.unwrap_or(AutoModeKeys::MAX_CONSECUTIVE_DENIALS),
            total: keys.max_total_denials.unwrap_or(AutoModeKeys::MAX_TOTAL_DENIALS),
        };
        let accepts_edits = keys.accept_edits.unwrap_or(true);
        (self.inputs.access == Access::Live).then_some(Judge { model, env, limits, accepts_edits })
    }
}
