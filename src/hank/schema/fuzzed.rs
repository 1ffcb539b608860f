//! A fuzz target that compares a [`Document`] with serde_json's reading of the same text.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{Document, Validator};
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_documents, |text: &str| {
    static UNIQUE: LazyLock<Validator> = LazyLock::new(|| {
        let own = json!({"$ref": "#"});
        Validator::new(&json!({"uniqueItems": true, "items": own, "additionalProperties": own}))
            .unwrap()
    });
    // serde_json gives a key that starts so a meaning of its own.
    if text.contains("$serde_json") {
        return;
    }
    let (document, value) = (Document::parse(text), text.parse::<Value>());
    assert_eq!(document.is_ok(), value.is_ok());
    let (Ok(document), Ok(value)) = (document, value) else { return };
    let only_that = Validator::new(&json!({"const": value})).unwrap();
    assert_eq!(only_that.mismatches(&document, 1).first, []);
    assert!(UNIQUE.mismatches(&document, 3).first.len() <= 3);
});
