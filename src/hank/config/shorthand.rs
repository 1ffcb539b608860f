//! The short forms of a hank. They are written out before anything reads it, so a hank means the
//! same, and has the same digests and `state.json`, in either form.

use schemars::Schema;
use serde_json::{Value, json};

/// Anything of the wrong shape is left for the schema to report.
pub fn write_out(hank: &mut Value) {
    entries(hank, "hank").for_each(write_out_item);
}

fn write_out_item(item: &mut Value) {
    let Some(keys) = item.as_object_mut() else { return };
    if let Some(id) =
        keys.get("id").filter(|id| id.as_str().is_some_and(|it| !it.is_empty())).cloned()
    {
        keys.entry("name").or_insert(id);
    }
    if keys.get("type").is_none_or(|kind| kind == "codon") {
        keys.entry("continuationMode").or_insert("fresh".into());
    }
    if let Some(resolver) = keys.get_mut("onConflict").filter(|it| it.is_object()) {
        if resolver.get("id").is_none() {
            resolver["id"] = "resolve".into();
        }
        write_out_item(resolver);
    }
    let branches = keys.get_mut("branches").and_then(Value::as_object_mut).into_iter();
    let lists = branches.flat_map(|named| named.values_mut()).filter_map(Value::as_array_mut);
    lists.flatten().for_each(write_out_item);
    entries(item, "codons").for_each(write_out_item);
    replace_strings(item, "rigSetup", |run| json!({"type": "command", "command": {"run": run}}));
    for checks in ["verify", "when", "unless"] {
        replace_strings(item, checks, |run| json!({"run": run}));
    }
    let exclusions = take_exclusions(item);
    replace_strings(
        item,
        "outputFiles",
        |glob| json!({"copy": ([&[glob], &*exclusions].concat())}),
    );
}

/// A glob that starts with `!` is no group of its own: it subtracts from the other plain globs.
fn take_exclusions(codon: &mut Value) -> Vec<Value> {
    let is_exclusion = |entry: &mut Value| {
        entry.as_str().is_some_and(|it| it.starts_with('!') && !it.starts_with("!("))
    };
    let Some(groups) = codon.get_mut("outputFiles").and_then(Value::as_array_mut) else {
        return Vec::new();
    };
    let exclusions: Vec<_> = groups.extract_if(.., is_exclusion).collect();
    if !groups.iter().any(Value::is_string) {
        // With nothing to subtract from, they stay as entries of a shape that the schema refuses.
        groups.extend(exclusions.iter().map(|glob| json!([glob])));
    }
    exclusions
}

fn replace_strings(codon: &mut Value, key: &str, long_form: impl Fn(Value) -> Value) {
    for entry in entries(codon, key).filter(|entry| entry.is_string()) {
        *entry = long_form(entry.take());
    }
}

fn entries<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Lets editors accept a string in a list that [`write_out`] looks at.
pub(super) fn or_strings(list: &mut Schema) {
    if let Some(long_form) = list.remove("items") {
        list.insert("items".into(), json!({"if": {"type": "string"}, "else": long_form}));
    }
}
