//! From a sentinel as written to one that can run.

use std::fmt::Display;
use std::sync::Arc;

use serde_json::json;

use super::{
    CannotLoad, Condition, Destination, Execution, Format, Order, Reports, Sentinel, SequenceStep,
    Shape, Test, Trigger, Watch,
};
use crate::hank::config::sentinel::{
    self as written, EntrySettings, Files, Operator, ReportToWebsocket, SentinelConfig,
    StructuredOutput, TextFormat,
};
use crate::hank::javascript::{Pattern, Schema, Template};
use crate::hank::plan::Access;
use crate::model::catalog::{Catalog, Model, Provenance, check_credentials};
use crate::support::process::Environment;

const KEY_PREFIX: &str = "HANKWEAVE_SENTINEL_";

pub struct Sources<'a> {
    /// The ref of the sentinel's file, or `None` for an inline one.
    pub file: Option<&'a str>,
    /// The text of a file that the sentinel names, or what is wrong with that ref.
    pub read: &'a mut dyn FnMut(&str) -> anyhow::Result<String>,
    pub catalog: &'a Catalog,
    /// The runtime's environment.
    pub env: &'a Environment,
    pub access: Access,
    /// Whether a model with no known price is refused, since the run's ceiling counts its spend.
    pub needs_price: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    /// Keys and indexes joined by dots. It starts inside the sentinel, or with `settings.` for the
    /// settings of its entry, and is empty for the sentinel as a whole.
    pub path: String,
    pub message: String,
    /// Whether it stops the hank. Otherwise it is a warning.
    pub is_error: bool,
}

/// Finds every problem at once. It runs the sentinel's JavaScript, and so blocks.
pub fn compile(
    config: &SentinelConfig,
    settings: &EntrySettings,
    sources: Sources<'_>,
) -> (Sentinel, Vec<Finding>) {
    let file = sources.file.map(String::from);
    let mut compiler = Compiler { config, settings, sources, findings: vec![], reasons: vec![] };
    for problem in config.problems() {
        compiler.refuse(&problem.path, problem.message);
    }
    let watch = compiler.watch().filter(|_| compiler.reasons.is_empty());
    let sentinel = Sentinel {
        id: config.id.clone(),
        file,
        required: settings.fail_codon_if_not_loaded,
        watch: watch.map(Arc::new).ok_or(CannotLoad(compiler.reasons)),
    };
    (sentinel, compiler.findings)
}

struct Compiler<'a, 's> {
    config: &'a SentinelConfig,
    settings: &'a EntrySettings,
    sources: Sources<'s>,
    findings: Vec<Finding>,
    /// Why the sentinel cannot load. A part that adds one returns `None` or is left out.
    reasons: Vec<String>,
}

impl Compiler<'_, '_> {
    fn note(&mut self, path: &str, message: String, is_error: bool) {
        self.findings.push(Finding { path: path.into(), message, is_error });
    }

    /// A fault that always stops the hank.
    fn refuse(&mut self, path: &str, reason: String) {
        self.note(path, reason.clone(), true);
        self.reasons.push(reason);
    }

    /// Something that this machine lacks. The hank may be fine on the one that runs it.
    fn unavailable(&mut self, path: &str, reason: String) {
        let outcome = match self.settings.fail_codon_if_not_loaded {
            true => "cannot load, which will fail its codon",
            false => "will be skipped",
        };
        self.note(path, format!("Sentinel {} {outcome}: {reason}", self.config.id), false);
        self.reasons.push(reason);
    }

    /// Reports an author's mistake: an error for a required sentinel, and otherwise a warning that
    /// it is skipped.
    fn report_if_invalid<T>(&mut self, path: &str, result: Result<T, impl Display>) -> Option<T> {
        let report = match self.settings.fail_codon_if_not_loaded {
            true => Self::refuse,
            false => Self::unavailable,
        };
        result.map_err(|reason| report(self, path, reason.to_string())).ok()
    }

    fn read(&mut self, path: &str, file: &str) -> Option<String> {
        (self.sources.read)(file).map_err(|reason| self.refuse(path, reason.to_string())).ok()
    }

