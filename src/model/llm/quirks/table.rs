//! The quirks of every provider and model. A row applies if all its conditions hold, and a later
//! row overrules an earlier one.

use super::condition::Condition::{self, *};
use super::types::Fee::{self, PerRequest, PerSearch};
use super::types::Level::{ExtraHigh, High, Low, Medium};
use super::types::{ImagesInResults, Quirks, Schemas, Service, Thinking};
use crate::model::catalog::Api::{Anthropic, Bedrock, Gemini, OpenaiChat, OpenaiResponses};

pub const USUAL: Quirks = Quirks {
    thinking: Thinking::Level,
    usual_level: Some(Medium),
    levels: Low..=High,
    displays_thinking: true,
    highest_temperature: Some(2.0),
    schemas: Schemas::All,
    plain_argument_names: false,
    images_in_results: ImagesInResults::None,
    documents: false,
    search: None,
    reply_after_results: false,
    short_call_ids: false,
    signed_calls: true,
    result_status: false,
    demands_reasoning_key: false,
    output_key: "max_tokens",
    usage_on_request: true,
    cache_on_request: false,
    buffers_arguments: false,
    reserved_for_output: 0,
    describes_requests: false,
    may_cut_prompts: false,
};

type Row = (&'static [Condition], fn(&mut Quirks));

/// The two APIs on which Claude takes its own options.
const CLAUDES: Condition = On(&[Anthropic, Bedrock]);
const MISTRALS: Condition =
    IdHas(&["mistral", "mixtral", "ministral", "magistral", "codestral", "devstral", "pixtral"]);

const fn search(fee: Fee, allows_domains: bool, blocks_domains: bool) -> Option<Service> {
    Some(Service { fee, allows_domains, blocks_domains })
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    // Each API, for a model that no later row knows.
    (&[CLAUDES], |q| (q.schemas, q.highest_temperature) = (Schemas::None, Some(1.0))),
    (&[On(&[Anthropic])], |q| (q.thinking, q.images_in_results) = (Thinking::Budget, ImagesInResults::Successes)),
    (&[On(&[Bedrock])], |q| q.thinking = Thinking::Fixed),
    (&[On(&[OpenaiResponses])], |q| (q.levels, q.images_in_results) = (Low..=ExtraHigh, ImagesInResults::All)),
    (&[On(&[OpenaiResponses]), Reasons], |q| q.highest_temperature = None),
    // Models on this API think by default, and some servers refuse a thinking level.
    (&[On(&[OpenaiChat])], |q| q.usual_level = None),

    // Anthropic
    (&[Claude(0, 0)], |q| q.plain_argument_names = true),
    (&[CLAUDES, Claude(0, 0)], |q| (q.thinking, q.images_in_results) = (Thinking::Budget, ImagesInResults::Successes)),
    (&[CLAUDES, Claude(4, 0)], |q| q.buffers_arguments = true),
    (&[CLAUDES, Claude(4, 5)], |q| q.schemas = Schemas::ClaudesSubset),
    (&[CLAUDES, Claude(4, 6)], |q| q.thinking = Thinking::Adaptive),
    (&[CLAUDES, Claude(4, 7)], |q| q.levels = Low..=ExtraHigh),
    (&[Claude(4, 7)], |q| q.highest_temperature = None),

    // OpenAI
    (&[OpenAis], |q| (q.usual_level, q.levels, q.output_key) = (Some(Medium), Low..=ExtraHigh, "max_completion_tokens")),
    (&[OpenAis, Reasons], |q| q.highest_temperature = None),
    (&[OpenAis, WindowFrom(400_000), Reasons], |q| q.reserved_for_output = 128_000),
    (&[Provider(&["openai"])], |q| q.usual_level = Some(High)),
    (&[Id("gpt-5")], |q| q.levels = Low..=High),
    (&[IdStarts(&["o1", "o3", "o4", "gpt-5-", "gpt-5.1"])], |q| q.levels = Low..=High),
    (&[IdStarts(&["gpt-5."]), IdHas(&["-pro"])], |q| q.levels = Medium..=ExtraHigh),
    (&[IdStarts(&["gpt-5-pro"])], |q| q.levels = High..=High),
    (&[OpenAis, IdHas(&["chat-latest"])], |q| q.levels = Medium..=Medium),

    // Google
    (&[On(&[Gemini]), IdStarts(&["gemini-1", "gemma"])], |q| (q.thinking, q.signed_calls) = (Thinking::Fixed, false)),
    (&[On(&[Gemini]), IdStarts(&["gemini-2"])], |q| (q.thinking, q.signed_calls) = (Thinking::Budget, false)),

    // Mistral. Its chat template demands the order on any server.
    (&[On(&[OpenaiChat]), MISTRALS], |q| (q.reply_after_results, q.short_call_ids) = (true, true)),
    (&[Provider(&["mistral"])], |q| (q.reply_after_results, q.short_call_ids, q.usage_on_request) = (true, true, false)),
    (&[Provider(&["mistral"])], |q| q.highest_temperature = Some(1.5)),

    // Other makers
    (&[On(&[OpenaiResponses]), IdStarts(&["grok"])], |q| q.usual_level = None),
    (&[On(&[OpenaiChat]), Provider(&["deepseek", "zai"])], |q| (q.thinking, q.usual_level, q.schemas) = (Thinking::Switch, Some(Medium), Schemas::JsonOnly)),
    (&[On(&[OpenaiChat]), Provider(&["zai"])], |q| q.buffers_arguments = true),
    (&[Provider(&["deepseek", "moonshotai"]), Reasons], |q| q.demands_reasoning_key = true),
    (&[Provider(&["moonshotai"])], |q| q.highest_temperature = None),

    // Bedrock
    (&[On(&[Bedrock]), Claude(0, 0)], |q| (q.result_status, q.cache_on_request) = (true, true)),
    (&[On(&[Bedrock]), IdHas(&["amazon.nova"])], |q| q.images_in_results = ImagesInResults::All),
    (&[On(&[Bedrock]), IdHas(&["meta.", "mistral."])], |q| q.reply_after_results = true),
    (&[On(&[Bedrock]), IdHas(&["openai."])], |q| q.thinking = Thinking::NestedLevel),
    (&[On(&[Bedrock]), IdHas(&["openai.gpt-oss"])], |q| q.thinking = Thinking::Level),
    (&[RegionStarts("us-gov-")], |q| q.displays_thinking = false),

    // PDFs. Bedrock is left out: it takes five a message, and by default reads only their text.
    (&[On(&[Anthropic]), Claude(0, 0)], |q| q.documents = true),
    (&[On(&[OpenaiResponses, OpenaiChat]), OpenAis], |q| q.documents = true),
    (&[On(&[Gemini])], |q| q.documents = true),
    (&[Provider(&["openrouter"])], |q| q.documents = true),

    // Web search: its fee, and whether it can keep to domains and keep out of them.
    (&[On(&[Anthropic]), Provider(&["anthropic", "google-vertex"])], |q| q.search = search(PerSearch(0.01), true, true)),
    (&[On(&[OpenaiResponses]), Provider(&["openai"]), IdStarts(&["gpt-4o", "gpt-4.1"])], |q| q.search = search(PerSearch(0.025), true, false)),
    (&[On(&[OpenaiResponses]), Provider(&["openai"]), Reasons], |q| q.search = search(PerSearch(0.01), true, false)),
    (&[On(&[OpenaiResponses]), Provider(&["azure-openai-responses"]), OpenAis], |q| q.search = search(PerSearch(0.014), true, false)),
    (&[On(&[Gemini]), Provider(&["google", "google-vertex"]), IdStarts(&["gemini"])], |q| q.search = search(PerSearch(0.014), false, false)),
    (&[On(&[Gemini]), Provider(&["google", "google-vertex"]), IdStarts(&["gemini-2"])], |q| q.search = search(PerRequest(0.035), false, false)),

    // Local servers
    (&[On(&[OpenaiChat]), Unpriced], |q| q.may_cut_prompts = true),
    (&[On(&[OpenaiChat]), Provider(&["ollama"])], |q| q.may_cut_prompts = true),

    // Gateways
    (&[On(&[OpenaiChat]), Provider(&["openrouter"])], |q| (q.thinking, q.usual_level, q.levels) = (Thinking::NestedLevel, Some(Medium), Low..=ExtraHigh)),
    (&[Provider(&["openrouter"]), Claude(0, 0)], |q| q.cache_on_request = true),
    (&[Provider(&["github-copilot"])], |q| (q.describes_requests, q.documents) = (true, false)),
];
