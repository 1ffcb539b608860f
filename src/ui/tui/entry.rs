//! What the activity feed says of an event.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

use super::connection::Event;
use super::text::clean;
use crate::protocol::{CodonState, RunOutcome, RunState, Time};
use crate::support::printable::one_line;
use crate::support::text::{dollars, elapsed};

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub time: Time,
    pub tone: Tone,
    pub label: String,
    /// Safe to draw, and bounded.
    pub text: String,
    pub whole: Option<Whole>,
}

/// Where all of an output is, of which an entry has a part.
#[derive(Debug, Clone, PartialEq)]
pub struct Whole {
    /// Relative to the execution directory.
    pub log: String,
    /// The tool call, if the log is an agent's.
    pub call: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Heading,
    Speech,
    Thought,
    Call,
    /// What a tool or a rig printed.
    Output,
    FailedOutput,
    File,
    Sentinel,
    Note,
    Good,
    Warning,
    Bad,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.text.replace('\n', &format!("\n{:20}", ""));
        write!(f, "[{}] {:8} {text}", clock(self.time), self.label)
    }
}

/// The local time of day.
pub fn clock(time: Time) -> String {
    time.local().strftime("%H:%M:%S").to_string()
}

/// `None` for an event that says nothing to a person, or is not known here.
pub fn of(event: &Event, show_costs: bool) -> Option<Entry> {
    let data = Data(&event.data);
    let (tone, label, text) = match event.kind.split_once('.').map_or("", |(family, _)| family) {
        "codon" | "model" | "loop" => of_codon(&event.kind, data, show_costs),
        "assistant" | "tool" | "file" => of_agent(&event.kind, data),
        "sentinel" => of_sentinel(&event.kind, data),
        _ => of_runtime(&event.kind, data),
    }?;
    let label = one_line(&label[..label.floor_char_boundary(64)]);
    let given = |key: &str| event.data[key].as_str().map(str::to_owned);
    let whole = given("log").map(|log| Whole { log, call: given("toolUseId") });
    Some(Entry { time: event.timestamp, tone, label, text: clean(&text), whole })
}

/// For the `source` of a `rig.output`, which older journals lack.
pub fn source_label(source: &str) -> &'static str {
    match source {
        "checks" => "Checks",
        "command" => "Command",
        "outputs" => "Outputs",
        _ => "Rig",
    }
}

/// Some messages end by telling a program which command to send. A person has keys instead.
fn for_a_person(message: &str) -> String {
    static ADVICE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r" (Send|Use) '?(server|codon)\.\w+'? [a-z ]+\.$").expect("the pattern is valid")
    });
    ADVICE.replace(message, "").into_owned()
}

type Content<'a> = Option<(Tone, &'a str, String)>;

#[derive(Clone, Copy)]
struct Data<'a>(&'a Value);

impl<'a> Data<'a> {
    fn at(self, key: &str) -> Self {
        Self(&self.0[key])
    }

    fn text(self, key: &str) -> &'a str {
        self.0[key].as_str().unwrap_or_default()
    }

    fn number(self, key: &str) -> f64 {
        self.0[key].as_f64().unwrap_or_default()
    }

    fn is(self, key: &str) -> bool {
        self.0[key] == true
    }

    fn list(self, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.0[key].as_array().into_iter().flatten()
    }
}

