//! Turns the log lines of one prompt into [`Report`]s and an [`Outcome`]. A live run of any outside
//! agent and a replay both go through here, so they cannot disagree.

mod prices;
#[cfg(test)]
pub(super) mod samples;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;

use super::Report;
use super::log::{Block, Line, Message, ResultLine, Retry, System, Turn};
use crate::hank::harnesses::Session;
use crate::model::catalog::Model;
use crate::protocol::Tokens;
use crate::protocol::{End, Fault, FaultKind, Outcome, Spend, Totals};
use prices::Prices;

/// The model named in a message that Claude Code wrote itself.
const SYNTHETIC: &str = "<synthetic>";

pub struct Translator {
    prices: Prices,
    /// Its id is used unless an `init` line gives another.
    session: Session,
    started: bool,
    /// Spend is counted only from the gateway's `Booked` lines.
    is_metered: bool,
    /// The provider reported a reply's cost, which Claude Code's own totals ignore.
    is_billed: bool,
    replies: HashMap<String, Reply>,
    /// The newest reply of the agent (`None`) and of each subagent, until it is known to be whole.
    open: HashMap<Option<String>, String>,
    spent: Totals,
    compacted: bool,
    /// The code and text of the last API failure, unless a reply followed it.
    api_error: Option<(Option<String>, String)>,
    result_line: Option<ResultLine>,
}

#[derive(Default)]
struct Reply {
    counted: Tokens,
    /// What `counted` has been reported to cost.
    cost: f64,
    announced: bool,
}

/// The outcome `later`, which cost `spent`, with the figures of the calls that it resumes.
pub fn joined(earlier: Outcome, later: Outcome, spent: &Totals) -> Outcome {
    let Totals { cost, mut tokens, .. } = earlier.totals.unwrap_or_default();
    tokens += spent.tokens;
    let totals = Some(Totals { cost: cost + spent.cost, tokens, by_model: None });
    Outcome { totals, compacted: earlier.compacted || later.compacted, ..later }
}

impl Translator {
    pub fn new(model: Arc<Model>, session: Session) -> Self {
        Self {
            prices: Prices::new(model),
            session,
            started: false,
            is_metered: false,
            is_billed: false,
            replies: HashMap::new(),
            open: HashMap::new(),
            spent: Totals::default(),
            compacted: false,
            api_error: None,
            result_line: None,
        }
    }

    /// The session, once it has been reported.
    pub fn session(&self) -> Option<&Session> {
        self.started.then_some(&self.session)
    }

    /// The sum of the `Spent` reports so far.
    pub fn spent(&self) -> &Totals {
        &self.spent
    }

    /// The codon's model stands in for a name that the catalog lacks.
    pub fn model(&mut self, name: &str) -> &Model {
        self.prices.model(Some(name))
    }

    /// Whether this line is the first sign of a further model request.
    pub fn begins_reply(&self, line: &Line) -> bool {
        let (Line::Assistant(turn) | Line::System(System::Usage(turn) | System::Booked(turn))) =
            line
        else {
            return false;
        };
        !is_synthetic(&turn.message)
            && !turn.message.id.as_ref().is_some_and(|id| self.replies.contains_key(id))
    }

