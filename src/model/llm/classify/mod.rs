//! Finds the kind of a fault: from a provider's error codes, then its HTTP status, and from its
//! words only where those do not tell.

use std::sync::LazyLock;
use std::time::Duration;

use regex::{Regex, RegexBuilder};

use super::reset;
use crate::protocol::{Fault, FaultKind};

impl Fault {
    /// The last resort, for a failure known only by its message. The kind is
    /// [`FaultKind::Other`] when the words say nothing.
    pub fn from_text(text: impl Into<String>) -> Self {
        let text = text.into();
        let resets_in = reset::in_text(&text, jiff::Timestamp::now());
        let kind = match kind_of_text(&text) {
            // Every plan has its own name for its limit.
            FaultKind::Other if resets_in.is_some() && text.contains("limit") => {
                FaultKind::RateLimit
            }
            kind => kind,
        };
        Self { kind, retry_after: wait_in_text(&text), resets_in, text, is_final: false }
    }

    /// `codes` are the provider's names for the error, the most specific first.
    pub fn from_status(status: Option<u16>, codes: &[&str], text: impl Into<String>) -> Self {
        use FaultKind::{Auth, Billing, ContextFull, InvalidRequest, RateLimit, Server};
        let worded = Self::from_text(text);
        let coded = codes.iter().find_map(|code| kind_of_code(code));
        let kind = match (coded.or(status.and_then(kind_of_status)), worded.kind) {
            // Groq calls it a rate limit, but no wait makes the request smaller.
            _ if status == Some(413) => ContextFull,
            // Providers give a full context and spent credit no code of their own.
            (Some(InvalidRequest | Server), ContextFull) => ContextFull,
            (Some(RateLimit), Billing) if !is_lasting_limit(&worded.text) => RateLimit,
            (Some(InvalidRequest | Auth | RateLimit), Billing) => Billing,
            // OpenAI sends its 401 with the type `invalid_request_error`.
            (Some(InvalidRequest), _) => status.and_then(kind_of_status).unwrap_or(InvalidRequest),
            (Some(kind), _) | (None, kind) => kind,
        };
        Self { kind, ..worded }
    }

    /// Whether the request had too many bytes or images, whatever its tokens.
    pub fn is_about_bytes(&self) -> bool {
        static WORDS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(&format!(
                r"^413\b|{TOO_MANY_BYTES}|too (?:many|much) (?:images|media)|number of images|at most \d+ image"
            ))
        });
        matches!(self.kind, FaultKind::ContextFull | FaultKind::InvalidRequest)
            && WORDS.is_match(&self.text)
    }
}

fn kind_of_code(code: &str) -> Option<FaultKind> {
    Some(match code.to_ascii_lowercase().as_str() {
        "rate_limit_error"
        | "rate_limit_exceeded"
        | "rate_limit"
        | "resource_exhausted"
        | "throttlingexception" => FaultKind::RateLimit,
        "billing_error"
        | "insufficient_quota"
        | "billing_hard_limit_reached"
        | "billing_not_active"
        | "credit_balance_exhausted"
        | "session_budget_exceeded"
        // Z.ai's numbers for no balance and for a plan's limit.
        | "1113"
        | "1308" => FaultKind::Billing,
        // Each level of an account has a code of its own, and most come with a 429.
        code if ["spend_limit", "usage_limit", "usagelimit"].iter().any(|it| code.contains(it)) => {
            FaultKind::Billing
        }
        "accessdeniedexception"
        | "unrecognizedclientexception"
        | "invalidsignatureexception"
        | "expiredtokenexception"
        | "resourcenotfoundexception" => FaultKind::BedrockAccess,
        "timeout_error" | "deadline_exceeded" | "modeltimeoutexception" => FaultKind::Timeout,
        "authentication_error"
        | "authentication_failed"
        | "permission_error"
        | "invalid_api_key"
        | "api_key_invalid"
        | "unauthenticated"
        | "permission_denied" => FaultKind::Auth,
        "context_length_exceeded" | "exceed_context_size_error" | "model_max_prompt_tokens_exceeded" | "request_too_large" => {
            FaultKind::ContextFull
        }
        "invalid_request_error"
        | "invalid_request"
        | "invalid_prompt"
        | "invalid_argument"
        | "not_found_error"
        | "model_not_found"
        | "validationexception" => FaultKind::InvalidRequest,
        "api_error"
        | "overloaded_error"
        | "server_error"
        | "internal"
        | "unavailable"
        | "internalserverexception"
        | "serviceunavailableexception"
        | "modelnotreadyexception"
        | "modelstreamerrorexception"
        | "modelerrorexception" => FaultKind::Server,
        _ => return None,
    })
}

