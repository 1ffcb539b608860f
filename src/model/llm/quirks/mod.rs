//! How a provider or a model differs from others on the same API. Adapters read [`Quirks`], and
//! only [`table`] names providers and models.

mod optional;
mod table;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use regex::Regex;

pub use self::optional::{OPTIONAL_FIELDS, OptionalField};
use super::prompt::Level;
use super::search::Service;
use crate::model::catalog::{Api, Model, Price};

#[derive(Debug, Clone)]
pub struct Quirks {
    pub thinking: Thinking,
    /// For an agent whose model has no effort suffix. `None` leaves it to the model.
    pub usual_level: Option<Level>,
    /// Any other level becomes the nearest of these.
    pub levels: RangeInclusive<Level>,
    /// Adaptive thinking takes `display`.
    pub displays_thinking: bool,
    /// `None` if it takes no temperature.
    pub highest_temperature: Option<f64>,
    pub schemas: Schemas,
    /// A tool's arguments may be named only with letters, digits, `_`, `.` and `-`.
    pub plain_argument_names: bool,
    pub images_in_results: ImagesInResults,
    /// A model that reads PDFs can be sent one.
    pub documents: bool,
    /// `None` if it has no web search, or none whose price is known.
    pub search: Option<Service>,
    /// A user message cannot directly follow a tool result: an assistant message must come between.
    pub reply_after_results: bool,
    /// Another model's call ids are refused unless they are nine letters and digits.
    pub short_call_ids: bool,
    /// Gemini: calls have ids, and the first of a reply must be signed.
    pub signed_calls: bool,
    /// Bedrock: a result takes `status`.
    pub result_status: bool,
    /// Chat Completions: every earlier reply must have `reasoning_content`, whoever wrote it.
    pub demands_reasoning_key: bool,
    /// Chat Completions: the name of the output limit.
    pub output_key: &'static str,
    /// Chat Completions: usage comes only if `stream_options` asks for it.
    pub usage_on_request: bool,
    /// Chat Completions and Bedrock: nothing is cached unless the request marks it.
    pub cache_on_request: bool,
    /// A call's arguments are held back until they are whole, unless the request says otherwise.
    pub buffers_arguments: bool,
    /// Tokens of the window that input may never take.
    pub reserved_for_output: u64,
    /// Wants Copilot's headers, which say who began a request and whether it has images.
    pub describes_requests: bool,
    /// The server may silently truncate a prompt to fit its window.
    pub may_cut_prompts: bool,
}

/// How a request says how much to think.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Thinking {
    /// The level's name, in the API's own field.
    Level,
    /// The level's name, as `reasoning.effort`.
    NestedLevel,
    /// Claude's adaptive thinking, with the level's name.
    Adaptive,
    /// A number of tokens.
    Budget,
    /// On or off.
    Switch,
    Fixed,
}

/// Which schemas for structured output are enforced.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schemas {
    All,
    ClaudesSubset,
    /// It can only be told to write JSON.
    JsonOnly,
    None,
}

/// Which results of tools may hold an image. The images of the others follow the results.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ImagesInResults {
    All,
    Successes,
    None,
}

impl Quirks {
    pub fn of(model: &Model) -> Self {
        let mut quirks = table::USUAL;
        let fitting = table::ROWS.iter().filter(|(all, _)| all.iter().all(|it| it.holds(model)));
        fitting.for_each(|(_, change)| change(&mut quirks));
        quirks
    }
}

/// The most tokens that a request may hold.
pub fn input_limit(model: &Model) -> u64 {
    model.context_limit - Quirks::of(model).reserved_for_output
}

/// Whether a PDF reaches the model as a document, and not as its text.
pub fn takes_documents(model: &Model) -> bool {
    model.reads_pdfs && Quirks::of(model).documents
}

enum Condition {
    On(&'static [Api]),
    Provider(&'static [&'static str]),
    RegionStarts(&'static str),
    Id(&'static str),
    IdStarts(&'static [&'static str]),
    IdHas(&'static [&'static str]),
    /// Claude of this version or a later one.
    Claude(u32, u32),
    /// One of OpenAI's hosted models, at any provider that keeps its id.
    OpenAis,
    Reasons,
    WindowFrom(u64),
    /// It has no price, or the user says that it is free: a sign of the user's own server.
    Unpriced,
}

impl Condition {
    fn holds(&self, model: &Model) -> bool {
        let (id, provider) = (model.id.to_ascii_lowercase(), &model.provider);
        match *self {
            Self::On(apis) => apis.contains(&provider.api),
            Self::Provider(ids) => ids.contains(&provider.id.as_str()),
            Self::RegionStarts(start) => {
                provider.region.as_ref().is_some_and(|it| it.starts_with(start))
            }
            Self::Id(whole) => id == whole,
            Self::IdStarts(starts) => starts.iter().any(|start| id.starts_with(start)),
            Self::IdHas(parts) => parts.iter().any(|part| id.contains(part)),
            Self::Claude(major, minor) => claude_version(&id) >= Some((major, minor)),
            Self::OpenAis => {
                Self::IdStarts(&["gpt-", "o1", "o3", "o4", "chat-latest"]).holds(model)
                    && !id.starts_with("gpt-oss")
            }
            Self::Reasons => model.reasoning,
            Self::WindowFrom(tokens) => model.context_limit >= tokens,
            Self::Unpriced => match &model.price {
                Price::Unknown => true,
                Price::Declared(rates) => rates.input == 0.0,
                Price::Listed(_) | Price::Estimated(_) => false,
            },
        }
    }
}

/// A name with no number is an alias of the newest model.
fn claude_version(id: &str) -> Option<(u32, u32)> {
    static VERSION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)claude-[a-z-]*(?:(\d{1,2})(?:[-.](\d{1,2})\b)?)?")
            .expect("a fixed pattern")
    });
    let found = VERSION.captures(id)?;
    let number = |group| found.get(group)?.as_str().parse().ok();
    Some((number(1).unwrap_or(u32::MAX), number(2).unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::claude_version as version;

    #[test]
    fn versions_are_read_from_each_style_of_id() {
        assert_eq!(version("claude-3-7-sonnet-20250219"), Some((3, 7)));
        assert_eq!(version("claude-sonnet-4-20250514"), Some((4, 0)));
        assert_eq!(version("anthropic/claude-opus-4.6"), Some((4, 6)));
        assert_eq!(version("us.anthropic.claude-haiku-4-5-20251001-v1:0"), Some((4, 5)));
        assert_eq!(version("claude-opus-5"), Some((5, 0)));
        assert_eq!(version("MiniMax-M2"), None);
    }
}