fn of_codon<'a>(kind: &str, data: Data<'a>, show_costs: bool) -> Content<'a> {
    let id = data.text("codonId");
    let took = |time, cost| {
        let time = elapsed(data.number(time) / 1000.0);
        if show_costs { format!("{time}, {}", dollars(data.number(cost))) } else { time }
    };
    Some(match kind {
        "codon.started" => {
            let (name, about) = (data.text("codonName"), data.text("codonDescription"));
            (Tone::Heading, "Codon", format!("{name} ({id})\n{about}"))
        }
        "codon.completed" => {
            // Older journals and the reference have no `state`.
            let state = CodonState::deserialize(&data.0["state"]).ok();
            let (tone, label) = match state {
                Some(CodonState::Completed) => (Tone::Good, "Done"),
                Some(CodonState::Failed) => (Tone::Bad, "Failed"),
                Some(_) => (Tone::Warning, "Ended"),
                None => (Tone::Note, "Ended"),
            };
            let how = state.map_or("ended", CodonState::label);
            let after = match state.is_none_or(CodonState::has_worked) {
                true => format!(" after {}", took("duration", "cost")),
                false => String::new(),
            };
            let cause = data.at("failureReason").text("message");
            (tone, label, format!("{id} {how}{after}\n{cause}"))
        }
        "codon.extended" => {
            (Tone::Note, "Extended", format!("{id}, extension {}", data.number("extensionNumber")))
        }
        "codon.verified" if data.is("passed") => {
            (Tone::Good, "Checks", format!("{id} passed its checks"))
        }
        "codon.verified" => {
            let failures: Vec<_> = data.list("failures").filter_map(Value::as_str).collect();
            (Tone::Warning, "Checks", format!("{id} failed its checks\n{}", failures.join("\n")))
        }
        "codon.waiting" => {
            let until = clock(Time::deserialize(&data.0["until"]).ok()?);
            (Tone::Warning, "Waiting", format!("{id} waits until {until}: {}", data.text("reason")))
        }
        "model.switched" => {
            let [from, to, reason] = ["from", "to", "reason"].map(|key| data.text(key));
            let anew = if data.is("conversationKept") { "" } else { ", in a new conversation" };
            (Tone::Warning, "Model", format!("{id} switched from {from} to {to}{anew}: {reason}"))
        }
        "loop.iteration.completed" => {
            let (name, number) = (data.text("loopId"), data.number("iteration") + 1.0);
            let took = took("durationMs", "costUsd");
            (Tone::Note, "Loop", format!("{name} ended round {number} after {took}"))
        }
        _ => return None,
    })
}

fn of_agent<'a>(kind: &str, data: Data<'a>) -> Content<'a> {
    let content = || Some(data.text("content").to_owned()).filter(|text| !text.trim().is_empty());
    Some(match (kind, data.text("action")) {
        ("assistant.action", "message") => (Tone::Speech, "Agent", content()?),
        ("assistant.action", "thinking") => (Tone::Thought, "Thinking", content()?),
        ("assistant.action", "tool_use") => {
            (Tone::Call, data.text("toolName"), arguments(&data.0["toolInput"]))
        }
        ("tool.result", _) if data.is("isError") => {
            (Tone::FailedOutput, "", data.text("result").into())
        }
        // That they worked is all that these results say.
        ("tool.result", _) if matches!(data.text("toolName"), "Write" | "Edit") => return None,
        ("tool.result", _) if !data.text("result").trim().is_empty() => {
            (Tone::Output, "", data.text("result").into())
        }
        // At its start a codon announces every file that is there already.
        ("file.updated", action) if data.at("source").text("kind") != "codon-start" => {
            (Tone::File, "File", format!("{action} {}", data.text("path")))
        }
        _ => return None,
    })
}

/// The argument that says most, then a line for each of the others.
pub fn arguments(input: &Value) -> String {
    const MAIN_ARGUMENTS: [&str; 7] =
        ["command", "pattern", "file_path", "path", "url", "query", "description"];
    let Some(input) = input.as_object() else { return String::new() };
    let first = MAIN_ARGUMENTS.into_iter().find(|key| input.contains_key(*key));
    let others = input.iter().filter(|(key, _)| Some(key.as_str()) != first);
    let others = others.map(|(key, value)| format!("{key}: {}", as_text(value)));
    first.map(|key| as_text(&input[key])).into_iter().chain(others).collect::<Vec<_>>().join("\n")
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn of_sentinel<'a>(kind: &str, data: Data<'a>) -> Content<'a> {
    let (tone, text) = match kind {
        "sentinel.loaded" => (Tone::Note, format!("watching, on {}", data.text("model"))),
        "sentinel.output" => (Tone::Sentinel, as_text(&data.0["content"])),
        "sentinel.error" => (Tone::Warning, data.text("message").into()),
        "sentinel.unloaded" if !matches!(data.text("reason"), "codon-complete" | "shutdown") => {
            (Tone::Warning, format!("stopped ({})", data.text("reason")))
        }
        _ => return None,
    };
    Some((tone, "Sentinel", format!("{}: {text}", data.text("sentinelId"))))
}

