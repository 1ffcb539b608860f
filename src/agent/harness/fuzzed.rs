//! Fuzz targets for what outside agents print and save.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::codex::rollout::Rollout;
use super::log::{self, Entry, Reader, Writer};
use super::outside::lines::Lines;
use super::translate::Translator;
use super::{Assignment, Report};
use crate::hank::harnesses::{HarnessKind, Session};
use crate::model::catalog::Model;
use crate::store::Layout;
use crate::support::fuzz::{file_of, fuzz_target, pieces};

/// A job with no keys and no rules, in the execution directory `root`.
pub fn job_in(root: &Path) -> Assignment {
    Assignment {
        codon: "a".into(),
        model: Arc::new(Model::sample()),
        fallbacks: Vec::new(),
        prompt: "Work.".into(),
        system_prompt: None,
        continues: None,
        told_from: Vec::new(),
        turn: 0,
        resumes: false,
        inbox: Default::default(),
        quota_wait: Duration::ZERO,
        patience: Default::default(),
        headroom: Default::default(),
        retries: 0,
        layout: Layout::new(root),
        log: root.join("a-claude.log"),
        env: Default::default(),
        toolset: Arc::default(),
        sandbox: Default::default(),
        idle_timeout: Duration::ZERO,
        auto_compact: true,
        context: None,
    }
}

fuzz_target!(fuzz_agent_output, rounds = 500, |bytes: &[u8]| {
    let mut cutter = Lines::default();
    let lines: Vec<_> = pieces(bytes).flat_map(|piece| cutter.push(piece)).flatten().collect();
    let ended = bytes.split_inclusive(|byte| *byte == b'\n').filter(|it| it.ends_with(b"\n"));
    assert_eq!(lines, Vec::from_iter(ended));

    let session = Session::new("own".into(), HarnessKind::Claude, "transcript");
    let mut translator = Translator::new(Arc::new(Model::sample()), session);
    let entries = lines.iter().filter_map(|line| Entry::parse(line).ok());
    let (mut starts, mut spent) = (0, 0.0);
    for report in entries.flat_map(|entry| translator.read(entry.line)) {
        match report {
            Report::Started(_) => starts += 1,
            Report::Spent(spend) => {
                assert!(spend.cost.is_finite() && spend.cost >= 0.0, "{}", spend.cost);
                spent += spend.cost;
            }
            _ => {}
        }
    }
    assert!(starts <= 1);
    if let Some(totals) = translator.outcome(1, "").totals {
        assert!(totals.cost.is_finite() && totals.cost >= spent - 1e-9, "{}", totals.cost);
    }
});

fuzz_target!(fuzz_log_files, rounds = 200, |bytes: &[u8]| {
    let (folder, path) = file_of(bytes);
    let entries: Vec<_> = Reader::open(&path).unwrap().collect();
    let is_only_torn = entries.iter().rev().skip(1).all(Result::is_ok);
    assert!(is_only_torn || log::check(&path).is_err());
    assert_eq!(Rollout::read("id", path).is_some(), is_only_torn);

    let copy = folder.path().join("copy");
    let mut writer = Writer::open(&copy).unwrap();
    entries.iter().flatten().for_each(|entry| writer.append(&entry.json).unwrap());
    log::check(&copy).unwrap();
    assert_eq!(log::lines(&copy).count(), entries.iter().flatten().count());
});
