//! Recognises a reply that meant to call a tool and only wrote text. That happens when a model leaves
//! its format, or its server does not know the format. The text is never run: it may be a quotation
//! of something that the agent read.

use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{Event, Parser, Tag};
use regex::Regex;
use serde_json::Value;

use crate::model::llm::Tool;

/// The markers with which open models' chat templates begin a tool call, each followed by the first
/// characters of a call.
const OPENINGS: &str = r#"(?x)
      < (?:\w+:)? (?:tool_calls?|tool_use|tool_code|function_calls?|tools) > \s* (?:[\[{<] | \w+\s*[\n<({] | $)
    | < function (?:=|\s+name=) "? \w
    | < (?:\w+:)? invoke \s+ name=
    | < [|｜] (?:tool[_▁]call|python_tag|DSML) | <start_function_call>
    | \[ TOOL_(?:CALLS|REQUEST) \] \s* [\[{\w]
    | (?:<\|\w+\|>\w*\s*)* to=functions\.\w"#;

/// Call syntax with no marker. It counts only with a real tool's name in place of `TOOL`.
const PLAIN_FORMS: &str = r#"(?x)
      \[? \s* \{ [^{}]{0,200}? (?:\{\s*)? ["'](?:name|tool|tool_name|function|action)["'] \s*:\s* ["'](?:functions\.)?TOOL["'] \s*,\s*
        ["'](?:arguments|parameters|args|input|tool_input|action_input|file_path|command|pattern)["']
    | \[? (?:print\()? (?:functions\.|default_api\.)? TOOL \s* \( \s* (?:\w+\s*= | \{)
    | <TOOL> \s* [<{]
    | Action: \s* TOOL \s+ Action\ Input:"#;

static ANNOUNCEMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"(?i)\b(I['’]ll|I will|I['’]m going to|I am going to|I need to|let['’]s|let me) (\w+)",
    )
    .expect("it is valid")
});

/// In doubt the reply counts as one, since asking again costs a request and a miss costs the work.
pub fn is_stray_call(text: &str, tools: &[Tool], has_called_a_tool: bool) -> bool {
    if tools.is_empty() {
        return false;
    }
    let text = text.trim();
    let (blocks, quotations) = code_and_quotations(text);
    let is_in = |ranges: &[Range<usize>], at| ranges.iter().any(|range| range.contains(&at));
    let prose: String =
        text.char_indices().filter(|(at, _)| !is_in(&blocks, *at)).map(|it| it.1).collect();
    // The reply announces a step and stops, as when the server dropped a call that it could not
    // parse.
    if text.ends_with(':') && text.lines().next_back().is_some_and(announces) {
        return true;
    }
    let closing_block = blocks.last().filter(|block| block.end == text.len());
    if is_call_in_json(text[closing_block.map_or(0, |block| block.start)..].trim_matches('`')) {
        return true;
    }
    call_starts(text, tools).into_iter().any(|at| match is_in(&blocks, at) {
        true => {
            !has_called_a_tool
                || closing_block.is_some_and(|it| it.contains(&at))
                || announces(&prose)
        }
        false if is_in(&quotations, at) => false,
        // Call syntax in the middle of a sentence is only a mention.
        false => {
            let line_so_far = text[..at].rsplit('\n').next().unwrap_or_default();
            line_so_far.trim().is_empty() || text.ends_with(['>', '}', ']'])
        }
    })
}

/// With its keys in any order, and a name that may be no tool's.
fn is_call_in_json(text: &str) -> bool {
    serde_json::from_str::<Value>(text.trim_start_matches("json"))
        .is_ok_and(|json| json["name"].is_string() && json["arguments"].is_object())
}

fn announces(prose: &str) -> bool {
    let is_a_step = |verb: &str| !matches!(verb, "know" | "show" | "explain" | "summarize");
    ANNOUNCEMENT.captures_iter(prose).any(|found| is_a_step(&found[2]))
}

fn call_starts(text: &str, tools: &[Tool]) -> Vec<usize> {
    // Skips compiling the patterns for the many replies that cannot match.
    if !text.contains(['<', '{', '[', '=']) {
        return Vec::new();
    }
    let names: Vec<_> = tools.iter().map(|tool| regex::escape(&tool.name)).collect();
    let plain = PLAIN_FORMS.replace("TOOL", &format!("(?i:{})", names.join("|")));
    // ASCII classes keep the patterns small.
    let patterns = [OPENINGS, &plain].map(|it| Regex::new(&it.replace(r"\w", "[[:word:]]")));
    patterns.iter().flatten().flat_map(|it| it.find_iter(text).map(|it| it.start())).collect()
}

/// The ranges of code blocks, which may hold a call, and of inline code and block quotes, which
/// only quote one.
fn code_and_quotations(text: &str) -> (Vec<Range<usize>>, Vec<Range<usize>>) {
    let (mut blocks, mut quotations) = (Vec::new(), Vec::new());
    for (event, range) in Parser::new(text).into_offset_iter() {
        match event {
            Event::Start(Tag::CodeBlock(_)) => blocks.push(range),
            Event::Code(_) if range.len() == text.len() => blocks.push(range),
            Event::Code(_) | Event::Start(Tag::BlockQuote(_)) => {
                quotations.push(range);
            }
            _ => {}
        }
    }
    (blocks, quotations)
}
