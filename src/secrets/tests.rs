use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

fn masker(pairs: &[(&str, &str)]) -> Masker {
    Masker::default().with(pairs.iter().map(|(name, value)| Secret::key(name, value).unwrap()))
}

#[test]
fn a_secret_is_long_and_named_as_one() {
    let long = "made-up-0123456789";
    for name in [
        "API_KEY",
        "github_token",
        "DB_PASSWORD_2",
        "x-api-key",
        "PGPASSWORD",
        "KEY1",
        "GH_AUTH",
        "apiToken",
    ] {
        assert!(Secret::guess(name, long).is_some(), "{name}");
    }
    for name in
        ["MONKEY", "KEYBOARD", "TOKENIZER", "PUBLIC_KEY", "TOKEN_FILE", "AUTH_URL", "PATH", ""]
    {
        assert!(Secret::guess(name, long).is_none(), "{name}");
    }
    let existing = env!("CARGO_MANIFEST_DIR").to_owned() + "/src/secrets/mod.rs";
    for value in ["fifteen-letters", "12345678901234567890", &existing] {
        assert!(Secret::guess("API_KEY", value).is_none(), "{value}");
    }
    for (value, counts) in [("sk-12345", true), ("ollama", false), ("placeholder", false)] {
        assert_eq!(Secret::key("KEY", value).is_some(), counts, "{value}");
    }
}

#[test]
fn every_spelling_is_masked() {
    let masker = masker(&[("A", "pä/ss\"wo\\rd+1\r")]);
    for spelling in [
        r#"pä/ss"wo\rd+1"#,
        r#"pä/ss\"wo\\rd+1"#,
        r#"pä\/ss\"wo\\rd+1"#,
        r#"p\u00e4/ss\"wo\\rd+1"#,
        r#"pä/ss\\\"wo\\\\rd+1"#,
        "p%C3%A4%2Fss%22wo%5Crd%2B1",
    ] {
        let text = format!("<{spelling}>");
        assert_eq!(masker.text(&text), "<[masked secret: A]>");
        let masked = masker.json(json!({ &text: [text] }).to_string());
        assert_eq!(masked, r#"{"<[masked secret: A]>":["<[masked secret: A]>"]}"#);
    }
}

#[test]
fn a_key_of_many_lines_is_masked_line_by_line() {
    let key = "-----BEGIN MADE UP-----\nAAAABBBBCCCCDDDDEEEE\n-----END MADE UP-----";
    let masker = masker(&[("K", key)]);
    assert_eq!(masker.text(key), "[masked secret: K]");
    assert_eq!(masker.text("2:AAAABBBBCCCCDDDDEEEE\r\n"), "2:[masked secret: K]\r\n");
}

#[test]
fn json_stays_valid_where_a_secret_looks_like_its_syntax() {
    let masker = masker(&[("A", "12345678"), ("B", "n-made-up"), ("C", r#"{"a":"b"}"#)]);
    let json = json!([12345678, "\n-made-up", {"a": "b"}]).to_string();
    assert_eq!(masker.json(json.clone()), json);
}

#[test]
fn a_stream_holds_back_only_what_may_begin_a_secret() {
    let mut stream = Stream::new(Arc::new(masker(&[("A", "made-up-1")])));
    assert_eq!(stream.push(b"made\n".into()), b"made\n");
    assert_eq!(stream.push(b"x made-".into()), b"x ");
    assert_eq!(stream.push(b"up-1 mad".into()), b"[masked secret: A] ");
    assert_eq!(stream.finish(), b"mad");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The secrets begin, end and hold one another.
    #[test]
    fn no_way_of_cutting_changes_the_result(
        pieces in prop::collection::vec("(ab-|ab-ab-ab|-c|a|b|-|\n){0,4}", 0..12),
    ) {
        let masker =
            Arc::new(masker(&[("A", "ab-ab-ab"), ("B", "ab-ab-ab-ab-c"), ("C", "b-ab-ab-c")]));
        let mut stream = Stream::new(masker.clone());
        let mut masked: Vec<_> =
            pieces.iter().flat_map(|piece| stream.push(piece.clone().into())).collect();
        masked.extend(stream.finish());
        prop_assert_eq!(masked, masker.bytes(pieces.concat().as_bytes()).into_owned());
    }
}

#[test]
fn a_password_in_a_url_is_a_secret_and_whatever_is_masked_is_not_shown() {
    let url = "postgres://app:made-up-2@db/main";
    assert!(Secret::guess("DB", url) == Secret::key("DB", "made-up-2"));
    assert_eq!(masked("DB", url), "postgres://app:••••••@db/main");
    for plain in ["postgres://my_project:my_project@db/x", "http://db:8080?to=somebody@example.com"]
    {
        assert!(Secret::guess("DB", plain).is_none(), "{plain}");
    }
    assert_eq!(masked("DB_PASS", "short"), "•••••• (5 chars)");
    assert_eq!(masked("SITE", "http://host:80/a@b"), "http://host:80/a@b");
}