    fn watch(&mut self) -> Option<Watch> {
        let (config, paths) = (self.config, &self.settings.output_paths);
        let key_env = key_env(self.sources.env);
        let model = self.model(&key_env);
        let trigger = self.trigger();
        let system_prompt =
            self.prompt("systemPrompt", &config.system_prompt_file, &config.system_prompt_text);
        let user_prompt =
            self.prompt("userPrompt", &config.user_prompt_file, &config.user_prompt_text);
        let format = self.format();
        let log = self.destination(
            [
                ("settings.outputPaths.logFile", &paths.log_file),
                ("output.file", &config.output.file),
            ],
            &[".ndjson", ".jsonl"],
        );
        let last_value = self.destination(
            [
                ("settings.outputPaths.lastValueFile", &paths.last_value_file),
                ("output.lastValueFile", &config.output.last_value_file),
            ],
            &[".json"],
        );
        let (model, provenance) = model?;
        Some(Watch {
            name: config.name.clone(),
            description: config.description.clone(),
            model_name: config.model.clone(),
            model: Arc::new(model),
            provenance,
            key_env,
            trigger,
            execution: config.execution,
            system_prompt,
            user_prompt: user_prompt?,
            trimming: config.conversational.map(|conversational| conversational.trimming_strategy),
            temperature: config.llm_params.temperature.unwrap_or(0.0),
            max_output_tokens: config.llm_params.max_output_tokens.unwrap_or(8192),
            max_retries: config.llm_params.max_retries.unwrap_or(2),
            format: format?,
            log,
            last_value,
            failure_limit: failure_limit(config),
            unload_on_fatal_error: config.error_handling.unload_on_fatal_error.unwrap_or(true),
            reports: reports(self.settings.report_to_websocket, config.report_to_websocket),
        })
    }

    fn model(&mut self, key_env: &Environment) -> Option<(Model, Provenance)> {
        let resolved = self.sources.catalog.resolve_in(&self.config.model, key_env);
        let resolved =
            resolved.map_err(|error| self.unavailable("model", error.to_string())).ok()?;
        for warning in resolved.warnings {
            self.note("model", warning, false);
        }
        let model = resolved.model;
        if self.config.structured_output.is_some() && !model.tool_call {
            let warning = format!(
                "Model '{}' has no tool calling, so it may not give structured output. The \
                 sentinel asks it only if errorHandling.unloadOnFatalError is false.",
                model.full_id()
            );
            self.note("model", warning, false);
        }
        if self.sources.access == Access::Live
            && let Err(cure) = check_credentials(&model.provider, key_env)
        {
            let provider = &model.provider.id;
            let reason =
                format!("Provider '{provider}' is not configured (missing API key?). {cure}");
            self.unavailable("model", reason);
        }
        if self.sources.needs_price && model.price.doubt().is_some() {
            let reason = format!(
                "Budget policy unpricedModels: \"refuse\": '{}' has no known price",
                model.full_id()
            );
            self.unavailable("model", reason);
        }
        Some((model, resolved.provenance))
    }

    fn trigger(&mut self) -> Trigger {
        match &self.config.trigger {
            written::Trigger::Event { on, conditions } => Trigger {
                on: on.clone(),
                steps: vec![self.step("trigger", "*", conditions)],
                order: Order::Single,
            },
            written::Trigger::Sequence { interest_filter, pattern, options } => {
                let on = interest_filter.on.clone();
                let mut steps = Vec::new();
                for (index, step) in pattern.iter().enumerate() {
                    let (at, name) = (format!("trigger.pattern.{index}"), &step.event_type);
                    if name != "*" && !on.iter().any(|seen| seen == name || seen == "*") {
                        let warning = format!(
                            "This sequence never matches, because interestFilter.on lacks \"{name}\""
                        );
                        self.note(&format!("{at}.type"), warning, false);
                    }
                    steps.push(self.step(&at, name, &step.conditions));
                }
                let consecutive = options.consecutive.unwrap_or(true);
                let order = if consecutive { Order::Consecutive } else { Order::WithGaps };
                Trigger { on, steps, order }
            }
        }
    }

    fn step(
        &mut self,
        owner: &str,
        event_type: &str,
        written: &[written::Condition],
    ) -> SequenceStep {
        let conditions = written.iter().enumerate().filter_map(|(index, condition)| {
            let test = self.test(&format!("{owner}.conditions.{index}.value"), condition)?;
            Some(Condition { path: condition.path.split('.').map(String::from).collect(), test })
        });
        SequenceStep { event_type: event_type.into(), conditions: conditions.collect() }
    }

    /// A value of the wrong type has been refused already.
    fn test(&mut self, path: &str, condition: &written::Condition) -> Option<Test> {
        let value = &condition.value;
        Some(match condition.operator {
            Operator::Equals => Test::OneOf(vec![value.clone()]),
            Operator::NotEquals => Test::NoneOf(vec![value.clone()]),
            Operator::In => Test::OneOf(value.as_array()?.clone()),
            Operator::NotIn => Test::NoneOf(value.as_array()?.clone()),
            Operator::Contains => Test::Contains(value.as_str()?.into()),
            Operator::GreaterThan => Test::Above(value.as_f64()?),
            Operator::LessThan => Test::Below(value.as_f64()?),
            Operator::Matches => {
                let pattern = Pattern::compile(value.as_str()?)
                    .map_err(|error| format!("Invalid regular expression {value}: {error}"));
                Test::Matches(self.report_if_invalid(path, pattern)?)
            }
        })
    }

