//! The `<%NAME%>` variables of a prompt.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::protocol::Params;
use crate::store::Layout;

pub const DATA_DIR: &str = "DATA_DIR";
pub const NAMES: [&str; 4] = ["AGENT_ROOT", "PROJECT_DIR", "EXECUTION_DIR", DATA_DIR];

static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"<%(?<escape>%?)(?<inside>[=-]? *(?<name>item\.[^%<>\n]*[^%<>\n ]|[A-Za-z_][A-Za-z0-9_.-]*) *)%>")
        .expect("the pattern is valid")
});

/// Something that was written as a variable, whether or not it is one of ours.
pub struct Tag<'a> {
    pub written: &'a str,
    pub name: &'a str,
}

impl<'a> Tag<'a> {
    /// `None` for code in a template language, such as `<% end %>` or `<%= title %>`.
    fn of(found: &Captures<'a>) -> Option<Self> {
        let tag = Self { written: found.get(0)?.as_str(), name: found.name("name")?.as_str() };
        let inside = &found["inside"];
        let is_capitals = inside.trim() == tag.name.to_uppercase();
        (inside == tag.name || is_capitals || tag.meant().is_some() || tag.param().is_some())
            .then_some(tag)
    }

    /// The variable that it spells, give or take case, spaces and separators.
    pub fn meant(&self) -> Option<&'static str> {
        let letters = |name: &str| name.replace(['_', '-', '.'], "").to_uppercase();
        NAMES.into_iter().find(|name| letters(name) == letters(self.name))
    }

    /// The parameter that it names, whether or not the hank declares one.
    pub fn param(&self) -> Option<&'a str> {
        self.name.strip_prefix("params.")
    }

    /// The field of a branch's item that it names, which is empty for the whole item.
    pub fn item_field(&self) -> Option<&'a str> {
        self.name
            .strip_prefix("item.")
            .or((self.name == "item").then_some(""))
            .filter(|_| self.is_exact())
    }

    /// Whether it has no spaces or marks around its name.
    pub fn is_exact(&self) -> bool {
        self.written.len() == self.name.len() + "<%%>".len()
    }

    pub fn is_built_in(&self) -> bool {
        self.is_exact() && NAMES.contains(&self.name)
    }
}

/// Without those that are escaped as `<%%NAME%>`.
pub fn tags(text: &str) -> impl Iterator<Item = Tag<'_>> {
    let unescaped = TAG.captures_iter(text).filter(|found| found["escape"].is_empty());
    unescaped.filter_map(|found| Tag::of(&found))
}

/// In one pass, so that variables inside a value stay text.
pub fn expand(text: &str, workspace: &Path, params: &Params) -> String {
    let value = |found: &Captures<'_>| match Tag::of(found) {
        Some(_) if !found["escape"].is_empty() => format!("<%{}%>", &found["inside"]),
        Some(tag) if tag.is_built_in() && tag.name == DATA_DIR => {
            workspace.join(Layout::DATA_LINK).display().to_string()
        }
        Some(tag) if tag.is_built_in() => workspace.display().to_string(),
        Some(tag)
            if tag.is_exact()
                && let Some(value) = tag.param().and_then(|it| params.text(it)) =>
        {
            value.into()
        }
        Some(tag) if let Some((item, field)) = params.item().zip(tag.item_field()) => {
            let value = if field.is_empty() { Some(item) } else { Params::field(item, field) };
            value.map_or(tag.written.into(), Params::text_of).into()
        }
        _ => found[0].to_owned(),
    };
    TAG.replace_all(text, value).into_owned()
}
