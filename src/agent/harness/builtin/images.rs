//! Taking images and documents out of a conversation. One that the provider cannot take, or too
//! many of them, would otherwise fail every later request. A document leaves its text behind.

use super::agent::Agent;
use crate::model::llm::{Message, Part, ToolResult};
use crate::protocol::{End, Fault, FaultKind};

const REFUSED: &str = "[Image removed: the provider refused an image. Try a smaller copy.]";
const OLD: &str = "[Image removed to make room. Read it again if you still need it.]";

impl Agent<'_> {
    /// The conversation without the images that may have caused `fault`. `None` if there are none.
    pub fn with_fewer_images(&self, fault: &Fault) -> Option<Vec<Message>> {
        let mut messages = self.transcript.messages().to_vec();
        let parts = messages.iter_mut().flat_map(|message| match message {
            Message::User { content } | Message::Tool(ToolResult { content, .. }) => {
                content.as_mut_slice()
            }
            Message::Assistant { .. } => &mut [],
        });
        let mut images: Vec<_> = parts.filter(|part| !matches!(part, Part::Text { .. })).collect();
        let is_document = |part: &&mut Part| matches!(part, Part::Document(_));
        let (count, note) = match fault.kind {
            _ if fault.is_about_bytes() => (images.len().div_ceil(2), OLD),
            FaultKind::InvalidRequest
                if names_a_document(fault) && images.iter().any(is_document) =>
            {
                images.retain(is_document);
                (images.len(), REFUSED)
            }
            FaultKind::InvalidRequest if names_an_image(fault) => (images.len(), REFUSED),
            _ if may_be_image_error(fault) => (images.len(), REFUSED),
            _ => return None,
        };
        for part in images.into_iter().take(count) {
            *part = Part::text(if let Part::Document(it) = part { &it.text } else { note });
        }
        (count > 0).then_some(messages)
    }

    pub async fn continue_without_images(
        &mut self,
        messages: Vec<Message>,
        fault: &Fault,
    ) -> Result<(), End> {
        self.recorder
            .notice(format!("Going on without earlier images or documents: {fault}"))
            .await;
        self.finish_summary().await?;
        Ok(self.transcript.restart(messages)?)
    }
}

/// A server with no vision support, or whose image decoder fails, often answers a plain 500.
pub fn may_be_image_error(fault: &Fault) -> bool {
    fault.kind == FaultKind::Server && (fault.text.starts_with("500") || names_an_image(fault))
}

fn names_an_image(fault: &Fault) -> bool {
    let text = fault.text.to_lowercase();
    ["image", "multimodal", "multi-modal", " vision"].iter().any(|word| text.contains(word))
}

fn names_a_document(fault: &Fault) -> bool {
    let text = fault.text.to_lowercase();
    ["pdf", "document", "file"].iter().any(|word| text.contains(word))
}
