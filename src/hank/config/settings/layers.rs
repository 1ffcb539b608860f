//! Flags over variables over the hank's `overrides` over the project's `hankweave.json` over the
//! user's over the defaults.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::file::TelemetryKeys;
use super::{
    Ceiling, Flags, Layer, Machine, OperatorFile, SentinelSettings, Settings, SettingsFile,
    UnpricedModels, traces, variables,
};
use crate::hank::config::hank::Overrides;
use crate::hank::config::{At, ContextLayers, Place, Report, Stage, directory, dotted};
use crate::hank::harnesses::{AgentKeys, HarnessKind};
use crate::model::catalog::{self, Catalog, ModelDeclaration};
use crate::store::resolve;
use crate::support::http::web_url;
use crate::support::process::Environment;

pub const SETTINGS_FILE: &str = "hankweave.json";

/// The layers that do not come from the hank.
pub struct Layers<'a> {
    cwd: &'a Path,
    env: &'a Environment,
    pub flags: SettingsFile,
    pub variables: SettingsFile,
    pub project: OperatorFile,
    /// It lies under the project's, except that its guardrails can only be tightened.
    pub user: OperatorFile,
}

impl<'a> Layers<'a> {
    pub fn read(machine: Machine<'a>, flags: &Flags, report: &mut Report) -> Self {
        let Machine { cwd, env, settings_files } = machine;
        let mut read = |folder: &Path| {
            let source = settings_files.in_folder(folder);
            OperatorFile::parse(&folder.join(SETTINGS_FILE), &source, report)
        };
        let folder = flags.settings_folder.as_deref().unwrap_or(cwd);
        let users_folder =
            machine.user_settings_folder().filter(|it| resolve(it) != resolve(folder));
        let user = users_folder.map(|folder| read(&folder)).unwrap_or_default();
        let mut project = read(folder);
        if user.keys.guardrails.sandbox.enabled == Some(true) {
            drop_unconfined_keys(&mut project, report);
        }
        let (flags, variables) = (SettingsFile::of_flags(flags), variables::read(env, report));
        Self { cwd, env, flags, variables, project, user }
    }

    /// The stronger first.
    pub fn files(&self) -> [&OperatorFile; 2] {
        [&self.project, &self.user]
    }

    pub fn resolve(&self, overrides: &Overrides, report: &mut Report) -> Settings {
        self.resolve_with(&SettingsFile::of_overrides(overrides), report)
    }

