mod batching;
mod calls;
mod conversation;
mod loading;
mod matching;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::set::NotLoaded;
use super::{Context, Report, Sentinels};
use crate::hank::config::SentinelSettings;
use crate::hank::plan::Sentinel;
use crate::hank::plan::sentinel::sample::compiled;
use crate::protocol::{Event, EventBody};
use crate::store::Layout;

/// Longer than any test waits, even on a loaded machine.
const AMPLE: Duration = Duration::from_secs(120);

/// An execution directory, and all that sentinels have reported in it.
struct Bench {
    context: Context,
    url: String,
    /// Unlike any other test's, since health checks are remembered by the process.
    key: String,
    reports: mpsc::Receiver<Report>,
    heard: Vec<Report>,
    _folder: TempDir,
}

impl Bench {
    fn new(url: String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (sender, reports) = mpsc::channel(100_000);
        let context = Context {
            codon_id: "fix#2".into(),
            codon_name: "Fix it".into(),
            codon_description: None,
            layout: Layout::new(folder.path().join("run é")),
            settings: SentinelSettings {
                enable_persistence: true,
                health_check_grace_period: AMPLE,
                wait_for_all_health_checks: false,
                drain_timeout: AMPLE,
            },
            ceiling_reached: CancellationToken::new(),
            reports: sender,
        };
        fs::create_dir_all(context.layout.workspace()).unwrap();
        let key = uuid::Uuid::new_v4().to_string();
        Self { context, url, key, reports, heard: Vec::new(), _folder: folder }
    }

    fn plan(&self, changes: &Value) -> Sentinel {
        let env = [
            ("ANTHROPIC_API_KEY", "the agent's"),
            ("HANKWEAVE_SENTINEL_ANTHROPIC_API_KEY", &self.key),
            ("ANTHROPIC_BASE_URL", &self.url),
            ("OPENAI_API_KEY", &self.key),
            ("OPENAI_BASE_URL", &format!("{}/v1", self.url)),
            ("GEMINI_API_KEY", &self.key),
            ("GOOGLE_GEMINI_BASE_URL", &self.url),
        ];
        compiled(changes.clone(), &env).0
    }

    async fn try_load(&self, changes: &[Value]) -> Result<Sentinels, Vec<NotLoaded>> {
        let plans: Vec<_> = changes.iter().map(|changes| self.plan(changes)).collect();
        Sentinels::load(&plans, self.context.clone()).await
    }

    async fn load(&self, changes: Value) -> Sentinels {
        let sentinels = self.try_load(&[changes]).await.unwrap();
        assert_eq!(sentinels.states().len(), 1);
        sentinels
    }

    /// Loads one sentinel, offers it an `info` event for each message, and drains it.
    async fn run(&self, changes: Value, messages: &[&str]) -> Sentinels {
        let sentinels = self.load(changes).await;
        say(&sentinels, messages);
        sentinels.drain(AMPLE).await;
        sentinels
    }

    fn heard(&mut self) -> &[Report] {
        self.heard.extend(std::iter::from_fn(|| self.reports.try_recv().ok()));
        &self.heard
    }

    /// As clients read them.
    fn events(&mut self) -> Vec<Value> {
        let events = self.heard().iter().filter_map(|report| match report {
            Report::Event(body) => Some(json!(body)),
            _ => None,
        });
        events.collect()
    }

    /// One field of each event of a type.
    fn field(&mut self, event_type: &str, key: &str) -> Vec<Value> {
        let events = self.events().into_iter().filter(|event| event["type"] == event_type);
        events.map(|event| event["data"][key].clone()).collect()
    }

    async fn wait_for(&mut self, event_type: &str) {
        while self.field(event_type, "").is_empty() {
            let report = tokio::time::timeout(AMPLE, self.reports.recv()).await;
            self.heard.push(report.unwrap().unwrap());
        }
    }

    fn spent(&mut self) -> Vec<f64> {
        let spends = self.heard().iter().filter_map(|report| match report {
            Report::Spend { dollars, .. } => Some(*dollars),
            _ => None,
        });
        spends.collect()
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.context.layout.root().join(relative)
    }

    fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
    }
}

fn say(sentinels: &Sentinels, messages: &[&str]) {
    for message in messages {
        sentinels.offer(&Event::now(EventBody::info(*message)));
    }
}
