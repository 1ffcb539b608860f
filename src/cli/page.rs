//! What the web page shows beyond the events. It is read from the execution's files, so a run and
//! `--view` give the same answers, and neither disturbs the engine.

use std::io;

use serde_json::{Value, json};

use super::inspect::StatusReport;
use crate::engine::History;
use crate::hank::plan::Loaded;
use crate::protocol::{BudgetLimits, Sha, Time};
use crate::runtime::{self, audit};
use crate::store::{Layout, Observed};
use crate::support::text::shell_word;
use crate::ui::server::PageSource;
use crate::workspace::checkpoint;

pub struct PageData {
    layout: Layout,
    title: String,
    /// The run's ceilings. `None` under `--view`, where the page reads them from the journal.
    budget: Option<BudgetLimits>,
}

impl PageData {
    pub fn of_run(layout: &Layout, loaded: &Loaded) -> Self {
        let pool = &loaded.plan.budget;
        let mut files = Self::of_stopped_execution(layout);
        files.budget = Some(BudgetLimits {
            max_dollars: pool.dollars,
            max_time_seconds: pool.time.map(|time| time.as_secs_f64()),
            max_output_tokens: None,
        });
        if let Some(meta) = &loaded.summary.meta {
            files.title.clone_from(&meta.name);
        }
        files
    }

    pub fn of_stopped_execution(layout: &Layout) -> Self {
        let title = layout.root().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { layout: layout.clone(), title, budget: None }
    }

    fn history(&self) -> io::Result<History> {
        runtime::read_history(&self.layout).map_err(|error| io::Error::other(format!("{error:#}")))
    }
}

impl PageSource for PageData {
    fn overview(&self) -> io::Result<Value> {
        let unreadable = |error| io::Error::other(format!("{error:#}"));
        let execution = Observed::at(self.layout.root()).map_err(unreadable)?;
        let (report, history) = StatusReport::with_history(&execution).map_err(unreadable)?;
        Ok(json!({
            "title": self.title,
            "now": Time::now(),
            "readOnly": self.budget.is_none(),
            "budget": self.budget,
            "viewCommand": format!("hankweave --view -e {}", shell_word(self.layout.root())),
            "state": report.state,
            "reason": report.reason,
            "command": report.command,
            "advice": report.advice,
            "plan": execution.plan().unwrap_or_default(),
            "attempts": history.lineage(),
        }))
    }

    fn audit(&self) -> io::Result<Value> {
        Ok(serde_json::to_value(audit::audit(&self.layout, &self.history()?))?)
    }

    fn diff(&self, from: Option<&Sha>, to: &Sha) -> io::Result<Value> {
        Ok(serde_json::to_value(checkpoint::diff(&self.layout, from, to)?)?)
    }
}
