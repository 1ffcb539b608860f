use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Pattern, Schema, ScriptError, Template, sandbox};

/// What eta 3.5.0 (with `autoEscape` off), zod 3.25.76 and zod-to-json-schema 3.25.2 make of our
/// cases.
#[derive(Deserialize)]
struct Expected {
    it: Value,
    templates: Vec<TemplateCase>,
    schemas: Vec<SchemaCase>,
}

#[derive(Deserialize)]
struct TemplateCase {
    template: String,
    /// `None` where Eta throws.
    text: Option<String>,
}

#[derive(Deserialize)]
struct SchemaCase {
    zod: String,
    json: Value,
    /// Answers, each with what Zod returns for it.
    accepted: Vec<(Value, Value)>,
    refused: Vec<Value>,
}

fn expected() -> Expected {
    serde_json::from_str(include_str!("expected.json")).unwrap()
}

fn render(template: &str) -> Result<String, ScriptError> {
    Template::compile(template)?.render(&expected().it.to_string())
}

#[test]
fn templates_render_as_in_eta() {
    for case in expected().templates {
        assert_eq!(render(&case.template).ok(), case.text, "{:?}", case.template);
    }
}

#[test]
fn a_lone_quote_or_half_an_emoji_does_not_break_a_template() {
    assert_eq!(render("<% // it's fine\n%><%= /\"/.test('a') %>").unwrap(), "false");
    assert_eq!(render("<%= 'a😀'.slice(0, 2) %>").unwrap(), "a\u{fffd}");
    assert_eq!(render("<% console.log(it) %>ok").unwrap(), "ok");
}

#[test]
fn errors_name_the_line_of_the_template() {
    let error = |template| render(template).unwrap_err().to_string();
    assert_eq!(error("a\n<%= 1 %>\n\n<%= nope %>"), "ReferenceError: nope is not defined (line 4)");
    assert_eq!(error("a\n<%= 1"), "a tag opened with <% is never closed with %> (line 2)");
    let syntax = error("<%= 1 %><%= 2 %>\n<% let a;\nlet = = %>");
    assert!(syntax.starts_with("SyntaxError") && syntax.ends_with("(line 3)"), "{syntax}");
}

#[test]
fn a_script_sees_nothing_of_the_machine_or_of_an_earlier_call() {
    let names = "typeof require, typeof process, typeof fetch, typeof std, typeof os, typeof kept";
    let template = format!("<%= [...new Set([{names}])] %><% kept = 1 %>");
    for _ in 0..2 {
        assert_eq!(render(&template).unwrap(), "undefined");
    }
}

#[test]
fn a_script_that_never_ends_is_stopped() {
    for endless in [
        "for (;;) {}",
        "for (;;) try { for (;;) {} } catch {}",
        "/^(a+)+$/.test('a'.repeat(64) + '!')",
    ] {
        let result =
            sandbox::run_within(Duration::from_millis(20), |ctx| ctx.eval::<(), _>(endless));
        assert_eq!(result, Err(ScriptError::TooSlow), "{endless}");
    }
}

#[test]
fn a_script_cannot_use_up_the_memory_or_the_stack() {
    assert_eq!(render("<% new ArrayBuffer(300 << 20) %>"), Err(ScriptError::TooLarge));
    let hoard = "<% for (const kept = []; ; ) kept.push(new ArrayBuffer(1 << 20)) %>";
    assert_eq!(render(hoard), Err(ScriptError::TooLarge));
    let overflow = render("<% const f = () => 1 + f(); f() %>").unwrap_err().to_string();
    assert!(overflow.contains("stack"), "{overflow}");
}

#[test]
fn patterns_are_javascript() {
    let matches = |pattern, text| Pattern::compile(pattern).unwrap().is_match(text).unwrap();
    assert!(matches(r"(?<=rm )-r(?!i)", "x rm -rf"));
    assert!(matches(r"(\w)\1", "a/bb"));
    assert!(!matches(r"^\d$", "٣"));
    assert!(!matches("^b", "a\nb"));
    assert!(!matches("A", "a"));
    assert!(Pattern::compile("(").is_err());
}

#[test]
fn zod_expressions_mean_what_they_do_in_zod() {
    for SchemaCase { zod, json, accepted, refused } in expected().schemas {
        let schema = Schema::compile(&zod).unwrap();
        assert_eq!(schema.json(), &json, "{zod}");
        for (answer, recorded) in accepted {
            assert_eq!(schema.check(answer), Ok(recorded), "{zod}");
        }
        for answer in refused {
            assert!(schema.check(answer.clone()).is_err(), "{zod} took {answer}");
        }
    }
}

#[test]
fn a_schema_file_may_have_comments_and_a_semicolon() {
    let schema = Schema::compile("// Mood\r\nz.string(); // free text\r\n").unwrap();
    assert_eq!(schema.json(), &json!({"type": "string"}));
}

#[test]
fn a_bad_schema_says_what_is_wrong() {
    for (source, part) in [
        ("z.object({\n a: z.lazy(() => z.string()) })", "z.lazy() is not supported"),
        ("z.object({\n a: z.string().emoji() })", "write JSON Schema (line 2)"),
        ("z.number().email()", ".email() is not supported"),
        ("z.object({", "Invalid Zod schema code: SyntaxError"),
        ("import { z } from 'zod'", "Invalid Zod schema code: SyntaxError"),
        ("42", "Schema must be a valid Zod schema"),
        ("z.object({ a: 'string' })", "Schema must be a valid Zod schema"),
        (r#"{"type": "object",}"#, "Invalid JSON Schema: trailing comma"),
        (r#"{"type": "text"}"#, "Invalid JSON Schema"),
        (r#"{"$ref": "other.json"}"#, "Invalid JSON Schema"),
    ] {
        let error = Schema::compile(source).unwrap_err().to_string();
        assert!(error.contains(part), "{source}: {error}");
    }
}

#[test]
fn a_refused_answer_is_told_where_it_fails() {
    let json = r#"{"type": "object", "properties": {"n": {"type": "integer"}}}"#;
    for source in ["z.object({ n: z.number().int() })", json] {
        let schema = Schema::compile(source).unwrap();
        assert_eq!(schema.check_each(json!([{"n": 1}])), Ok(json!([{"n": 1}])));
        let error = schema.check_each(json!([{"n": 1}, {"n": 1.5}])).unwrap_err().to_string();
        assert!(error.starts_with("answer/1/n: ") && error.contains("integer"), "{error}");
        assert!(schema.check_each(json!({"n": 1})).is_err());
    }
}
