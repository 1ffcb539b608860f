//! All of one long output, to scroll and to search.

use std::cell::Cell;

use ratatui::Frame;
use ratatui::crossterm::event::KeyCode;
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, BorderType, Clear, Paragraph};

use super::text::{drawable, wrap};

/// A longer line is shown as several, so that scrolling by lines reaches all of it.
const LONGEST_LINE: usize = 400;

pub struct Pager {
    lines: Vec<String>,
    top: usize,
    query: String,
    is_typing: bool,
    /// How many whole lines were in view when it was last drawn.
    page: Cell<usize>,
}

impl Pager {
    pub fn new(text: &str) -> Self {
        let text = drawable(text);
        let lines = wrap(text.trim_end(), LONGEST_LINE).into_iter().map(str::to_owned).collect();
        Self { lines, top: 0, query: String::new(), is_typing: false, page: Cell::new(1) }
    }

    /// `None` once it is closed.
    pub fn answer(mut self, key: KeyCode) -> Option<Self> {
        let (page, last) = (self.page.get(), self.lines.len() - 1);
        match (key, self.is_typing) {
            (KeyCode::Char(letter), true) => self.query.extend(letter.to_lowercase()),
            (KeyCode::Backspace, true) => _ = self.query.pop(),
            (KeyCode::Esc, true) => (self.query, self.is_typing) = (String::new(), false),
            (KeyCode::Enter, true) => {
                self.is_typing = false;
                self.find_from(self.top);
            }
            (KeyCode::Esc | KeyCode::Char('q' | 'c'), _) => return None,
            (KeyCode::Char('/'), _) => (self.query, self.is_typing) = (String::new(), true),
            (KeyCode::Char('n'), _) => self.find_from(self.top + 1),
            (KeyCode::Up, _) => self.top = self.top.saturating_sub(1),
            (KeyCode::Down, _) => self.top = last.min(self.top + 1),
            (KeyCode::PageUp, _) => self.top = self.top.saturating_sub(page),
            (KeyCode::PageDown, _) => self.top = last.min(self.top + page),
            (KeyCode::Home, _) => self.top = 0,
            (KeyCode::End, _) => self.top = self.lines.len().saturating_sub(page),
            _ => {}
        }
        Some(self)
    }

    pub fn draw(&self, frame: &mut Frame) {
        let keys = if self.is_typing {
            format!(" Find: {}▏ ", self.query)
        } else if !self.query.is_empty() && !self.matches(&self.lines[self.top]) {
            format!(" \"{}\" is not on this line · n finds the next · q closes ", self.query)
        } else {
            " ↑↓ PgUp PgDn scroll · / finds · n finds the next · q closes ".into()
        };
        let block = Block::bordered()
            .border_type(BorderType::Rounded)
            .title(format!(" Line {} of {} ", self.top + 1, self.lines.len()).bold())
            .title_bottom(keys);
        let inside = block.inner(frame.area());
        let (width, height) = (usize::from(inside.width).max(1), usize::from(inside.height));
        let (mut rows, mut whole_lines) = (Vec::new(), 0);
        for line in self.lines[self.top..].iter().take(height) {
            let row = |text| {
                if self.matches(line) { Line::from(text).reversed() } else { Line::from(text) }
            };
            rows.extend(wrap(line, width).into_iter().map(row));
            whole_lines += usize::from(rows.len() <= height);
        }
        // Near the end there are too few lines to measure a page by.
        self.page.set(if rows.len() < height { height } else { whole_lines.max(1) });
        frame.render_widget(Clear, frame.area());
        frame.render_widget(Paragraph::new(rows).block(block), frame.area());
    }

    fn matches(&self, line: &str) -> bool {
        !self.query.is_empty() && line.to_lowercase().contains(&self.query)
    }

    /// Goes round to the start.
    fn find_from(&mut self, first: usize) {
        let mut order = (first..self.lines.len()).chain(0..first);
        self.top = order.find(|&index| self.matches(&self.lines[index])).unwrap_or(self.top);
    }
}
