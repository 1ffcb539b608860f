//! Flags over variables over the hank's `overrides` over `hankweave.json` over the defaults.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{
    Ceiling, Flags, Layer, Machine, SentinelSettings, Settings, SettingsFile, traces, variables,
};
use crate::hank::config::hank::Overrides;
use crate::hank::config::{At, ContextLayers, Document, Place, Report, Stage, directory, dotted};
use crate::model::catalog::{self, Catalog, ModelDeclaration};
use crate::support::http::web_url;
use crate::support::process::Environment;

pub const SETTINGS_FILE: &str = "hankweave.json";

/// The layers that do not come from the hank.
pub struct Layers<'a> {
    cwd: &'a Path,
    /// Where `hankweave.json` is looked for.
    folder: PathBuf,
    env: &'a Environment,
    flags: SettingsFile,
    variables: SettingsFile,
    file: SettingsFile,
    document: Document,
    /// `hankweave.json`, if there is one.
    pub path: Option<PathBuf>,
    /// The SHA-256 of that file.
    pub hash: Option<String>,
}

impl<'a> Layers<'a> {
    pub fn read(machine: Machine<'a>, flags: &Flags, report: &mut Report) -> Self {
        let Machine { cwd, env, settings_files } = machine;
        let folder = flags.settings_folder.clone().unwrap_or_else(|| cwd.to_owned());
        let path = folder.join(SETTINGS_FILE);
        let read = SettingsFile::parse(&path, &settings_files.in_folder(&folder), report);
        let (path, (file, document)) = (read.is_some().then_some(path), read.unwrap_or_default());
        Self {
            cwd,
            hash: settings_files.hash_in(&folder),
            folder,
            env,
            flags: SettingsFile::of_flags(flags),
            variables: variables::read(env, report),
            file,
            path,
            document,
        }
    }

    pub fn resolve(&self, overrides: &Overrides, report: &mut Report) -> Settings {
        let hank = SettingsFile::of_overrides(overrides);
        let layers = [&self.flags, &self.variables, &hank, &self.file];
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
            |some: &[&SettingsFile]| some.iter().flat_map(|it| it.context.clone()).collect();
        let context =
            ContextLayers { above_codon: blocks(&layers[..2]), below_codon: blocks(&layers[2..]) };
        if context.dreams_without_memory() {
            report
                .error_in(Stage::Settings, None, "context.autoDream needs context.autoMemory")
                .help("set autoMemory.enabled to true, or autoDream.enabled to false");
        }

        Settings {
            context,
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
                directory: self.folder.clone(),
                timeout: seconds(first!(on_end_timeout_seconds).unwrap_or(60)),
            }),
            diet_on_finalize: first!(diet_on_finalize).unwrap_or(true),
            journal_diet_threshold_bytes: first!(journal_diet_threshold_bytes).unwrap_or(4096),
            max_dollars: ceiling(layers.map(|layer| layer.budget.max_dollars)),
            max_seconds: ceiling(layers.map(|layer| layer.budget.max_time_seconds)),
            unpriced_models: first!(budget.unpriced_models).unwrap_or_default(),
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
                &self.file.telemetry,
                self.env,
                report,
            ),
            no_online_model_checks: first!(no_online_model_checks).unwrap_or(false),
            show_costs: first!(show_costs).unwrap_or(true),
        }
    }

    /// The catalog with the hank's `models`, then this file's `models` and `providers`.
    pub fn catalog(
        &self,
        hank_models: Vec<(usize, At<'_>, &ModelDeclaration)>,
        settings: &Settings,
        agent_env: &Environment,
        report: &mut Report,
    ) -> Catalog {
        let root = self.document.root();
        let own_models = root.key("models").entries(&self.file.models, report);
        let (places, models): (Vec<_>, Vec<_>) =
            (hank_models.into_iter().map(|m| (Stage::Shape, m)))
                .chain(own_models.into_iter().map(|model| (Stage::SettingsFile, model)))
                .map(|(stage, (_, at, model))| ((stage, at), model.clone()))
                .unzip();
        let base_url = settings.anthropic_base_url.as_deref();
        let (catalog, faults) = Catalog::new(agent_env, base_url, &self.file.providers, &models);
        for fault in faults {
            let (stage, at) = match &fault.place {
                catalog::Place::Model(index) => places[*index].clone(),
                catalog::Place::Provider(id) => {
                    (Stage::SettingsFile, root.key("providers").key(id))
                }
            };
            report.error(stage, &at, format!("{}: {}", dotted(&at), fault.message));
        }
        catalog
    }

    /// The flags, the variables and the file, and the root of that file.
    pub fn operator(&self) -> ([&SettingsFile; 3], At<'_>) {
        ([&self.flags, &self.variables, &self.file], self.document.root())
    }

    /// Where `hankweave.json` is looked for, whether or not it exists.
    pub fn file_path(&self) -> PathBuf {
        self.folder.join(SETTINGS_FILE)
    }

    /// Where the file sets `key`, if `value` is the one that it gives.
    pub fn place_of(&self, key: &str, value: &str) -> Option<Place> {
        let at = self.document.root().key(key);
        at.value().filter(|written| *written == value).and_then(|_| at.place())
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

    /// A directory setting. One from `hankweave.json` is relative to that file's folder.
    fn directory(&self, key: fn(&SettingsFile) -> &Option<PathBuf>) -> Option<PathBuf> {
        let layers =
            [(&self.flags, self.cwd), (&self.variables, self.cwd), (&self.file, &self.folder)];
        let (written, base) =
            layers.into_iter().find_map(|(layer, base)| Some((key(layer).as_ref()?, base)))?;
        (!written.as_os_str().is_empty()).then(|| directory(base, self.env, written))
    }
}

/// The lower of the hank's and the file's, unless a variable or a flag replaces it.
fn ceiling([flag, variable, hank, file]: [Option<f64>; 4]) -> Option<Ceiling> {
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
