//! Reads the items of a `forEach` from a file that a person, a spreadsheet or an agent wrote.

use anyhow::{Context, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::hank::plan::MAX_ITEMS;

/// Spreadsheets choose among these by the language that they are set to.
const SEPARATORS: [u8; 3] = [b',', b';', b'\t'];

pub fn from_json(text: &str, pointer: &str) -> anyhow::Result<Vec<Value>> {
    let mut document: Value = serde_json::from_str(text).context("it is not JSON")?;
    let list =
        document.pointer_mut(pointer).with_context(|| format!("it has nothing at {pointer}"))?;
    match list {
        Value::Array(items) => Ok(std::mem::take(items)),
        Value::Object(keys) if let Some((key, _)) = keys.iter().find(|(_, it)| it.is_array()) => {
            bail!("it holds an object, not an array. Write \"pointer\": \"{pointer}/{key}\"")
        }
        _ if pointer.is_empty() => bail!("it does not hold an array"),
        _ => bail!("it has no array at {pointer}"),
    }
}

/// It stops one past the limit, so that a huge file is refused quickly.
pub fn from_lines(text: &str) -> Vec<Value> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.take(MAX_ITEMS + 1).map(Value::from).collect()
}

pub fn from_csv(text: &str) -> anyhow::Result<Vec<Value>> {
    // Excel names its separator in a first line of this form.
    let (named, text) = match text.strip_prefix("sep=").and_then(|rest| rest.split_once('\n')) {
        Some((separator, rest)) if separator.len() == 1 => (separator.bytes().next(), rest),
        _ => (None, text),
    };
    let width = |separator: &u8| {
        rows(text, *separator).next().and_then(Result::ok).map_or(0, |it| it.len())
    };
    let separator = named.or(SEPARATORS.into_iter().rev().max_by_key(width)).unwrap_or(b',');
    let mut rows = rows(text, separator);
    let Some(header) = rows.next().transpose()? else { return Ok(Vec::new()) };
    for (column, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        ensure!(
            !header.iter().take(column).any(|it| it == name),
            "its header names two columns \"{name}\""
        );
    }
    rows.take(MAX_ITEMS + 1).map(|row| as_object(&header, &row?, text)).collect()
}

/// Without those that are empty.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    let is_empty = |row: &csv::Result<csv::StringRecord>| {
        row.as_ref().is_ok_and(|it| it.iter().all(str::is_empty))
    };
    reader.from_reader(text.as_bytes()).into_records().filter(move |row| !is_empty(row))
}

fn as_object(
    header: &csv::StringRecord,
    row: &csv::StringRecord,
    text: &str,
) -> anyhow::Result<Value> {
    let line = row.position().map_or(0, csv::Position::line);
    let mut cells = row.iter().enumerate().filter(|(_, cell)| !cell.is_empty());
    if let Some((column, _)) =
        cells.find(|(column, _)| header.get(*column).is_none_or(str::is_empty))
    {
        return Err(anyhow!(
            "line {line} has a value in column {}, which the header ({}) does not name. The header must \
             be the first row, with no title above it, and a value with the separator in it needs quotes",
            column + 1,
            header.iter().collect::<Vec<_>>().join(" | ")
        ));
    }
    // A quote that is never closed would swallow the next rows as one value.
    let written = &text[row.position().map_or(0, |it| it.byte() as usize)..];
    let is_closed = |cell: &str| {
        let after = written.split_once(&cell.replace('"', "\"\"")).map(|(_, after)| after);
        after.is_some_and(|after| after.trim_start().starts_with('"'))
    };
    let mut of_several_lines = row.iter().filter(|cell| cell.contains('\n'));
    ensure!(of_several_lines.all(is_closed), "line {line} opens a quote that is never closed");
    let named = header.iter().enumerate().filter(|(_, name)| !name.is_empty());
    Ok(named
        .map(|(column, name)| (name.to_owned(), row.get(column).unwrap_or_default().into()))
        .collect::<Map<_, _>>()
        .into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let expected = [json!({"id": "1", "note": "a, b"}), json!({"id": "2", "note": ""})];
        for text in [
            "id,note\n1,\"a, b\"\n2,\n",
            "\n;\nid ; note\n1; a, b\n;\n2\n\n",
            "id\tnote\t\n1\ta, b\t\n2\t\t",
            "sep=|\nid|note\n1|a, b\n2|",
        ] {
            assert_eq!(from_csv(text).unwrap(), expected, "{text:?}");
        }
        assert_eq!(from_csv("a\n\"x\r\n\"\"y\"\" \"\n").unwrap(), [json!({"a": "x\r\n\"y\""})]);
        assert_eq!(from_csv("name\nAda; Grace\n").unwrap(), [json!({"name": "Ada; Grace"})]);
    }

    #[test]
    fn a_table_that_would_be_misread_is_refused() {
        for (text, cause) in [
            ("Tickets\nid,note\n1,a", "no title above it"),
            ("Tickets,\nid,note\n1,a", "no title above it"),
            ("id,note\n1,a,b", "line 2 has a value in column 3"),
            ("id,id\n1,2", "two columns"),
            ("id,note\n1,\"a\n2,b\n", "never closed"),
            ("id,note\n1,\"a\n2,\"b\"\n3,c\n", "never closed"),
        ] {
            let error = from_csv(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text:?}: {error}");
        }
    }
}
