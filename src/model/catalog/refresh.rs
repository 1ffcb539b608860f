//! A copy of models.dev on disk, fetched in the background for later starts to read, or before a
//! start that has no recent one.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::Url;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::runtime::Builder;

use super::providers::KNOWN;
use super::record::{Cost, Record};
use super::table::Table;
use crate::support::blocking::blocking;
use crate::support::clock;
use crate::support::http::http_client;
use crate::support::process::Environment;

const SOURCE: &str = "https://models.dev/api.json";
const FRESH_FOR: Duration = Duration::from_secs(6 * 60 * 60);
const OUTDATED_AFTER: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const STARTUP_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 32 << 20;

/// Updates the copy if it is over six hours old. Spawn it and forget it: a failure is only logged,
/// and it may be dropped at any point. The caller honours `noOnlineModelChecks`.
pub async fn refresh(environment: Environment) {
    let Some(path) = cache_path(&environment) else { return };
    let copy = path.clone();
    if blocking(move || is_younger(&copy, FRESH_FOR)).await {
        return;
    }
    match clock::timeout(TIMEOUT, update(environment, path))
        .await
        .unwrap_or_else(|late| Err(late.into()))
    {
        Ok(count) => tracing::info!("Refreshed the model catalog: {count} models"),
        Err(error) => tracing::info!("Could not refresh the model catalog: {error:#}"),
    }
}

/// Refreshes an outdated copy, blocking briefly, so that a new execution does not keep an old
/// release's prices. It tries at most once a week, so an offline machine is rarely delayed. The
/// caller honours `noOnlineModelChecks`, and [`refresh`] reports a failure when it tries again.
pub fn refresh_if_outdated(environment: &Environment) {
    let Some(path) = cache_path(environment) else { return };
    let tried = path.with_extension("tried");
    if is_younger(&path, OUTDATED_AFTER) || is_younger(&tried, OUTDATED_AFTER) {
        return;
    }
    let noted = path.parent().map_or(Ok(()), fs::create_dir_all).and(fs::write(tried, "\n"));
    let runtime = noted.and_then(|()| Builder::new_current_thread().enable_all().build());
    let Ok(runtime) = runtime else { return };
    let update = update(environment.clone(), path);
    _ = runtime.block_on(async { clock::timeout(STARTUP_TIMEOUT, update).await });
    // A name lookup that hangs cannot be cancelled.
    runtime.shutdown_background();
}

fn is_younger(file: &Path, limit: Duration) -> bool {
    let age = fs::metadata(file).and_then(|file| file.modified()).map(|time| time.elapsed());
    matches!(age, Ok(Ok(age)) if age < limit)
}

pub fn cached(environment: &Environment) -> Option<Table> {
    fs::read_to_string(cache_path(environment)?).ok().map(Table::from_text)
}

fn cache_path(environment: &Environment) -> Option<PathBuf> {
    let under = |variable, rest| Some(Path::new(environment.get(variable)?).join(rest));
    let folder = under("HANKWEAVE_MODEL_CATALOG_DIR", "")
        .or_else(|| under("HANKWEAVE_CACHE_DIR", "model-catalog"))
        .or_else(|| under("HOME", ".hankweave/model-catalog"))?;
    Some(folder.join("models-v1.tsv"))
}

async fn update(environment: Environment, path: PathBuf) -> anyhow::Result<usize> {
    let url = Url::parse(environment.get("HANKWEAVE_MODEL_CATALOG_URL").unwrap_or(SOURCE))
        .context("HANKWEAVE_MODEL_CATALOG_URL is not a URL")?;
    // Loading the system's certificates takes long enough to hold up other tasks.
    let prepare = move || anyhow::Ok(http_client(&url, &environment)?.get(url));
    let request = blocking(prepare).await?;
    // A mirror's address may hold a token.
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        ensure!(body.len() + chunk.len() <= LARGEST_REPLY, "the reply is too large");
        body.extend_from_slice(&chunk);
    }
    blocking(move || save(&body, &path)).await
}

fn save(body: &[u8], path: &Path) -> anyhow::Result<usize> {
    let records = records(body)?;
    let count = records.len();
    ensure!(count > 0, "the reply lists no models");
    let folder = path.parent().context("the cache has no folder")?;
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(Table::text_of(records)?.as_bytes())?;
    file.persist(path)?;
    Ok(count)
}

/// Each record is parsed alone, so that one in a new shape does not cost us the rest.
pub(super) fn records(body: &[u8]) -> serde_json::Result<Vec<(String, Record)>> {
    #[derive(Deserialize)]
    struct Listed<'a> {
        #[serde(borrow)]
        models: BTreeMap<String, &'a RawValue>,
    }

    let providers: BTreeMap<String, &RawValue> = serde_json::from_slice(body)?;
    let mut records = Vec::new();
    for provider in KNOWN {
        let Some(raw) = provider.listed_as.and_then(|id| providers.get(id)) else { continue };
        let Ok(listed) = serde_json::from_str::<Listed>(raw.get()) else { continue };
        for (id, raw) in listed.models {
            if let Ok(record) = serde_json::from_str(raw.get())
                && is_usable(&id, &record)
            {
                records.push((format!("{}/{id}", provider.id), record));
            }
        }
    }
    Ok(records)
}

fn is_usable(id: &str, record: &Record) -> bool {
    !id.contains(char::is_control)
        && record.limit.context > 0
        && record.limit.output > 0
        && record.modalities.output.iter().any(|kind| kind == "text")
        && record.cost.as_ref().is_none_or(Cost::is_valid)
}
