//! The parts of `src` import only downward.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// From the top. `docs/internals/architecture.md` says what each does.
const PARTS: [&str; 11] = [
    "cli",
    "ui",
    "runtime",
    "agent",
    "workspace",
    "engine",
    "hank",
    "model",
    "store",
    "protocol",
    "support",
];
/// These parts do not even use some that lie below them.
const KEPT_APART: [(&str, &str); 4] =
    [("ui", "runtime"), ("ui", "engine"), ("agent", "engine"), ("workspace", "engine")];

/// The parts that the source of `file`, a path under `src`, names and must not.
fn forbidden_imports(file: &Path, source: &str) -> Vec<&'static str> {
    let own = file.iter().next().and_then(|it| it.to_str()).unwrap();
    let rank =
        PARTS.iter().position(|part| *part == own).unwrap_or_else(|| panic!("{own} is no part"));
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let from_root =
        Regex::new(&format!(r"(?:\bcrate::|(?:super::){{{depth},}})(\{{[^;]*|\w+)")).unwrap();
    let first_names = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();
    let named: Vec<_> = (from_root.captures_iter(source))
        .flat_map(|path| first_names.captures_iter(path.get(1).unwrap().as_str()))
        .map(|name| name.get(1).unwrap().as_str())
        .collect();
    let is_forbidden = |(at, part): &(usize, &str)| *at < rank || KEPT_APART.contains(&(own, part));
    let forbidden = PARTS.into_iter().enumerate().filter(is_forbidden).map(|(_, part)| part);
    forbidden.filter(|part| named.contains(part)).collect()
}

#[test]
fn no_import_runs_upward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for entry in WalkDir::new(&root).min_depth(2).into_iter().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|it| it == "rs") {
            let file = entry.path().strip_prefix(&root).unwrap();
            let parts = forbidden_imports(file, &fs::read_to_string(entry.path()).unwrap());
            faults.extend(parts.iter().map(|part| format!("{} uses {part}", file.display())));
        }
    }
    assert_eq!(faults, [""; 0]);
}

#[test]
fn the_top_of_src_holds_only_the_parts() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.retain(|name| !PARTS.contains(&name.as_str()) && !name.starts_with('.'));
    names.sort();
    assert_eq!(names, ["lib.rs", "main.rs"]);
}

#[test]
fn an_upward_import_is_seen_however_it_is_written() {
    let in_engine = |source| forbidden_imports(Path::new("engine/budget.rs"), source);
    assert_eq!(in_engine("use crate::agent::harness::Stop;"), ["agent"]);
    assert_eq!(in_engine("use crate::{VERSION, runtime::Ports};"), ["runtime"]);
    assert_eq!(in_engine("let it = super::super::cli::main();"), ["cli"]);
    assert_eq!(in_engine("use super::agent; use crate::hank::plan::Plan;"), [""; 0]);
    assert_eq!(forbidden_imports(Path::new("ui/mod.rs"), "use crate::engine::Engine;"), ["engine"]);
}

#[test]
fn the_code_map_names_files_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let in_a_part = Regex::new(&format!(r"`((?:{})/[\w./]*)`", PARTS.join("|"))).unwrap();
    for page in ["architecture", "extending"] {
        let text = fs::read_to_string(root.join(format!("docs/internals/{page}.md"))).unwrap();
        let mut paths: Vec<_> = in_a_part.captures_iter(&text).map(|it| it[1].to_owned()).collect();
        assert!(paths.len() > 10, "{page}");
        paths.retain(|path| !root.join("src").join(path).exists());
        assert_eq!(paths, [""; 0], "{page}");
    }
}
