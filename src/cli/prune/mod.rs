//! `--prune`: shows which managed executions and cached files are old, asks, and deletes them.

mod caches;
mod choice;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};

use super::cleanup::StoreDeletion;
use super::plan_text::table;
use super::{Invocation, ask, print};
use crate::protocol::Time;
use crate::store::{Execution, Meta, half_deleted, size_of_execution};
use crate::support::printable::one_line;
use crate::support::text::file_size;
use caches::Cached;
pub use choice::{Criteria, Protected};

/// One thing to delete.
struct Doomed {
    path: PathBuf,
    /// Its state, or what kind of thing it is.
    label: String,
    /// When it was last used, or put into the cache.
    time: Option<Time>,
    bytes: u64,
    kind: Kind,
}

enum Kind {
    /// With the time of its last start. `None` if its deletion was begun earlier.
    Execution(Option<Time>),
    Cached(Cached),
}

impl Invocation {
    pub(super) fn prune(&self, criteria: &Criteria) -> anyhow::Result<ExitCode> {
        let root = (self.settings()?.managed_root)
            .context("HOME is not set, so there are no managed executions")?;
        let choice = choice::choose(&root, criteria);
        let mut doomed: Vec<_> = (choice.going.iter())
            .map(|it| Doomed {
                path: it.observed.layout.root().to_owned(),
                label: it.state.to_string(),
                time: Some(it.last_active),
                bytes: size_of_execution(&it.observed.layout),
                kind: Kind::Execution(Some(it.observed.meta.last_used)),
            })
            .collect();
        doomed.extend(half_deleted(&root).into_iter().map(|layout| Doomed {
            path: layout.root().to_owned(),
            label: "half deleted".into(),
            time: None,
            bytes: size_of_execution(&layout),
            kind: Kind::Execution(None),
        }));
        doomed.extend(caches::unused(self.machine(), &choice, criteria));

        if !choice.spared.is_empty() {
            let rows = choice
                .spared
                .iter()
                .map(|(path, why)| [format!("  {}", self.short(path)), why.to_string()]);
            print::out(format!("Spared:\n{}\n", table(&rows.collect::<Vec<_>>()).join("\n")));
        }
        if doomed.is_empty() {
            print::out(format!("Nothing to prune {criteria}."));
            return Ok(ExitCode::SUCCESS);
        }
        let rows = doomed.iter().map(|it| {
            let day = it.time.map(|time| time.local().date().to_string()).unwrap_or_default();
            [format!("  {}", it.label), day, file_size(it.bytes), self.short(&it.path)]
        });
        let rows = table(&rows.collect::<Vec<_>>()).join("\n");
        print::out(format!("To delete {criteria}:\n{rows}\n"));
        // A piped answer counts, as for `--cleanup`.
        let question = format!("Delete {}? This cannot be undone. [y/N] ", total(&doomed));
        if !self.args.yes && (self.args.headless || !ask::confirm(&question)) {
            print::out("Nothing was deleted. Add -y to go on without being asked.");
            return Ok(ExitCode::FAILURE);
        }
        let code = delete_all(doomed, self.store_deletion());
        crate::runtime::forget_deleted_results(self.machine());
        Ok(code)
    }
}

fn delete_all(mut doomed: Vec<Doomed>, stores: StoreDeletion<'_>) -> ExitCode {
    let (mut is_whole, mut executions_are_gone) = (true, true);
    doomed.retain(|it| {
        let deleted = match it.kind {
            Kind::Execution(last_used) => delete_execution(&it.path, last_used, stores)
                .inspect_err(|_| executions_are_gone = false),
            // An execution that stayed after all may need it, and it cannot be fetched again.
            Kind::Cached(Cached::Input) if !executions_are_gone => return false,
            Kind::Cached(cached) => cached.delete(&it.path),
        };
        if let Err(error) = &deleted {
            print::err(one_line(&format!("Not deleted: {}: {error:#}", it.path.display())));
            is_whole = false;
        }
        deleted.is_ok()
    });
    print::out(format!("Deleted {}.", total(&doomed)));
    if is_whole { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn delete_execution(
    path: &Path,
    last_used: Option<Time>,
    stores: StoreDeletion<'_>,
) -> anyhow::Result<()> {
    let execution = Execution::to_delete(path)?;
    // Nothing was locked while the question waited.
    let now = Meta::read(path)?.map(|meta| meta.last_used);
    ensure!(now == last_used, "it was used after the list was made");
    stores.run(&execution)?;
    execution.delete().map(drop)
}

fn total(doomed: &[Doomed]) -> String {
    let executions = doomed.iter().filter(|it| matches!(it.kind, Kind::Execution(_))).count();
    let size = file_size(doomed.iter().map(|it| it.bytes).sum());
    format!("{executions} execution(s) and {} cached item(s), {size}", doomed.len() - executions)
}
