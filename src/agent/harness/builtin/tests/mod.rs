//! The agent against the scripted HTTP server, with a stand-in for the runtime.

mod compaction;
mod live;
mod script;
mod sessions;

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::agent::harness::Report;
use crate::hank::harnesses::Session;
use crate::model::catalog::Model;
use crate::protocol::Tokens;
use crate::provider::{self, Server, error, reply, too_long};
use crate::store::Layout;
use crate::support::process::tests::plain_env;

struct Execution {
    home: TempDir,
    layout: Layout,
    harness: Builtin,
    model: Model,
}

impl Execution {
    fn live(server: &Server) -> Self {
        let mut execution = Self::at("run");
        execution.model.provider.base_url = server.url();
        execution
    }

    fn at(name: &str) -> Self {
        let home = TempDir::new().unwrap();
        let layout = Layout::new(home.path().join(name));
        fs::create_dir_all(layout.workspace()).unwrap();
        fs::create_dir_all(layout.run_folder(&"1".into())).unwrap();
        let supervisor = Supervisor::new(&home.path().to_string_lossy());
        let harness =
            Builtin { retries: Retries::new(3, Duration::ZERO), ..Builtin::live(supervisor) };
        Self { home, layout, harness, model: Model::sample() }
    }

    fn job(&self, codon: &str) -> Assignment {
        let mut env = plain_env();
        env.set("ANTHROPIC_API_KEY", "made-up");
        let name = format!("{}-claude.log", crate::protocol::file_name(codon));
        Assignment {
            codon: codon.into(),
            model: Arc::new(self.model.clone()),
            prompt: format!("Do {codon}."),
            system_prompt: None,
            continues: None,
            told_from: Vec::new(),
            turn: 0,
            resumes: false,
            inbox: Default::default(),
            fallbacks: Vec::new(),
            quota_wait: Duration::ZERO,
            patience: Default::default(),
            context: None,
            headroom: Default::default(),
            retries: 0,
            layout: self.layout.clone(),
            log: self.layout.run_folder(&"1".into()).join(name),
            env,
            toolset: Arc::default(),
            sandbox: Default::default(),
            idle_timeout: Duration::from_secs(120),
            auto_compact: false,
        }
    }

    async fn run(&self, job: Assignment) -> Run {
        self.watch(job, |_, _| {}).await
    }

    /// `react` sees each report before the next barrier is answered, as the engine does.
    async fn watch(&self, job: Assignment, mut react: impl FnMut(&Report, &Stop)) -> Run {
        let (reporter, mut inbox) = Reporter::channel();
        let (stop, log) = (Stop::default(), job.log.clone());
        let listening = async {
            let mut reports = Vec::new();
            while let Some(report) = inbox.recv().await {
                react(&report, &stop);
                match report {
                    Report::Barrier(answer) | Report::SyncFiles(answer) => _ = answer.send(()),
                    report => reports.push(report),
                }
            }
            reports
        };
        let (outcome, reports) =
            tokio::join!(self.harness.run(job, reporter, stop.clone()), listening);
        let log = fs::read_to_string(log).unwrap();
        let log = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        Run { outcome, reports, log }
    }

    fn file(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.layout.workspace().join(name)).ok()
    }
}

struct Run {
    outcome: Outcome,
    reports: Vec<Report>,
    log: Vec<Value>,
}

impl Run {
    #[track_caller]
    fn succeeded(self) -> Self {
        assert_eq!(self.outcome.end, End::Success);
        self
    }

    #[track_caller]
    fn failed(&self, kind: FaultKind, words: &str) -> &Fault {
        match &self.outcome.end {
            End::Failed(fault) if fault.kind == kind && fault.text.contains(words) => fault,
            other => panic!("expected {kind:?} with {words:?}, got {other:?}"),
        }
    }

    fn session(&self) -> Session {
        let Report::Started(session) = &self.reports[0] else { panic!("{:?}", self.reports) };
        session.clone()
    }

    /// The names of the reports, in order.
    fn outline(&self) -> String {
        let name =
            |report| format!("{report:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        self.reports.iter().map(name).collect::<Vec<String>>().join(" ")
    }

    /// The sum of the `Spent` reports, which the totals must equal.
    fn spent(&self) -> Tokens {
        let mut sum = Tokens::default();
        for report in &self.reports {
            if let Report::Spent(spend) = report {
                sum += spend.tokens;
            }
        }
        assert_eq!(self.outcome.totals.as_ref().unwrap().tokens, sum);
        sum
    }

    #[track_caller]
    fn matches_ledger(&self, server: &Server) {
        let (spent, ledger) = (self.spent(), server.ledger());
        assert_eq!((spent.input_tokens, spent.output_tokens), (ledger.input, ledger.output));
        assert_eq!(server.refusals(), Vec::<String>::new());
    }
}

fn bash(command: &str) -> provider::Reply {
    reply().tool("Bash", json!({"command": command}))
}

fn done() -> provider::Reply {
    reply().text("Done.")
}
