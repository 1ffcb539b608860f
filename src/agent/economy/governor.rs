//! The output governor: keeps a command's output, shortens it, or adds advice to it.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::annotate;
use super::family::Family;
use super::repeats::{folded, unusual_lines};
use super::shorten::{diff_by_file, head_errors_tail, hits_by_file};
use crate::hank::config::{Governor, GovernorMode};
use crate::support::digest::sha256;
use crate::support::tokens;

/// The largest saved output that is read back in full. A larger one is shortened from its excerpt,
/// to bound memory.
const LARGEST_REREAD: u64 = 8 << 20;
const LEAST_SAVING: f64 = 0.3;
const LOGGING_ADVICE: &str = "To keep such output short, run `COMMAND > run.log 2>&1; echo $?; tail \
    -n 30 run.log`, and search the log for more.";
const FOLDED: &str = "The lines left out are like earlier ones but for their numbers. Read with an \
    offset to get them.";

pub struct OutputGovernor {
    settings: Governor,
    /// Where the whole of a shortened output is kept.
    originals: PathBuf,
    /// Commands that were already given `LOGGING_ADVICE`, by their first two words.
    advised: HashSet<String>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CommandOutput<'a> {
    /// What the model would get, without the exit status.
    pub shown: &'a str,
    /// The file that has all of it, if `shown` is an excerpt.
    pub saved: Option<&'a Path>,
    /// The part that came on stderr, if `shown` holds both streams.
    pub errors: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum OutputDecision {
    Keep,
    Advise(String),
    Replace(String),
}

impl OutputGovernor {
    pub fn new(settings: Governor, originals: PathBuf) -> Self {
        Self { settings, originals, advised: HashSet::new() }
    }

    pub fn may_replace(settings: &Governor, command: &str) -> bool {
        Family::of(command).mode(settings) == GovernorMode::Replace
    }

    /// Blocks: may read or save the full output.
    pub fn decide_for_command(&mut self, command: &str, printed: CommandOutput) -> OutputDecision {
        let family = Family::of(command);
        match self.decide(family, printed) {
            OutputDecision::Keep if self.wants_logging(family, command) => {
                OutputDecision::Advise(LOGGING_ADVICE.into())
            }
            decision => decision,
        }
    }

    /// For the results of a search tool. Blocks: may save the full output.
    pub fn decide_for_hits(&self, shown: &str) -> OutputDecision {
        self.decide(Family::GrepFlood, CommandOutput { shown, ..CommandOutput::default() })
    }

    /// For a read of a whole file, which is shortened only where it repeats itself.
    pub fn shortened_read(&self, shown: &str) -> Option<String> {
        let is_governed = self.settings.file_print == GovernorMode::Replace
            && tokens::of_code(shown.len()) >= self.settings.threshold_tokens as usize;
        let mut short = is_governed.then(|| folded(shown))??;
        // Without the hash, a file that changed in the lines left out would pass for unchanged.
        annotate(&mut short, &format!("{FOLDED} Hash of the whole: {:.12}", sha256(shown)));
        Some(short)
    }

    fn wants_logging(&mut self, family: Family, command: &str) -> bool {
        let is_capped = command.replace("2>&1", "").contains(['|', '>']);
        self.settings.advises_logging
            && matches!(family, Family::Test | Family::Build)
            && !is_capped
            && self.advised.insert(command.split_whitespace().take(2).collect())
    }

    fn decide(&self, family: Family, printed: CommandOutput) -> OutputDecision {
        let mode = family.mode(&self.settings);
        let threshold = self.settings.threshold_tokens as usize;
        let reread = printed.saved.filter(|_| mode == GovernorMode::Replace).and_then(reread);
        let whole = reread.as_ref().map_or(printed.shown, |(_, whole)| whole);
        let tokens = tokens::of_code(whole.len());
        if mode == GovernorMode::Off || tokens < threshold {
            return OutputDecision::Keep;
        }
        if mode == GovernorMode::Suggest {
            return OutputDecision::Advise(format!(
                "That took about {tokens} tokens. Next time filter it, or send it to a file and \
                 search that."
            ));
        }

        let max_bytes = tokens::code_bytes(threshold);
        let mut short = match family {
            Family::GrepFlood => hits_by_file(whole, max_bytes),
            Family::GitShow => diff_by_file(whole, max_bytes),
            _ => None,
        }
        .unwrap_or_else(|| head_errors_tail(whole, max_bytes));
        short += &unusual_lines(whole, &short);
        if !printed.errors.lines().all(|line| short.contains(line)) {
            short += &format!("[stderr:]\n{}", head_errors_tail(printed.errors, max_bytes));
        }
        // An excerpt has already lost its middle, so any saving is worth replacing it.
        let least_saving = if reread.is_some() { 0.0 } else { LEAST_SAVING };
        if short.len() as f64 > printed.shown.len().max(max_bytes) as f64 * (1.0 - least_saving) {
            return OutputDecision::Keep;
        }
        // Output is shortened only if the original can be saved.
        let path =
            reread.as_ref().map_or_else(|| self.save_original(whole), |(path, _)| Ok(path.into()));
        let Ok(path) = path else { return OutputDecision::Keep };
        let (lines, bytes) = (whole.lines().count(), whole.len());
        let note = format!("Shortened from {lines} line(s), {bytes} bytes. All of it is in");
        annotate(&mut short, &format!("{note} {}", path.display()));
        OutputDecision::Replace(short)
    }

    fn save_original(&self, whole: &str) -> io::Result<PathBuf> {
        let path = self.originals.join(format!("{}.txt", &sha256(whole)[..12]));
        fs::create_dir_all(&self.originals)?;
        fs::write(&path, whole).map(|()| path)
    }
}

fn reread(path: &Path) -> Option<(&Path, String)> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= LARGEST_REREAD)?;
    Some((path, String::from_utf8_lossy(&fs::read(path).ok()?).into_owned()))
}
