//! `--cleanup`, which deletes one execution.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{ask, print};
use crate::runtime::cluster;
use crate::store::{Data, Execution, Meta, executions_of, size_of_execution, store_lists};
use crate::support::printable::one_line;
use crate::support::process::Environment;

/// Every path is absolute.
pub struct Cleanup<'a> {
    /// `-e`. Without it, the newest execution of `data` under `managed_root` goes.
    pub directory: Option<&'a Path>,
    pub data: &'a Data,
    pub managed_root: &'a Path,
    pub yes: bool,
    pub headless: bool,
    pub stores: StoreDeletion<'a>,
}

/// Deletes what an execution has in object stores. That comes first, since only it knows where that is.
#[derive(Clone, Copy)]
pub struct StoreDeletion<'a> {
    pub env: &'a Environment,
    pub may_fail: bool,
}

impl StoreDeletion<'_> {
    pub fn run(self, execution: &Execution) -> Result<()> {
        if store_lists(execution.layout()).is_empty() {
            return Ok(());
        }
        match cluster::clear_stores(execution.layout(), self.env) {
            Err(error) if self.may_fail => {
                print::err(format!("Its files in the store stay: {error:#}"))
            }
            cleared => cleared
                .context("Cannot delete its files in the store; --force leaves them there")?,
        }
        Ok(())
    }
}

pub fn run(cleanup: &Cleanup) -> Result<ExitCode> {
    print::out("🧹 Hankweave Cleanup Tool\n");
    let found = match cleanup.directory {
        Some(directory) => vec![directory.to_owned()],
        None => executions_of(cleanup.data, cleanup.managed_root),
    };
    let Some((directory, others)) = found.split_first() else {
        print::out("No execution directories found for this data source.");
        return Ok(ExitCode::SUCCESS);
    };
    let shown = directory.display();
    // Locked before the question, so that no run can start while it waits for an answer.
    let execution =
        Execution::to_delete(directory).with_context(|| format!("Cannot remove {shown}"))?;
    print::out(describe(&execution, others));

    // A piped answer counts, as in `echo y | hankweave --cleanup`.
    let question = "Proceed with cleanup? This cannot be undone! (y/N): ";
    if !cleanup.yes && (cleanup.headless || !ask::confirm(question)) {
        print::out("❌ Cleanup cancelled by user. Add -y to go on without being asked.");
        return Ok(ExitCode::FAILURE);
    }
    cleanup.stores.run(&execution)?;
    print::out(if execution.delete()? {
        format!("✅ Removed: {shown}")
    } else {
        format!("✅ Removed: the execution in {shown} (the other files there are kept)")
    });
    print::out("✅ Cleanup completed successfully!");
    Ok(ExitCode::SUCCESS)
}

fn describe(execution: &Execution, others: &[PathBuf]) -> String {
    let root = execution.layout().root();
    let mut lines = vec!["Execution to remove:".into(), format!("  {}", root.display())];
    // Damaged metadata is no reason to keep an execution.
    if let Ok(Some(meta)) = Meta::read(root) {
        lines.extend(meta.hank_argument().map(|hank| format!("    Hank: {}", hank.display())));
        if !meta.params.is_empty() {
            lines.push(format!("    Params: {}", one_line(&meta.params.to_string())));
        }
        lines.push(format!("    Created: {}", meta.created_at));
        lines.push(format!("    Last used: {}", meta.last_used));
        lines.push(format!("    Link type: {}", meta.link_type));
        lines.extend(meta.data_path.map(|data| format!("    Original data: {}", data.display())));
    }
    lines.push(format!("    Size: {:.2} MB", size_of_execution(execution.layout()) as f64 / 1e6));
    if !store_lists(execution.layout()).is_empty() {
        lines.push("    Its branches in the object store go too".into());
    }
    if !others.is_empty() {
        lines.push("\nOther execution directories (will NOT be removed):".into());
        lines.extend(others.iter().map(|other| format!("  {}", other.display())));
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::Layout;

    #[test]
    fn only_the_newest_execution_of_the_data_goes_and_only_with_consent() {
        let home = tempfile::tempdir().unwrap();
        let data = Data::at(home.path().join("data"));
        let [older, newer, foreign] =
            [("1", "data"), ("2", "data"), ("3", "other")].map(|(name, data)| {
                let layout = Layout::new(home.path().join(name));
                let meta = serde_json::json!({"readOnlySourceDataPath": home.path().join(data)});
                fs::create_dir_all(layout.private()).unwrap();
                fs::write(layout.meta(), meta.to_string()).unwrap();
                layout.root().to_owned()
            });
        let asked = Cleanup {
            directory: None,
            data: &data,
            managed_root: home.path(),
            yes: false,
            headless: true,
            stores: StoreDeletion { env: &Environment::default(), may_fail: false },
        };
        assert_eq!(run(&asked).unwrap(), ExitCode::FAILURE);

        let agreed = Cleanup { yes: true, ..asked };
        let live = Execution::existing(&newer).unwrap();
        assert!(run(&agreed).unwrap_err().to_string().starts_with("Cannot remove "));
        drop(live);
        assert!(run(&Cleanup { directory: Some(home.path()), ..agreed }).is_err());
        assert!(newer.exists());

        assert_eq!(run(&agreed).unwrap(), ExitCode::SUCCESS);
        assert_eq!([older, newer, foreign].map(|path| path.exists()), [true, false, true]);
    }
}
