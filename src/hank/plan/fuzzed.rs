//! Fuzz targets for prompts, globs and the names of files.

use std::path::{Component, Path};

use serde_json::json;

use super::Globs;
use super::prompt::{front_matter, strip_comments, variables};
use super::sentinel::Destination;
use crate::protocol::{Params, file_name};
use crate::store::Layout;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_prompts, |text: &str| {
    let (stripped, mut all) = (strip_comments(text), text.chars());
    assert!(stripped.chars().all(|kept| all.any(|written| written == kept)));
    assert!(stripped == text || text.contains("<!--"));

    match front_matter::split(text) {
        Ok((None, body)) => assert_eq!(body, text),
        Ok((Some(_), body)) => assert!(text.trim_end().ends_with(body)),
        Err(faults) => {
            assert!(!faults.is_empty());
            assert!(faults.into_iter().all(|fault| text.get(fault.span).is_some()));
        }
    }

    let params = Params([("topic".into(), json!("rain"))].into());
    let params = params.with_item(Some(json!({"Name": "a", "rows": [{"n": 1}]})));
    let expanded = variables::expand(text, Path::new("/workspace"), &params);
    assert!(expanded == text || variables::tags(text).next().is_some() || text.contains("<%%"));
});

// A path, and then a pattern on each line. Both are cut, since nested groups take polynomial time.
fuzz_target!(fuzz_globs, |text: &str| {
    let mut lines = text.lines().map(|line| line.chars().take(48).collect::<String>());
    let path = lines.next().unwrap_or_default();
    let Ok(globs) = Globs::new(&Vec::from_iter(lines.take(4))) else { return };
    if globs.is_match(&path) {
        assert!(Path::new(&path).ancestors().skip(1).all(|folder| globs.may_match_under(folder)));
    }
});

fuzz_target!(fuzz_file_names, |text: &str| {
    let is_one_name = |name: &str| Path::new(name).file_name().is_some_and(|it| it == name);
    for written in text.lines().filter(|line| !line.is_empty()) {
        assert!(is_one_name(&file_name(written)));
        match Destination::parse(written, &[]) {
            Ok(Destination::Managed(name)) => assert!(is_one_name(&name)),
            Ok(Destination::Workspace(path)) => {
                assert!(path.file_name().is_some() && !path.starts_with(Layout::DATA_LINK));
                assert!(path.components().all(|part| matches!(part, Component::Normal(_))));
            }
            Err(_) => {}
        }
    }
});
