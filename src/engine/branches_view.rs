//! A step's branches, as the view shows them.

use super::branches::{Branch, Branches};
use crate::protocol::{BranchState, BranchView, BranchesView};
use crate::support::text::start_of;

/// A step may have 100,000 branches. Its index has them all.
const MOST_LISTED: usize = 100;
const ERROR_BYTES: usize = 300;

impl Branches {
    /// `is_at_work` is false once the step or its process has ended, when no branch can be running.
    pub fn view(&self, is_at_work: bool) -> BranchesView {
        let state_of = |branch: &Branch| match branch.state() {
            BranchState::Running if !is_at_work => BranchState::Interrupted,
            state => state,
        };
        let of_items = || self.known.range(..self.listing.count).map(|(_, branch)| branch);
        let count = |state| of_items().filter(|it| state_of(it) == state).count();
        let [completed, failed, running] =
            [BranchState::Completed, BranchState::Failed, BranchState::Running].map(count);
        let reused = of_items().filter(|it| it.is_reused()).count();

        let has_ended =
            |it: &&Branch| matches!(it.state(), BranchState::Completed | BranchState::Failed);
        let took: f64 = of_items()
            .filter(has_ended)
            .filter(|it| !it.is_reused())
            .map(|it| it.effort.seconds)
            .sum();
        let ran = completed - reused + failed;
        let seconds_left = (ran > 0 && running > 0).then(|| {
            let rounds = (self.listing.count - completed - failed).div_ceil(running);
            took / ran as f64 * rounds as f64
        });

        let order = [
            BranchState::Failed,
            BranchState::Running,
            BranchState::Interrupted,
            BranchState::Completed,
        ];
        let listed = order.into_iter().flat_map(|state| {
            self.known.values().filter(move |it| state_of(it) == state).map(move |it| BranchView {
                name: it.name.clone(),
                state,
                cost: it.cost,
                reused: it.is_reused(),
                error: it.error().map(|error| start_of(error, ERROR_BYTES)),
            })
        });
        BranchesView {
            count: self.listing.count,
            completed,
            reused,
            failed,
            running,
            seconds_left,
            folder: self.listing.folder.to_string_lossy().into_owned(),
            listed: listed.take(MOST_LISTED).collect(),
        }
    }
}
