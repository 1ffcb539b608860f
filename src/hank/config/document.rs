//! A JSON file that remembers where each of its values stands.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use serde_json::Value;

use super::source::{Place, Source};
use super::{List, Report, Stage};

#[derive(Debug, Default)]
pub struct Document {
    /// `None` for values that came from no file.
    source: Option<Arc<Source>>,
    pub(super) value: Value,
    /// By JSON pointer.
    spans: BTreeMap<String, Spans>,
    /// The pointers of values whose shape is wrong, or which are missing.
    pub(super) faults: BTreeSet<String>,
}

#[derive(Debug, Clone)]
struct Spans {
    key: Option<Range<usize>>,
    value: Range<usize>,
}

impl Document {
    pub(super) fn of_value(mut value: Value) -> Self {
        make_whole_numbers_integers(&mut value);
        Self { value, ..Self::default() }
    }

    /// A syntax error is reported as `<lead>: <cause>`.
    pub fn parse(source: Source, stage: Stage, lead: &str, report: &mut Report) -> Option<Self> {
        let source = Arc::new(source);
        let value = match serde_json::from_str(&source.text) {
            Ok(value) => value,
            Err(error) => {
                let (span, help) = syntax_fault(&source.text, &error);
                let place = Place { source, span };
                report.error_in(stage, Some(place), format!("{lead}: {error}")).help(help);
                return None;
            }
        };
        let mut document = Self { source: Some(source.clone()), ..Self::of_value(value) };
        let parsed = jsonc_parser::parse_to_ast(&source.text, &<_>::default(), &<_>::default());
        if let Some(root) = parsed.ok().and_then(|parsed| parsed.value) {
            document.note_spans(String::new(), None, &root, stage, report);
        }
        Some(document)
    }

    /// What `change` adds is located at the nearest value that was written.
    pub fn rewrite(&mut self, change: fn(&mut Value)) {
        change(&mut self.value);
    }

    pub fn root(&self) -> At<'_> {
        self.at(String::new())
    }

    pub fn at(&self, pointer: String) -> At<'_> {
        At { document: self, pointer }
    }

    fn note_spans(
        &mut self,
        pointer: String,
        key: Option<Range<usize>>,
        node: &ast::Value<'_>,
        stage: Stage,
        report: &mut Report,
    ) {
        match node {
            ast::Value::Array(array) => {
                for (index, element) in array.elements.iter().enumerate() {
                    self.note_spans(format!("{pointer}/{index}"), None, element, stage, report);
                }
            }
            ast::Value::Object(object) => {
                let mut seen = BTreeSet::new();
                for ast::ObjectProp { name, value, .. } in &object.properties {
                    let (key, name) = (name.start()..name.end(), name.as_str());
                    if !seen.insert(name) {
                        report
                            .error_in(
                                stage,
                                self.place(key.clone()),
                                format!("Duplicate key \"{name}\""),
                            )
                            .help("write it once, since only the last value would count");
                    }
                    self.note_spans(child(&pointer, name), Some(key), value, stage, report);
                }
            }
            _ => {}
        }
        self.spans.insert(pointer, Spans { key, value: node.start()..node.end() });
    }

    fn place(&self, span: Range<usize>) -> Option<Place> {
        Some(Place { source: self.source.clone()?, span })
    }
}

fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// JavaScript, which hanks were written for, does not tell `3.0` from `3`.
fn make_whole_numbers_integers(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_whole_numbers_integers),
        Value::Object(map) => map.values_mut().for_each(make_whole_numbers_integers),
        Value::Number(number) => {
            if let Some(whole) = number.as_f64().filter(|n| n.fract() == 0.0 && n.abs() < 9e15) {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

/// Where a syntax error is, and its likely cure.
fn syntax_fault(text: &str, error: &serde_json::Error) -> (Range<usize>, &'static str) {
    let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = (lines_before.map(str::len).sum::<usize>() + error.column()).saturating_sub(1);
    let mut start = text.floor_char_boundary(offset.min(text.trim_end().len().saturating_sub(1)));
    let cause = error.to_string();
    let help = match text[start..].chars().next() {
        _ if text.trim().is_empty() => "the file is empty; it should hold one JSON object",
        _ if error.is_eof() => "the file ends early; look for an unclosed quote, `{` or `[`",
        _ if cause.starts_with("trailing comma") => {
            start = text[..start].rfind(',').unwrap_or(start);
            "remove the comma after the last entry"
        }
        _ if cause.starts_with("invalid escape") => r"write a backslash in a string as \\",
        _ if cause.starts_with("control character") => r"write a line break as \n, and a tab as \t",
        _ if cause.starts_with("recursion limit") => "nest arrays and objects less than 128 deep",
        Some('/' | '#') => "JSON has no comments; remove this one, or move it to a `description`",
        Some('\'' | '“' | '”' | '‘' | '’') => {
            "put keys and strings in straight double quotes"
        }
        Some('\u{a0}') => "this is a no-break space; replace it with an ordinary one",
        Some('`') => "remove the Markdown code fence around the JSON",
        Some('N' | 'I') if cause.starts_with("expected value") => {
            "JSON has no NaN, Infinity or None; give a value, or leave the key out"
        }
        _ => "look for a missing comma, colon or double quote at or just before this point",
    };
    (start..text.ceil_char_boundary(start + 1), help)
}

/// A position in a [`Document`]. There need not be a value at it.
#[derive(Debug, Clone)]
pub struct At<'a> {
    document: &'a Document,
    pub(super) pointer: String,
}

impl<'a> At<'a> {
    pub fn key(&self, key: &str) -> Self {
        self.document.at(child(&self.pointer, key))
    }

    pub fn index(&self, index: usize) -> Self {
        self.document.at(format!("{}/{index}", self.pointer))
    }

    /// The JSON pointer, which no other position of the document has.
    pub fn pointer(&self) -> &str {
        &self.pointer
    }

    /// The value as written.
    pub fn value(&self) -> Option<&'a Value> {
        self.document.value.pointer(&self.pointer)
    }

    /// The value as a document of its own, whose places are still in this file.
    pub fn detach(&self) -> Document {
        let spans = self.document.spans.range(self.pointer.clone()..);
        let inside = spans.map_while(|(pointer, spans)| {
            Some((pointer.strip_prefix(&self.pointer)?.to_owned(), spans.clone()))
        });
        Document {
            source: self.document.source.clone(),
            value: self.value().cloned().unwrap_or_default(),
            spans: inside.collect(),
            faults: BTreeSet::new(),
        }
    }

    /// Whether a fault of shape was reported here, around here or inside here.
    pub fn is_faulty(&self) -> bool {
        let faults = &self.document.faults;
        let inside = format!("{}/", self.pointer);
        self.self_and_ancestors().any(|pointer| faults.contains(pointer))
            || faults.range(inside.clone()..).next().is_some_and(|next| next.starts_with(&inside))
    }

    /// The place of the value, or else of the nearest one around it.
    pub fn place(&self) -> Option<Place> {
        let spans =
            self.self_and_ancestors().find_map(|pointer| self.document.spans.get(pointer))?;
        self.document.place(spans.value.clone())
    }

    pub(super) fn key_place(&self) -> Option<Place> {
        self.document.place(self.document.spans.get(&self.pointer)?.key.clone()?)
    }

    /// The keys and indexes from the root to here.
    pub(super) fn path(&self) -> Vec<String> {
        self.pointer.split('/').skip(1).map(|s| s.replace("~1", "/").replace("~0", "~")).collect()
    }

    pub fn root(&self) -> Self {
        self.document.root()
    }

    pub(super) fn parent(&self) -> Option<Self> {
        Some(self.document.at(self.self_and_ancestors().nth(1)?.to_owned()))
    }

    fn self_and_ancestors(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self.pointer.as_str()), |p| Some(p.rsplit_once('/')?.0))
    }

    /// The readable entries of the `list` that stands here, with their indexes and positions.
    pub fn entries<'l, T>(
        &self,
        list: &'l List<T>,
        report: &mut Report,
    ) -> Vec<(usize, Self, &'l T)> {
        let mut entries = Vec::new();
        for (index, entry) in list.0.iter().enumerate() {
            match entry {
                Ok(entry) => entries.push((index, self.index(index), entry)),
                // Usually the schema check has reported this entry already, and `error` drops the
                // repeat.
                Err(cause) => _ = report.error(Stage::Shape, &self.index(index), cause.to_string()),
            }
        }
        entries
    }
}
