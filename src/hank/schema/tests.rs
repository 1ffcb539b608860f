use serde_json::json;

use super::*;

fn mismatches(schema: &Value, text: &str) -> Mismatches {
    Validator::new(schema).unwrap().mismatches(&Document::parse(text).unwrap(), 10)
}

/// With names that repeat, and numbers that are equal but written differently.
fn random_json(rng: &mut fastrand::Rng, depth: u32) -> String {
    let scalars =
        ["null", "true", "0", "-0.0", "1", "1.0", "1e0", "-3", "2.5", "\"a\"", "\"\\u0061\""];
    let kind = if depth == 0 { 0 } else { rng.u8(..4) };
    let parts = (0..rng.u8(..4)).map(|_| match kind {
        0 => String::new(),
        1 => format!("\"{}\":{}", rng.char('a'..='c'), random_json(rng, depth - 1)),
        _ => random_json(rng, depth - 1),
    });
    let parts = parts.collect::<Vec<_>>().join(",");
    match kind {
        0 => scalars[rng.usize(..scalars.len())].into(),
        1 => format!("{{{parts}}}"),
        _ => format!("[{parts}]"),
    }
}

#[test]
fn finds_what_the_library_finds_in_an_ordinary_value() {
    let own = json!({"$ref": "#"});
    let schemas = [
        json!({"uniqueItems": true, "items": own, "additionalProperties": own}),
        json!({"enum": [1, "a", [], [0], {"a": 1}, {}, null, [true, 1]]}),
        json!({"items": {"const": 1}, "minItems": 2, "maxProperties": 1, "required": ["b"]}),
        json!({"properties": {"a": {"type": "integer"}}, "additionalProperties": false}),
        json!({"anyOf": [{"type": "number", "minimum": 1}, {"type": "array", "items": own}]}),
        json!({"oneOf": [{"contains": {"type": "string"}}, {"propertyNames": {"const": "a"}}]}),
        json!({"propertyNames": {"pattern": "a|b"}, "prefixItems": [true], "unevaluatedItems": false}),
    ];
    let mut rng = fastrand::Rng::with_seed(13);
    for schema in schemas {
        let (ours, theirs) = (Validator::new(&schema), jsonschema::validator_for(&schema));
        let (ours, theirs) = (ours.unwrap(), theirs.unwrap());
        for text in (0..1000).map(|_| random_json(&mut rng, 3)) {
            let value: Value = serde_json::from_str(&text).unwrap();
            let place = |error: ValidationError| error.instance_path().to_string();
            let mut expected: Vec<_> = theirs.iter_errors(&value).map(place).collect();
            let found = ours.mismatches(&Document::parse(&text).unwrap(), usize::MAX).first;
            let mut found: Vec<_> = found.into_iter().map(|mismatch| mismatch.place).collect();
            expected.sort();
            found.sort();
            assert_eq!(found, expected, "{text} against {schema}");
        }
    }
}

#[test]
fn a_flood_of_mismatches_yields_the_first_and_none_that_is_untrue() {
    let schema = json!({"properties": {"a": {"items": {"type": "string"}}}, "required": ["b"]});
    let found = mismatches(&schema, &json!({"a": vec![0; 50_000], "b": 1}).to_string());
    let first = Mismatch { place: "/a/0".into(), words: "0 is not of type \"string\"".into() };
    assert_eq!(found, Mismatches { first: vec![first], has_more: true });
    let found = mismatches(&schema, &json!({"a": vec![0; 11], "b": 1}).to_string());
    assert_eq!((found.first.len(), found.has_more), (10, true));
}

#[test]
fn branches_that_double_at_each_level_are_not_all_explained() {
    let branch = |least| json!({"type": "array", "minItems": least, "items": {"$ref": "#"}});
    let nested = format!("{}0{}", "[".repeat(100), "]".repeat(100));
    let found = mismatches(&json!({"anyOf": [branch(0), branch(1)]}), &nested);
    assert!(found.first[0].words.contains("anyOf"), "{found:?}");
}

#[test]
fn a_long_value_is_not_shown() {
    let long = json!(vec!["word"; 1000]).to_string();
    let words = |schema| mismatches(&schema, &long).first.remove(0).words;
    assert_eq!(words(json!({"type": "object"})), "value is not of type \"object\"");
    let draft = "http://json-schema.org/draft-07/schema#";
    let pair = json!({"$schema": draft, "items": [true, true], "additionalItems": false});
    assert_eq!(words(pair), "Additional items are not allowed after the first 2");
}
