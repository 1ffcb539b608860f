//! The part of a script that starts its background jobs.

use std::ops::Range;

use tree_sitter::{Node, Parser};

use crate::support::text::is_listed;

/// Commands that are kept, because they affect how a job starts or only wait.
const KEPT: &str = ". alias cd eval exec exit popd pushd read set shift sleep source timeout trap \
    ulimit umask unset wait";
/// Deeper scripts are left whole, since this walk is recursive.
const DEEPEST: usize = 100;

/// `source` with `:` for each command that neither is a job's last, nor sets the shell up, nor waits.
/// `None` if it starts no job with `&`, or cannot be parsed.
pub fn launches_only(source: &str) -> Option<String> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).expect("the grammar fits the parser");
    let tree = parser.parse(source, None)?;
    let root = tree.root_node();
    if root.has_error() || !has(root, &is_launch) {
        return None;
    }
    let mut pruner = Pruner { source, dropped: Vec::new(), has_launched: false };
    pruner.visit(root, false, 0);
    let mut pruned = source.to_owned();
    for range in pruner.dropped.into_iter().rev() {
        pruned.replace_range(range, ":");
    }
    Some(pruned)
}

struct Pruner<'a> {
    source: &'a str,
    /// In order.
    dropped: Vec<Range<usize>>,
    has_launched: bool,
}

impl Pruner<'_> {
    /// `ends_job` is set for a background job, and for the last part of one.
    fn visit(&mut self, node: Node, ends_job: bool, depth: usize) {
        if !ends_job && !self.is_needed(node) {
            return self.dropped.push(node.byte_range());
        }
        if depth < DEEPEST {
            match node.child_by_field_name("body") {
                Some(body) if node.kind() == "redirected_statement" => {
                    self.visit_redirected(node, body, ends_job, depth)
                }
                _ => self.visit_parts(node, ends_job, depth),
            }
        }
        self.has_launched |= ends_job || has(node, &is_launch);
    }

    fn visit_parts(&mut self, node: Node, ends_job: bool, depth: usize) {
        let parts = sequence(node);
        for (index, part) in parts.iter().enumerate() {
            let is_job = part.next_sibling().is_some_and(is_launch);
            self.visit(*part, is_job || ends_job && index + 1 == parts.len(), depth + 1);
        }
    }

    /// The grammar gives the redirection at the end of a list to the whole list. It goes or stays
    /// with the last command.
    fn visit_redirected(&mut self, node: Node, body: Node, ends_job: bool, depth: usize) {
        let (&[first, last], "list") = (&sequence(body)[..], body.kind()) else {
            if ends_job || has(body, &is_launch) {
                self.visit_parts(body, ends_job, depth);
            }
            return;
        };
        self.visit(first, false, depth + 1);
        let mut redirects = std::iter::successors(body.next_sibling(), Node::next_sibling);
        if ends_job {
            self.visit(last, true, depth + 1);
        } else if !self.is_needed(last) && !redirects.any(|it| self.is_needed(it)) {
            self.dropped.push(last.start_byte()..node.end_byte());
        }
    }

    fn is_needed(&self, node: Node) -> bool {
        has(node, &|inner| {
            let text = &self.source[inner.byte_range()];
            let is_prefix = || inner.parent().is_some_and(|parent| parent.kind() == "command");
            match inner.kind() {
                "declaration_command" | "unset_command" | "function_definition" => true,
                "variable_assignment" => !is_prefix(),
                "special_variable_name" => text == "!",
                "command_name" => {
                    is_listed(KEPT, text) || self.has_launched && text.contains("wait")
                }
                // A loop or a request that is repeated until the job answers.
                "while_statement" => self.has_launched && text.starts_with("until"),
                "word" => self.has_launched && text.starts_with("--retry"),
                _ => is_launch(inner),
            }
        })
    }
}

/// The parts that `node` runs one after the other, if that is what it does.
fn sequence(node: Node) -> Vec<Node> {
    let is_sequence = match node.kind() {
        "program" | "subshell" | "compound_statement" => true,
        // After `||`, what runs depends on what failed.
        "list" => node.child(1).is_some_and(|operator| operator.kind() == "&&"),
        _ => false,
    };
    let is_part = |part: &Node| is_sequence && part.kind() != "comment";
    node.named_children(&mut node.walk()).filter(is_part).collect()
}

fn is_launch(node: Node) -> bool {
    node.kind() == "&" && node.parent().is_some_and(|it| it.kind() != "binary_expression")
}

/// Whether `test` holds for `node` or anything in it.
fn has(node: Node, test: &dyn Fn(Node) -> bool) -> bool {
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        if test(node) {
            return true;
        }
        pending.extend(node.children(&mut node.walk()));
    }
    false
}

#[cfg(test)]
mod tests {
    use super::launches_only;

    #[test]
    fn keeps_jobs_their_settings_and_their_waits() {
        for (script, expected) in [
            ("echo row >> f; server &", ":; server &"),
            ("rm -rf db && init && server > log 2>&1 &", ": && server > log 2>&1 &"),
            ("cd app && echo row >> f; server &", "cd app && :; server &"),
            ("cd app; A=1; B=2 make; export C=3; a & b &", "cd app; A=1; :; export C=3; a & b &"),
            ("(cd app; make; exec server) &\nseed", "(cd app; :; exec server) &\n:"),
            ("s & echo $! > pid; sleep 1; echo up", "s & echo $! > pid; sleep 1; :"),
            ("s & until up; do :; done; ./wait-for 80", "s & until up; do :; done; ./wait-for 80"),
            ("up || (init; s &)", "up || (init; s &)"),
            ("cat > f <<E\nrow\nE\ns &", ":\ns &"),
            ("while :; do beat; done &", "while :; do beat; done &"),
        ] {
            assert_eq!(launches_only(script).as_deref(), Some(expected));
        }
        for whole in ["./start.sh", "a && b 2>&1", "echo $((1 & 2))", "echo '&'", "s & ("] {
            assert_eq!(launches_only(whole), None, "{whole}");
        }
    }
}
