//! [`Quirks`] and the types of its fields.

use std::ops::RangeInclusive;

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Low,
    Medium,
    High,
    ExtraHigh,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::ExtraHigh => "xhigh",
        }
    }

    /// For models that take a number of tokens.
    pub fn budget(self) -> u64 {
        match self {
            Self::Low => 2048,
            Self::Medium => 8192,
            Self::High => 16_384,
            Self::ExtraHigh => 24_576,
        }
    }
}

/// A provider's search.
#[derive(Debug, Clone, Copy)]
pub struct Service {
    pub fee: Fee,
    pub allows_domains: bool,
    pub blocks_domains: bool,
}

/// In dollars, on top of the tokens.
#[derive(Debug, Clone, Copy)]
pub enum Fee {
    PerSearch(f64),
    /// For a request with any number of searches.
    PerRequest(f64),
}
