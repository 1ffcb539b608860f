use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;
use tempfile::TempDir;

use super::archive::Header;
use super::canonical::canonical;
use super::fuzzed::{Files, HANK, lock_of, tar_of};
use super::lock::Mode;
use super::*;
use crate::support::cache::Cache;

/// The error, after which nothing may have been written.
fn refusal(tar: &[u8]) -> Option<String> {
    let home = TempDir::new().unwrap();
    let path = home.path().join("a.hank");
    std::fs::write(&path, zstd::encode_all(tar, 1).unwrap()).unwrap();
    let env = [("HANKWEAVE_CACHE_DIR", ".")].into_iter().collect();
    let error = open(&path, &Cache::open("bundles", home.path(), &env).unwrap()).err()?;
    assert_eq!(home.path().join("bundles").read_dir().unwrap().count(), 0);
    Some(format!("{error:#}"))
}

#[test]
fn a_bundle_that_differs_from_its_lock_or_leaves_its_folder_is_refused() {
    let honest = |files: Files| tar_of(&lock_of(files), files);
    let with = |name: &str| honest(&[HANK, (name, "x")]);
    let lock = lock_of(&[HANK]);
    let oversized = Header { path: "big".into(), mode: Mode::Plain, size: 2 << 30 }.encode(0);
    assert_eq!(refusal(&with(&"é".repeat(120))), None);
    for (tar, cause) in [
        (with("../x"), "unsafe or reserved"),
        (with("/x"), "unsafe or reserved"),
        (with("a/.GIT/x"), "unsafe or reserved"),
        (with("aux.txt"), "a device"),
        (with("HANK.json"), "collides"),
        (with("hank.json/x"), "needs a directory"),
        (honest(&[("a", "x")]), "missing hank.json"),
        (tar_of(&lock, &[]), "missing member hank.json"),
        (tar_of(&lock, &[HANK, ("b", "")]), "extra member b"),
        (tar_of(&lock, &[HANK, HANK]), "duplicate member"),
        (tar_of(&lock, &[("hank.json", "[]")]), "hank.json: does not match hank.lock"),
        (tar_of(&lock.replace("0.12.0", "0.12.1"), &[HANK]), "bundleHash does not match"),
        (honest(&[HANK])[..700].to_vec(), "cut short"),
        ([honest(&[HANK]), vec![1]].concat(), "exactly two zero blocks"),
        (oversized, "limit of 1 GiB"),
    ] {
        let error = refusal(&tar).unwrap_or_default();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn canonical_json_is_written_as_javascript_writes_it() {
    let value = json!({"é": [1.0, 0.5, 1e21, 1e-7, -0.0], "z": "\u{1}\n\u{7f}é", "A": null});
    assert_eq!(
        canonical(&value),
        "{\"A\":null,\"z\":\"\\u0001\\n\u{7f}é\",\"é\":[1,0.5,1e+21,1e-7,0]}"
    );
    assert!(
        lock_of(&[HANK])
            .contains("4712db15a513ccbee102822b897bb7e7a44921a572f3af7a6239bd930eb9e330")
    );
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_changed_byte_outside_the_lock_gets_through(place: prop::sample::Index, change in 1..=255u8) {
        let long = "a".repeat(120);
        let files = [(&*long, "text"), HANK];
        let lock = lock_of(&files);
        let mut tar = tar_of(&lock, &files);
        let place = place.index(tar.len());
        tar[place] ^= change;
        prop_assert!(refusal(&tar).is_some() || (512..512 + lock.len()).contains(&place));
    }
}
