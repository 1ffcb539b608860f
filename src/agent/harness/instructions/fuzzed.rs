//! A fuzz target for instruction files.

use super::markdown::{FrontMatter, imports};
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_instructions, |text: &str| {
    for path in imports(text) {
        assert!(text.contains(&format!("@{path}")) && !path.contains(char::is_whitespace));
    }
    let front_matter = FrontMatter::of(text);
    let values = front_matter.list("paths").into_iter().chain(front_matter.text("description"));
    values.for_each(|value| assert!(!value.is_empty() && !value.contains('\n')));
    assert!(!front_matter.first_line().contains('\n'));
});
