//! `--script`: a model's replies, taken from a file in the format of the agent log.

pub(super) mod parse;
mod relocate;

use std::path::{Path, PathBuf};

pub use self::parse::ScriptedStep;
use self::parse::{PromptScript, ScriptError};
use crate::agent::harness::Assignment;
use crate::model::llm::Block;
use crate::protocol::{CodonId, Fault, FaultKind, file_name};

pub struct Script {
    path: PathBuf,
    part: PromptScript,
}

impl Script {
    /// Loads the script and skips the `answered` replies that an interrupted turn already had.
    /// Blocks.
    pub fn for_assignment(folder: &Path, job: &Assignment, answered: usize) -> Result<Self, Fault> {
        let mut script = Self::load(folder, job)
            .map_err(|error| Fault::new(FaultKind::Local, error.to_string()))?;
        // Compaction steps are never skipped, because the transcript does not record scripted ones.
        let mut replies = 0;
        script.part.steps.retain(|step| {
            replies += usize::from(matches!(step, ScriptedStep::Reply(_)));
            matches!(step, ScriptedStep::Compacted) || replies > answered
        });
        Ok(script)
    }

    fn load(folder: &Path, job: &Assignment) -> Result<Self, ScriptError> {
        let path =
            find(folder, &job.codon, job.retries + 1).ok_or_else(|| missing(folder, &job.codon))?;
        let parse::Parsed { parts, workspace } = parse::parse(&path)?;
        let last_line = parts.last().map_or(0, |part| part.last_line);
        let Some(mut part) = parts.into_iter().nth(job.turn as usize) else {
            let cause = format!(
                "it has no replies for extension or repair {}. Add them after a \"result\" line, or \
                 lower maxExtensions.",
                job.turn
            );
            return Err(ScriptError::AtLine { path, line: last_line, cause });
        };
        let moved = workspace.and_then(|old| relocate::Relocation::new(&old, &job.layout));
        for step in &mut part.steps {
            let ScriptedStep::Reply(reply) = step else { continue };
            reply.model = job.model.full_id();
            for block in &mut reply.blocks {
                if let (Block::ToolCall(call), Some(moved)) = (block, &moved) {
                    moved.apply(call).map_err(|error| ScriptError::InFile {
                        path: path.clone(),
                        cause: error.to_string(),
                    })?;
                }
            }
        }
        Ok(Self { path, part })
    }

    pub fn next(&mut self) -> Result<ScriptedStep, Fault> {
        self.part.steps.pop_front().ok_or_else(|| {
            self.failure().unwrap_or_else(|| {
                let text = format!(
                    "Script {}:{}: it ends while the agent still needs a reply. End it with an \
                     \"assistant\" line that has text and calls no tool.",
                    self.path.display(),
                    self.part.last_line
                );
                Fault::new(FaultKind::Local, text)
            })
        })
    }

    pub fn has_reply_left(&self) -> bool {
        self.part.steps.iter().any(|step| matches!(step, ScriptedStep::Reply(_)))
    }

    pub fn has_compaction_left(&self) -> bool {
        self.part.steps.iter().any(|step| matches!(step, ScriptedStep::Compacted))
    }

    pub fn failure(&self) -> Option<Fault> {
        self.part.failure.clone()
    }
}

/// Checks that each codon has a script that can be read, and names every problem, one a line. A
/// codon in a loop is given by its own id or by that of its first iteration.
pub fn check_script(
    folder: &Path,
    codons: impl IntoIterator<Item = impl AsRef<str>>,
) -> anyhow::Result<()> {
    let shown = folder.display();
    anyhow::ensure!(folder.is_dir(), "--script needs a folder of scripts, and {shown} is not one.");
    let problem = |codon: &str| match find(folder, codon, 1)
        .or_else(|| find(folder, &format!("{codon}#0"), 1))
    {
        Some(path) => parse::parse(&path).err(),
        None => Some(missing(folder, codon)),
    };
    let problems: Vec<_> = codons
        .into_iter()
        .filter_map(|codon| problem(codon.as_ref()))
        .map(|it| it.to_string())
        .collect();
    anyhow::ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

/// The most specific script file: the iteration's before the codon's, and for each, the attempt's
/// before the general one.
fn find(folder: &Path, codon: &str, attempt: u32) -> Option<PathBuf> {
    let base = CodonId::without_iteration(codon);
    let names = [codon.to_owned(), file_name(codon), base.to_owned(), file_name(base)];
    let numbers = (attempt > 1).then(|| format!(".{attempt}")).into_iter().chain([String::new()]);
    for name in names.iter().filter(|name| !name.contains('/')) {
        for number in numbers.clone() {
            let paths =
                [".jsonl", "-claude.log"].map(|end| folder.join(format!("{name}{number}{end}")));
            if let Some(path) = paths.into_iter().find(|path| path.is_file()) {
                return Some(path);
            }
        }
    }
    None
}

fn missing(folder: &Path, codon: &str) -> ScriptError {
    let path = folder.join(format!("{}.jsonl", file_name(CodonId::without_iteration(codon))));
    ScriptError::Missing { codon: codon.into(), path }
}
