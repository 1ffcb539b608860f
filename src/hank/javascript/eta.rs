//! Translates Eta's tags to the source of a JavaScript function from `it` to text.

use super::ScriptError;

#[derive(Debug, Clone, Default)]
pub struct Translation {
    pub source: String,
    /// For each line of `source`, the template's line that it came from.
    pub lines: Vec<usize>,
}

/// What a tag takes from the text beside it.
#[derive(Clone, Copy)]
enum Trim {
    Nothing,
    Newline,
    Whitespace,
}

impl Trim {
    fn start(self, text: &str) -> &str {
        match self {
            Self::Nothing => text,
            Self::Newline => text.strip_prefix('\n').unwrap_or(text),
            Self::Whitespace => text.trim_start(),
        }
    }

    fn end(self, text: &str) -> &str {
        match self {
            Self::Nothing => text,
            Self::Newline => text.strip_suffix('\n').unwrap_or(text),
            Self::Whitespace => text.trim_end(),
        }
    }
}

pub fn translate(template: &str) -> Result<Translation, ScriptError> {
    let template = template.replace("\r\n", "\n").replace('\r', "\n");
    let mut out = Translation::default();
    out.code("(function (it) { let __text = '';", 1);
    let (mut rest, mut line, mut after_tag) = (template.as_str(), 1, Trim::Nothing);
    while let Some((text, opened)) = rest.split_once("<%") {
        line += text.matches('\n').count();
        let length = tag_length(opened).ok_or(ScriptError::Thrown {
            message: "a tag opened with <% is never closed with %>".into(),
            line: Some(line),
        })?;
        let tag = &opened[..length];
        let (before_tag, code) = match tag.split_at_checked(1) {
            Some(("-", code)) => (Trim::Newline, code),
            Some(("_", code)) => (Trim::Whitespace, code),
            _ => (Trim::Nothing, tag),
        };
        out.text(before_tag.end(after_tag.start(text)), line);
        after_tag = if code.ends_with('_') { Trim::Whitespace } else { Trim::Newline };
        let code = code.strip_suffix(['-', '_']).unwrap_or(code);
        match code.trim_start().strip_prefix(['=', '~']) {
            Some(expression) if expression.trim().is_empty() => {}
            // The semicolon has its own line because the expression may end in a `//` comment.
            Some(expression) => {
                out.code(&format!("__text += {expression}"), line);
                out.code(";", line);
            }
            None => out.code(code, line),
        }
        line += tag.matches('\n').count();
        rest = &opened[length + "%>".len()..];
    }
    out.text(after_tag.start(rest), line);
    out.code("return __text })", line);
    Ok(out)
}

impl Translation {
    fn text(&mut self, text: &str, line: usize) {
        // No statement may stand between `}` and `else`, or `switch` and `case`.
        if !text.is_empty() {
            self.code(&format!("__text += {};", serde_json::Value::from(text)), line);
        }
    }

    fn code(&mut self, code: &str, first_line: usize) {
        for (line, part) in (first_line..).zip(code.split('\n')) {
            self.source.push_str(part);
            self.source.push('\n');
            self.lines.push(line);
        }
    }
}

/// The offset of the `%>` that ends a tag: the first outside strings and block comments. A quote
/// with no partner, as in a regular expression or a `//` comment, is an ordinary character.
fn tag_length(code: &str) -> Option<usize> {
    let mut at = 0;
    loop {
        at += match code.as_bytes().get(at..)? {
            [] => return None,
            [b'%', b'>', ..] => return Some(at),
            [b'/', b'*', ..] => code[at + 2..].find("*/").map_or(1, |end| end + 4),
            quoted @ [b'\'' | b'"' | b'`', ..] => string_length(quoted).unwrap_or(1),
            _ => 1,
        };
    }
}

/// The length of the string literal that `code` starts with, quotes included.
fn string_length(code: &[u8]) -> Option<usize> {
    let (quote, mut at, mut open_braces) = (code[0], 1, 0_usize);
    loop {
        match *code.get(at)? {
            b'\\' => at += 1,
            b'\n' if quote != b'`' => return None,
            b'{' if quote == b'`' && (open_braces > 0 || code[at - 1] == b'$') => open_braces += 1,
            b'}' => open_braces = open_braces.saturating_sub(1),
            byte if byte == quote && open_braces == 0 => return Some(at + 1),
            _ => {}
        }
        at += 1;
    }
}
