//! The values that flags take.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cli::prune::Protected;
use crate::hank::harnesses::HarnessChoice;
use crate::protocol::{Comparison, RollbackTarget};
use crate::support::http::web_url;

/// It completes `Invalid <flag> value: "<value>" (…)`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(pub String);

impl From<&str> for RollbackTarget {
    fn from(target: &str) -> Self {
        let with_type = target.rsplit_once(':').and_then(|(codon, kind)| {
            Some(Self::Codon(codon.into(), serde_json::from_value(kind.into()).ok()?))
        });
        match target {
            "last-success" => Self::LastSuccess,
            "undo" => Self::Undo,
            _ => with_type.unwrap_or_else(|| Self::Name(target.into())),
        }
    }
}

pub fn harness(text: &str) -> Result<HarnessChoice, BadValue> {
    text.parse::<HarnessChoice>().map_err(|why| BadValue(why.to_string()))
}

#[derive(Debug, Clone)]
pub struct Models(pub Vec<String>);

pub fn models(text: &str) -> Result<Models, BadValue> {
    const MOST: usize = 20;
    let models: Vec<_> = text.split(',').map(|name| name.trim().to_owned()).collect();
    for entry in &models {
        match Comparison::harness_and_model(entry) {
            (Some(name), "") => return Err(BadValue(format!("{name}= names no model"))),
            (Some(name), _) => {
                harness(name).map_err(|why| BadValue(format!("the harness before = {why}")))?;
            }
            (None, _) => {}
        }
    }
    // Each names the folders of its trials.
    let slugs: BTreeSet<_> = models.iter().map(|model| Comparison::slug(model)).collect();
    let is_sound = slugs.len() == models.len() && !slugs.contains("") && models.len() <= MOST;
    let rule = format!("must be 1 to {MOST} different models, with commas between them");
    is_sound.then_some(Models(models)).ok_or(BadValue(rule))
}

pub fn positive(text: &str) -> Result<f64, BadValue> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or(BadValue("must be a positive number".into()))
}

pub fn whole<T: TryFrom<u32>, const LEAST: u32, const MOST: u32>(
    text: &str,
) -> Result<T, BadValue> {
    text.parse()
        .ok()
        .filter(|number| (LEAST..=MOST).contains(number) && !text.starts_with('+'))
        .and_then(|number: u32| number.try_into().ok())
        .ok_or_else(|| BadValue(format!("must be a whole number from {LEAST} to {MOST}")))
}

pub fn url(text: &str) -> Result<String, BadValue> {
    web_url(text)
        .map(|_| text.into())
        .ok_or(BadValue("must be a URL that starts with http:// or https://".into()))
}

pub fn shell(text: &str) -> Result<clap_complete::Shell, BadValue> {
    text.parse().map_err(|_| BadValue("must be bash, zsh, fish, elvish or powershell".into()))
}

pub fn pair(text: &str) -> Result<(String, String), BadValue> {
    let (name, value) = text.split_once('=').ok_or(BadValue("must be NAME=VALUE".into()))?;
    Ok((name.into(), value.into()))
}

pub fn age(text: &str) -> Result<Duration, BadValue> {
    let units = [('m', 1), ('h', 60), ('d', 24 * 60), ('w', 7 * 24 * 60)];
    let minutes = units.into_iter().find_map(|(unit, minutes)| {
        Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * minutes)
    });
    let help = "must be a whole number of minutes, hours, days or weeks, as in 90m, 12h, 7d or 4w";
    minutes.map(Duration::from_mins).ok_or(BadValue(help.into()))
}

pub fn protected(text: &str) -> Result<Protected, BadValue> {
    match text {
        "unfinished" => Ok(Protected::Unfinished),
        "undelivered" => Ok(Protected::Undelivered),
        _ => Err(BadValue("must be unfinished or undelivered".into())),
    }
}

pub fn queue(text: &str) -> Result<String, BadValue> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
    let is_valid = (1..=200).contains(&text.len()) && text.chars().all(is_plain);
    is_valid
        .then(|| text.into())
        .ok_or(BadValue("must be up to 200 letters, digits, - and _".into()))
}

/// It is stored and shown, so it may hold no credentials.
pub fn store(text: &str) -> Result<String, BadValue> {
    let is_store = |url: &reqwest::Url| match url.scheme() {
        "s3" | "gs" | "az" => url.has_host(),
        "file" => url.to_file_path().is_ok(),
        _ => false,
    };
    let url = reqwest::Url::parse(text).ok().filter(is_store).ok_or(BadValue(
        "must be s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:///FOLDER".into(),
    ))?;
    match url.authority().contains('@') || url.query().is_some() {
        true => {
            Err(BadValue("must hold no credentials: the store's own variables give them".into()))
        }
        false => Ok(url.as_str().trim_end_matches('/').into()),
    }
}
