//! Replies that the agent cannot act on, and the limit on how many may come in a row.

use crate::protocol::{Fault, FaultKind};

const MAX_UNUSABLE: u32 = 4;

/// A reply that can be neither acted on nor taken as final.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unusable {
    Empty,
    Cut,
    CutCall,
    BadArguments,
    StrayCall,
    TasksLeft,
}

impl Unusable {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Empty => "Your reply was empty. Go on with the task, or say that it is done.",
            Self::Cut => "The output limit cut your reply. Go on from there, in smaller steps.",
            Self::CutCall => {
                "Not run: the output limit cut this call. Do it in smaller steps, such as a short \
                 Write followed by Edits."
            }
            Self::TasksLeft => "Wait for your background tasks, or end them with TaskStop.",
            Self::BadArguments => "Not run: the arguments are not a valid JSON object.",
            Self::StrayCall => {
                "No tool ran: your call came as plain text, or could not be read. Make it as a real \
                 tool call, with a tool's exact name. If the task is done, say so without quoting a \
                 call."
            }
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::Empty => "was empty",
            Self::Cut | Self::CutCall => "was cut by the output limit",
            Self::TasksLeft => "left a background task running, neither awaited nor stopped",
            Self::BadArguments => "had tool arguments that are not valid JSON",
            Self::StrayCall => {
                "had a tool call as plain text, or one that the server lost. Check that the model \
                 can call tools, and that its server parses them (llama.cpp: --jinja; vLLM: \
                 --tool-call-parser)"
            }
        }
    }
}

/// The number of unusable replies in a row.
#[derive(Default)]
pub struct UnusableCount(u32);

impl UnusableCount {
    /// Counts one more, and returns advice for the model, or a fault at the limit.
    pub fn add(&mut self, why: Unusable) -> Result<&'static str, Fault> {
        self.0 += 1;
        if self.0 < MAX_UNUSABLE {
            return Ok(why.advice());
        }
        let last = why.description();
        let text =
            format!("The model sent {MAX_UNUSABLE} unusable replies in a row; the last {last}");
        Err(Fault::new(FaultKind::Unusable, text))
    }
}
