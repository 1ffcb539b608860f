//! A codon's `sentinels`: finding each one's definition, and placing what is wrong with it.

use std::path::{Path, PathBuf};

use anyhow::anyhow;

use super::Loader;
use super::outline::WrittenCodon;
use crate::hank::config::hank::SentinelEntry;
use crate::hank::config::sentinel::SentinelConfig;
use crate::hank::config::{
    At, Document, ProblemKind, ReadFault, Source, Stage, UnpricedModels, dotted,
};
use crate::hank::plan::sentinel::{Finding, Sources, compile};
use crate::hank::plan::{Access, Sentinel};

impl Loader<'_> {
    /// Adds the text of the files that it reads to `files`.
    pub(super) fn sentinels(
        &mut self,
        codon: &WrittenCodon<'_>,
        files: &mut String,
    ) -> Vec<Sentinel> {
        let mut sentinels: Vec<Sentinel> = Vec::new();
        let entries = codon.at.key("sentinels").entries(&codon.spec.sentinels, self.report);
        for (index, at, entry) in entries {
            let lead = format!("{}, sentinel {}: ", codon.label, index + 1);
            let Some(sentinel) = self.sentinel(entry, &at, &lead, files) else { continue };
            if sentinels.iter().any(|earlier| earlier.id == sentinel.id) {
                let (id, codon) = (&sentinel.id, &codon.spec.id);
                let message = format!("{lead}Duplicate sentinel ID '{id}' in codon {codon}");
                let help = "give each sentinel of a codon its own id";
                self.report
                    .error(Stage::Files, &at.key("sentinelConfig"), message)
                    .of_kind(ProblemKind::DuplicateSentinelId)
                    .help(help);
            }
            sentinels.push(sentinel);
        }
        sentinels
    }

    fn sentinel(
        &mut self,
        entry: &SentinelEntry,
        at: &At<'_>,
        lead: &str,
        files: &mut String,
    ) -> Option<Sentinel> {
        let (file, config_at) = (entry.sentinel_config.as_str(), at.key("sentinelConfig"));
        let (mut document, base) = match file {
            Some(written) => self.sentinel_file(written, &config_at, lead)?,
            None => (config_at.detach(), self.dir.path.clone()),
        };
        if let (Some(_), Some(keys)) = (file, document.root().value()) {
            *files += &keys.to_string();
        }
        let subject = |at: &At<'_>| format!("{lead}Invalid sentinel config: {}", dotted(at));
        let config: SentinelConfig = document.decode(Stage::Files, &subject, self.report)?;

        let access = if self.needs_credentials() { self.inputs.access } else { Access::Offline };
        let mut read = |written: &str| {
            let path = self.dir.resolve_from(&base, written).map_err(|bad| anyhow!(bad.message))?;
            let source = Source::read(&path).map_err(|e| anyhow!("\"{}\" {e}", path.display()))?;
            *files += &source.text;
            Ok(source.text)
        };
        let (catalog, env) = (&self.catalog, &self.environments.runtime);
        let needs_price = self.settings.max_dollars.is_some()
            && self.settings.unpriced_models == UnpricedModels::Refuse;
        let sources = Sources { file, read: &mut read, catalog, env, access, needs_price };
        let (sentinel, findings) = compile(&config, &entry.settings, sources);

        for Finding { path, message, is_error } in findings {
            let start = if path.starts_with("settings.") { at.clone() } else { document.root() };
            let at =
                path.split('.').filter(|key| !key.is_empty()).fold(start, |at, key| at.key(key));
            if is_error {
                let key = if path.is_empty() { path } else { path + ": " };
                let message = format!("{lead}Invalid sentinel config: {key}{message}");
                self.report.error(Stage::Files, &at, message);
            } else {
                self.report.warn_in(at.place(), format!("{lead}{message}"));
            }
        }
        Some(sentinel)
    }

    /// The file's contents, and the directory that its own references start from.
    fn sentinel_file(
        &mut self,
        written: &str,
        at: &At<'_>,
        lead: &str,
    ) -> Option<(Document, PathBuf)> {
        let mut refuse = |message: String, help: &str| {
            self.report.error(Stage::Files, at, format!("{lead}{message}")).help(help);
            None
        };
        let path = match self.dir.resolve(written) {
            Ok(path) => path,
            Err(bad) => return refuse(format!("sentinelConfig {}", bad.message), bad.help),
        };
        let unparsed = format!("Failed to parse sentinel config file {written}");
        let source = match Source::read(&path) {
            Ok(source) => source,
            Err(fault) => {
                let message = match fault {
                    ReadFault::Missing => format!("Sentinel config file not found: {written}"),
                    _ => format!("{unparsed}: it {fault}"),
                };
                return refuse(message, &self.dir.help(&path, &fault));
            }
        };
        let document =
            Document::parse(source, Stage::Files, &format!("{lead}{unparsed}"), self.report)?;
        Some((document, path.parent().map(Path::to_owned)?))
    }
}