    pub fn read(&mut self, line: Line) -> Vec<Report> {
        let mut reports = Vec::new();
        let mut starts = false;
        match line {
            Line::System(System::Init(init)) => {
                if !self.started && !init.session_id.is_empty() {
                    self.session.id = init.session_id.into();
                }
                starts = true;
            }
            Line::System(System::CompactBoundary(boundary)) => {
                self.compacted |= boundary.compact_metadata.is_none_or(|m| m.trigger != "manual");
                reports.push(Report::Notice("The context was compacted".into()));
            }
            Line::System(System::ApiRetry(retry)) => reports.push(Report::Notice(notice(&retry))),
            Line::System(System::Gateway) => self.is_metered = true,
            // Does not count as the start of a session: Claude Code probes models before it has
            // one.
            Line::System(System::Booked(Turn { message, .. })) => {
                self.replies.entry(message.id.unwrap_or_default()).or_default();
                let tokens = Tokens::from(message.usage.unwrap_or_default());
                return vec![Report::Spent(self.spend(
                    message.model.as_deref(),
                    tokens,
                    tokens,
                    0.0,
                ))];
            }
            Line::System(System::Usage(turn)) => {
                let id = self.count(&turn, &mut reports);
                if self.open.extract_if(|_, open| *open == id).count() > 0 {
                    self.announce(&id, &mut reports);
                }
            }
            Line::Assistant(turn) if is_synthetic(&turn.message) => {
                let text = text_of(&turn.message);
                reports.push(Report::Notice(text.clone()));
                if turn.parent_tool_use_id.is_none() {
                    self.api_error = Some((turn.error, text));
                }
            }
            Line::Assistant(turn) => self.read_reply(turn, &mut reports),
            Line::User(turn) => {
                let blocks = turn.message.content.0.into_iter();
                let results = blocks.filter(|block| matches!(block, Block::ToolResult { .. }));
                reports.extend(results.filter_map(report_of));
            }
            Line::Result(result_line) => {
                reports = self.flush();
                starts = !has_failed(&result_line);
                self.result_line = Some(result_line);
            }
            Line::System(
                System::Resumed(_)
                | System::Economy(_)
                | System::Prompt { .. }
                | System::Message(_)
                | System::Other,
            )
            | Line::Other => {}
        }
        if !self.started && (starts || !reports.is_empty()) {
            self.started = true;
            reports.insert(0, Report::Started(self.session.clone()));
        }
        reports
    }

    /// The `Replied` reports still due when the lines end without a result.
    pub fn flush(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        for id in std::mem::take(&mut self.open).into_values() {
            self.announce(&id, &mut reports);
        }
        reports
    }

    fn read_reply(&mut self, turn: Turn, reports: &mut Vec<Report>) {
        let agent = turn.parent_tool_use_id.clone();
        if agent.is_none() {
            self.api_error = None;
        }
        if let Some(earlier) = self.open.remove(&agent)
            && Some(&earlier) != turn.message.id.as_ref()
        {
            self.announce(&earlier, reports);
        }
        let id = self.count(&turn, reports);
        reports.extend(turn.message.content.0.into_iter().filter_map(report_of));
        if turn.message.stop_reason.is_some() {
            self.announce(&id, reports);
        } else {
            self.open.insert(agent, id);
        }
    }

    /// Every line of a reply repeats its usage so far, so only the growth is new spend.
    fn count(&mut self, turn: &Turn, reports: &mut Vec<Report>) -> String {
        let id = turn.message.id.clone().unwrap_or_else(|| format!("#{}", self.replies.len()));
        let reply = self.replies.entry(id.clone()).or_default();
        let stated = Tokens::from(turn.message.usage.unwrap_or_default());
        let tokens = stated.combine(reply.counted, u64::saturating_sub);
        reply.counted += tokens;
        if tokens.total() > 0 && !self.is_metered {
            // Only a subagent can run on another model than the codon's.
            let name = turn.parent_tool_use_id.as_ref().and(turn.message.model.as_deref());
            let (whole, paid) = (Tokens { billed: stated.billed, ..reply.counted }, reply.cost);
            let spend = self.spend(name, tokens, whole, paid);
            self.replies.entry(id.clone()).or_default().cost += spend.cost;
            reports.push(Report::Spent(spend));
        }
        id
    }

    /// `whole` is a reply's usage so far, `tokens` its new part, and `paid` the cost already
    /// reported. The whole is priced, because the prompt's size sets the output rate too.
    fn spend(&mut self, model: Option<&str>, tokens: Tokens, whole: Tokens, paid: f64) -> Spend {
        let model = self.prices.model(model);
        let cost = (model.cost(whole) - paid).max(0.0);
        self.is_billed |= whole.billed.is_some_and(|billed| billed.dollars() > 0.0);
        self.spent.cost += cost;
        self.spent.tokens += tokens;
        Spend { model: model.id.clone(), tokens, cost, context_tokens: whole.total() }
    }

    fn announce(&mut self, id: &str, reports: &mut Vec<Report>) {
        if self.replies.get_mut(id).is_some_and(|r| !std::mem::replace(&mut r.announced, true)) {
            reports.push(Report::Replied);
        }
    }

