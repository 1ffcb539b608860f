//! Keeping a result within what a model is shown.

pub const MAX_LINES: usize = 2000;

/// Whole lines, up to a number of lines and of bytes.
pub struct Excerpt {
    text: String,
    lines: usize,
    max_lines: usize,
    max_bytes: usize,
}

impl Excerpt {
    pub fn new(max_lines: usize, max_bytes: usize) -> Self {
        Self { text: String::new(), lines: 0, max_lines, max_bytes }
    }

    /// Adds the line if it fits.
    #[must_use]
    pub fn push(&mut self, line: &str) -> bool {
        let fits = self.lines < self.max_lines && self.text.len() + line.len() < self.max_bytes;
        if fits {
            self.text.push_str(line);
            self.text.push('\n');
            self.lines += 1;
        }
        fits
    }

    pub fn lines(&self) -> usize {
        self.lines
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

/// Adds a remark of ours, in brackets on a line of its own.
pub fn add_note(text: &mut String, note: &str) {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text.push_str(&format!("[{note}]"));
}

pub fn without_line_end(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}
