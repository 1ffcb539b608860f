//! Log lines and a stand-in for the runtime, for the tests of the harnesses that translate logs.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::agent::harness::{Assignment, Harness, Report, Reporter, Stop};
use crate::hank::harnesses::Session;
use crate::model::catalog::Model;
use crate::protocol::{End, Fault, Outcome, Spend, Tokens};
use crate::store::Layout;
use crate::support::process::tests::plain_env;

pub fn init() -> Value {
    json!({"type": "system", "subtype": "init", "session_id": "s-1"})
}

pub fn usage(input: u64, output: u64) -> Value {
    json!({"input_tokens": input, "output_tokens": output})
}

pub fn says(id: &str, text: &str, usage: Value) -> Value {
    json!({"type": "assistant", "message": {"id": id, "content": text, "usage": usage}})
}

pub fn calls(id: &str, tool_id: &str) -> Value {
    let block = json!({"type": "tool_use", "id": tool_id, "name": "Bash", "input": {}});
    json!({"type": "assistant", "message": {"id": id, "content": [block], "usage": usage(100, 1)}})
}

pub fn answers(tool_id: &str) -> Value {
    let block = json!({"type": "tool_result", "tool_use_id": tool_id, "content": "ok"});
    json!({"type": "user", "message": {"content": [block]}})
}

pub fn result(cost: f64) -> Value {
    json!({"type": "result", "subtype": "success", "total_cost_usd": cost, "usage": usage(100, 20)})
}

pub fn with(mut line: Value, fields: Value) -> Value {
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    line
}

#[track_caller]
pub fn assert_dollars(actual: f64, expected: f64) {
    assert!((actual - expected).abs() < 1e-9, "${actual} is not ${expected}");
}

/// An execution directory.
pub struct TestExecution(tempfile::TempDir);

impl TestExecution {
    pub fn new() -> Self {
        let fixture = Self(tempfile::Builder::new().prefix("a café ").tempdir().unwrap());
        for folder in ["agentRoot", ".hankweave/runs/1", "home"] {
            std::fs::create_dir_all(fixture.path(folder)).unwrap();
        }
        fixture
    }

    pub fn path(&self, relative: impl AsRef<std::path::Path>) -> PathBuf {
        self.0.path().join(relative)
    }

    pub fn read(&self, relative: impl AsRef<std::path::Path>) -> String {
        std::fs::read_to_string(self.path(relative)).unwrap()
    }

    pub fn assignment(&self, codon: &str) -> Assignment {
        let mut env = plain_env();
        env.set("HOME", self.path("home"));
        env.set("ANTHROPIC_API_KEY", "made-up");
        Assignment {
            codon: codon.into(),
            model: Arc::new(Model::sample()),
            prompt: format!("prompt of {codon}"),
            system_prompt: None,
            continues: None,
            told_from: Vec::new(),
            turn: 0,
            resumes: false,
            inbox: Default::default(),
            fallbacks: Vec::new(),
            quota_wait: Duration::ZERO,
            patience: Default::default(),
            headroom: Default::default(),
            retries: 0,
            layout: Layout::new(self.0.path()),
            log: self.path(format!(".hankweave/runs/1/{codon}-claude.log")),
            env,
            toolset: Arc::default(),
            sandbox: Default::default(),
            idle_timeout: Duration::from_secs(120),
            auto_compact: false,
            context: None,
        }
    }
}

#[derive(Debug)]
pub struct Run {
    pub reports: Vec<Report>,
    pub outcome: Outcome,
}

impl Run {
    pub async fn of(harness: &impl Harness, assignment: Assignment) -> Self {
        Self::watched(harness, assignment, |_, _| {}).await
    }

    pub async fn watched(
        harness: &impl Harness,
        assignment: Assignment,
        mut watch: impl FnMut(&Report, &Stop),
    ) -> Self {
        let ((reporter, mut receiver), stop) = (Reporter::channel(), Stop::default());
        let listen = async {
            let mut reports = Vec::new();
            while let Some(report) = receiver.recv().await {
                watch(&report, &stop);
                match report {
                    Report::Barrier(answer) => answer.send(()).unwrap(),
                    report => reports.push(report),
                }
            }
            reports
        };
        let (outcome, reports) =
            tokio::join!(harness.run(assignment, reporter, stop.clone()), listen);
        Self { reports, outcome }
    }

    /// The reports in short, such as `started spent text:hi replied`.
    pub fn story(&self) -> String {
        let word = |report: &Report| match report {
            Report::Started(_) => "started".into(),
            Report::Spent(_) => "spent".into(),
            Report::Replied => "replied".into(),
            Report::Thinking(text) => format!("thinking:{text}"),
            Report::Text(text) => format!("text:{text}"),
            Report::ToolUse { name, .. } => format!("use:{name}"),
            Report::ToolResult { is_error, .. } => {
                if *is_error { "error" } else { "result" }.into()
            }
            _ => "notice".into(),
        };
        // It paces other branches, and tells nothing of this agent.
        let told = self.reports.iter().filter(|report| !matches!(report, Report::RateLimited(_)));
        told.map(word).collect::<Vec<String>>().join(" ")
    }

    pub fn session(&self) -> Session {
        match self.reports.first() {
            Some(Report::Started(session)) => session.clone(),
            _ => panic!("no session: {self:?}"),
        }
    }

    pub fn spends(&self) -> impl Iterator<Item = &Spend> {
        self.reports.iter().filter_map(|report| match report {
            Report::Spent(spend) => Some(spend),
            _ => None,
        })
    }

    /// Input and output, as reported along the way.
    pub fn live_tokens(&self) -> (u64, u64) {
        let mut tokens = Tokens::default();
        self.spends().for_each(|spend| tokens += spend.tokens);
        (tokens.input_tokens, tokens.output_tokens)
    }

    /// What the runtime would book.
    pub fn cost(&self) -> f64 {
        let running = || self.spends().map(|spend| spend.cost).sum();
        self.outcome.totals.as_ref().map_or_else(running, |totals| totals.cost)
    }

    #[track_caller]
    pub fn fault(&self) -> &Fault {
        match &self.outcome.end {
            End::Failed(fault) => fault,
            _ => panic!("no failure: {self:?}"),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.outcome.end, End::Success, "{}", self.story());
        self
    }
}