    /// `detail` is appended to the error message if there was no result.
    pub fn outcome(mut self, exit_code: i32, detail: &str) -> Outcome {
        let (code, error_text) = self.api_error.take().unwrap_or_default();
        // Older releases of Claude Code give no `terminal_reason`, and report a full context with
        // these messages.
        let gave_reason = self.result_line.as_ref().is_some_and(|c| c.terminal_reason.is_some());
        let says_context_full = !gave_reason
            && (error_text == "API Error: terminated"
                || error_text.contains("exceeded the")
                    && error_text.contains("output token maximum"));
        let end = match &self.result_line {
            Some(result_line) if !has_failed(result_line) => End::Success,
            _ if says_context_full => End::Failed(Fault::new(FaultKind::ContextFull, error_text)),
            Some(result_line) => End::Failed(fault_of(result_line, self.started, code, error_text)),
            None if error_text == "API Error: Request timed out." => {
                End::Failed(Fault::new(FaultKind::Timeout, error_text))
            }
            None => {
                let (kind, how) = match self.started {
                    true => (FaultKind::NoResult, "without a result message"),
                    false => (FaultKind::NoSession, "before establishing a session"),
                };
                let text = format!("Codon process exited {how} (exit code {exit_code}){detail}");
                End::Failed(Fault::new(kind, text))
            }
        };
        let totals =
            self.result_line.and_then(|result_line| self.prices.totals(result_line, &self.spent));
        // The result's totals can omit requests, and reported spend is never reduced.
        let stands = |totals: &Totals| !self.is_billed && totals.cost >= self.spent.cost - 1e-9;
        let totals = totals.map(|totals| match stands(&totals) {
            true => Totals { tokens: totals.tokens.combine(self.spent.tokens, u64::max), ..totals },
            false => self.spent.clone(),
        });
        let compacted = self.compacted || says_context_full && end == End::Success;
        Outcome { end, totals, compacted, exit_code }
    }
}

pub fn fault_of(
    result_line: &ResultLine,
    started: bool,
    code: Option<String>,
    error_text: String,
) -> Fault {
    let errors = result_line.errors.as_deref().unwrap_or_default().join("; ");
    let text = [result_line.result.clone(), errors, error_text, result_line.subtype.clone()]
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or_default();
    let coded = Fault::from_status(result_line.api_error_status, code.as_deref().as_slice(), &text);
    let worded = Fault::from_text(text).kind;
    let kind = match (result_line.terminal_reason.as_deref(), coded.kind, worded) {
        (Some("prompt_too_long" | "blocking_limit"), ..) => FaultKind::ContextFull,
        (_, _, FaultKind::BedrockAccess) => worded,
        // Claude Code also says `server_error` when no server answered.
        (_, FaultKind::Server, FaultKind::Timeout | FaultKind::Transport)
            if result_line.api_error_status.is_none() =>
        {
            worded
        }
        (_, FaultKind::Other, _) if !started => FaultKind::Setup,
        (_, kind, _) => kind,
    };
    Fault { kind: result_line.fault_kind.unwrap_or(kind), ..coded }
}

pub fn has_failed(result_line: &ResultLine) -> bool {
    result_line.is_error || result_line.subtype.starts_with("error")
}

pub fn is_synthetic(message: &Message) -> bool {
    message.model.as_deref() == Some(SYNTHETIC)
}

fn text_of(message: &Message) -> String {
    let texts = message.content.0.iter().filter_map(|block| match block {
        Block::Text { text } => Some(text.as_str()),
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}

fn report_of(block: Block) -> Option<Report> {
    Some(match block {
        Block::Text { text } if !text.is_empty() => Report::Text(text),
        Block::Thinking { thinking } if !thinking.is_empty() => Report::Thinking(thinking),
        Block::ToolUse { id, name, input } => Report::ToolUse { id, name, input },
        Block::ToolResult { tool_use_id, content, is_error } => {
            Report::ToolResult { id: tool_use_id, text: content, is_error }
        }
        _ => return None,
    })
}

fn notice(retry: &Retry) -> String {
    let Retry { attempt, max_retries, error, .. } = retry;
    let status = retry.error_status.map_or("no answer".into(), |status| format!("HTTP {status}"));
    let seconds = retry.retry_delay_ms / 1000.0;
    format!(
        "Model request failed ({status}, {error}); trying again in {seconds:.1} s \
         (retry {attempt} of {max_retries})"
    )
}
