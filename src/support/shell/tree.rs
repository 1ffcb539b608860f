//! From tree-sitter's syntax tree to a [`Script`]. Where that parser is known to read less than Bash
//! does, the script is marked as doubtful.

use tree_sitter::{Node, Parser};

use super::{Command, Redirect, Script, Word};
use crate::support::text::is_listed;

const UNPARSABLE: &str = "it cannot be parsed";
const KEYWORDS: &str = "{ ! if for while until case";
const DEEPEST: usize = 200;

#[derive(Clone, Copy, Default)]
struct Place {
    depth: usize,
    reads_pipe: bool,
    is_captured: bool,
}

struct Reader<'a> {
    source: &'a str,
    script: Script,
}

pub fn read(source: &str) -> Script {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser");
    let mut reader = Reader { source, script: Script::default() };
    let tree = parser.parse(source, None);
    tree.iter().for_each(|tree| reader.visit(tree.root_node(), Place::default()));
    // The parser takes these for spaces, and Bash for parts of a word.
    let has_odd_spaces = source.contains(['\r', '\u{b}', '\u{c}', '\u{feff}', '\0']);
    if has_odd_spaces || tree.is_none_or(|tree| tree.root_node().has_error()) {
        reader.script.doubt = Some(UNPARSABLE);
    }
    reader.script
}

impl Reader<'_> {
    fn visit(&mut self, node: Node, mut place: Place) {
        place.depth += 1;
        if place.depth > DEEPEST {
            self.script.doubt = Some("it is nested too deeply");
            return;
        }
        let mut cursor = node.walk();
        let children: Vec<_> = node.children(&mut cursor).collect();
        match node.kind() {
            "command" | "declaration_command" | "unset_command" => self.command(node, place),
            "variable_assignment"
                if !node.parent().is_some_and(|it| it.kind().ends_with("command")) =>
            {
                self.assigns(Some(node));
            }
            "for_statement" => self.assigns(node.child_by_field_name("variable")),
            "file_redirect" => self.redirect(node),
            "command_substitution" | "process_substitution" => {
                place = Place { is_captured: true, reads_pipe: false, ..place };
                // Inside backticks, Bash reads the text once more.
                let written = self.text(node);
                if written.starts_with('`') && written.contains('\\') {
                    self.script.doubt = Some(UNPARSABLE);
                }
            }
            "redirected_statement" => {
                place.is_captured |= children.iter().any(|child| self.captures_stdout(*child));
            }
            "heredoc_body" if self.is_quoted_document(node) => return,
            "heredoc_body" if self.text(node).contains('`') => self.script.doubt = Some(UNPARSABLE),
            "raw_string" | "ansi_c_string" | "comment" => return,
            _ if node.is_named() && children.is_empty() && hides_substitution(self.text(node)) => {
                self.script.doubt = Some(UNPARSABLE);
            }
            _ => {}
        }
        for child in children {
            place.reads_pipe |= node.kind() == "pipeline" && matches!(child.kind(), "|" | "|&");
            self.visit(child, place);
        }
    }

    fn command(&mut self, node: Node, place: Place) {
        let Place { reads_pipe, is_captured, .. } = place;
        let mut command = Command { reads_pipe, is_captured, ..Command::default() };
        let mut previous_end = None;
        for part in node.children(&mut node.walk()).chain(words_after_redirects(node)) {
            let gap = previous_end.and_then(|end| self.source.get(end..part.start_byte()));
            match (part.kind(), command.words.last_mut()) {
                ("comment" | "file_redirect" | "herestring_redirect", _) => {}
                ("variable_assignment", None) => {
                    command.assigns.push(self.text(part).into());
                }
                // The parser ends a word at a continued line, and Bash does not.
                (_, Some(last)) if gap.is_some_and(|gap| gap.replace("\\\n", "").is_empty()) => {
                    last.push(part, self.source);
                }
                _ => command.words.push(Word::of(part, self.source)),
            }
            // Nor does it always see the line end before a line that starts with a backslash.
            let written =
                self.source.get(previous_end.unwrap_or(part.start_byte())..part.end_byte());
            if written.is_some_and(|it| {
                it.replace("\\\n", "").trim_start_matches([' ', '\t']).starts_with('\n')
            }) {
                self.script.doubt = Some(UNPARSABLE);
            }
            previous_end = Some(part.end_byte());
        }
        match command.unwrapped().first() {
            // The parser takes what follows `time` for plain words.
            Some(name) if is_listed(KEYWORDS, &name.text) => self.script.doubt = Some(UNPARSABLE),
            Some(name) if !name.names_one_program() => {
                self.script.doubt = Some("only the running shell knows which program it starts");
            }
            _ => {}
        }
        self.script.commands.push(command);
    }

    fn assigns(&mut self, name: Option<Node>) {
        let assigns = name.iter().map(|name| self.text(*name).into()).collect();
        self.script.commands.push(Command { assigns, ..Command::default() });
    }

    fn redirect(&mut self, node: Node) {
        let Some(target) = node.child_by_field_name("destination") else { return };
        let is_process = target.kind() == "process_substitution";
        let (operator, target) = (operator(node), Word::of(target, self.source));
        let is_descriptor = operator.ends_with('&')
            && target.text.trim_end_matches('-').bytes().all(|byte| byte.is_ascii_digit());
        if !is_descriptor && !is_process {
            self.script.redirects.push(Redirect { target, writes: operator.contains('>') });
        }
    }

    fn captures_stdout(&self, node: Node) -> bool {
        let descriptor = node.child_by_field_name("descriptor").map(|it| self.text(it));
        node.kind() == "file_redirect"
            && matches!(operator(node), ">" | ">>" | ">|" | "&>" | "&>>")
            && descriptor.is_none_or(|descriptor| descriptor == "1")
    }

    fn is_quoted_document(&self, body: Node) -> bool {
        let mut earlier = std::iter::successors(body.prev_sibling(), Node::prev_sibling);
        let start = earlier.find(|node| node.kind() == "heredoc_start");
        start.is_some_and(|start| self.text(start).contains(['\'', '"', '\\']))
    }

    fn text(&self, node: Node) -> &str {
        &self.source[node.byte_range()]
    }
}

fn operator<'a>(redirect: Node<'a>) -> &'a str {
    let token = redirect.children(&mut redirect.walk()).find(|child| !child.is_named());
    token.map_or("", |token| token.kind())
}

/// In `rm >log -rf x` the parser gives `-rf x` to the redirect, and puts that around the whole list
/// or pipeline that the command ends.
fn words_after_redirects(command: Node) -> Vec<Node> {
    let around = std::iter::successors(command.parent(), Node::parent).take_while(|node| {
        matches!(node.kind(), "list" | "pipeline" | "negated_command" | "redirected_statement")
    });
    let ends_with_it = |node: &Node| {
        node.child_by_field_name("body").is_some_and(|body| body.end_byte() == command.end_byte())
    };
    let (mut holders, mut words): (Vec<_>, _) = (around.filter(ends_with_it).collect(), Vec::new());
    while let Some(holder) = holders.pop() {
        let field =
            |name| holder.children_by_field_name(name, &mut holder.walk()).collect::<Vec<_>>();
        words.extend(field("destination").into_iter().skip(1).chain(field("argument")));
        holders.extend(field("redirect"));
    }
    words.sort_by_key(Node::start_byte);
    words
}

fn hides_substitution(written: &str) -> bool {
    let unescaped = written.replace("\\\\", "").replace("\\`", "").replace("\\$", "");
    unescaped.contains('`') || unescaped.contains("$(")
}