    /// `key` is the stem of the two keys that give the prompt.
    fn prompt(
        &mut self,
        key: &str,
        files: &Option<Files>,
        text: &Option<String>,
    ) -> Option<Template> {
        let (file_key, text_key) = (format!("{key}File"), format!("{key}Text"));
        let names = files.as_ref().map(Files::as_slice).unwrap_or_default();
        let mut parts: Vec<_> = names.iter().map(|name| self.read(&file_key, name)).collect();
        parts.extend(text.clone().filter(|text| !text.is_empty()).map(Some));
        let parts: Vec<_> = parts.into_iter().collect::<Option<_>>()?;
        if parts.is_empty() {
            return None;
        }
        let template = Template::compile(&parts.join("\n\n"))
            .map_err(|error| format!("Invalid template: {error}"));
        self.report_if_invalid(if names.is_empty() { &text_key } else { &file_key }, template)
    }

    fn format(&mut self) -> Option<Format> {
        Some(match (&self.config.structured_output, self.config.output.format) {
            (Some(structured), _) => {
                Format::Structured(Box::new(Shape::new(structured, self.schema(structured)?)))
            }
            (None, Some(TextFormat::Jsonl)) => Format::JsonLines,
            (None, _) => Format::Text { separator: separator(self.config.join_string.as_deref()) },
        })
    }

    fn schema(&mut self, structured: &StructuredOutput) -> Option<Schema> {
        if let Some(values) = &structured.enum_values {
            let schema = Schema::from_json(json!({"type": "string", "enum": values}));
            self.report_if_invalid("structuredOutput.enumValues", schema)
        } else if let Some(file) = &structured.schema_file {
            let source = self.read("structuredOutput.schemaFile", file)?;
            self.report_if_invalid("structuredOutput.schemaFile", Schema::compile(&source))
        } else {
            let schema = Schema::compile(structured.schema_str.as_ref()?);
            self.report_if_invalid("structuredOutput.schemaStr", schema)
        }
    }

    /// The first of `choices` that is set. `endings` apply to structured output.
    fn destination(
        &mut self,
        choices: [(&str, &Option<String>); 2],
        endings: &[&str],
    ) -> Option<Destination> {
        let (path, name) = choices.into_iter().find_map(|(path, name)| {
            Some((path, name.as_ref().filter(|name| !name.is_empty())?))
        })?;
        let endings = if self.config.structured_output.is_some() { endings } else { &[] };
        self.report_if_invalid(path, Destination::parse(name, endings))
    }
}

fn key_env(env: &Environment) -> Environment {
    let mut chosen = env.clone();
    for (name, value) in env.iter().filter(|(_, value)| !value.is_empty()) {
        if let Some(plain) = name.to_str().and_then(|name| name.strip_prefix(KEY_PREFIX)) {
            chosen.set(plain, value);
        }
    }
    chosen
}

/// Only a plain `immediate` sentinel has a limit that its author did not ask for.
fn failure_limit(config: &SentinelConfig) -> Option<u32> {
    let asked = config.error_handling.max_consecutive_failures;
    let by_default = match config.conversational.map(|chat| chat.continue_on_error) {
        Some(Some(true)) => return None,
        Some(Some(false)) => true,
        Some(None) => false,
        None => config.execution == Execution::Immediate,
    };
    asked.or(by_default.then_some(3))
}

fn reports(entry: ReportToWebsocket, own: ReportToWebsocket) -> Reports {
    Reports {
        lifecycle: entry.lifecycle.or(own.lifecycle).unwrap_or(true),
        triggers: entry.triggers.or(own.triggers).unwrap_or(true),
        outputs: entry.outputs.or(own.outputs).unwrap_or(true),
        errors: entry.errors.or(own.errors).unwrap_or(true),
    }
}

fn separator(written: Option<&str>) -> String {
    let written = written.filter(|text| !text.is_empty()).unwrap_or("\n---\n");
    let decoded = written
        .split(r"\\")
        .map(|part| part.replace(r"\n", "\n").replace(r"\t", "\t").replace(r"\r", "\r"));
    decoded.collect::<Vec<_>>().join(r"\")
}
