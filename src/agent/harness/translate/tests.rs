use serde_json::{Value, json};

use super::samples::*;
use super::*;
use crate::agent::harness::log::Entry;
use crate::hank::harnesses::HarnessKind;
use crate::model::catalog::{Price, Rates};

fn translate_for(model: Model, lines: impl IntoIterator<Item = Value>) -> Run {
    let session = Session::new("own".into(), HarnessKind::Claude, "t");
    let mut translator = Translator::new(Arc::new(model), session);
    let lines = lines.into_iter().map(|json| Entry::new(json).line);
    let mut reports: Vec<_> = lines.flat_map(|line| translator.read(line)).collect();
    reports.extend(translator.flush());
    Run { reports, outcome: translator.outcome(1, "") }
}

fn translate(lines: impl IntoIterator<Item = Value>) -> Run {
    translate_for(Model::sample(), lines)
}

fn synthetic(code: Option<&str>, text: &str) -> Value {
    json!({"type": "assistant", "error": code, "message": {"model": "<synthetic>", "content": text}})
}

#[test]
fn a_reply_counts_once_and_the_result_replaces_the_sum() {
    let block = |text| says("m1", text, usage(100, 20));
    let run = translate([init(), block("a"), block("b"), block("c"), result(0.5)]).succeeded();
    assert_eq!(run.story(), "started spent text:a text:b text:c replied");
    assert_eq!(run.live_tokens(), (100, 20));
    let totals = run.outcome.totals.unwrap();
    assert_eq!((totals.cost, totals.tokens.input_tokens), (0.5, 100));
}

#[test]
fn minimal_lines_get_a_session_and_each_counts_without_an_id() {
    let line = json!({"type": "assistant", "message": {"content": "a", "usage": usage(1000, 0)}});
    let run = translate([line.clone(), line, json!({"type": "result"})]).succeeded();
    assert_eq!(run.story(), "started spent text:a replied spent text:a replied");
    assert_eq!(&*run.session().id, "own");
    assert_dollars(run.cost(), 0.002);
}

#[test]
fn a_subagent_is_priced_at_its_own_model() {
    let mut line = with(says("m2", "a", usage(1_000_000, 0)), json!({"parent_tool_use_id": "t1"}));
    line["message"]["model"] = "claude-sonnet-4-5".into();
    let run = translate([init(), calls("m1", "t1"), line, calls("m1", "t2")]);
    assert_eq!(run.story(), "started spent use:Bash spent text:a use:Bash replied replied");
    let spend = run.spends().nth(1).unwrap();
    assert!(spend.model.starts_with("claude-sonnet-4-5") && spend.cost >= 3.0, "{spend:?}");
}

#[test]
fn declared_prices_and_unknown_bases_overrule_the_total() {
    let entry = |basis| json!({"inputTokens": 1_000_000, "costUSD": 7.0, "costBasis": basis});
    let result_line = |basis| {
        let models = json!({"claude-haiku-4-5-20251001": entry(basis), "other": entry("list")});
        with(result(14.0), json!({"modelUsage": models}))
    };
    let price = Price::Declared(Rates { input: 2.0, ..Rates::default() });
    let declared = Model { price, ..Model::sample() };
    assert_dollars(translate([result_line("list")]).cost(), 14.0);
    assert_dollars(translate([result_line("unknown")]).cost(), 8.0);
    assert_dollars(translate_for(declared.clone(), [result_line("list")]).cost(), 9.0);
    assert_dollars(translate_for(declared, [result(14.0)]).cost(), 0.0002);
}

#[test]
fn a_failure_never_takes_spend_back() {
    let failed = with(result(0.0), json!({"is_error": true, "result": "oops"}));
    assert_dollars(translate([init(), says("m1", "a", usage(1000, 0)), failed]).cost(), 0.001);
}

#[test]
fn behind_the_gateway_each_booking_counts_and_nothing_else_does() {
    let booked = |id: &str| {
        let message = json!({"id": id, "model": "claude-haiku-4-5", "usage": usage(1000, 200)});
        json!({"type": "system", "subtype": "booked", "message": message})
    };
    let gateway = json!({"type": "system", "subtype": "gateway"});
    let lines = [init(), gateway, says("m1", "a", usage(1000, 1)), booked("m1"), booked("m1")];
    let run = translate(lines.into_iter().chain([result(0.002)])).succeeded();
    assert_eq!(run.story(), "started text:a spent spent replied");
    assert_dollars(run.cost(), 0.004);
}

#[test]
fn errors_under_success_are_classified_by_code_before_words() {
    use FaultKind::*;
    let cases = [
        ("authentication_failed", None, "api_error", "Not logged in", Auth),
        ("billing_error", Some(400), "api_error", "Too low", Billing),
        ("rate_limit", Some(429), "api_error", "Request rejected", RateLimit),
        ("server_error", Some(529), "api_error", "network busy", Server),
        ("server_error", None, "api_error", "Request timed out", Timeout),
        ("invalid_request", Some(400), "prompt_too_long", "Too much", ContextFull),
        ("invalid_request", None, "blocking_limit", "Too much", ContextFull),
        ("unknown", Some(403), "api_error", "ExpiredTokenException", BedrockAccess),
    ];
    for (code, status, reason, text, kind) in cases {
        let fields = json!({
            "is_error": true, "result": text, "terminal_reason": reason, "api_error_status": status
        });
        let run = translate([init(), synthetic(Some(code), text), with(result(0.0), fields)]);
        assert_eq!(run.fault(), &Fault::new(kind, text));
    }
}

#[test]
fn a_run_can_survive_a_synthetic_error() {
    let lost = synthetic(Some("server_error"), "API Error: terminated");
    let run = translate([init(), lost, says("m1", "a", usage(1, 1)), result(0.1)]).succeeded();
    assert_eq!(run.story(), "started notice spent text:a replied");
    assert!(!run.outcome.compacted);
}

#[test]
fn only_logs_that_give_no_reason_word_a_full_context_as_terminated() {
    let lost = || synthetic(None, "API Error: terminated");
    let failed = with(result(0.0), json!({"is_error": true, "result": "API Error: terminated"}));
    assert_eq!(translate([init(), lost(), failed.clone()]).fault().kind, FaultKind::ContextFull);
    let reasoned = with(failed, json!({"terminal_reason": "api_error"}));
    assert_ne!(translate([init(), lost(), reasoned]).fault().kind, FaultKind::ContextFull);
}

#[test]
fn only_an_automatic_compaction_counts() {
    for (trigger, counts) in [("auto", true), ("manual", false)] {
        let boundary = json!({
            "type": "system", "subtype": "compact_boundary", "compact_metadata": {"trigger": trigger}
        });
        assert_eq!(translate([init(), boundary, result(0.0)]).outcome.compacted, counts);
    }
}

#[test]
fn a_missing_result_or_session_is_named() {
    assert_eq!(translate([init()]).fault().kind, FaultKind::NoResult);
    assert_eq!(translate([]).fault().kind, FaultKind::NoSession);
    let unknown =
        json!({"type": "result", "subtype": "error_during_execution", "errors": ["gone"]});
    assert_eq!(translate([unknown]).fault(), &Fault::new(FaultKind::Setup, "gone"));
}
