//! How the validator reads a [`Document`].

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashSet;

use aws_lc_rs::digest::{Context, SHA256};
use jsonschema::JsonType;
use jsonschema::json::{self, Node as _, NodeIdentity, Object as _, cmp};
use serde_json::{Number, Value, json};

use super::MAX_MESSAGE_LENGTH;
use super::document::{Document, Item};

/// Limits the errors that the library builds. It collects all of them before it yields one, even in
/// each branch of an `anyOf`, and asks for a value once for each. Once those requests use up the
/// budget, every array and object reads as ended, which stops the search.
#[derive(Default)]
pub struct ErrorBudget(Cell<usize>);

impl ErrorBudget {
    const WHOLE: usize = 10_000;

    pub fn is_used_up(&self) -> bool {
        self.0.get() > Self::WHOLE
    }
}

pub struct Flat;

impl json::Json for Flat {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, read: impl FnOnce(Node<'_>) -> T) -> T {
        read(Node::root(&Document::of_string(string), &ErrorBudget::default()))
    }
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document,
    index: u32,
    error_budget: &'a ErrorBudget,
}

impl<'a> Node<'a> {
    pub fn root(document: &'a Document, error_budget: &'a ErrorBudget) -> Self {
        Self { document, index: 0, error_budget }
    }

    fn item(&self) -> &'a Item {
        &self.document.items[self.index as usize]
    }

    fn children(self) -> Children<'a> {
        let length = match *self.item() {
            Item::Array { length, .. } | Item::Object { length, .. } => length as usize,
            _ => 0,
        };
        let next = Self { index: self.index + 1, ..self };
        Children { next, end: self.document.after(self.index), length }
    }

    /// A copy of the value, or `None` if its text would be longer than `bytes_left`.
    fn copy(self, bytes_left: &mut usize) -> Option<Value> {
        *bytes_left = bytes_left.checked_sub(1 + self.as_string().map_or(0, |text| text.len()))?;
        Some(match self.item() {
            Item::Null | Item::Replaced => Value::Null,
            Item::Bool(value) => (*value).into(),
            Item::Number(number) => number.clone().into(),
            Item::String { .. } => self.as_string()?.into(),
            Item::Array { .. } => {
                self.children().map(|it| it.copy(bytes_left)).collect::<Option<_>>()?
            }
            Item::Object { .. } => {
                let copy = |(name, value): (&str, Self)| {
                    *bytes_left = bytes_left.checked_sub(name.len())?;
                    Some((name.to_owned(), value.copy(bytes_left)?))
                };
                Value::Object(self.children().members().map(copy).collect::<Option<_>>()?)
            }
        })
    }

    /// Values that JSON Schema calls equal give the same bytes, and no others do.
    fn digest(self, hash: &mut Context) {
        let mut text = |kind: u8, text: &str| {
            hash.update(&[kind]);
            hash.update(&text.len().to_le_bytes());
            hash.update(text.as_bytes());
        };
        match self.item() {
            Item::Null | Item::Replaced => hash.update(b"n"),
            Item::Bool(value) => hash.update(if *value { b"t" } else { b"f" }),
            Item::Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
                // Adding zero turns -0 into 0.
                Some(whole) if whole.fract() == 0.0 => text(b'#', &format!("{:.0}", whole + 0.0)),
                _ => text(b'#', &number.to_string()),
            },
            Item::String { .. } => text(b'"', &self.as_string().unwrap_or_default()),
            Item::Array { .. } => {
                hash.update(b"[");
                self.children().for_each(|element| element.digest(hash));
                hash.update(b"]");
            }
            Item::Object { .. } => {
                let mut members: Vec<_> = self.children().members().collect();
                members.sort_unstable_by_key(|(name, _)| *name);
                hash.update(b"{");
                for (_, value) in members {
                    Self { index: value.index - 1, ..value }.digest(hash);
                    value.digest(hash);
                }
                hash.update(b"}");
            }
        }
    }
}

