//! Fuzz targets for the files that a user writes.

use std::fs;
use std::path::{Component, Path};

use serde_json::Value;

use super::commands::workspace_path;
use super::load;
use crate::hank::config::sentinel::SentinelConfig;
use crate::hank::config::{
    Document, Flags, Machine, Problems, Report, SETTINGS_FILE, Source, Stage, dotted,
};
use crate::hank::plan::{Access, Inputs};
use crate::support::fuzz::{file_of, fuzz_target, halves};
use crate::support::process::Environment;

fn check_shown(problems: &Problems) {
    assert!(!problems.located().is_empty() && !problems.to_string().is_empty());
    for place in problems.each().filter_map(|(_, problem)| problem.place.as_ref()) {
        assert!(place.source.text.get(place.span.clone()).is_some());
    }
}

// A hank, and perhaps an empty line and the settings. A fault of shape costs compiling a schema.
fuzz_target!(fuzz_hanks, rounds = 30, |text: &str| {
    let (hank, settings) = halves(text);
    let written: Value = hank.trim_start_matches('\u{feff}').parse().unwrap_or_default();
    // A sentinel runs JavaScript, and a hank step may name any file of the machine.
    if [r#""sentinels""#, r#""type":"hank""#].iter().any(|it| written.to_string().contains(it)) {
        return;
    }
    let (folder, path) = file_of(hank.as_bytes());
    if !settings.is_empty() {
        fs::write(folder.path().join(SETTINGS_FILE), settings).unwrap();
    }
    let (env, flags, files) = (Environment::default(), Flags::default(), Default::default());
    let machine = Machine { cwd: folder.path(), env: &env, settings_files: &files };
    match load(Inputs { hank: &path, machine, flags: &flags, access: Access::Offline }) {
        Ok(loaded) => {
            assert_eq!(loaded.plan.items.len(), written["hank"].as_array().unwrap().len())
        }
        Err(problems) => check_shown(&problems),
    }
});

fuzz_target!(fuzz_sentinel_files, rounds = 30, |bytes: &[u8]| {
    let Ok(source) = Source::decode(Path::new("sentinel.json"), bytes) else { return };
    let mut report = Report::default();
    let config = Document::parse(source, Stage::Files, "Invalid JSON", &mut report)
        .and_then(|mut it| it.decode::<SentinelConfig>(Stage::Files, &dotted, &mut report));
    match report.finish() {
        Ok(_) => assert!(config.is_some()),
        Err(problems) => check_shown(&problems),
    }
});

fuzz_target!(fuzz_copy_targets, |text: &str| {
    for path in text.lines().filter_map(|written| workspace_path(written).ok()) {
        assert!(path.file_name().is_some());
        assert!(
            path.components().all(|it| matches!(it, Component::Normal(name) if name != ".git"))
        );
    }
});
