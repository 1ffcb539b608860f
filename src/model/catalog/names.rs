//! The spellings of models and providers.

use super::model::Effort;
use super::providers::KNOWN;

/// Pinned, so that a hank means the same model after an upgrade.
const SHORTCUTS: &[(&str, &str)] = &[
    ("haiku", "claude-haiku-4-5"),
    ("sonnet", "claude-sonnet-5"),
    ("opus", "claude-opus-5"),
    ("fable", "claude-fable-5-1"),
    ("gpt-5.6", "gpt-5.6-sol"),
    ("gemini-flash", "gemini-3.8-flash"),
    ("gemini-pro", "gemini-3.1-pro-preview"),
];

pub fn shortcut(written: &str) -> Option<&'static str> {
    let written = written.to_ascii_lowercase();
    let name = written.strip_prefix("claude-").unwrap_or(&written);
    SHORTCUTS.iter().find(|(short, _)| *short == name).map(|(_, id)| *id)
}

pub fn shortcut_of(provider: &str, id: &str) -> Option<&'static str> {
    let found = SHORTCUTS.iter().find(|(_, target)| *target == id);
    found.filter(|_| home_provider(id) == Some(provider)).map(|(short, _)| *short)
}

pub fn renamed_provider(written: &str) -> Option<&'static str> {
    match written {
        "zhipuai" | "z-ai" => Some("zai"),
        "moonshot" | "moonshot-ai" => Some("moonshotai"),
        "openai-codex" => Some("openai"),
        "azure" => Some(super::providers::AZURE),
        "vertex" | "vertex_ai" => Some(super::providers::VERTEX),
        _ => None,
    }
}

/// The maker of a model, going by its id.
pub fn home_provider(id: &str) -> Option<&'static str> {
    let id = id.to_ascii_lowercase();
    let inside = [("claude", "anthropic"), ("gemini", "google"), ("deepseek", "deepseek")];
    let starts = [
        ("glm-", "zai"),
        ("kimi", "moonshotai"),
        ("gpt-", "openai"),
        ("o1", "openai"),
        ("o3", "openai"),
        ("o4", "openai"),
    ];
    let found = inside.into_iter().find(|(word, _)| id.contains(word));
    found.or(starts.into_iter().find(|(start, _)| id.starts_with(start))).map(|(_, home)| home)
}

pub fn split_effort(id: &str) -> Option<(&str, Effort)> {
    let (base, suffix) = id.rsplit_once('-').filter(|(base, _)| !base.is_empty())?;
    match suffix.to_ascii_lowercase().as_str() {
        "low" => Some((base, Effort::Low)),
        "high" => Some((base, Effort::High)),
        "xhigh" => Some((base, Effort::ExtraHigh)),
        _ => None,
    }
}

/// How many leading words two ids share.
pub fn shared_words(one: &str, other: &str) -> usize {
    let marks = ['-', '/', '_', ':'];
    one.split(marks).zip(other.split(marks)).take_while(|(a, b)| a.eq_ignore_ascii_case(b)).count()
}

/// Up to three of `keys` and the shortcuts that resemble `written`. They are only suggested, never
/// used in its place.
pub fn suggestions(written: &str, keys: &[String]) -> Vec<String> {
    let written = written.to_ascii_lowercase().replace([' ', '_'], "-");
    let (provider, id) = match written.split_once('/') {
        Some((provider, id)) => (Some(provider), id),
        None => (None, written.as_str()),
    };
    let provider = provider.filter(|id| KNOWN.iter().any(|known| known.id == *id));
    let likeness = |other: &str| {
        let other = other.to_ascii_lowercase();
        let inside = if id.len() > 2 && other.contains(id) { 0.35 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(id, &other) + inside
    };
    let listed = keys.iter().filter_map(|key| {
        let (theirs, other) = key.split_once('/')?;
        let at_home = if home_provider(other) == Some(theirs) { 0.15 } else { 0.0 };
        provider.is_none_or(|ours| ours == theirs).then(|| (likeness(other), at_home, key.as_str()))
    });
    let short = SHORTCUTS.iter().map(|(short, _)| (likeness(short), 0.15, *short));
    let mut near: Vec<_> = listed.chain(short).filter(|(score, ..)| *score >= 0.6).collect();
    near.sort_by(|a, b| (b.0 + b.1).total_cmp(&(a.0 + a.1)));
    near.into_iter().take(3).map(|(.., name)| name.into()).collect()
}

pub fn did_you_mean(suggestions: &[String]) -> String {
    match suggestions {
        [] => String::new(),
        names => format!(" Did you mean '{}'?", names.join("' or '")),
    }
}
