//! Generates `web/events.d.ts`, the page's types for events, from the events schema.

use std::path::Path;

use serde_json::Value;

use crate::hank::config::generated::{
    NOTICE, assert_current, definition, events_schema, payloads, subschemas,
};

const EVENT: &str = "export type Event = {
  [Type in keyof Payloads]: { id: EventId; timestamp: Time; type: Type; data: Payloads[Type] };
}[keyof Payloads];";

fn declarations(root: &Value) -> String {
    let payload = |(name, data)| format!("  {name:?}: {};\n", type_of(data, "  "));
    let payloads: String = payloads(root).map(payload).collect();
    let mut text = format!(
        "// {NOTICE}\n\n{EVENT}\n\n/** The `data` of each type of event. */\n\
         export interface Payloads {{\n{payloads}}}\n"
    );
    for (name, schema) in root["definitions"].as_object().into_iter().flatten() {
        text +=
            &format!("\n{}export type {name} = {};\n", comment(schema, ""), type_of(schema, ""));
    }
    text
}

/// `indent` is that of the line on which the type starts.
fn type_of(schema: &Value, indent: &str) -> String {
    if schema.get("$ref").is_some() {
        // The only other reference is to the root.
        return definition(schema).unwrap_or("Event").into();
    }
    let each = |keyword| subschemas(schema, keyword).iter().map(|part| type_of(part, indent));
    let unions = [own_types(schema, indent), each("oneOf").chain(each("anyOf")).collect()];
    let mut parts: Vec<_> = unions.into_iter().filter(|union| !union.is_empty()).collect();
    parts.extend(each("allOf").map(|part| vec![part]));
    let grouped = |union: &Vec<String>| match &union[..] {
        [only] => only.clone(),
        several => format!("({})", several.join(" | ")),
    };
    match &parts[..] {
        [] => "unknown".into(),
        [union] => union.join(" | "),
        _ => parts.iter().map(grouped).collect::<Vec<_>>().join(" & "),
    }
}

/// The alternatives that `const`, `enum` or `type` allow.
fn own_types(schema: &Value, indent: &str) -> Vec<String> {
    let listed = |value: &Value| value.as_array().cloned().unwrap_or_else(|| vec![value.clone()]);
    if let Some(literals) = schema.get("const").or(schema.get("enum")) {
        return listed(literals).iter().map(Value::to_string).collect();
    }
    let named = |kind: &str| match kind {
        "integer" => "number".into(),
        "array" => format!("Array<{}>", type_of(&schema["items"], indent)),
        "object" => object(schema, indent),
        same_name => same_name.into(),
    };
    listed(&schema["type"]).iter().filter_map(Value::as_str).map(named).collect()
}

fn object(schema: &Value, indent: &str) -> String {
    let Some(keys) = schema["properties"].as_object() else {
        return format!("Record<string, {}>", type_of(&schema["additionalProperties"], indent));
    };
    let inner = format!("{indent}  ");
    let member = |(key, value): (&String, &Value)| {
        let mark = if subschemas(schema, "required").iter().any(|it| it == key) { "" } else { "?" };
        format!("{}{inner}{key}{mark}: {};\n", comment(value, &inner), type_of(value, &inner))
    };
    format!("{{\n{}{indent}}}", keys.iter().map(member).collect::<String>())
}

fn comment(schema: &Value, indent: &str) -> String {
    let line = |text: &str| format!("{indent}/** {} */\n", text.replace("*/", "*\\/"));
    schema["description"].as_str().map(line).unwrap_or_default()
}

#[test]
fn the_pages_types_follow_the_events_schema() {
    let path = Path::new(file!()).with_file_name("web/events.d.ts");
    assert_current(&path, &declarations(&events_schema()));
}
