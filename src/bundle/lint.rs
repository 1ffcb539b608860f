//! Warnings about what may work on the author's machine alone.

use std::collections::BTreeSet;

use serde_json::Value;

use super::contents::Contents;
use super::inputs::{WrittenCodon, codons, list};
use super::names;
use crate::config::Source;

const HOME_MARKS: [&str; 4] = ["$HOME", "~/", "/Users/", "/home/"];
const SECRET_MARKS: [&str; 4] = ["key", "token", "secret", "password"];
const NETWORK_MARKS: [&str; 14] = [
    "git clone",
    "git fetch",
    "curl",
    "wget",
    "bun install",
    "bun add",
    "npm install",
    "npm ci",
    "pnpm install",
    "pip install",
    "uv pip",
    "brew install",
    "apt-get",
    "fetch(",
];

/// `contents` must be complete.
pub fn warn(hank: &Value, contents: &mut Contents) {
    if !list(&hank["models"]).is_empty() {
        let detail = "the hank declares models, whose names and prices may not hold elsewhere";
        contents.findings.warn("models-block", "models", detail);
    }
    for codon in codons(hank) {
        for (at, command) in commands(&codon) {
            home(command, &at, contents);
            mentions(command, &at, contents);
            if let Some(mark) = NETWORK_MARKS.iter().find(|mark| command.contains(**mark)) {
                let detail = format!("`{mark}` fetches what the bundle does not pin");
                contents.findings.warn("network-op", &at, detail);
            }
        }
        for (name, value) in codon.json["env"].as_object().into_iter().flatten() {
            let at = format!("{}.env.{name}", codon.key);
            home(value.as_str().unwrap_or_default(), &at, contents);
            if SECRET_MARKS.iter().any(|mark| name.to_lowercase().contains(mark)) {
                let detail = "its value ships in the bundle; list a secret in requirements.env";
                contents.findings.warn("inline-env", &at, detail);
            }
        }
        prompts(&codon, contents);
    }
}

fn commands<'a>(codon: &WrittenCodon<'a>) -> Vec<(String, &'a str)> {
    let (json, key) = (codon.json, &codon.key);
    let mut lists = vec![
        (format!("{key}.rigSetup"), &json["rigSetup"]),
        (format!("{key}.verify"), &json["verify"]),
    ];
    for (index, group) in list(&json["outputFiles"]).iter().enumerate() {
        lists.push((format!("{key}.outputFiles[{index}].beforeCopy"), &group["beforeCopy"]));
    }
    let mut commands = Vec::new();
    for (at, steps) in lists {
        for (index, step) in list(steps).iter().enumerate() {
            for (key, run) in [("command.run", &step["command"]["run"]), ("run", &step["run"])] {
                commands.extend(run.as_str().map(|run| (format!("{at}[{index}].{key}"), run)));
            }
        }
    }
    commands
}

fn home(text: &str, at: &str, contents: &mut Contents) {
    if let Some(mark) = HOME_MARKS.iter().find(|mark| text.contains(**mark)) {
        let detail = format!("`{mark}` points into a home folder, which differs between machines");
        contents.findings.warn("home-ref", at, detail);
    }
}

fn prompts(codon: &WrittenCodon<'_>, contents: &mut Contents) {
    let text = codon.json["promptText"].as_str().unwrap_or_default();
    mentions(text, &format!("{}.promptText", codon.key), contents);
    let files = &codon.json["promptFile"];
    for written in list(files).iter().chain([files]).filter_map(Value::as_str) {
        if let Some(file) = contents.dir.resolve(written).ok().and_then(|p| Source::read(&p).ok()) {
            mentions(&file.text, &format!("{}.promptFile", codon.key), contents);
        }
    }
}

/// Only a reference brings a file along, and naming it in a command or a prompt is none.
fn mentions(text: &str, at: &str, contents: &mut Contents) {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
    let paths: BTreeSet<_> = words
        .map(|word| word.trim_start_matches("./").trim_end_matches('.'))
        .filter(|word| word.contains(['.', '/']) && names::is_safe(word))
        .collect();
    for path in paths {
        if !contents.members.contains_key(path) && contents.dir.path.join(path).is_file() {
            let detail = format!("\"{path}\" is named but not packed; a rig's copy step packs it");
            contents.findings.warn("unpacked-file", at, detail);
        }
    }
}
