//! One adapter per wire format. An adapter does no I/O: it writes a body and reads events.

mod adapter;
mod anthropic;
mod bedrock;
mod chat;
mod claude;
mod gemini;
mod openai;
mod responses;

pub use self::adapter::Adapter;
use crate::model::catalog::Api;

pub fn adapter(api: Api) -> &'static dyn Adapter {
    match api {
        Api::Anthropic => &anthropic::Messages,
        Api::OpenaiChat => &chat::ChatCompletions,
        Api::OpenaiResponses => &responses::Responses,
        Api::Gemini => &gemini::Gemini,
        Api::Bedrock => &bedrock::Converse,
    }
}
