use std::fs;
use std::path::Path;

use serde_json::Value;

use super::generated::{assert_schema_current, events_schema};
use super::hank::Hank;
use super::schema::schema_of;
use super::settings::SettingsFile;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_published_schemas_are_current() {
    assert_schema_current("hank", &schema_of::<Hank>());
    assert_schema_current("hankweave", &schema_of::<SettingsFile>());
    assert_schema_current("events", &events_schema());
}

#[test]
fn every_fixture_fits_the_published_schemas() {
    let read = |path: &Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let mut checked = 0;
    for name in ["hank", "hankweave"] {
        let schema = read(&repository().join(format!("schemas/{name}.schema.json")));
        let validator = jsonschema::validator_for(&schema).unwrap();
        let fixtures = fs::read_dir(repository().join("fixtures")).into_iter().flatten();
        let dirs = fixtures.map(|entry| entry.unwrap().path());
        let dirs = dirs.chain([repository().join("src/cli/init")]);
        let files = dirs.map(|dir| dir.join(format!("{name}.json")));
        for file in files.filter(|file| file.exists()) {
            let errors: Vec<_> =
                validator.iter_errors(&read(&file)).map(|e| e.to_string()).collect();
            assert!(errors.is_empty(), "{}: {errors:?}", file.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
}
