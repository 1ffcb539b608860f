use std::collections::BTreeSet;

use super::FILES;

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