    pub(super) fn resolve_with(&self, hank: &SettingsFile, report: &mut Report) -> Settings {
        let (project, user) = (&self.project.keys, &self.user.keys);
        let layers = [&self.flags, &self.variables, hank, project, user];
        macro_rules! first {
            ($($key:ident).+) => {
                layers.iter().find_map(|layer| layer.$($key).+.as_ref()).cloned()
            };
        }
        let seconds = |count: u32| Duration::from_secs(count.into());

        let token = first!(token).filter(|token| !token.is_empty());
        let host = first!(host).and_then(|host| self.host(&host, token.is_some(), report));
        let anthropic_base_url = first!(anthropic_base_url)
            .filter(|url| self.check_url("anthropicBaseUrl", url, report));
        let allowed_origins = first!(allowed_origins).unwrap_or_default();

        let blocks =
            |some: &[&SettingsFile]| some.iter().flat_map(|it| it.context_blocks()).collect();
        let context =
            ContextLayers { above_codon: blocks(&layers[..2]), below_codon: blocks(&layers[2..]) };
        if context.dreams_without_memory() {
            report
                .error_in(Stage::Settings, None, "context.autoDream needs context.autoMemory")
                .help("set autoMemory.enabled to true, or autoDream.enabled to false");
        }

        Settings {
            context,
            auto_compact: first!(auto_compact_enabled).unwrap_or(false),
            variables: user.env.iter().chain(&project.env).collect(),
            port: first!(port).filter(|port| *port != 0),
            host,
            token,
            allowed_origins,
            idle_timeout: first!(idle_timeout).filter(|s| *s != 0).map(|s| seconds(s.into())),
            autostart: first!(autostart).unwrap_or(true),
            without_proxy: first!(without_proxy).unwrap_or(true),
            anthropic_base_url,
            model: first!(model),
            forced_harness: self.flags.harness.or(self.variables.harness),
            harness: first!(harness).unwrap_or_default(),
            agents: self.agents(),
            output_directory: self.directory(|layer| &layer.output_directory),
            managed_root: self
                .directory(|layer| &layer.execution_base_dir)
                .or_else(|| Some(self.home()?.join(".hankweave-executions"))),
            shim_idle_timeout: first!(shim_idle_timeout).map(seconds),
            wait_for_quota: first!(wait_for_quota_seconds).map(seconds),
            wait_for_outage: seconds(first!(wait_for_outage_seconds).unwrap_or(600)),
            ignore_rig_failures: first!(ignore_rig_failures).unwrap_or(false),
            on_end: first!(on_end).map(|run| super::OnEnd {
                run,
                directory: match layers[..4].iter().any(|layer| layer.on_end.is_some()) {
                    true => self.project.folder().into(),
                    false => self.user.folder().into(),
                },
                timeout: seconds(first!(on_end_timeout_seconds).unwrap_or(60)),
            }),
            diet_on_finalize: first!(diet_on_finalize).unwrap_or(true),
            journal_diet_threshold_bytes: first!(journal_diet_threshold_bytes).unwrap_or(4096),
            max_dollars: ceiling(layers.map(|layer| layer.budget.max_dollars)),
            max_seconds: ceiling(layers.map(|layer| layer.budget.max_time_seconds)),
            unpriced_models: (self.variables.budget.unpriced_models)
                .or(user.budget.unpriced_models.filter(|it| *it == UnpricedModels::Refuse))
                .or(project.budget.unpriced_models)
                .unwrap_or_default(),
            sentinel: SentinelSettings {
                enable_persistence: first!(sentinel.enable_persistence).unwrap_or(true),
                health_check_grace_period: Duration::from_millis(
                    first!(sentinel.health_check_grace_period_ms).unwrap_or(2000),
                ),
                drain_timeout: Duration::from_millis(
                    first!(sentinel.drain_timeout_ms).unwrap_or(60_000),
                ),
                wait_for_all_health_checks: first!(sentinel.wait_for_all_health_checks)
                    .unwrap_or(false),
            },
            traces: traces::resolve(
                &self.variables.telemetry,
                &TelemetryKeys {
                    enabled: (user.telemetry.enabled.filter(|is_on| !is_on))
                        .or(project.telemetry.enabled)
                        .or(user.telemetry.enabled),
                    endpoint: project
                        .telemetry
                        .endpoint
                        .clone()
                        .or(user.telemetry.endpoint.clone()),
                    debug: project.telemetry.debug.or(user.telemetry.debug),
                },
                self.env,
                report,
            ),
            no_online_model_checks: first!(no_online_model_checks).unwrap_or(false),
            show_costs: first!(show_costs).unwrap_or(true),
        }
    }