impl<'a> json::Node<'a, Flat> for Node<'a> {
    type Object = Children<'a>;
    type Array = Children<'a>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Children<'a>> {
        matches!(self.item(), Item::Object { .. }).then(|| self.children())
    }

    fn as_array(&self) -> Option<Children<'a>> {
        matches!(self.item(), Item::Array { .. }).then(|| self.children())
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        self.document.string(self.index).map(Cow::Borrowed)
    }

    fn as_number(&self) -> Option<&'a Number> {
        if let Item::Number(number) = self.item() { Some(number) } else { None }
    }

    fn as_boolean(&self) -> Option<bool> {
        if let Item::Bool(value) = self.item() { Some(*value) } else { None }
    }

    fn is_null(&self) -> bool {
        matches!(self.item(), Item::Null)
    }

    fn json_type(&self) -> JsonType {
        match self.item() {
            Item::Null | Item::Replaced => JsonType::Null,
            Item::Bool(_) => JsonType::Boolean,
            Item::Number(_) => JsonType::Number,
            Item::String { .. } => JsonType::String,
            Item::Array { .. } => JsonType::Array,
            Item::Object { .. } => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match expected {
            Value::Null => self.is_null(),
            Value::Bool(value) => self.as_boolean() == Some(*value),
            Value::Number(_) => {
                self.as_number().is_some_and(|own| cmp::equal(&own.clone().into(), expected))
            }
            Value::String(text) => self.document.string(self.index) == Some(text),
            Value::Array(elements) => self.as_array().is_some_and(|own| {
                own.length == elements.len() && own.zip(elements).all(|(a, b)| a.equals_value(b))
            }),
            Value::Object(members) => self.as_object().is_some_and(|own| {
                let is_expected = |(name, value): (&str, Self)| {
                    members.get(name).is_some_and(|expected| value.equals_value(expected))
                };
                own.length == members.len() && own.members().all(is_expected)
            }),
        }
    }

    /// Called only to build errors. A value that is too long to show is replaced by a placeholder
    /// that is also too long, so that the message omits it.
    fn to_value(&self) -> Cow<'a, Value> {
        let copy = self.copy(&mut { MAX_MESSAGE_LENGTH });
        // An error about an object may list all its names.
        let names = self.as_object().map_or(0, |object| object.length);
        self.error_budget.0.update(|used| used + 1 + names / 16);
        Cow::Owned(copy.unwrap_or_else(|| json!(".".repeat(MAX_MESSAGE_LENGTH))))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(NodeIdentity::new(std::ptr::from_ref(self.item()).addr()))
    }
}

/// An array's elements, or an object's names and values in turn.
#[derive(Clone, Copy)]
pub struct Children<'a> {
    next: Node<'a>,
    end: u32,
    length: usize,
}

impl<'a> Iterator for Children<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        let child = self.next;
        if child.index == self.end || child.error_budget.is_used_up() {
            return None;
        }
        self.next.index = child.document.after(child.index);
        Some(child)
    }
}

impl<'a> json::Array<'a, Flat> for Children<'a> {
    type Node = Node<'a>;
    type ElementsIter = Self;

    fn len(&self) -> usize {
        self.length
    }

    fn elements(&self) -> Self {
        *self
    }

    fn is_unique(&self) -> bool {
        let mut seen = HashSet::new();
        self.elements().all(|element| {
            let mut hash = Context::new(&SHA256);
            element.digest(&mut hash);
            seen.insert(hash.finish().as_ref().as_chunks::<16>().0[0])
        })
    }
}

impl<'a> json::Object<'a, Flat> for Children<'a> {
    type Node = Node<'a>;
    type MemberName = &'a str;
    type MembersIter = Members<'a>;

    fn len(&self) -> usize {
        self.length
    }

    fn get(&self, key: &String) -> Option<Node<'a>> {
        self.members().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn members(&self) -> Members<'a> {
        Members(*self)
    }
}

pub struct Members<'a>(Children<'a>);

impl<'a> Iterator for Members<'a> {
    type Item = (&'a str, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let (name, value) = (self.0.next()?, self.0.next()?);
            if let Some(name) = name.document.string(name.index) {
                return Some((name, value));
            }
        }
    }
}