fn kind_of_status(status: u16) -> Option<FaultKind> {
    Some(match status {
        401 | 403 | 407 => FaultKind::Auth,
        402 => FaultKind::Billing,
        408 => FaultKind::Timeout,
        413 => FaultKind::ContextFull,
        429 => FaultKind::RateLimit,
        409 | 425 | 500..=599 => FaultKind::Server,
        300..=499 => FaultKind::InvalidRequest,
        _ => return None,
    })
}

fn pattern(source: &str) -> Regex {
    RegexBuilder::new(source)
        .case_insensitive(true)
        .unicode(false)
        .build()
        .expect("a fixed pattern")
}

/// A number counts as a status only where one is written: first, in brackets, after a word such
/// as "status", or before its reason phrase.
fn status(numbers: &str) -> String {
    format!(
        r#"(?:^\s*|\b(?:status|code|error|http(?:/[\d.]+)?|status_?code|returned|with)["':=\s]+)(?:{numbers})(?:$|[\s:,;)}}"']|\.(?:\s|$))|[(\[](?:{numbers})[)\]]"#
    )
}

/// No code says that the context is full at most providers, so each has its wording here.
const TOO_MANY_TOKENS: &[&str] = &[
    // Anthropic, Bedrock, Ollama, Z.ai
    r"(?:prompt|input) (?:is )?too long|prompt exceeds max length",
    // OpenAI, llama.cpp, MiniMax, and many gateways
    r"context[ _](?:length|window|size|limit)[ _](?:has been |was |is )?exceed(?:s|ed)",
    r"exceed(?:s|ed)?(?u:.)*\bcontext[ _](?:length|window|size|limit)",
    r"input tokens exceed the configured limit|(?:content|output|text)': string too long",
    // OpenRouter, Mistral, vLLM, xAI
    r"maximum (?:context|prompt|allowed input|input) (?:length|limit)|the maximum model length",
    // LM Studio, Together, vLLM, DS4
    r"context length (?:of|is) only|(?:greater|longer) than the (?:model's )?context length",
    r"but the configured context size is",
    // Gemini, Copilot
    r"(?:input|prompt) token count(?u:.)*exceeds|exceeds the maximum number of tokens allowed",
    // Groq, Cerebras, Kimi
    r"reduce the length of the messages|current length is \d+ while limit is",
    r"exceeded model token limit|token limit exceeded",
    // Alibaba, Hugging Face, Cohere, Bedrock
    r"range of input length should be|`inputs` tokens \+ `max_new_tokens` must be",
    r"too many (?:input )?tokens|input text length should not exceed",
];

const TOO_MANY_BYTES: &str = concat!(
    r"\brequest_too_large\b|(?:entity|payload) too large|request exceeds the maximum size",
    r"|payload size exceeds|body exceeds \d+ bytes|length limit exceeded",
);

const NO_CREDIT: &str = r"\bcredits\b|\bcredit (?:balance|limit)|(?:out of|no|enough) credit|billing|insufficient[ _](?:credit|funds|balance)|available balance|out of budget|usage[ _]?limit";

/// Providers call a limit by the minute a quota too, so that word alone does not overrule a 429.
fn is_lasting_limit(text: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"{NO_CREDIT}|(?:current|insufficient)[ _]quota|per[ _-]?(?:day|month)|daily|monthly"
        ))
    });
    WORDS.is_match(text)
}