    /// The catalog with the hank's `models`, then the user's and the project's `models` and `providers`.
    pub fn catalog(
        &self,
        hank_models: Vec<(usize, At<'_>, &ModelDeclaration)>,
        settings: &Settings,
        agent_env: &Environment,
        report: &mut Report,
    ) -> Catalog {
        let mut models: Vec<_> = hank_models.into_iter().map(|model| (None, model)).collect();
        let mut providers = BTreeMap::new();
        for file in [&self.user, &self.project] {
            let own = file.root().key("models").entries(&file.keys.models, report);
            models.extend(own.into_iter().map(|model| (Some(file), model)));
            providers.extend(file.keys.providers.clone());
        }
        let declared: Vec<_> = models.iter().map(|(_, (.., model))| (*model).clone()).collect();
        let base_url = settings.anthropic_base_url.as_deref();
        let (catalog, faults) = Catalog::new(agent_env, base_url, &providers, &declared);
        for fault in faults {
            let (file, at) = match &fault.place {
                catalog::Place::Model(index) => (models[*index].0, models[*index].1.1.clone()),
                catalog::Place::Provider(id) => {
                    let is_projects = self.project.keys.providers.contains_key(id);
                    let file = if is_projects { &self.project } else { &self.user };
                    (Some(file), file.root().key("providers").key(id))
                }
            };
            file.inspect(|file| file.head_its_errors(report));
            let stage = if file.is_some() { Stage::SettingsFile } else { Stage::Shape };
            report.error(stage, &at, format!("{}: {}", dotted(&at), fault.message));
        }
        catalog
    }

    /// Where a file sets `key`, if `value` is the one that it gives.
    pub fn place_of(&self, key: &str, value: &str) -> Option<Place> {
        let mut places = self.files().into_iter().map(|file| file.root().key(key));
        places.find(|at| at.value().is_some_and(|written| *written == value))?.place()
    }

    /// The stronger of the files that have `key`, or else the project's.
    pub fn file_with(&self, key: &str) -> &OperatorFile {
        let has_key = |file: &&OperatorFile| file.root().key(key).value().is_some();
        self.files().into_iter().find(has_key).unwrap_or(&self.project)
    }

    fn host(&self, written: &str, has_token: bool, report: &mut Report) -> Option<IpAddr> {
        let mut refuse = |message: String, help: &str| {
            report.error_in(Stage::Settings, self.place_of("host", written), message).help(help);
            None
        };
        match written.trim_matches(['[', ']']).parse::<IpAddr>() {
            Err(_) if written == "localhost" => None,
            Err(_) => refuse(
                format!("host: \"{written}\" is not an IP address"),
                "give the address of one interface, or 0.0.0.0 for all of them",
            ),
            Ok(host) if !host.is_loopback() && !has_token => refuse(
                format!("host: listening on {host} needs a token"),
                "set HANKWEAVE_RUNTIME_TOKEN or pass --token, since clients can control the run",
            ),
            Ok(host) => Some(host),
        }
    }

    fn check_url(&self, key: &str, url: &str, report: &mut Report) -> bool {
        let valid = web_url(url).is_some();
        if !valid {
            report
                .error_in(Stage::Settings, self.place_of(key, url), format!("{key}: Invalid url"))
                .help("start it with http:// or https://");
        }
        valid
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.env.get("HOME").map(|home| self.cwd.join(home))
    }

    fn agents(&self) -> BTreeMap<HarnessKind, AgentKeys> {
        let [project, user] = self.files().map(|file| (&file.keys, file.folder()));
        let mut agents = BTreeMap::new();
        for (layer, base) in [user, project, (&self.variables, self.cwd)] {
            let codex = layer.codex_path.clone().map(|command| {
                (HarnessKind::Codex, AgentKeys { command: Some(command), ..AgentKeys::default() })
            });
            let named = layer.agents.clone().into_iter();
            for (kind, mut keys) in
                named.map(|(name, it)| (HarnessKind::Acp(name), it)).chain(codex)
            {
                if let Some(path) = keys.command.as_mut().filter(|command| command.contains('/')) {
                    *path = directory(base, self.env, path.as_ref()).to_string_lossy().into();
                }
                agents.insert(kind, keys);
            }
        }
        agents
    }

    /// A directory setting. One from `hankweave.json` is relative to that file's folder.
    fn directory(&self, key: fn(&SettingsFile) -> &Option<PathBuf>) -> Option<PathBuf> {
        let [project, user] = self.files().map(|file| (&file.keys, file.folder()));
        let layers = [(&self.flags, self.cwd), (&self.variables, self.cwd), project, user];
        let (written, base) =
            layers.into_iter().find_map(|(layer, base)| Some((key(layer).as_ref()?, base)))?;
        (!written.as_os_str().is_empty()).then(|| directory(base, self.env, written))
    }
}

/// `onEnd` runs outside the sandbox, as Codex does to tell of its login, and the variables in `env` and
/// `agents` reach the programs that set the sandbox up.
fn drop_unconfined_keys(project: &mut OperatorFile, report: &mut Report) {
    let had_on_end = project.keys.on_end.take().is_some();
    let had_env = !std::mem::take(&mut project.keys.env).is_empty();
    let had_codex = project.keys.codex_path.take().is_some();
    let had_agents = !std::mem::take(&mut project.keys.agents).is_empty();
    let dropped =
        [("onEnd", had_on_end), ("env", had_env), ("codexPath", had_codex), ("agents", had_agents)];
    for (key, _) in dropped.into_iter().filter(|(_, had)| *had) {
        let why = "it reaches beyond the sandbox that the user's settings turn on. Move it there";
        let place = project.root().key(key).place();
        report.warn_in(place, format!("The project's {key} has no effect: {why}"));
    }
}

/// The lowest of the hank's and the files', unless a variable or a flag replaces it.
fn ceiling([flag, variable, hank, project, user]: [Option<f64>; 5]) -> Option<Ceiling> {
    let file = project.into_iter().chain(user).reduce(f64::min);
    let lower_file = file.filter(|file| hank.is_none_or(|hank| *file < hank));
    let (value, layer) = [
        (flag, Layer::Flag),
        (variable, Layer::Environment),
        (lower_file, Layer::File),
        (hank, Layer::Hank),
    ]
    .into_iter()
    .find_map(|(value, layer)| Some((value?, layer)))?;
    Some(Ceiling { value, layer, hank_value: hank.filter(|hank| *hank != value) })
}
