//! What GitHub Actions shows of a command: annotations on files, and the job's summary.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::{Invocation, print};
use crate::hank::config::{Located, Problems};
use crate::protocol::ExecutionView;
use crate::support::printable::one_line;
use crate::support::secrets;
use crate::support::text::{elapsed, start_of};

pub const SUMMARY_FILE: &str = "GITHUB_STEP_SUMMARY";
/// GitHub drops a summary of more than 1 MiB.
const MOST_ROWS: usize = 200;
const LONGEST_TEXT: usize = 1000;

impl Invocation {
    /// `checked` is the hank's warnings, or what is wrong with it.
    pub(super) fn annotate(&self, checked: Result<&[String], &anyhow::Error>) {
        let problems = checked.err().and_then(|error| error.downcast_ref::<Problems>());
        let root = self.env.get("GITHUB_WORKSPACE").map_or(&*self.cwd, Path::new);
        for problem in problems.iter().flat_map(|problems| problems.located()) {
            self.send_annotation(error_annotation(&problem, root));
        }
        for warning in checked.unwrap_or_default() {
            self.send_annotation(format!("::warning::{}", escaped(warning)));
        }
    }

    /// For what has no place in a file: why a run was refused, or did not get to its end.
    pub(super) fn annotate_failure(&self, cause: &str) {
        self.send_annotation(format!(
            "::error::{}",
            escaped(&start_of(&secrets::mask(cause), LONGEST_TEXT))
        ));
    }

    /// GitHub reads stderr too, and `--json` needs stdout for itself.
    fn send_annotation(&self, line: String) {
        if self.env.get("GITHUB_ACTIONS") == Some("true") {
            print::err(line);
        }
    }
}

fn error_annotation(problem: &Located<'_>, root: &Path) -> String {
    let place = problem.file.as_deref().map(Path::new).zip(problem.line.zip(problem.column));
    let place = place.map(|(file, (line, column))| {
        let file = escaped(&file.strip_prefix(root).unwrap_or(file).to_string_lossy());
        format!(" file={},line={line},col={column}", file.replace(':', "%3A").replace(',', "%2C"))
    });
    let help = problem.help.map(|help| format!("\n{help}")).unwrap_or_default();
    format!(
        "::error{}::{}",
        place.unwrap_or_default(),
        escaped(&format!("{}{help}", problem.message))
    )
}

/// As one line of a workflow command.
fn escaped(text: &str) -> String {
    secrets::mask(text).replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

pub fn append_summary(file: &Path, status: &ExecutionView) -> io::Result<()> {
    let mut lines = vec![format!("\n### Hankweave: {}\n", status.state)];
    lines.extend(status.reason.as_deref().map(|reason| as_text(reason) + "\n"));
    lines.push(format!("${:.4} in {}\n", status.cost, elapsed(status.seconds)));
    lines.push("| Codon | State | Cost | Time |\n|---|---|--:|--:|".into());
    let codons = status.codons();
    lines.extend(codons.iter().take(MOST_ROWS).map(|codon| {
        let (id, state, time) = (as_text(&codon.id), codon.state.label(), elapsed(codon.seconds));
        format!("| {id} | {state} | ${:.4} | {time} |", codon.cost)
    }));
    if codons.len() > MOST_ROWS {
        lines.push(format!("\nAnd {} more.", codons.len() - MOST_ROWS));
    }
    lines.extend(
        status.command.as_deref().map(|command| format!("\nTo go on: {}", as_text(command))),
    );
    writeln!(File::options().create(true).append(true).open(file)?, "{}", lines.join("\n"))
}

/// A code span, in which GitHub makes no link, mention or HTML of what a model wrote.
fn as_text(text: &str) -> String {
    let text = one_line(&start_of(&secrets::mask(text), LONGEST_TEXT)).replace('|', "¦");
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run + 1);
    format!("{fence} {text} {fence}")
}
