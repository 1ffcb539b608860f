//! A conversation as text, from its agent logs, for an agent that cannot load it.

use std::collections::VecDeque;
use std::path::PathBuf;

use crate::agent::harness::Assignment;
use crate::agent::harness::inbox::message_for_model;
use crate::agent::harness::log::{self, Block, Line, System};
use crate::store::resolve;
use crate::support::text::start_of;
use crate::support::tokens;

const CALL_BYTES: usize = 1000;
const RESULT_BYTES: usize = 2000;
const START: &str = "<earlier-conversation>\n";
const END: &str = "\n</earlier-conversation>";
const LEAD: &str = "You have worked on this before. Here is that conversation, with long tool results \
    cut. Its work is in the workspace, so do not repeat it.";

struct Paragraph {
    text: String,
    /// The user's words go last when there is no room for everything.
    is_users: bool,
}

/// It blocks. It fills at most a third of the model's context, and is `None` if nothing happened.
pub fn retell(logs: &[PathBuf], job: &Assignment) -> Option<String> {
    let room = tokens::code_bytes((job.model.context_limit / 3) as usize);
    let workspace = resolve(&job.layout.workspace()).to_string_lossy().into_owned();
    let (mut kept, mut bytes, mut dropped) = (VecDeque::<Paragraph>::new(), 0, 0);
    let (mut has_reply, mut earlier_workspace) = (false, workspace.clone());
    for line in logs.iter().flat_map(|log| log::lines(log)) {
        has_reply |= matches!(line, Line::Assistant(_));
        if let Line::System(System::Init(init)) = &line {
            earlier_workspace.clone_from(&init.cwd);
        }
        for mut paragraph in paragraphs(line) {
            paragraph.text = paragraph.text.replace(&earlier_workspace, &workspace);
            bytes += paragraph.text.len();
            kept.push_back(paragraph);
        }
        while bytes > room {
            let oldest = kept.iter().position(|it| !it.is_users).unwrap_or(0);
            bytes -= kept.remove(oldest).map_or(0, |it| it.text.len());
            dropped += 1;
        }
    }
    let gap = match dropped {
        0 => String::new(),
        _ => format!(" Its {dropped} oldest steps are left out."),
    };
    let body = kept.into_iter().map(|it| it.text).collect::<Vec<_>>().join("\n\n");
    has_reply.then(|| format!("{START}{LEAD}{gap}\n\n{body}{END}"))
}

/// The task alone, of a prompt that may begin with a retelling.
pub fn without_retelling(prompt: &str) -> &str {
    let split = prompt.strip_prefix(START).and_then(|rest| rest.rsplit_once(END));
    split.map_or(prompt, |(_, own)| own.trim_start())
}

fn paragraphs(line: Line) -> Vec<Paragraph> {
    let of_block = |block| {
        let text = match block {
            Block::Text { text } => format!("You said: {text}"),
            Block::ToolUse { name, input, .. } => {
                format!("You called {name}: {}", start_of(&input.to_string(), CALL_BYTES))
            }
            Block::ToolResult { content, is_error, .. } => {
                let verb = if is_error { "failed" } else { "returned" };
                format!("It {verb}: {}", start_of(&content, RESULT_BYTES))
            }
            Block::Thinking { .. } | Block::Other => return None,
        };
        Some(Paragraph { text, is_users: false })
    };
    let of_user =
        |text: &str| vec![Paragraph { text: format!("The user said: {text}"), is_users: true }];
    match line {
        // What it has retold is in the logs before it.
        Line::System(System::Prompt { text }) => of_user(without_retelling(&text)),
        Line::System(System::Message(message)) => of_user(&message_for_model(&message)),
        Line::Assistant(turn) | Line::User(turn) => {
            turn.message.content.0.into_iter().filter_map(of_block).collect()
        }
        _ => Vec::new(),
    }
}
