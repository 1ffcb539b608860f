//! Fuzz targets for the files that describe models.

use std::fs;

use tempfile::TempDir;

use super::pi::{Pi, expand, variable};
use super::record::{Cost, Limit, Record};
use super::refresh::records;
use super::table::Table;
use crate::support::fuzz::fuzz_target;
use crate::support::process::Environment;

// Whatever is taken from models.dev is found unchanged in the copy.
fuzz_target!(fuzz_model_listings, |bytes: &[u8]| {
    let Ok(listed) = records(bytes) else { return };
    let table = Table::from_text(Table::text_of(listed.clone()).unwrap());
    assert_eq!(table.starting_with("").count(), listed.len());
    for (key, record) in listed {
        let row = table.starting_with(&key).find(|row| row.key == key).unwrap();
        assert_eq!(row.record(), Some(record));
    }
});

fuzz_target!(fuzz_model_tables, |text: &str| {
    let mut rows: Vec<_> = text.lines().filter_map(|line| line.split_once('\t')).collect();
    rows.sort_by_key(|row| row.0.to_ascii_lowercase());
    let sorted = rows.iter().map(|(key, json)| format!("{key}\t{json}\n")).collect::<String>();
    let (sorted, damaged) = (Table::from_text(sorted), Table::from_text(text.into()));
    for &(key, _) in rows.iter().take(20) {
        assert!(sorted.get(key).unwrap().key.eq_ignore_ascii_case(key));
        assert!(damaged.get(key).is_none_or(|row| row.key.eq_ignore_ascii_case(key)));
        // Bisection finds what a scan finds.
        let prefix = key[..key.floor_char_boundary(key.len() / 2)].to_ascii_lowercase();
        let keys = rows.iter().map(|row| row.0);
        let scanned = keys.filter(|it| it.to_ascii_lowercase().starts_with(&prefix));
        assert!(sorted.starting_with(&prefix).map(|row| row.key).eq(scanned));
    }
});

fuzz_target!(fuzz_pi_files, rounds = 200, |bytes: &[u8]| {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("models.json"), bytes).unwrap();
    let mut env = Environment::default();
    env.set("PI_CODING_AGENT_DIR", folder.path());
    env.set("KEY", "made-up-$KEY");
    let pi = Pi::read(&env);
    assert!(pi.warnings.is_empty() || pi.providers.is_empty());
    for (_, written) in pi.keys() {
        let expanded = expand(written, &env).ok();
        assert!(variable(written, &env).is_none_or(|name| env.get(name) == expanded.as_deref()));
    }
    for provider in pi.providers.values() {
        let mut record = Record::plain("model", Limit::LOCAL);
        for model in provider.models.iter().chain(provider.model_overrides.values()) {
            assert!(!model.apply(&mut record) || record.cost.is_some());
            assert!(record.limit.context > 0 && record.limit.output > 0);
            assert!(record.cost.as_ref().is_none_or(Cost::is_valid));
        }
    }
});
