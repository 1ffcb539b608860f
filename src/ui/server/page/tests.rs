use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::FILES;
use crate::protocol::CodonState;

#[test]
fn every_file_that_a_browser_loads_is_embedded() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/ui/server/page/web");
    let on_disk: BTreeSet<_> = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| [".html", ".svg", ".css", ".js"].iter().any(|end| name.ends_with(end)))
        .collect();
    assert_eq!(on_disk, FILES.iter().map(|(name, _)| name.to_string()).collect());
}

#[test]
fn the_page_has_the_words_of_status_for_each_state_of_a_codon() {
    let schema = json!(schemars::schema_for!(CodonState));
    let cases = schema["oneOf"].as_array().unwrap().iter();
    let names =
        cases.flat_map(|it| it["enum"].as_array().cloned().unwrap_or(vec![it["const"].clone()]));
    for name in names {
        let words = CodonState::deserialize(&name).unwrap().label();
        let key = format!("{}: [", name.as_str().unwrap());
        let is_its_row = |row: &&str| row.trim_start().replace('"', "").starts_with(&key);
        let row = include_str!("web/states.js").lines().find(is_its_row);
        assert!(row.is_some_and(|row| row.ends_with(&format!("{words:?}],"))), "{name}: {row:?}");
    }
}
