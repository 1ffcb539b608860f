//! A fuzz target for notes, as a person or a model writes them.

use super::{Note, lessons};
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_notes, |text: &str| {
    assert!(Note::all_in(text).iter().all(|Note(it)| !it.is_empty() && !it.contains('\n')));
    assert!(lessons(text).iter().all(|Note(it)| !it.contains(char::is_control)));
});
