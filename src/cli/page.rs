//! What the web page shows beyond the events. It is read from the execution's files, so a run and
//! `--view` give the same answers, and neither disturbs the engine.

use std::{fs, io};

use serde_json::{Value, json};

use crate::plan::Loaded;
use crate::protocol::{BudgetLimits, PlanEntry, Sha, StateFile, Time};
use crate::server::PageSource;
use crate::store::{Layout, shell_word};
use crate::{checkpoint, runtime};

pub struct Files {
    layout: Layout,
    title: String,
    /// The run's ceilings. `None` when nothing runs, and the journal tells them.
    budget: Option<BudgetLimits>,
}

impl Files {
    pub fn of_run(layout: &Layout, loaded: &Loaded) -> Self {
        let pool = &loaded.plan.budget;
        let mut files = Self::at_rest(layout);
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

    pub fn at_rest(layout: &Layout) -> Self {
        let title = layout.root().file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { layout: layout.clone(), title, budget: None }
    }

    /// Empty without a readable `state.json`, which costs only the list of codons to come.
    fn plan(&self) -> Vec<PlanEntry> {
        let state = fs::read(self.layout.state()).ok();
        let state = state.and_then(|bytes| serde_json::from_slice::<StateFile>(&bytes).ok());
        state.map(|state| state.execution_plan).unwrap_or_default()
    }
}

impl PageSource for Files {
    fn overview(&self) -> io::Result<Value> {
        let history = runtime::read_history(&self.layout)
            .map_err(|error| io::Error::other(format!("{error:#}")))?;
        let planned = |entry: PlanEntry| {
            let within = entry.loop_context.map(|it| it.context);
            json!({"codonId": entry.codon_id, "name": entry.codon["name"], "loopContext": within})
        };
        Ok(json!({
            "title": self.title,
            "now": Time::now(),
            "readOnly": self.budget.is_none(),
            "budget": self.budget,
            "viewCommand": format!("hankweave --view -e {}", shell_word(self.layout.root())),
            "plan": self.plan().into_iter().map(planned).collect::<Value>(),
            "attempts": history.lineage(),
        }))
    }

    fn diff(&self, from: Option<&Sha>, to: &Sha) -> io::Result<Value> {
        Ok(serde_json::to_value(checkpoint::diff(&self.layout, from, to)?)?)
    }
}
