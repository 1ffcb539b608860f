//! Outside agents on this machine: where their programs are, who pays, and the self-test.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Loader;
use super::environments::{Unset, expand};
use crate::hank::config::{Place, Stage, absolute};
use crate::hank::harnesses::{HarnessKind, OutsideAgent, Placeholder, Program};
use crate::model::catalog::{Model, check_credentials};
use crate::support::process::{Environment, is_executable};
use crate::support::secrets::Secret;

/// Why an outside agent has no program.
enum NotFound {
    /// A setting or a variable names something that cannot be run.
    Misnamed(PathBuf),
    Absent,
}

/// What the self-test found wrong, and its cure.
type Failure = (String, String);

impl Loader<'_> {
    /// The outside agent that the model prefers if that is ready, or else the built-in one.
    pub(super) fn best_harness(&mut self, model: &Model, env: &Environment) -> HarnessKind {
        let Some(harness) = HarnessKind::preferred_for(model) else { return HarnessKind::Builtin };
        let is_ready = match self.find_program(harness) {
            Ok(_) => !model.wants_plan || self.has_login(harness, model, env),
            Err(NotFound::Misnamed(_)) => true,
            Err(NotFound::Absent) => false,
        };
        if !is_ready && !self.is_for_workers {
            self.summary.missing_harnesses.insert(harness);
        }
        if is_ready { harness } else { HarnessKind::Builtin }
    }

    /// A key pays wherever there is one, unless the model's name asks for a plan.
    pub(super) fn choose_who_pays(
        &mut self,
        model: &mut Model,
        harness: HarnessKind,
        env: &Environment,
    ) {
        let asks_for_plan = model.wants_plan && harness == HarnessKind::Codex;
        model.is_on_login = harness.outside().is_some_and(|agent| agent.login.is_some())
            && (asks_for_plan || check_credentials(&model.provider, env).is_err())
            && self.has_login(harness, model, env);
        if model.wants_plan && !model.is_on_login {
            self.report.warn(format!(
                "'openai-codex/{}' runs on the OpenAI API with OPENAI_API_KEY. It is billed per \
                 token, not to a ChatGPT plan.",
                model.id
            ));
        }
    }

    fn has_login(&mut self, harness: HarnessKind, model: &Model, env: &Environment) -> bool {
        let Some(agent) = harness.outside() else { return false };
        let program = self.find_program(harness).unwrap_or_default();
        let ask = || (agent.has_login)(&program, &model.provider, env);
        // The answer can take a process, and a hank has many codons.
        let mut known = self.logins.iter();
        let asked = (harness, model.provider.clone(), env.clone());
        known.find(|(earlier, _)| *earlier == asked).map(|(_, has)| *has).unwrap_or_else(|| {
            let has = ask();
            self.logins.push((asked, has));
            has
        })
    }

    fn find_program(&self, harness: HarnessKind) -> Result<PathBuf, NotFound> {
        let agent = harness.outside().ok_or(NotFound::Absent)?;
        let in_settings = self.settings.agents.get(&harness).and_then(|it| it.command.as_deref());
        let on_path = |name: &str| self.environments.runtime.find_program(name);
        if let Some(named) = in_settings {
            let path =
                Some(PathBuf::from(named)).filter(|it| it.is_absolute() && is_executable(it));
            return path.or_else(|| on_path(named)).ok_or(NotFound::Misnamed(named.into()));
        }
        match agent.path_variable.and_then(|name| self.environments.runtime.get(name)) {
            None => agent.command.and_then(on_path).ok_or(NotFound::Absent),
            Some(named) => match absolute(self.inputs.machine.cwd, Path::new(named)) {
                path if is_executable(&path) => Ok(path),
                path => on_path(named).ok_or(NotFound::Misnamed(path)),
            },
        }
    }

    pub(super) fn self_test(
        &mut self,
        place: Option<Place>,
        model: &Model,
        harness: HarnessKind,
        keys: &Environment,
    ) {
        let mut failures = Vec::new();
        if let Some(agent) = harness.outside() {
            match self.program(harness, agent) {
                Ok(program) => _ = self.programs.insert(harness, program),
                Err(failure) => failures.push(failure),
            }
            failures.extend((agent.setup_conflict)(keys).map(|it| (it.message, it.help.into())));
        }
        if let Err(message) = check_credentials(&model.provider, keys)
            && !self.has_login(harness, model, keys)
        {
            let help = "set the key in the environment. With none, try the hank with --script, or check it with --validate --skip-credentials";
            failures.push((format!("authentication: {message}"), help.into()));
        }
        for (failure, help) in failures {
            let (place, id) = (place.clone(), model.full_id());
            let message = format!("{} ({id}): Some checks failed: {failure}", model.name);
            self.failed_models.insert(id);
            if self.reported_messages.insert(message.clone()) {
                self.report.error_in(Stage::SelfTest, place, message).help(help);
            }
        }
    }

    fn program(&mut self, harness: HarnessKind, agent: &OutsideAgent) -> Result<Program, Failure> {
        let OutsideAgent { self_test_label: label, how_to_install, .. } = agent;
        let path = self.find_program(harness).map_err(|why| match why {
            NotFound::Misnamed(path) => (
                format!("{label} not found at specified path: {}", path.display()),
                match (agent.path_variable, harness) {
                    (Some(variable), _) => format!("correct or unset {variable}"),
                    (None, HarnessKind::Acp(name)) => format!("correct agents.{name}.command"),
                    (None, _) => "correct codexPath".into(),
                },
            ),
            NotFound::Absent => (
                match agent.command {
                    Some(_) => format!("{label} not found on PATH"),
                    None => format!("{label} is not known for {harness}"),
                },
                format!("{how_to_install}, or use the harness \"builtin\""),
            ),
        })?;
        let Some(keys) = self.settings.agents.get(&harness) else {
            return Ok(Program { path, ..Program::default() });
        };
        let placeholders = Placeholder::ALL.map(|it| (it.name(), it.written()));
        let variables = self.environments.for_agents().with(placeholders);
        let expanded = |text: &String| {
            expand(text, &variables).map_err(|it| (format!("{harness} {it}"), Unset::HELP.into()))
        };
        let args = keys.args.iter().map(expanded).collect::<Result<_, _>>()?;
        let env = keys.env.iter().map(|(name, value)| Ok((name.clone(), expanded(value)?)));
        let env: BTreeMap<_, _> = env.collect::<Result<_, Failure>>()?;
        let values = env.iter().filter(|(_, value)| !value.contains("${"));
        self.found_secrets.extend(values.filter_map(|(name, value)| Secret::guess(name, value)));
        Ok(Program { path, args, env })
    }
}
