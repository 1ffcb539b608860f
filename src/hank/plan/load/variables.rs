//! Finds the `<%NAME%>` that nothing would replace.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::Loader;
use crate::hank::config::{At, Place, Source, Stage, hank_subject, nearest};
use crate::hank::plan::prompt::strip_comments;
use crate::hank::plan::prompt::variables::{DATA_DIR, NAMES, Tag, tags};
use crate::protocol::Params;
use crate::store::Layout;

const INLINE_PROMPTS: [&str; 4] =
    ["promptText", "appendSystemPromptText", "globalSystemPromptText", "exhaustWithPrompt"];
/// Nothing in these is read as a variable.
const LABELS: [&str; 5] = ["name", "description", "meta", "params", "values"];
/// The steps of a branch are looked at when they are built, since only they may name its item.
const OF_BRANCHES: [&str; 3] = ["codons", "branches", "onConflict"];

impl Loader<'_> {
    /// Goes through every string of the hank file at or under `at`, which stands under `key`.
    pub(super) fn check_variables(&mut self, at: &At<'_>, key: &str) {
        match at.value() {
            Some(Value::Object(map)) => {
                let has_branches = map
                    .get("type")
                    .is_some_and(|it| it == "forEach" || it == "parallel" || it == "hank");
                let skipped = if has_branches { &OF_BRANCHES[..] } else { &[] };
                for key in
                    map.keys().filter(|key| !LABELS.iter().chain(skipped).any(|it| it == key))
                {
                    self.check_variables(&at.key(key), key);
                }
            }
            Some(Value::Array(items)) => {
                (0..items.len()).for_each(|index| self.check_variables(&at.index(index), key));
            }
            Some(Value::String(text)) if INLINE_PROMPTS.contains(&key) => {
                for tag in self.unknown(&strip_comments(text)) {
                    self.refuse_unknown(&tag, &hank_subject(at), at.place());
                }
            }
            Some(Value::String(text)) => {
                let is_command = key == "run";
                if let Some(tag) = tags(text).find(|tag| {
                    is_command
                        || tag.meant().is_some()
                        || tag.param().is_some()
                        || (tag.item_field().is_some() && self.item_fields.is_some())
                }) {
                    self.refuse_misplaced(&tag, at, is_command);
                }
            }
            _ => {}
        }
    }

    /// The values that a step gives to the hank that it calls.
    pub(super) fn check_arguments(&mut self, at: &At<'_>) {
        match at.value() {
            Some(Value::Object(map)) => {
                map.keys().for_each(|key| self.check_arguments(&at.key(key)))
            }
            Some(Value::Array(items)) => {
                (0..items.len()).for_each(|index| self.check_arguments(&at.index(index)))
            }
            Some(Value::String(text)) => {
                for tag in self.unknown(text) {
                    self.refuse_unknown(&tag, &hank_subject(at), at.place());
                }
                // The called hank has a workspace of its own.
                if let Some(tag) = tags(text).find(Tag::is_built_in) {
                    self.refuse_misplaced(&tag, at, false);
                }
            }
            _ => {}
        }
    }

    /// `body` is the part of the file that is sent.
    pub(super) fn check_variables_in_file(&mut self, source: &Arc<Source>, body: &str, lead: &str) {
        for tag in self.unknown(&strip_comments(body)) {
            let start = source.text.find(tag.written).unwrap_or_default();
            let span = start..start + tag.written.len();
            self.refuse_unknown(&tag, lead, Some(Place { source: source.clone(), span }));
        }
    }

    fn refuse_unknown(&mut self, tag: &Tag<'_>, subject: &str, place: Option<Place>) {
        let params = self.summary.params.keys().map(|name| format!("params.{name}"));
        let known: Vec<_> = NAMES.into_iter().map(String::from).chain(params).collect();
        let remedy = match tag
            .meant()
            .or_else(|| nearest(tag.name, known.iter().map(String::as_str)))
        {
            _ if tag.item_field().is_some() => "only the steps of a forEach have an item.".into(),
            Some(name) => format!("did you mean <%{name}%>?"),
            None if tag.param().is_some() => "declare it under \"params\".".into(),
            None => format!("the variables are <%{}%>.", known.join("%>, <%")),
        };
        let escaped = tag.written.replacen('%', "%%", 1);
        self.report
            .error_in(Stage::Files, place, format!("{subject}: Unknown variable {}", tag.written))
            .help(format!("{remedy} To send it as it is, write {escaped}"));
    }

    fn refuse_misplaced(&mut self, tag: &Tag<'_>, at: &At<'_>, is_command: bool) {
        let mut help = match tag.meant() {
            Some(DATA_DIR) => format!("write {}, its path from the workspace", Layout::DATA_LINK),
            Some(_) => "write a path from the workspace, which itself is \".\"".into(),
            None if let Some(name) = tag.param() => {
                format!("a command reads \"${}\"", Params::variable(name))
            }
            None if tag.item_field().is_some() => {
                format!("a command reads \"${}\"", Params::ITEM_VARIABLE)
            }
            None => "write $NAME for a variable of the environment".into(),
        };
        if is_command {
            help += &format!(". To pass the text itself, split it, as in '<%''{}%>'", tag.name);
        }
        let message = format!("{}: {} is replaced only in prompts", hank_subject(at), tag.written);
        self.report.error(Stage::Rules, at, message).help(help);
    }

    /// Each spelling once. The fields of the item that the prompt reads are noted on the way.
    fn unknown<'t>(&mut self, prompt: &'t str) -> Vec<Tag<'t>> {
        if let Some(fields) = &mut self.item_fields {
            fields.extend(
                tags(prompt)
                    .filter_map(|tag| tag.item_field())
                    .filter(|it| !it.is_empty())
                    .map(String::from),
            );
        }
        let is_declared = |tag: &Tag<'_>| {
            (self.item_fields.is_some() && tag.item_field().is_some())
                || tag.is_exact()
                    && tag.param().is_some_and(|name| self.summary.params.contains_key(name))
        };
        let mut seen = BTreeSet::new();
        tags(prompt)
            .filter(|tag| !tag.is_built_in() && !is_declared(tag) && seen.insert(tag.written))
            .collect()
    }
}
