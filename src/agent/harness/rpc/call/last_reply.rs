//! Whether a turn that an agent calls finished ended on a reply that was not the model's last word.

use std::collections::HashSet;

use crate::model::llm::StopReason;

const CUT: &str = "Your reply was cut off by the output limit. Go on, in smaller steps.";
const PERHAPS_CUT: &str = "Your last reply may have been cut off by the output limit, or lost. If so, \
    go on, in smaller steps. If the task is finished, give your closing words again.";
const CALL_LOST: &str = "Your last tool call failed or was never run. Make it again if it is still \
    needed, and go on. If the task is finished, say so.";

#[derive(Default)]
pub struct LastReply {
    /// As the gateway saw it.
    pub stop: Option<StopReason>,
    /// The agent's own figures suggest that it was cut, or thrown away.
    pub is_in_doubt: bool,
    /// Why a call was refused, if the model has not gone on since.
    pub refusal: Option<String>,
    /// The ids of the calls that have not succeeded, and that no request or words have followed.
    unanswered: HashSet<String>,
    has_run_a_call: bool,
}

impl LastReply {
    pub fn note_request(&mut self) {
        self.unanswered.clear();
        self.has_run_a_call = false;
    }

    pub fn note_words(&mut self) {
        self.unanswered.clear();
        self.refusal = None;
    }

    pub fn note_new_call(&mut self, id: &str) {
        self.unanswered.insert(id.into());
        self.refusal = None;
    }

    pub fn note_success(&mut self, id: &str) {
        self.has_run_a_call |= self.unanswered.remove(id);
    }

    /// What to tell the model, if its work must go on. Some agents take a cut reply for the end, a
    /// refused call for the user's wish to stop, or drop a call that they cannot read.
    pub fn nudge(self) -> Option<String> {
        let has_loose_call = !self.unanswered.is_empty();
        let text = match self.stop {
            Some(StopReason::MaxTokens) => CUT,
            _ if self.refusal.is_some() => return self.refusal,
            // An agent may have a tool that ends its turn.
            Some(StopReason::ToolUse) if has_loose_call || !self.has_run_a_call => CALL_LOST,
            None if self.is_in_doubt => PERHAPS_CUT,
            None if has_loose_call => CALL_LOST,
            _ => return None,
        };
        Some(text.into())
    }
}
