//! Boxes and columns, measured in terminal cells.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub fn columns(text: &str) -> usize {
    text.width()
}

pub fn pad(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// At most `width` columns, ending in `mark` if something was left out.
pub fn cut(text: &str, width: usize, mark: &str) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = mark.width();
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= width
    };
    text.chars().take_while(fits).chain(mark.chars()).collect()
}

pub fn rule(width: usize) -> String {
    "─".repeat(width)
}

/// A row that does not fit runs over the edge rather than lose its end.
pub fn boxed(title: &str, rows: &[String], width: usize) -> String {
    let inside = width.saturating_sub(2);
    let top = rule(inside.saturating_sub(title.width()));
    let rows: String =
        rows.iter().map(|row| format!("│{}│\n", pad(&format!("  {row}"), inside))).collect();
    format!("╭{title}{top}╮\n{rows}╰{}╯", rule(inside))
}

/// One line a row, with the columns aligned and two spaces apart.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let widths: [usize; N] =
        std::array::from_fn(|n| rows.iter().map(|row| row[n].width() + 2).max().unwrap_or(0));
    rows.iter().map(|row| aligned(row.iter().map(String::as_str).zip(widths))).collect()
}

pub fn aligned<'a>(cells: impl Iterator<Item = (&'a str, usize)>) -> String {
    cells.map(|(cell, width)| pad(cell, width)).collect::<String>().trim_end().into()
}

/// `1 loop`, `2 loops`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
