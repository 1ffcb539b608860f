//! The list of a step's branches. The server has them all, and is asked for the part in view.

use std::path::PathBuf;
use std::time::Duration;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Paragraph};

use super::keys::Action;
use super::text::{fit, wrap};
use crate::protocol::{BranchList, BranchQuery, BranchState, BranchView, BranchesView};
use crate::support::clock::Instant;
use crate::support::printable::one_line;
use crate::support::text::{dollars, single_spaced};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// Each answer takes a pass over the whole log, so the next waits this many times as long.
const PAUSE_PER_ANSWER_TIME: u32 = 10;
const PAGE_ROWS: usize = 20;

pub struct BranchPicker {
    /// The branch whose own branches these are, from the run's execution.
    of: Option<PathBuf>,
    show_costs: bool,
    query: BranchQuery,
    list: Option<BranchList>,
    /// Among all that match.
    selected: usize,
    is_typing: bool,
    /// The last query that was sent, and when.
    asked: Option<(BranchQuery, Instant)>,
    /// When to ask for the same again. `None` while an answer is awaited.
    refresh_at: Option<Instant>,
}

pub enum Picked {
    Nothing(Box<BranchPicker>),
    Closed,
    /// Its directory, from the run's execution.
    Branch(PathBuf),
}

impl BranchPicker {
    pub fn new(of: Option<PathBuf>, show_costs: bool) -> Self {
        let (query, list, selected, is_typing, asked) = Default::default();
        Self {
            of,
            show_costs,
            query,
            list,
            selected,
            is_typing,
            asked,
            refresh_at: Some(Instant::now()),
        }
    }

    pub fn due_query(&mut self) -> Option<Action> {
        let refresh_at = self.refresh_at?;
        (!self.is_current() || refresh_at <= Instant::now()).then(|| {
            (self.asked, self.refresh_at) = (Some((self.query.clone(), Instant::now())), None);
            Action::ListBranches(self.of.clone(), self.query.clone())
        })
    }

    pub fn fill(&mut self, list: BranchList) {
        let Some((_, at)) = &self.asked else { return };
        self.refresh_at =
            Some(Instant::now() + SHORTEST_PAUSE.max(at.elapsed() * PAUSE_PER_ANSWER_TIME));
        if !self.is_current() {
            return;
        }
        // Branches move as they end, and Enter must open the one that was chosen.
        let is_chosen =
            |it: &BranchView| self.chosen().is_some_and(|chosen| chosen.name == it.name);
        let place = list.branches.listed.iter().position(is_chosen).map(|at| list.from + at);
        self.query.codon_id = Some(list.codon_id.clone());
        self.asked.iter_mut().for_each(|(query, _)| query.clone_from(&self.query));
        self.list = Some(list);
        self.select(place.unwrap_or(self.selected));
    }

    pub fn answer(mut self: Box<Self>, key: KeyCode) -> Picked {
        let before = self.query.clone();
        match (key, self.is_typing) {
            (KeyCode::Char(letter), true) => self.query.find.push(letter),
            (KeyCode::Backspace, true) => _ = self.query.find.pop(),
            (KeyCode::Esc, true) => (self.query.find, self.is_typing) = (String::new(), false),
            (KeyCode::Enter, true) => self.is_typing = false,
            (KeyCode::Enter, _) if let Some(directory) = self.chosen_directory() => {
                return Picked::Branch(directory);
            }
            (KeyCode::Esc | KeyCode::Char('q' | 'c'), _) => return Picked::Closed,
            (KeyCode::Char('/'), _) => (self.query.find, self.is_typing) = (String::new(), true),
            (KeyCode::Tab, _) if let Some(BranchList { steps, codon_id, .. }) = &self.list => {
                let earlier = steps.iter().take_while(|it| *it != codon_id).last();
                self.query.codon_id = earlier.or(steps.last()).cloned();
            }
            (KeyCode::Up, _) => self.select(self.selected.saturating_sub(1)),
            (KeyCode::Down, _) => self.select(self.selected + 1),
            (KeyCode::PageUp, _) => self.select(self.selected.saturating_sub(PAGE_ROWS)),
            (KeyCode::PageDown, _) => self.select(self.selected + PAGE_ROWS),
            (KeyCode::Home, _) => self.select(0),
            (KeyCode::End, _) => self.select(usize::MAX),
            _ => {}
        }
        if (&before.find, &before.codon_id) != (&self.query.find, &self.query.codon_id) {
            self.list.iter_mut().for_each(|list| list.branches.listed.clear());
            self.select(0);
        }
        Picked::Nothing(self)
    }

