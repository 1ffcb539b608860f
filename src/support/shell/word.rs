//! One word of a command, with its quoting taken off.

use tree_sitter::Node;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Word {
    /// An expansion stands as it was written.
    pub text: String,
    /// It holds a variable, a substitution or braces, so only the running shell knows its value.
    pub is_computed: bool,
    /// It holds an unquoted `*`, `?` or `[`.
    pub is_glob: bool,
}

impl Word {
    pub fn is_plain(&self) -> bool {
        !self.is_computed && !self.is_glob
    }

    /// As a program's name, without its folder.
    pub fn program(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// Even if a variable gives its folder, as in `$HOME/bin/tool`.
    pub(super) fn names_one_program(&self) -> bool {
        let is_literal = |it: char| it.is_alphanumeric() || "._-+".contains(it);
        let has_literal_name = self.text.contains('/') && self.program().chars().all(is_literal);
        self.is_plain() || (has_literal_name && !self.text.contains(['`', '(', ',', ':']))
    }

    /// Whether it is a group of one-letter options, such as `-lc`, with one of `letters`.
    pub fn has_short_option(&self, letters: &[char]) -> bool {
        self.text.starts_with('-') && !self.text.starts_with("--") && self.text.contains(letters)
    }

    pub(super) fn of(node: Node, source: &str) -> Self {
        let mut word = Self::default();
        word.push(node, source);
        word
    }

    pub(super) fn push(&mut self, node: Node, source: &str) {
        let written = &source[node.byte_range()];
        let mut cursor = node.walk();
        let mut parts = node.named_children(&mut cursor);
        match node.kind() {
            "command_name" | "concatenation" => {
                let is_braced =
                    written.contains('{') && (written.contains(',') || written.contains(".."));
                self.is_computed |= is_braced && node.kind() == "concatenation";
                node.children(&mut node.walk()).for_each(|part| self.push(part, source));
            }
            "word" | "number" if parts.len() == 0 => self.push_escaped(written, false),
            "raw_string" => self.text += unquoted(written),
            "string" => {
                self.is_computed |= parts.any(|part| part.kind() != "string_content");
                self.push_escaped(unquoted(written), true);
            }
            _ => {
                self.is_computed |= node.is_named() || written.contains('$');
                self.text += written;
            }
        }
    }

    fn push_escaped(&mut self, written: &str, is_quoted: bool) {
        let mut characters = written.chars();
        while let Some(character) = characters.next() {
            self.is_glob |= !is_quoted && "*?[".contains(character);
            match (character, characters.clone().next()) {
                ('\\', Some(next)) if !is_quoted || "$`\"\\\n".contains(next) => {
                    self.text.extend(characters.next().filter(|next| *next != '\n'));
                }
                _ => self.text.push(character),
            }
        }
    }
}

fn unquoted(written: &str) -> &str {
    written.get(1..written.len().saturating_sub(1)).unwrap_or_default()
}
