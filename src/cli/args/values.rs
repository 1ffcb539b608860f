//! The values that flags take. An error completes `Invalid <flag> value: "<value>" (…)`.

use clap::ValueEnum;

use crate::config::HarnessChoice;
use crate::http::web_url;
use crate::protocol::RollbackTarget;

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

pub fn harness(text: &str) -> Result<HarnessChoice, &'static str> {
    HarnessChoice::from_str(text, false).map_err(|_| "must be auto, builtin or claude")
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or("must be a positive number")
}

pub fn whole<T: TryFrom<u32>, const LEAST: u32, const MOST: u32>(text: &str) -> Result<T, String> {
    text.parse()
        .ok()
        .filter(|number| (LEAST..=MOST).contains(number) && !text.starts_with('+'))
        .and_then(|number: u32| number.try_into().ok())
        .ok_or_else(|| format!("must be a whole number from {LEAST} to {MOST}"))
}

pub fn url(text: &str) -> Result<String, &'static str> {
    web_url(text).map(|_| text.into()).ok_or("must be a URL that starts with http:// or https://")
}

pub fn shell(text: &str) -> Result<clap_complete::Shell, &'static str> {
    text.parse().map_err(|_| "must be bash, zsh, fish, elvish or powershell")
}
