//! A step's branches, as the view shows them.

use super::branches::{Branch, Branches};
use super::history::History;
use crate::protocol::{BranchList, BranchQuery, BranchState, BranchView, BranchesView};
use crate::support::text::start_of;

const ERROR_BYTES: usize = 300;

impl Branches {
    /// `is_at_work` is false once the step or its process has ended, when no branch can be running.
    pub fn view(&self, is_at_work: bool) -> BranchesView {
        self.part(is_at_work, &BranchQuery::default()).0
    }

    /// With how many match.
    fn part(&self, is_at_work: bool, query: &BranchQuery) -> (BranchesView, usize) {
        let state_of = |branch: &Branch| match branch.state() {
            BranchState::Running if !is_at_work => BranchState::Interrupted,
            state => state,
        };
        let of_items = || self.known.range(..self.listing.count).map(|(_, branch)| &**branch);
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
        let wanted = query.find.trim().to_lowercase();
        let is_wanted = |it: &&Branch| {
            let has = |text: &str| text.to_lowercase().contains(&wanted);
            wanted.is_empty()
                || has(&it.name)
                || has(&state_of(it).to_string())
                || it.error().is_some_and(has)
        };
        let matching: Vec<_> = self.known.values().map(Box::as_ref).filter(is_wanted).collect();
        let in_order = order
            .into_iter()
            .flat_map(|state| matching.iter().filter(move |it| state_of(it) == state));
        let listed = in_order.skip(query.from).map(|it| BranchView {
            name: it.name.clone(),
            state: state_of(it),
            cost: it.cost,
            reused: it.is_reused(),
            error: it.error().map(|error| start_of(error, ERROR_BYTES)),
        });
        let view = BranchesView {
            count: self.listing.count,
            completed,
            reused,
            failed,
            running,
            seconds_left,
            folder: self.listing.folder.to_string_lossy().into_owned(),
            listed: listed.take(BranchesView::MOST_LISTED).collect(),
        };
        (view, matching.len())
    }
}

impl History {
    /// `None` if there is no such step.
    pub fn branch_list(&self, query: &BranchQuery, is_running: bool) -> Option<BranchList> {
        let mut steps = self.newest_attempts_in_order();
        steps.retain(|attempt| attempt.progress.branches.is_some());
        let step = steps
            .iter()
            .rfind(|it| query.codon_id.as_ref().is_none_or(|id| *id == it.codon_id()))?;
        let is_at_work = is_running && step.ending.is_none();
        let (branches, matching) = step.progress.branches.as_ref()?.part(is_at_work, query);
        Some(BranchList {
            codon_id: step.codon_id(),
            steps: steps.iter().map(|it| it.codon_id()).collect(),
            from: query.from,
            matching,
            branches,
            command_id: String::new(),
        })
    }
}
