//! Fuzz targets for finding secrets and masking them.

use std::io::Write;
use std::sync::Arc;

use serde_json::{Value, json};

use super::dotenv::assignments;
use super::{Masker, Search, Secret, Stream, masked, redact_json_line};
use crate::support::fuzz::{fuzz_target, pieces};

/// Every way of masking agrees on `text`.
fn check_masking(secrets: impl IntoIterator<Item = Secret>, text: &str) {
    let (masker, bytes) = (Arc::new(Masker::default().with(secrets)), text.as_bytes());
    let mut stream = Stream::new(masker.clone());
    let mut streamed: Vec<_> = pieces(bytes).flat_map(|it| stream.push(it.to_vec())).collect();
    streamed.extend(stream.finish());
    assert_eq!(streamed, &*masker.bytes(bytes));

    let (mut search, has_secret) = (Search::new(masker.clone()), masker.is_in(bytes));
    assert_eq!(pieces(bytes).any(|piece| search.write_all(piece).is_err()), has_secret);
    assert_eq!(masker.overwrite(&mut bytes.to_vec()), has_secret);

    let json = masker.json(json!([text, masked("DB", text)]).to_string());
    assert!(serde_json::from_str::<Value>(&json).is_ok(), "{json}");
}

fuzz_target!(fuzz_variables, |value: &str| {
    check_masking(Secret::guess("DB", value), value);
    assert_eq!(redact_json_line(value).len(), value.len());
});

fuzz_target!(fuzz_dotenv_files, rounds = 100, |text: &str| {
    assert!(assignments(text).all(|(name, _)| !name.contains(['=', '\n'])));
    check_masking(Secret::all_in(assignments(text).take(8), &[]), text);
});