fn of_runtime<'a>(kind: &str, data: Data<'a>) -> Content<'a> {
    let message = || for_a_person(data.text("message"));
    let branch = || data.0["branch"].as_str()?.rsplit('/').next();
    Some(match kind {
        // `codon.started` follows at once, and says it better.
        "info" if data.text("message").starts_with("Started codon ") => return None,
        "state.transition" => {
            let outcome = RunOutcome::deserialize(&data.0["transition"]["data"]["outcome"]).ok()?;
            let tone = match outcome.state {
                RunState::Completed => Tone::Good,
                RunState::Failed => Tone::Bad,
                _ => Tone::Warning,
            };
            let next = outcome.command.map(|command| format!("To go on: {command}"));
            let lines =
                [Some(format!("Run {}", outcome.state)), outcome.reason, next, outcome.advice];
            (tone, "Outcome", lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
        }
        "info" | "server.idle" => (Tone::Note, "Info", message()),
        "error" if data.text("severity") == "warning" => (Tone::Warning, "Warning", message()),
        "error" => (Tone::Bad, "Error", message()),
        "message.saved" if let Some(branch) = branch() => {
            (Tone::Heading, "You", format!("To {branch}: {}", data.text("text")))
        }
        "message.saved" => (Tone::Heading, "You", data.text("text").into()),
        "message.delivered" => (Tone::Good, "Message", "The agent has it.".into()),
        "message.undelivered" => {
            let holder = branch().unwrap_or(data.text("codonId"));
            (Tone::Warning, "Message", format!("{holder} ended without it."))
        }
        "permission.requested" => (Tone::Warning, "Asking", data.text("reason").into()),
        "permission.resolved" => (Tone::Note, "Answer", data.text("outcome").replace('-', " ")),
        "permission.denied" => (
            Tone::Warning,
            "Refused",
            format!("{}: {}", data.text("toolName"), data.text("reason")),
        ),
        "branch.ended" => {
            let [step, name, state, error] =
                ["codonId", "branch", "state", "error"].map(|key| data.text(key));
            let tone = if state == "failed" { Tone::Bad } else { Tone::Note };
            (tone, "Branch", format!("{name} of {step} {state}\n{error}"))
        }
        "rig.output" => (Tone::Output, source_label(data.text("source")), data.text("line").into()),
        "rig.setup.completed" => {
            (Tone::Note, "Rig", format!("done in {}", elapsed(data.number("durationMs") / 1000.0)))
        }
        "rig.setup.failed" if data.is("ignored") => {
            (Tone::Warning, "Rig", "a step failed, which is allowed".into())
        }
        "rig.setup.failed" => (Tone::Bad, "Rig", "a step failed".into()),
        "archive.completed" => {
            (Tone::Note, "Archive", format!("{} file(s) moved", data.list("archivedPaths").count()))
        }
        "archive.partial" => {
            let failed = data.list("failedPaths").count();
            (Tone::Warning, "Archive", format!("{failed} file(s) could not be moved"))
        }
        "rollback.progress" => {
            let (step, steps) = (data.number("currentStep"), data.number("totalSteps"));
            (Tone::Note, "Rollback", format!("{step}/{steps} {}", message()))
        }
        "rollback.completed" => {
            let [codon, kind, sha] =
                ["codonId", "checkpointType", "checkpoint"].map(|key| data.text(key));
            (Tone::Heading, "Rollback", format!("Rolled back to {codon} ({kind}, {sha:.8})"))
        }
        _ => return None,
    })
}
