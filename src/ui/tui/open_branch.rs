//! A branch whose activity is shown in place of the run's.

use std::path::{Path, PathBuf};

use super::app::App;
use super::connection::Event;
use super::entry;
use super::feed::Feed;
use super::keys::Action;
use crate::store::Layout;
use crate::support::printable::one_line;

pub struct OpenBranch {
    /// From the run's execution.
    pub directory: PathBuf,
    /// Of the command that follows it. Events of a branch that was open before may still come.
    command_id: String,
    feed: Feed,
}

impl OpenBranch {
    pub fn name(&self) -> String {
        one_line(&self.directory.file_name().unwrap_or_default().to_string_lossy())
    }
}

impl App {
    /// With `None` the run itself is shown again.
    pub fn open_branch(&mut self, directory: Option<PathBuf>) -> Action {
        let command_id = uuid::Uuid::new_v4().to_string();
        let open = |directory| OpenBranch {
            directory,
            command_id: command_id.clone(),
            feed: Feed::default(),
        };
        self.branch = directory.clone().map(open);
        Action::FollowBranch(directory, command_id)
    }

    /// Goes back to the open branch's parent.
    pub fn close_branch(&mut self) -> Option<Action> {
        let parent = Layout::new(&self.branch.as_ref()?.directory).parent();
        let parent = parent.map(|it| it.root().to_owned()).filter(|it| it != Path::new(""));
        Some(self.open_branch(parent))
    }

    pub fn receive_of_branch(&mut self, command_id: &str, events: &[Event]) {
        if let Some(branch) = self.branch.as_mut().filter(|it| it.command_id == command_id) {
            let entries = events.iter().filter_map(|event| entry::of(event, self.show_costs));
            entries.for_each(|entry| branch.feed.push(entry));
        }
    }

    pub fn branch_directory(&self) -> Option<PathBuf> {
        self.branch.as_ref().map(|it| it.directory.clone())
    }

    pub fn shown_feed(&mut self) -> &mut Feed {
        self.branch.as_mut().map_or(&mut self.feed, |branch| &mut branch.feed)
    }
}
