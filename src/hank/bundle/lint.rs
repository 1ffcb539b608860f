//! Warnings about what may work on the author's machine alone.

use std::collections::BTreeSet;

use serde_json::Value;

use super::contents::Contents;
use super::inputs::{WrittenCodon, list, steps};
use super::names;
use crate::hank::config::Source;
use crate::support::secrets::looks_secret;

const HOME_MARKS: [&str; 4] = ["$HOME", "~/", "/Users/", "/home/"];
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
    servers(&hank["overrides"], "overrides", contents);
    for codon in steps(hank) {
        commands(&codon).iter().for_each(|(at, run)| command(run, at, contents));
        variables(&codon.json["env"], &format!("{}.env", codon.key), contents);
        servers(codon.json, &codon.key, contents);
        prompts(&codon, contents);
    }
}

fn command(run: &str, at: &str, contents: &mut Contents) {
    home(run, at, contents);
    mentions(run, at, contents);
    if let Some(mark) = NETWORK_MARKS.iter().find(|mark| run.contains(**mark)) {
        let detail = format!("`{mark}` fetches what the bundle does not pin");
        contents.findings.warn("network-op", at, detail);
    }
}

fn variables(written: &Value, at: &str, contents: &mut Contents) {
    for (name, value) in written.as_object().into_iter().flatten() {
        let (at, value) = (format!("{at}.{name}"), value.as_str().unwrap_or_default());
        home(value, &at, contents);
        if looks_secret(name) && !value.contains("${") {
            let detail = "its value ships in the bundle; list a secret in requirements.env";
            contents.findings.warn("inline-env", &at, detail);
        }
    }
}

fn servers(owner: &Value, at: &str, contents: &mut Contents) {
    for (name, server) in owner["mcpServers"].as_object().into_iter().flatten() {
        let at = format!("{at}.mcpServers.{name}");
        let words = [&server["command"]].into_iter().chain(list(&server["args"]));
        command(&words.filter_map(Value::as_str).collect::<Vec<_>>().join(" "), &at, contents);
        for key in ["env", "headers"] {
            variables(&server[key], &format!("{at}.{key}"), contents);
        }
    }
}

fn commands<'a>(codon: &WrittenCodon<'a>) -> Vec<(String, &'a str)> {
    let (json, key) = (codon.json, &codon.key);
    let mut lists = Vec::from(
        ["rigSetup", "verify", "when", "unless"].map(|name| (format!("{key}.{name}"), &json[name])),
    );
    for (index, group) in list(&json["outputFiles"]).iter().enumerate() {
        lists.push((format!("{key}.outputFiles[{index}].beforeCopy"), &group["beforeCopy"]));
    }
    let own = [
        ("run", &json["run"]),
        ("pick.run", &json["pick"]["run"]),
        ("terminateOn.run", &json["terminateOn"]["run"]),
    ];
    let mut commands: Vec<_> = own
        .into_iter()
        .filter_map(|(name, run)| Some((format!("{key}.{name}"), run.as_str()?)))
        .collect();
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

/// Warns of files that `text` names but that are not packed. Only a key that refers to a file packs
/// it.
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
