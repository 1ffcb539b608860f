use std::fs;
use std::path::Path;

use serde_json::Value;

use super::hank::Hank;
use super::schema::schema_of;
use super::sentinel::SentinelConfig;
use super::settings::SettingsFile;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// `UPDATE_SCHEMAS=1 cargo test --lib schemas` rewrites them.
#[test]
fn the_published_schemas_are_current() {
    let schemas = [
        ("hank", schema_of::<Hank>()),
        ("hankweave", schema_of::<SettingsFile>()),
        ("sentinel", schema_of::<SentinelConfig>()),
    ];
    for (name, schema) in schemas {
        let path = repository().join(format!("schemas/{name}.schema.json"));
        let text = format!("{schema:#}\n");
        if std::env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(
            fs::read_to_string(&path).unwrap() == text,
            "{name} is stale; set UPDATE_SCHEMAS=1"
        );
    }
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
