use serde_json::{Value, json};

use crate::agent::sentinel::trigger::Matcher;
use crate::hank::plan::sentinel::sample::compiled;

/// Each match as the positions of its events.
fn matches(trigger: Value, events: impl IntoIterator<Item = Value>) -> Vec<Vec<usize>> {
    let sentinel = compiled(json!({"trigger": trigger}), &[("ANTHROPIC_API_KEY", "made-up")]).0;
    let mut matcher = Matcher::new(sentinel.watch.unwrap().trigger.clone());
    let mut matches = Vec::new();
    for (position, event) in events.into_iter().enumerate() {
        if matcher.sees(event["type"].as_str().unwrap()) {
            let matched = matcher.push(&event, &position.to_string().into()).unwrap();
            matches.push(matched.iter().map(|text| text.parse().unwrap()).collect::<Vec<_>>());
        }
    }
    matches.retain(|matched| !matched.is_empty());
    matches
}

/// A letter is an event: `i`nfo, `e`rror or `p`ong.
fn sequence(on: &str, pattern: &str, consecutive: bool, events: &str) -> Vec<Vec<usize>> {
    let name = |letter| ["info", "error", "pong", "*"].into_iter().find(|n| n.starts_with(letter));
    let typed = |letter: char| json!({"type": name(letter)});
    let trigger = json!({
        "type": "sequence",
        "interestFilter": {"on": on.chars().map(name).collect::<Vec<_>>()},
        "pattern": pattern.chars().map(typed).collect::<Vec<_>>(),
        "options": {"consecutive": consecutive},
    });
    matches(trigger, events.chars().map(typed))
}

#[test]
fn operators_never_convert_and_a_missing_field_fails_them_all() {
    let data = json!({"n": 2.0, "s": "a😀2", "list": ["a", 2], "none": null, "o": {"ok": true}});
    for (path, operator, value, holds) in [
        ("n", "equals", json!(2), true),
        ("n", "equals", json!("2"), false),
        ("none", "equals", json!(null), true),
        ("gone", "equals", json!(null), false),
        ("o.ok", "equals", json!(true), true),
        ("o.ok", "equals", json!(1), false),
        ("n", "notEquals", json!(2), false),
        ("none", "notEquals", json!(2), true),
        ("gone", "notEquals", json!(2), false),
        ("none.deeper", "notEquals", json!(2), false),
        ("n", "in", json!(["x", 2]), true),
        ("n", "in", json!(["2"]), false),
        ("n", "notIn", json!([1]), true),
        ("n", "notIn", json!([2]), false),
        ("gone", "notIn", json!([1]), false),
        ("s", "contains", json!("😀"), true),
        ("s", "contains", json!("A"), false),
        ("list", "contains", json!("a"), true),
        ("list", "contains", json!("2"), false),
        ("n", "contains", json!("2"), false),
        ("s", "matches", json!(r"\d$"), true),
        ("s", "matches", json!(r"^\d"), false),
        ("n", "matches", json!("2"), false),
        ("n", "greaterThan", json!(1.5), true),
        ("n", "greaterThan", json!(2), false),
        ("n", "lessThan", json!(3), true),
        ("n", "lessThan", json!(2), false),
        ("s", "lessThan", json!(3), false),
        ("list.1", "equals", json!(2), true),
        ("list.length", "equals", json!(2), true),
        ("s.length", "equals", json!(4), true),
    ] {
        let condition = json!({"operator": operator, "path": path, "value": value});
        let trigger = json!({"type": "event", "on": ["*"], "conditions": [condition]});
        let found = matches(trigger, [json!({"type": "info", "data": data})]);
        assert_eq!(!found.is_empty(), holds, "{condition}");
    }
}

#[test]
fn an_event_needs_a_listed_type_and_every_condition() {
    let trigger = json!({"type": "event", "on": ["error"], "conditions": [
        {"operator": "equals", "path": "fatal", "value": true},
        {"operator": "contains", "path": "message", "value": "disk"},
    ]});
    let event =
        |kind, fatal, text| json!({"type": kind, "data": {"fatal": fatal, "message": text}});
    let events = [
        event("info", true, "disk"),
        event("error", false, "disk"),
        event("error", true, "disk"),
        event("error", true, "net"),
    ];
    assert_eq!(matches(trigger, events), [[2]]);
}

#[test]
fn a_run_is_broken_only_by_events_of_interest_and_matches_never_overlap() {
    assert_eq!(sequence("ie", "ee", true, "eiepeeee"), [[2, 4], [5, 6]]);
    assert_eq!(sequence("*", "e*e", true, "epeie"), [[0, 1, 2]]);
}

#[test]
fn the_order_of_the_interest_filter_does_not_matter() {
    assert_eq!(sequence("ei", "ie", true, "ie"), [[0, 1]]);
}

#[test]
fn with_gaps_each_step_takes_the_first_event_that_fits() {
    assert_eq!(sequence("*", "ie", false, "eipipeeie"), [[1, 5], [7, 8]]);
}

#[test]
fn only_the_newest_thousand_events_are_remembered() {
    let apart = |gap| sequence("*", "ie", false, &format!("i{}e", "p".repeat(gap))).len();
    assert_eq!((apart(998), apart(999)), (1, 0));
}
