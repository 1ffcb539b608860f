//! The modes that look at executions. They take no lock and change no file.

mod audit;
mod diff;
mod transcript;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde::Serialize;
use serde_json::json;

use super::plan_text::table;
use super::{Invocation, codon_list, print};
use crate::engine::History;
use crate::protocol::{ExecutionState, ExecutionView, Time};
use crate::runtime::{read_brief_view, read_view};
use crate::store::{Observed, resolve, size_of_execution};
use crate::support::printable::one_line;
use crate::support::text::{elapsed, file_size};

const MOST_NAMED: usize = 20;

/// A row of `--list`.
#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    report: ExecutionView,
    bytes: u64,
}

impl Listed {
    fn of(execution: &Observed) -> Self {
        let bytes = size_of_execution(&execution.layout);
        Self { report: read_brief_view(execution), bytes }
    }
}

impl Invocation {
    pub(super) fn list(&self) -> anyhow::Result<()> {
        let root = self
            .settings()?
            .managed_root
            .context("HOME is not set, so there are no managed executions")?;
        let reports: Vec<_> = Observed::managed(&root).iter().map(Listed::of).collect();
        if self.args.json {
            return print::document(json!({"executions": reports}));
        }
        if reports.is_empty() {
            print::out(format!("There are no executions in {}.", root.display()));
            return Ok(());
        }
        let heading =
            ["STATE", "DONE", "COST", "SIZE", "LAST ACTIVE", "HANK", "EXECUTION"].map(String::from);
        let rows = reports.iter().map(|Listed { report, bytes }| {
            let hank = report.hank.as_deref().map(|hank| self.short(hank)).unwrap_or_default();
            [
                report.state.to_string(),
                format!("{}/{}", report.completed_codons, report.known_codons),
                format!("${:.2}", report.cost),
                file_size(*bytes),
                local(report.last_active),
                one_line(format!("{hank} {}", report.params).trim_end()),
                self.short(&report.execution),
            ]
        });
        print::out(table(&[heading].into_iter().chain(rows).collect::<Vec<_>>()).join("\n"));
        Ok(())
    }

    pub(super) fn status(&self) -> anyhow::Result<()> {
        let report = read_view(&self.observed()?)?;
        if self.args.json {
            return print::document(report);
        }
        print::out(describe(&report));
        Ok(())
    }

    /// The execution that `-e` names, or else this hank's managed one that was used last.
    pub(super) fn observed(&self) -> anyhow::Result<Observed> {
        if let Some(directory) = self.execution_directory() {
            return Observed::at(&directory);
        }
        let (hank, all) = self.managed_of_hank()?;
        let Some(newest) = all.into_iter().next() else {
            bail!(
                "{} has no managed execution. Name the execution with -e DIR. `hankweave --list` shows the managed ones.",
                self.short(&hank)
            );
        };
        print::err(format!("> Using the newest execution: {}", self.short(newest.layout.root())));
        Ok(newest)
    }

    /// The hank that is named or lies here, and its managed executions, the one that was used last
    /// first.
    pub(super) fn managed_of_hank(&self) -> anyhow::Result<(PathBuf, Vec<Observed>)> {
        let params = self.flags().params;
        if self.args.data.is_some() || params.file.is_some() || !params.pairs.is_empty() {
            bail!(
                "Name the execution with -e DIR or -e ID. Data and parameters do not choose one here."
            );
        }
        let named = self.absolute(self.args.hank.as_deref().unwrap_or(&self.cwd));
        let hank = resolve(&if named.is_dir() { named.join("hank.json") } else { named });
        let root = self.settings()?.managed_root;
        let mut all = root.map(|root| Observed::managed(&root)).unwrap_or_default();
        all.retain(|it| it.meta.hank_argument().is_some_and(|path| resolve(&path) == hank));
        Ok((hank, all))
    }

    pub(super) fn short(&self, path: &Path) -> String {
        let under_home = self.env.get("HOME").and_then(|home| path.strip_prefix(home).ok());
        let shown = under_home.map_or_else(|| path.to_owned(), |rest| Path::new("~").join(rest));
        one_line(&shown.to_string_lossy())
    }
}

/// What `--status` says of `directory`.
pub fn status_of(directory: &Path) -> anyhow::Result<String> {
    Ok(describe(&read_view(&Observed::at(directory)?)?))
}

fn not_run(codon: &str, history: &History) -> anyhow::Error {
    let codons = history.started_codons();
    let newest = &codons[codons.len().saturating_sub(MOST_NAMED)..];
    let ids: Vec<_> = newest.iter().map(|codon| one_line(codon)).collect();
    let known =
        if ids.is_empty() { "None has".into() } else { format!("These have: {}", ids.join(", ")) };
    anyhow!("Codon {} has not run in this execution, or was rolled back. {known}.", one_line(codon))
}

fn describe(report: &ExecutionView) -> String {
    let mut lines = Vec::new();
    let mut field = |name: &str, value: Option<String>| {
        let indented = |value: String| value.trim_end().replace('\n', &format!("\n{:12}", ""));
        lines.extend(value.map(|value| format!("{:12}{}", format!("{name}:"), indented(value))));
    };
    let path = |path: &Path| one_line(&path.to_string_lossy());
    let owner = report.process.map(|owner| {
        let port = owner.port.map(|port| format!(", port {port}")).unwrap_or_default();
        format!(" (pid {}{port})", owner.pid)
    });
    field("State", Some(format!("{}{}", report.state, owner.unwrap_or_default())));
    field("Why", report.reason.clone());
    field("Execution", Some(path(&report.execution)));
    field("Hank", report.hank.as_deref().map(path));
    field("Data", report.data.as_deref().map(path));
    field("Params", (!report.params.is_empty()).then(|| one_line(&report.params.to_string())));
    field("Branch", report.branch.as_ref().map(ToString::to_string));
    field("Active", Some(local(report.last_active)));
    field("Cost", Some(codon_list::total_cost(report)));
    field("Time", Some(elapsed(report.seconds)));
    field("Outputs", codon_list::outputs(report));
    field("Note", report.note.clone());
    let verb = if report.state == ExecutionState::Running { "To watch" } else { "To go on" };
    field(verb, report.command.clone());
    field("Also", report.advice.clone());

    if report.known_codons > 0 {
        let (completed, known) = (report.completed_codons, report.known_codons);
        lines.push(format!("\n{completed} of {known} codon(s) completed"));
        lines.extend(codon_list::lines(report));
    }
    lines.join("\n")
}

fn local(time: Time) -> String {
    time.local().strftime("%Y-%m-%d %H:%M").to_string()
}