    pub fn draw(&self, frame: &mut Frame) {
        let find = one_line(&self.query.find);
        let keys = match (self.is_typing, self.list.as_ref().is_some_and(|it| it.steps.len() > 1)) {
            (true, _) => format!(" Find a name, a state or an error: {find}▏ "),
            (_, true) => " Enter opens · / finds · Tab: another step · q closes ".into(),
            _ => " Enter opens · / finds · q closes ".into(),
        };
        let mut block = Block::bordered().border_type(BorderType::Rounded).title_bottom(keys);
        let inside = block.inner(frame.area());
        let mut rows = vec![Line::from(" Asking the server…").dim()];
        if let Some(BranchList { codon_id, from, matching, branches, .. }) = &self.list {
            let with = if find.is_empty() { find } else { format!(" with \"{find}\"") };
            let place = format!(" {} of {matching}{with} ", (self.selected + 1).min(*matching));
            block = block
                .title(one_line(&format!(" {codon_id}: {branches} ")).bold())
                .title_bottom(Line::from(place).right_aligned());
            // The chosen branch's error is shown whole, below the list.
            let error = self
                .chosen()
                .and_then(|it| it.error.as_deref())
                .map(|it| one_line(&single_spaced(it)));
            let error = error
                .as_deref()
                .map_or(Vec::new(), |it| wrap(it, usize::from(inside.width).max(1)));
            let height = usize::from(inside.height).saturating_sub(error.len() + 1).max(1);
            let first = (self.selected + 1).saturating_sub(from + height);
            let shown = (*from..).zip(&branches.listed).skip(first).take(height);
            rows = shown
                .map(|(at, it)| self.row(it, at == self.selected, inside.width.into()))
                .collect();
            rows.resize(height + 1, Line::default());
            rows.extend(error.into_iter().map(|row| Line::from(row.to_owned())));
        }
        frame.render_widget(Clear, frame.area());
        frame.render_widget(Paragraph::new(rows).block(block), frame.area());
    }

    fn row(&self, branch: &BranchView, is_selected: bool, width: usize) -> Line<'static> {
        let BranchView { name, state, cost, reused, error } = branch;
        let label = if *reused { "reused".into() } else { state.to_string() };
        let cost = if self.show_costs { dollars(*cost) } else { String::new() };
        let error = single_spaced(error.as_deref().unwrap_or_default());
        let line =
            Line::from(fit(&one_line(&format!(" {label:11} {cost:>8}  {name}  {error}")), width));
        let line = if *state == BranchState::Failed { line.red() } else { line };
        if is_selected { line.reversed() } else { line }
    }

    fn is_current(&self) -> bool {
        self.asked.as_ref().is_some_and(|(asked, _)| *asked == self.query)
    }

    fn select(&mut self, place: usize) {
        self.selected = place.min(self.list.as_ref().map_or(0, |it| it.matching.saturating_sub(1)));
        self.query.from = self.selected - self.selected % BranchesView::MOST_LISTED;
    }

    fn chosen(&self) -> Option<&BranchView> {
        let list = self.list.as_ref()?;
        list.branches.listed.get(self.selected.checked_sub(list.from)?)
    }

    /// A branch that was reused has none.
    fn chosen_directory(&self) -> Option<PathBuf> {
        let (folder, chosen) = (&self.list.as_ref()?.branches.folder, self.chosen()?);
        (!chosen.reused)
            .then(|| self.of.clone().unwrap_or_default().join(folder).join(&chosen.name))
    }
}
