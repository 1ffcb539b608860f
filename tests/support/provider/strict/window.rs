//! The limits on a request's size.

use super::super::script::{Reply, error};
use super::super::seen::{Item, Seen};
use super::{Verdict, claude, require};

const MOST_BYTES: usize = 32 << 20;

impl Seen {
    /// The input as a tokenizer counts it: a token for four letters, and for each digit and mark.
    pub fn tokens(&self) -> u64 {
        let count = |text: &str| {
            let letters = text.bytes().filter(u8::is_ascii_alphabetic).count();
            letters / 4 + text.bytes().filter(|it| !it.is_ascii_alphabetic() && *it != b' ').count()
        };
        let items = self.items.iter().map(|item| match item {
            Item::User(text) | Item::Assistant(text) | Item::Thinking(text) => count(text),
            Item::Result { text, .. } => count(text),
            Item::Call { arguments, .. } => count(&arguments.to_string()),
            _ => 1500,
        });
        let tools = ["tools", "toolConfig"].map(|key| self.body[key].to_string().len() / 4);
        (items.chain(tools).sum::<usize>() + count(&self.system)) as u64
    }

    fn max_output(&self) -> u64 {
        let places = "/max_tokens /max_completion_tokens /max_output_tokens \
            /generationConfig/maxOutputTokens /inferenceConfig/maxTokens";
        places.split_whitespace().find_map(|it| self.body.pointer(it)?.as_u64()).unwrap_or(0)
    }
}

/// The most tokens of input, and whether the output limit counts against them too.
fn limit(seen: &Seen, window: Option<u64>) -> (u64, bool) {
    match (window, &*seen.model, claude::version(&seen.model)) {
        (Some(window), ..) => (window, true),
        // Newer ones stop their reply at the window instead.
        (_, _, Some(version @ ..46)) => (200_000, version < 45),
        (_, "gpt-4", _) => (8192, true),
        (_, model, _) if model == "gpt-5" || model.starts_with("gpt-5-") => (272_000, false),
        _ => (1 << 20, true),
    }
}

/// The answer to an input that is too large. No client can rule that out, so it fails no test.
pub fn too_large(seen: &Seen, bytes: usize, window: Option<u64>) -> Option<Reply> {
    if bytes > MOST_BYTES {
        return Some(error(413, "Request exceeds the maximum size"));
    }
    let (tokens, (most, _)) = (seen.tokens(), limit(seen, window));
    (tokens > most)
        .then(|| error(400, format!("prompt is too long: {tokens} tokens > {most} maximum")))
}

pub fn check_output(seen: &Seen, window: Option<u64>) -> Verdict {
    let (input, output, (most, is_shared)) =
        (seen.tokens(), seen.max_output(), limit(seen, window));
    require(
        !is_shared || input > most || input + output <= most,
        format!("input length and `max_tokens` exceed context limit: {input} + {output} > {most}"),
    )
}
