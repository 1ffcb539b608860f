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
    let existing = env!("CARGO_MANIFEST_DIR").to_owned() + "/src/support/secrets/mod.rs";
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
    assert!(Secret::guess("DB", "http://db:8080?to=somebody@example.com").is_none());
    assert_eq!(masked("DB", "Host=db;Pwd=x;Port=1"), "Host=db;Pwd=••••••;Port=1");
    assert_eq!(masked("DB_PASS", "short"), "•••••• (5 chars)");
    assert_eq!(masked("SITE", "http://host:80/a@b"), "http://host:80/a@b");
}

/// `text`, as it is shown in a run that has these variables.
fn shown(variables: &[(&str, &str)], text: &str) -> String {
    let masker = Masker::default().with(Secret::all_in(variables.iter().copied(), &[]));
    let once = masker.text(text).into_owned();
    assert_eq!(masker.text(&once), once, "a second pass must change nothing");
    assert_eq!(masker.json(json!([text]).to_string()), json!([once]).to_string());
    once
}

#[test]
fn a_short_password_is_masked_wherever_it_stands() {
    for (name, value) in [
        ("DB_PASSWORD", "Tr0ub4dor&3x"),
        ("DB_PASSWORD", "correcthorse"),
        ("DB_PASSWORD", "493817265049"),
        ("DB_PASSWORD_PROD", "hunter2"),
        ("MYSQL_PWD", "s3cr3t"),
        ("MYSQL_PWD", "/x8f3kq"),
        ("PGPASSWORD", "oPenSesame"),
        ("SSHPASS", "made-up-1"),
        ("SMTP_PASS", "made up!"),
        ("REDISCLI_AUTH", "made-up-1"),
        ("dbPassword", "made-up-1"),
        ("JWT_SECRET", "made-up-1"),
        ("MAPS_API_KEY", "abc123xyz"),
        ("CI_TOKEN", "abc123xyz"),
    ] {
        let masked = format!("-p[masked secret: {name}].");
        assert_eq!(shown(&[(name, value)], &format!("-p{value}.")), masked);
    }
}

#[test]
fn a_password_that_is_an_ordinary_word_is_masked_only_beside_its_name() {
    let mask = "[masked secret: DB_PASSWORD]";
    for value in ["sunrise", "4711", "abc123", "shop_backend2", "project2"] {
        let variables =
            [("DB_PASSWORD", value), ("DB_USER", "shop_backend2"), ("PWD", "/gone/project2")];
        let text = |it: &str| format!("DB_PASSWORD={it}\n{{\"DB_PASSWORD\": \"{it}\"}} at {value}");
        assert_eq!(shown(&variables, &text(value)), text(mask));
    }
    let url = "postgres://my_project1:my_project1@db/x";
    assert_eq!(shown(&[("DB", url)], url), "postgres://my_project1:[masked secret: DB]@db/x");
}

#[test]
fn a_password_is_found_in_every_form_of_connection_string() {
    for (form, password) in [
        ("Server=db;User Id=sa;Password=%;Encrypt=true", "made up 1"),
        ("Password=%;Server=db", "made up 1"),
        ("Server=db; Password = '%'; Port=1", "made;up-1"),
        ("DRIVER={ODBC 18};UID=sa;PWD={%};", "made;up-1"),
        ("host=db password=% dbname=x", "made-up-1"),
        ("jdbc:mysql://db/x?user=app&password=%&ssl=1", "made-up-1"),
        ("cache:6380,password=%,ssl=True", "made-up-1"),
        ("AccountName=a;AccountKey=%;Suffix=b", "bWFkZS11cC0x=="),
        ("redis://:%@cache:6379", "made-up-1"),
        ("amqp://a:other-one-2@h1,amqp://b:%@h2", "made@up-1"),
        ("https://%@git.test/repo", "made-up-0123456789"),
        ("app:%@tcp(db:3306)/x", "made-up-1"),
        ("jdbc:oracle:thin:app/%@db:1521/x", "made-up-1"),
        ("app/%@//db/x", "made-up-1"),
        ("-Xmx1g -Dspring.datasource.password=% -Dother=1", "made-up-1"),
        (r#"{"user": "app", "password": "%"}"#, "made-up-1"),
        ("x-team: blue\nauthorization: Bearer %", "made-up-0123456789"),
    ] {
        let value = form.replace('%', password);
        let rest = shown(&[("DB", &value)], &format!("{value} and {password}"));
        let rest = rest.replace("a:[masked secret: DB]", "a:other-one-2");
        assert_eq!(rest, format!("{form} and %").replace('%', "[masked secret: DB]"));
    }
    let encoded = [("DB", "postgres://app:made%2Fup!1@db/x")];
    assert_eq!(shown(&encoded, "made/up!1"), "[masked secret: DB]");
}

#[test]
fn folders_switches_and_settings_are_no_passwords() {
    for (name, value) in [
        ("PWD", "/gone1"),
        ("OLDPWD", "/gone/for/good-1"),
        ("INIT_PWD", "/gone/for/good-1"),
        ("PGPASSFILE", "/gone/for/good-1"),
        ("PGPASSWORD", "postgres"),
        ("ASK_PASSWORD", "false"),
        ("PASS", "2"),
        ("PASS_RATE", "0.9512"),
        ("PASSWORD_ENCRYPTION", "scram-sha-256"),
        ("SORT_KEY", "column_2"),
        ("MAX_TOKENS", "409600"),
        ("PATH", "/opt/key:/usr/local/bin:/usr/bin:/bin"),
        ("USES", "actions/checkout@v4"),
        ("REPO", "ssh://git@git.test/repo"),
        ("MESSAGE", "Fix the password: reset2 was broken"),
        ("DSN", "Server=db;Password=${DB_PASSWORD}"),
    ] {
        let line = format!("{name}={value}");
        assert_eq!(shown(&[(name, value)], &line), line);
    }
}

#[test]
fn a_request_keeps_what_the_provider_signed() {
    let masker = masker(&[("A", "made-up-1")]);
    let request = |open: &str| {
        let blocks = json!([
            {"type": "thinking", "thinking": "made-up-1", "signature": "c2ln"},
            {"type": "thinking", "thinking": open, "signature": ""},
            {"type": "tool_use", "input": {"signature": open}},
        ]);
        blocks.to_string()
    };
    assert_eq!(masker.request(request("made-up-1")), request("[masked secret: A]"));
}

#[test]
fn a_mask_can_take_exactly_the_room_of_its_secret() {
    let masker = masker(&[
        ("SHORT", "made-up-01"),
        ("LONG_NAME", "made-up-key-0123456789"),
        ("A", "made-up-key-\"abcdefgh"),
    ]);
    let mut text = *br#"["made-up-01","made-up-key-0123456789","made-up-key-\"abcdefgh"]"#;
    assert!(masker.overwrite(&mut text));
    assert_eq!(
        str::from_utf8(&text).unwrap(),
        r#"["**********","[masked secret: LONG_]","[masked secret: A    ]"]"#
    );
    assert!(!masker.overwrite(&mut text));
}
