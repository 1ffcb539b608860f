//! What the web page reads over HTTP. All of it comes from executions' files, so a run and `--view`
//! give the same answers, and neither disturbs an engine.

use std::io;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::whole_output;
use crate::runtime::{audit, read_branches, read_brief_view, read_history, read_view_for_clients};
use crate::store::{JournalPart, JournalReader, Layout, Observed, resolve};
use crate::support::text::shell_word;
use crate::ui::server::{PageSource, Wanted};
use crate::workspace::checkpoint;

/// What a server shows. The page may also open any execution that one of these keeps in its
/// `.hankweave` folder, as it does its branches.
pub enum Subject {
    /// The execution that this process runs.
    Run(PathBuf),
    Execution(PathBuf),
    /// The managed executions in this folder.
    List(PathBuf),
}

pub struct PageData {
    subject: Subject,
    journals: JournalReader,
}

impl PageData {
    pub fn new(subject: Subject, scratch: PathBuf) -> Self {
        Self { subject, journals: JournalReader::new(scratch) }
    }

    /// `None` means the server's own.
    fn open(&self, directory: Option<&Path>) -> io::Result<Observed> {
        let own = match &self.subject {
            Subject::Run(own) | Subject::Execution(own) => Some(&**own),
            Subject::List(_) => None,
        };
        let missing = |message: String| io::Error::new(io::ErrorKind::NotFound, message);
        let shown = directory.filter(|it| self.shows(it)).or(own.filter(|_| directory.is_none()));
        let shown =
            shown.ok_or_else(|| missing("This server does not show that execution.".into()))?;
        Observed::at(shown).map_err(|error| missing(format!("{error:#}")))
    }

    fn shows(&self, directory: &Path) -> bool {
        let is_subject = |it: &&Path| match &self.subject {
            Subject::Run(own) | Subject::Execution(own) => it == own,
            Subject::List(root) => it.parent() == Some(root),
        };
        let holds_it = |it: &Path| {
            it == directory || resolve(directory).starts_with(Layout::new(resolve(it)).private())
        };
        !directory.components().any(|part| part == Component::ParentDir)
            && directory.ancestors().find(is_subject).is_some_and(holds_it)
    }
}

impl PageSource for PageData {
    fn read(&self, directory: Option<&Path>, wanted: Wanted) -> io::Result<String> {
        let layout = || self.open(directory).map(|it| it.layout);
        match (wanted, &self.subject) {
            (Wanted::Overview, Subject::Run(own)) => text(json!({
                "shows": "run",
                "execution": own.to_string_lossy(),
                "viewCommand": format!("hankweave --view -e {}", shell_word(own)),
            })),
            (Wanted::Overview, Subject::Execution(own)) => {
                text(json!({"shows": "execution", "execution": own.to_string_lossy()}))
            }
            (Wanted::Overview, Subject::List(root)) => {
                text(json!({"shows": "list", "folder": root.to_string_lossy()}))
            }
            (Wanted::Executions, Subject::List(root)) => {
                let mut views: Vec<_> =
                    Observed::managed(root).iter().map(read_brief_view).collect();
                views.sort_by_key(|view| std::cmp::Reverse(view.last_active));
                text(views)
            }
            (Wanted::Executions, _) => {
                Err(io::Error::new(io::ErrorKind::NotFound, "This server lists no executions."))
            }
            (Wanted::View, _) => {
                text(read_view_for_clients(&self.open(directory)?).map_err(failed)?)
            }
            (Wanted::Branches(query), _) => {
                let list = read_branches(&self.open(directory)?, &query).map_err(failed)?;
                let none = || {
                    io::Error::new(io::ErrorKind::NotFound, "No such step has started branches.")
                };
                text(list.ok_or_else(none)?)
            }
            (Wanted::Events { from }, _) => {
                let JournalPart { events, from, next, length } =
                    self.journals.read(&layout()?, from).map_err(failed)?;
                let events = events.join(",");
                Ok(format!(
                    r#"{{"from":{from},"next":{next},"length":{length},"events":[{events}]}}"#
                ))
            }
            (Wanted::Diff { from, to }, _) => {
                text(checkpoint::diff(&layout()?, from.as_ref(), &to)?)
            }
            (Wanted::Audit, _) => {
                let layout = layout()?;
                text(audit::audit(&layout, &read_history(&layout).map_err(failed)?))
            }
            (Wanted::Results { log }, _) => text(whole_output::results(&layout()?, &log)?),
            (Wanted::Printed { log }, _) => text(whole_output::printed(&layout()?, &log)?),
        }
    }
}

fn text(value: impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(&value)?)
}

fn failed(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}
