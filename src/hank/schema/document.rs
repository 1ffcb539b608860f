//! Parsed JSON in one flat list. A `serde_json::Value` can take a hundred times the size of its
//! text, and this at most nine.

use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Number;

#[derive(Debug, Default)]
pub struct Document {
    /// In the order of the text. An object's members follow it as a name and a value each.
    pub(super) items: Vec<Item>,
    strings: String,
}

#[derive(Debug)]
pub(super) enum Item {
    Null,
    Bool(bool),
    Number(Number),
    String {
        start: u32,
        end: u32,
    },
    /// A name that comes again in its object. The last one counts.
    Replaced,
    /// `end` is the index after its last descendant.
    Array {
        length: u32,
        end: u32,
    },
    Object {
        length: u32,
        end: u32,
    },
}

impl Document {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        u32::try_from(text.len()).map_err(|_| serde_json::Error::custom("it is over 4 GiB"))?;
        let (mut document, mut reader) =
            (Self::default(), serde_json::Deserializer::from_str(text));
        document.deserialize(&mut reader)?;
        reader.end().map(|()| document)
    }

    pub(super) fn of_string(text: &str) -> Self {
        Self {
            items: vec![Item::String { start: 0, end: text.len() as u32 }],
            strings: text.into(),
        }
    }

    pub(super) fn string(&self, index: u32) -> Option<&str> {
        let Item::String { start, end } = self.items[index as usize] else { return None };
        Some(&self.strings[start as usize..end as usize])
    }

    /// The index after this item and all that it holds.
    pub(super) fn after(&self, index: u32) -> u32 {
        match self.items[index as usize] {
            Item::Array { end, .. } | Item::Object { end, .. } => end,
            _ => index + 1,
        }
    }

    fn next_index(&self) -> u32 {
        self.items.len() as u32
    }

    fn add<E>(&mut self, item: Item) -> Result<u32, E> {
        self.items.push(item);
        Ok(self.next_index() - 1)
    }
}

/// Adds one value, and yields its index.
impl<'de> DeserializeSeed<'de> for &mut Document {
    type Value = u32;

    fn deserialize<D: serde::Deserializer<'de>>(self, reader: D) -> Result<u32, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Document {
    type Value = u32;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<u32, E> {
        self.add(Item::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<u32, E> {
        self.add(Item::Bool(value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u32, E> {
        self.add(Item::Number(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u32, E> {
        self.add(Item::Number(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<u32, E> {
        self.add(Number::from_f64(value).map_or(Item::Null, Item::Number))
    }

    fn visit_str<E>(self, value: &str) -> Result<u32, E> {
        let start = self.strings.len() as u32;
        self.strings.push_str(value);
        self.add(Item::String { start, end: self.strings.len() as u32 })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<u32, A::Error> {
        let (index, mut length) = (self.add(Item::Null)?, 0);
        while elements.next_element_seed(&mut *self)?.is_some() {
            length += 1;
        }
        self.items[index as usize] = Item::Array { length, end: self.next_index() };
        Ok(index)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<u32, A::Error> {
        let (index, mut names) = (self.add(Item::Null)?, Vec::new());
        while let Some(name) = members.next_key_seed(&mut *self)? {
            names.push(name);
            members.next_value_seed(&mut *self)?;
        }
        // The sort is stable, so equal names stay in the order of the text.
        names.sort_by_key(|&name| self.string(name));
        let mut length = names.len() as u32;
        for pair in names.windows(2) {
            if self.string(pair[0]) == self.string(pair[1]) {
                self.items[pair[0] as usize] = Item::Replaced;
                length -= 1;
            }
        }
        self.items[index as usize] = Item::Object { length, end: self.next_index() };
        Ok(index)
    }
}
