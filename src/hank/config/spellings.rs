//! The reference's words for faults of shape, and hints for keys that people write by mistake.

use jsonschema::error::ValidationErrorKind as Kind;

use super::schema::keys_of;
use super::shape::dotted;
use super::{At, GuardrailKeys, nearest};
use crate::hank::harnesses::BadHarness;
use crate::support::text::is_listed;

/// What to write instead, and the keys of a codon or a loop that it replaces.
const OLD_SPELLINGS: &[(&str, &str)] = &[
    ("appendSystemPromptFile", "systemPromptFile"),
    ("appendSystemPromptText", "systemPromptText"),
    ("appendSystemPromptFile or appendSystemPromptText", "systemPrompt"),
    ("promptFile or promptText", "prompt"),
    ("promptFile", "prompts promptFiles"),
    ("checkpointedFiles", "trackedFiles tracking tracked watchedFiles fileTracking"),
    ("rigSetup", "rig setup preSetup"),
    ("archiveOnSuccess", "archiveRigs archiveRig rigTeardown teardown archive archives"),
    ("archiveOnSuccess", "archiving cleanup"),
    ("env", "environment envVars"),
    ("outputFiles", "output outputs"),
    ("continuationMode", "continuation mode"),
    ("budget.maxDollars", "costLimit maxBudget maxCost maxDollars"),
    ("budget.maxTimeSeconds", "maxDuration maxDurationSeconds maxTimeSeconds timeLimit"),
    ("budget.maxOutputTokens", "maxTokens maxOutputTokens tokenLimit"),
];

const OF_CONTEXT: &str = "language sessionSummary autoMemory autoDream";

/// The message and the suggestion for `key` in a strict object whose keys are `known`.
pub(super) fn unknown_key(key: &str, known: &[&str]) -> (String, String) {
    let (is_root, is_item) = (known.contains(&"hank"), known.contains(&"archiveOnSuccess"));
    if is_item && let Some((hint, _)) = OLD_SPELLINGS.iter().find(|(_, old)| is_listed(old, key)) {
        let message = format!("Unknown field \"{key}\". Did you mean \"{hint}\"?");
        return (message, format!("write {hint} instead"));
    }
    let help = match (key, nearest(key, known.iter().copied())) {
        _ if key == "context" || keys_of::<GuardrailKeys>().contains_key(key) => {
            "move it into \"overrides\" or a codon".into()
        }
        _ if is_listed(OF_CONTEXT, key) => "move it into \"context\"".into(),
        ("autoCompactEnabled", _) => {
            "move it into hankweave.json; a codon has \"autoCompact\"".into()
        }
        ("openwolf", _) => "move it into hankweave.json, or its keys into \"context\"".into(),
        ("env", _) if !is_item => "move it into a codon, or into hankweave.json".into(),
        ("requireApproval" | "tools", _) => "move it into a codon".into(),
        ("recommendations", _) if is_root => "it is now called \"overrides\"".into(),
        ("budget", _) if is_root => "the budget of the whole run goes in \"overrides\"".into(),
        ("codons", _) if is_root => "the list of codons is called \"hank\"".into(),
        ("codons" | "terminateOn", _) if is_item => "a loop needs \"type\": \"loop\"".into(),
        ("run", _) if is_item => "a command needs \"type\": \"command\"".into(),
        (_, Some(near)) => format!("did you mean \"{near}\"?"),
        _ if is_root => {
            "if it is a key of a codon, move it into a codon of the \"hank\" array".into()
        }
        _ => "remove it".into(),
    };
    let message = match is_root {
        true => format!("Unrecognized field(s) at hank root: {key}."),
        false => format!("Unrecognized field \"{key}\"."),
    };
    (format!("{message} Valid fields are: {}", known.join(", ")), help)
}

pub(super) fn reference_wording(at: &At<'_>, kind: &Kind) -> Option<String> {
    let wording = match (at.pointer.as_str(), kind) {
        ("/hank", Kind::MinItems { .. }) => "At least one codon required",
        ("/id", Kind::Pattern { .. }) => {
            "ID must contain only lowercase letters, numbers, and hyphens"
        }
        (pointer, Kind::Pattern { .. }) if pointer.ends_with("/harness") => {
            return Some(BadHarness::Unknown.to_string());
        }
        _ => return None,
    };
    Some(wording.into())
}

/// Names a position of a hank as `Codon "<name>" (<id>) - <dotted key>`.
pub fn hank_subject(at: &At<'_>) -> String {
    let path = at.path();
    let (mut rest, mut item, mut names) = (&path[..], at.root(), Vec::new());
    loop {
        let is_inside = !names.is_empty();
        let length = match rest {
            [key, _, ..] if key == if is_inside { "codons" } else { "hank" } => 2,
            [key, _, _, ..] if is_inside && key == "branches" => 3,
            [key, ..] if is_inside && key == "onConflict" => 1,
            _ => break,
        };
        let (way, below) = rest.split_at(length);
        let index = &way[length - 1];
        (rest, item) = (below, way.iter().fold(item, |at, key| at.key(key)));
        let text = |key| item.key(key).value()?.as_str().filter(|text| !text.is_empty());
        let kind = match text("type") {
            Some("loop") => "Loop",
            None | Some("codon") => "Codon",
            Some(_) => "Step",
        };
        let id = text("id").map_or_else(|| format!("index {index}"), str::to_owned);
        names.push(format!("{kind} \"{}\" ({id})", text("name").unwrap_or("unnamed")));
    }
    match (names.join(" -> "), rest) {
        (item, _) if item.is_empty() => dotted(at),
        (item, []) => item,
        (item, _) => format!("{item} - {}", rest.join(".")),
    }
}