/// The first match wins.
static WORDINGS: LazyLock<Vec<(FaultKind, Regex)>> = LazyLock::new(|| {
    let gap = r"(?u:.)*";
    let rows = [
        (
            FaultKind::RateLimit,
            // A quota that is counted by the minute is a rate limit.
            format!(
                r"rate[ _-]limit|quota(?s:{gap})(?:per[ _-]?minute|please retry in)|throttlingexception|resource has been exhausted|too many tokens, please wait"
            ),
        ),
        (FaultKind::Billing, format!(r"{NO_CREDIT}|(?u:^|[^k] |[^a-z ])quota")),
        (
            FaultKind::BedrockAccess,
            format!(
                r"sts:assumerole{gap}(?:accessdenied|not authorized)|(?:accessdenied|not authorized){gap}sts:assumerole|(?:accessdenied|unrecognizedclient|invalidsignature|expiredtoken|resourcenotfound)exception|security token included in the request is invalid|signaturedoesnotmatch|signature we calculated does not match|sso session{gap}(?:not found|invalid|expired)|(?:invalid|expired){gap}sso session|could not load credentials|no aws credentials found|unable to locate credentials|provider is not configured: amazon-bedrock|on-demand throughput isn(?u:.)t supported|the provided model identifier is invalid"
            ),
        ),
        (FaultKind::ContextFull, format!("{}|{TOO_MANY_BYTES}", TOO_MANY_TOKENS.join("|"))),
        (FaultKind::Timeout, r"timeout|timed out".into()),
        (
            FaultKind::Auth,
            format!(
                r"{}|authentication|unauthorized|forbidden|api key|oauth|not logged in",
                status("401|403")
            ),
        ),
        (
            FaultKind::InvalidRequest,
            format!(
                r"{}|bad request|invalid[ _]request|validationexception|validation error:",
                status("400")
            ),
        ),
        (FaultKind::RateLimit, format!(r"{}|too many requests", status("429"))),
        (
            FaultKind::Transport,
            format!(
                r"\bsocket|\be(?:connreset|connrefused|connaborted|pipe|timedout|notfound|ai_again)\b|unable to connect|fetch failed|connection (?:reset|closed|error|refused|{gap}\blost)|network[ _]?(?:error|failure|connection|request|issue|problem|(?:is )?(?:unreachable|down))|stream{gap}terminated|terminated{gap}stream"
            ),
        ),
        (
            FaultKind::Server,
            format!(
                r"{}|overloaded|internal server error|bad gateway|service unavailable",
                status("500|502|503|504|529")
            ),
        ),
    ];
    rows.into_iter().map(|(kind, source)| (kind, pattern(&source))).collect()
});

fn kind_of_text(text: &str) -> FaultKind {
    let row = WORDINGS.iter().find(|(_, wording)| wording.is_match(text));
    row.map_or(FaultKind::Other, |(kind, _)| *kind)
}

/// Each with the seconds that its number counts. The first match wins.
static HINTS: LazyLock<Vec<(Regex, f64)>> = LazyLock::new(|| {
    let header = r#"retry[-_ ]?after["':=\s]*"#;
    let prose = r"\b(?:retry|try again|wait)[a-z]*(?:\s+[a-z]+){0,3}?\s+";
    let number = r"(\d+(?:\.\d+)?)";
    let units =
        [("ms|msecs?|milliseconds?", 0.001), ("s|secs?|seconds?", 1.0), ("m|mins?|minutes?", 60.0)];
    let with_units = |lead: &'static str| {
        units.map(|(unit, seconds)| (format!(r"{lead}{number}\s*(?:{unit})\b"), seconds))
    };
    // A bare number is seconds, unless it begins a date or counts something else.
    let end = r#"[ \t]*(?:$|[\r\n"'})\];]|[.,:/-](?:$|(?u:\D)))"#;
    let mut hints = vec![(format!(r#"retry[-_ ]?after[-_ ]?ms["':=\s]*{number}"#), 0.001)];
    hints.extend(with_units(header));
    hints.push((format!("{header}{number}{end}"), 1.0));
    hints.extend(with_units(prose));
    hints.into_iter().map(|(source, seconds)| (pattern(&source), seconds)).collect()
});

fn wait_in_text(text: &str) -> Option<Duration> {
    let seconds = HINTS
        .iter()
        .find_map(|(hint, unit)| Some(hint.captures(text)?[1].parse::<f64>().ok()? * unit))?;
    (seconds <= 3600.0).then(|| Duration::from_millis((seconds * 1000.0).round() as u64))
}

#[cfg(test)]
mod tests;
