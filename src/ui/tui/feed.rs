//! The activity feed: the newest entries, and which part of them is in view.

use std::collections::VecDeque;

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};

use super::entry::{Entry, Tone, Whole, clock};
use super::text::{fit, wrap};

/// Older entries are in the journal.
pub const MOST_ENTRIES: usize = 5_000;
const LABEL_WIDTH: usize = 9;
/// The time, the label and the spaces after them.
const MARGIN: usize = 9 + LABEL_WIDTH + 1;

#[derive(Default)]
pub struct Feed {
    entries: VecDeque<Entry>,
    /// The first row in view. `None` follows the newest entry.
    top: Option<Place>,
    /// Whether tool calls, their output and thoughts are shown in full.
    pub detailed: bool,
    /// The size at which the feed was last drawn.
    width: usize,
    height: usize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    entry: usize,
    row: usize,
}

impl Feed {
    pub fn push(&mut self, entry: Entry) {
        if self.entries.len() == MOST_ENTRIES {
            self.entries.pop_front();
            self.top = self.top.map(|top| match top.entry {
                0 => Place::default(),
                entry => Place { entry: entry - 1, ..top },
            });
        }
        self.entries.push_back(entry);
    }

    pub fn is_following(&self) -> bool {
        self.top.is_none()
    }

    pub fn page(&self) -> usize {
        self.height.saturating_sub(1).max(1)
    }

    pub fn up(&mut self, rows: usize) {
        self.move_to(self.above(self.top.unwrap_or_else(|| self.last_page()), rows));
    }

    pub fn down(&mut self, rows: usize) {
        let Some(mut top) = self.top else { return };
        top.row += rows;
        while top.entry < self.entries.len() && top.row >= self.rows(top.entry).len() {
            top = Place { entry: top.entry + 1, row: top.row - self.rows(top.entry).len() };
        }
        self.move_to(top);
    }

    pub fn show_oldest(&mut self) {
        self.move_to(Place::default());
    }

    pub fn follow(&mut self) {
        self.top = None;
    }

    /// Only the entries in view are laid out, so the cost does not grow with the feed.
    pub fn visible(&mut self, width: usize, height: usize) -> Vec<Line<'static>> {
        (self.width, self.height) = (width, height);
        let top = self.top.unwrap_or_else(|| self.last_page());
        let rows = (top.entry..self.entries.len()).flat_map(|entry| self.rows(entry));
        rows.skip(top.row).take(height).collect()
    }

    /// Of the newest entry that is in view or above it, and has only a part of its output.
    pub fn last_whole_in_view(&self) -> Option<&Whole> {
        let (mut end, mut rows) = self.top.map_or((self.entries.len(), 0), |top| (top.entry, 0));
        let wanted = self.height + self.top.map_or(0, |top| top.row);
        while end < self.entries.len() && rows < wanted {
            (end, rows) = (end + 1, rows + self.rows(end).len());
        }
        self.entries.range(..end).rev().find_map(|entry| entry.whole.as_ref())
    }

    fn move_to(&mut self, top: Place) {
        self.top = Some(top).filter(|top| *top < self.last_page());
    }

    fn last_page(&self) -> Place {
        self.above(Place { entry: self.entries.len(), row: 0 }, self.height)
    }

    fn above(&self, mut place: Place, mut rows: usize) -> Place {
        while rows > place.row && place.entry > 0 {
            rows -= place.row;
            place = Place { entry: place.entry - 1, row: self.rows(place.entry - 1).len() };
        }
        Place { row: place.row.saturating_sub(rows), ..place }
    }

    fn rows(&self, index: usize) -> Vec<Line<'static>> {
        let entry = &self.entries[index];
        let (label_style, text_style) = styles(entry.tone);
        let width = self.width.saturating_sub(MARGIN).max(8);
        // A label too long for its column, such as an MCP tool's name, leads the text instead.
        let (label, text) = match entry.label.len() > LABEL_WIDTH {
            true => ("Tool", &format!("{} {}", entry.label, entry.text)),
            false => (&*entry.label, &entry.text),
        };
        let wrapped = wrap(text, width);
        let most = match entry.tone {
            _ if self.detailed => usize::MAX,
            Tone::Call => wrap(text.lines().next().unwrap_or_default(), width).len().min(2),
            Tone::Thought | Tone::Output | Tone::FailedOutput => 2,
            _ => usize::MAX,
        };

        let mut lines = Vec::new();
        if entry.tone == Tone::Heading && index > 0 {
            lines.push(Line::default());
        }
        for (number, row) in wrapped.iter().take(most).enumerate() {
            let mut line = match number {
                0 if !label.is_empty() => Line::from(vec![
                    format!("{} ", clock(entry.time)).dim(),
                    Span::styled(fit(label, LABEL_WIDTH + 1), label_style),
                ]),
                _ => Line::from(" ".repeat(MARGIN)),
            };
            let is_cut = number + 1 == most && wrapped.len() > most && entry.tone != Tone::Call;
            let row = if is_cut { fit(&format!("{row} …"), width) } else { (*row).to_owned() };
            line.push_span(Span::styled(row, text_style));
            lines.push(line);
        }
        lines
    }
}

/// The styles of the label and of the text.
fn styles(tone: Tone) -> (Style, Style) {
    let plain = Style::new();
    match tone {
        Tone::Heading => (plain.cyan().bold(), plain.cyan().bold()),
        Tone::Speech => (plain.bold(), plain),
        Tone::Thought => (plain.dim(), plain.dim().italic()),
        Tone::Call => (plain.blue().bold(), plain),
        Tone::Output | Tone::Note => (plain.dim(), plain.dim()),
        Tone::FailedOutput => (plain.red(), plain.red()),
        Tone::File => (plain.green(), plain),
        Tone::Sentinel => (plain.magenta().bold(), plain.magenta()),
        Tone::Good => (plain.green().bold(), plain.green()),
        Tone::Warning => (plain.yellow().bold(), plain.yellow()),
        Tone::Bad => (plain.red().bold(), plain.red()),
    }
}
