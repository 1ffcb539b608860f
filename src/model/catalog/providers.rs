//! The built-in providers, as rows of data.

use super::model::Api::{self, Anthropic, Bedrock, Gemini, OpenaiChat, OpenaiResponses};

pub struct Known {
    pub id: &'static str,
    pub api: Api,
    /// Empty where it depends on the user's account.
    pub base_url: &'static str,
    pub key_variable: Option<&'static str>,
    pub url_variable: Option<&'static str>,
    /// Its id at models.dev. `None` for a local server, which has no list of models or prices.
    pub listed_as: Option<&'static str>,
    pub routes: &'static [Route],
}

/// A gateway's other endpoint, for the models whose id starts with one of `prefixes`.
pub struct Route {
    pub prefixes: &'static [&'static str],
    pub api: Api,
    pub base_url: &'static str,
}

const fn row(id: &'static str, api: Api, base_url: &'static str, key: &'static str) -> Known {
    Known {
        id,
        api,
        base_url,
        key_variable: Some(key),
        url_variable: None,
        listed_as: Some(id),
        routes: &[],
    }
}

impl Known {
    const fn url_from(self, variable: &'static str) -> Self {
        Self { url_variable: Some(variable), ..self }
    }

    const fn listed_as(self, id: &'static str) -> Self {
        Self { listed_as: Some(id), ..self }
    }

    const fn routes(self, routes: &'static [Route]) -> Self {
        Self { routes, ..self }
    }
}

pub const AZURE: &str = "azure-openai-responses";
pub const VERTEX: &str = "google-vertex";
pub const OLLAMA: &str = "ollama";
const COPILOT_URL: &str = "https://api.individual.githubcopilot.com";
const ZEN_URL: &str = "https://opencode.ai/inference/openai/v1";

/// Model makers come before resellers, because an id with no provider goes to the first that lists
/// it.
#[rustfmt::skip]
pub const KNOWN: &[Known] = &[
    row("anthropic", Anthropic, "https://api.anthropic.com", "ANTHROPIC_API_KEY").url_from("ANTHROPIC_BASE_URL"),
    row("openai", OpenaiResponses, "https://api.openai.com/v1", "OPENAI_API_KEY").url_from("OPENAI_BASE_URL"),
    row("google", Gemini, "https://generativelanguage.googleapis.com", "GEMINI_API_KEY").url_from("GOOGLE_GEMINI_BASE_URL"),
    row("deepseek", OpenaiChat, "https://api.deepseek.com", "DEEPSEEK_API_KEY").url_from("DEEPSEEK_BASE_URL"),
    row("zai", OpenaiChat, "https://api.z.ai/api/coding/paas/v4", "ZAI_API_KEY"),
    row("moonshotai", OpenaiChat, "https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    row("xai", OpenaiResponses, "https://api.x.ai/v1", "XAI_API_KEY"),
    row("mistral", OpenaiChat, "https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
    row("minimax", Anthropic, "https://api.minimax.io/anthropic", "MINIMAX_API_KEY"),
    row("amazon-bedrock", Bedrock, "", "AWS_BEARER_TOKEN_BEDROCK").url_from("AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    Known { key_variable: None, ..row(VERTEX, Gemini, "", "").url_from("GOOGLE_VERTEX_BASE_URL").routes(&[
        Route { prefixes: &["claude-"], api: Anthropic, base_url: "" },
    ]) },
    row("openrouter", OpenaiChat, "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    row("groq", OpenaiChat, "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    row("cerebras", OpenaiChat, "https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    row("fireworks", OpenaiChat, "https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY").listed_as("fireworks-ai"),
    row("together", OpenaiChat, "https://api.together.ai/v1", "TOGETHER_API_KEY").listed_as("togetherai"),
    row("nvidia", OpenaiChat, "https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
    row("huggingface", OpenaiChat, "https://router.huggingface.co/v1", "HF_TOKEN"),
    row("vercel-ai-gateway", Anthropic, "https://ai-gateway.vercel.sh", "AI_GATEWAY_API_KEY").listed_as("vercel"),
    row(AZURE, OpenaiResponses, "", "AZURE_OPENAI_API_KEY").url_from("AZURE_OPENAI_BASE_URL").listed_as("azure"),
    row("opencode", OpenaiChat, ZEN_URL, "OPENCODE_API_KEY").routes(&[
        Route { prefixes: &["claude-", "qwen3.5-plus", "qwen3.6-plus", "qwen3.8-flash"], api: Anthropic, base_url: "https://opencode.ai/inference/anthropic" },
        Route { prefixes: &["gemini-"], api: Gemini, base_url: "https://opencode.ai/inference/google" },
        Route { prefixes: &["gpt-", "grok-", "muse-"], api: OpenaiResponses, base_url: ZEN_URL },
    ]),
    row("github-copilot", OpenaiChat, COPILOT_URL, "COPILOT_GITHUB_TOKEN").routes(&[
        Route { prefixes: &["gpt-5", "gpt-6", "grok-", "mai-"], api: OpenaiResponses, base_url: COPILOT_URL },
    ]),
    Known { key_variable: None, listed_as: None, ..row(OLLAMA, OpenaiChat, "http://localhost:11434/v1", "").url_from("OLLAMA_HOST") },
];

pub fn known(id: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|provider| provider.id == id)
}

/// Whether the variable gives a built-in provider another address.
pub fn moves_a_provider(variable: &str) -> bool {
    KNOWN.iter().any(|provider| provider.url_variable == Some(variable))
}
