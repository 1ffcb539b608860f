//! A fuzz target for translating templates.

use super::eta::translate;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_templates, |text: &str| {
    let Ok(translation) = translate(text) else { return assert!(text.contains("<%")) };
    // An error on any line of the source can be placed in the template.
    let lines = 1..=text.split(['\n', '\r']).count();
    assert_eq!(translation.lines.len(), translation.source.matches('\n').count());
    assert!(translation.lines.iter().all(|line| lines.contains(line)));
});
