//! Problems with the configuration, gathered so that the user sees all of them at once.

use std::collections::BTreeMap;
use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::At;
use super::source::Place;
use crate::support::secrets;

/// The most errors, or warnings, that are spelled out.
const MAX_SHOWN: usize = 100;

/// The order in which problems are shown. Scripts look for the reference's heading of each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    SettingsFile,
    Variables,
    Settings,
    HankFile,
    Shape,
    Requirements,
    Files,
    Rules,
    SelfTest,
}

#[derive(Debug, Clone, Default)]
pub struct Problem {
    pub message: String,
    pub place: Option<Place>,
    pub help: Option<String>,
    pub kind: Option<ProblemKind>,
}

/// The problems that `pack` reports under a category of their own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProblemKind {
    /// Of a codon or a loop.
    DuplicateStepId,
    DuplicateSentinelId,
}

/// Returned by the methods that add a problem, to say more about it.
pub struct Added<'a>(Option<&'a mut Problem>);

impl Added<'_> {
    pub fn of_kind(mut self, kind: ProblemKind) -> Self {
        if let Some(problem) = &mut self.0 {
            problem.kind = Some(kind);
        }
        self
    }

    /// Says what to do next.
    pub fn help(self, text: impl Into<String>) {
        if let Some(problem) = self.0 {
            problem.help = Some(text.into());
        }
    }
}

#[derive(Debug, Default)]
pub struct Report {
    errors: Problems,
    warnings: Vec<String>,
    unshown_warnings: usize,
}

impl Report {
    /// Adds an error about a value, unless that value's shape has been reported already.
    pub fn error(&mut self, stage: Stage, at: &At<'_>, message: impl Into<String>) -> Added<'_> {
        if at.is_faulty() { Added(None) } else { self.error_in(stage, at.place(), message) }
    }

    pub fn error_in(
        &mut self,
        stage: Stage,
        place: Option<Place>,
        message: impl Into<String>,
    ) -> Added<'_> {
        let problems = self.errors.by_stage.entry(stage).or_default();
        problems.push(Problem { message: message.into(), place, ..Problem::default() });
        Added(problems.last_mut())
    }

    /// Adds the errors of a hank that this one calls. Those with no place of their own get `place`.
    pub fn adopt(&mut self, problems: Problems, lead: &str, place: Option<Place>) {
        for (stage, problems) in problems.by_stage {
            let own = self.errors.by_stage.entry(stage).or_default();
            for mut problem in problems {
                // Both hanks are loaded under the same settings.
                if own.iter().all(|known| known.message != problem.message) {
                    problem.message.insert_str(0, lead);
                    problem.place = problem.place.or(place.clone());
                    own.push(problem);
                }
            }
        }
    }

    pub fn error_count(&self) -> usize {
        self.errors.each().count()
    }

    /// Drops the errors that `stage` has so far.
    pub fn drop_errors(&mut self, stage: Stage) {
        self.errors.by_stage.remove(&stage);
    }

    /// Sets the line shown above the errors of `stage`, if it has any.
    pub fn heading(&mut self, stage: Stage, text: impl Into<String>) {
        self.errors.headings.insert(stage, text.into());
    }

    pub fn warn(&mut self, text: impl AsRef<str>) {
        self.warn_in(None, text);
    }

    /// Adds a warning that ends with the file and line.
    pub fn warn_in(&mut self, place: Option<Place>, text: impl AsRef<str>) {
        if self.warnings.len() == MAX_SHOWN {
            self.unshown_warnings += 1;
            return;
        }
        let mut text = text.as_ref().replace(char::is_control, " ");
        if let Some(place) = place {
            text += &format!(" ({}:{})", place.source.path.display(), place.line());
        }
        if !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }

    /// The warnings, if there was no error.
    pub fn finish(mut self) -> Result<Vec<String>, Problems> {
        if self.unshown_warnings > 0 {
            self.warnings.push(format!("... and {} more warnings", self.unshown_warnings));
        }
        if self.errors.by_stage.is_empty() { Ok(self.warnings) } else { Err(self.errors) }
    }

    /// For a caller that cannot go on, and has reported why.
    pub fn into_problems(self) -> Problems {
        self.errors
    }
}

/// Every error that loading found. It displays as several lines, without colour.
#[derive(Debug, Default)]
pub struct Problems {
    by_stage: BTreeMap<Stage, Vec<Problem>>,
    headings: BTreeMap<Stage, String>,
}

/// A problem as `--validate --json` gives it.
#[serde_with::skip_serializing_none]
#[derive(serde::Serialize)]
pub struct Located<'a> {
    pub message: &'a str,
    pub file: Option<std::borrow::Cow<'a, str>>,
    pub line: Option<usize>,
    pub column: Option<usize>,
    pub help: Option<&'a str>,
}

impl Problems {
    /// The same ones that it displays.
    pub fn located(&self) -> Vec<Located<'_>> {
        let shown = self.by_stage.values().flatten().take(MAX_SHOWN);
        let located = shown.map(|Problem { message, place, help, .. }| Located {
            message,
            file: place.as_ref().map(|place| place.source.path.to_string_lossy()),
            line: place.as_ref().map(Place::line),
            column: place.as_ref().map(Place::column),
            help: help.as_deref(),
        });
        located.collect()
    }

    pub fn in_one_line(&self) -> String {
        self.located().iter().map(|problem| problem.message).collect::<Vec<_>>().join("; ")
    }

    pub fn each(&self) -> impl Iterator<Item = (Stage, &Problem)> {
        self.by_stage.iter().flat_map(|(stage, all)| all.iter().map(|problem| (*stage, problem)))
    }
}

impl std::error::Error for Problems {}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut blocks = Vec::new();
        let mut slots_left = MAX_SHOWN;
        for (stage, problems) in &self.by_stage {
            let mut shown: Vec<_> = problems.iter().take(slots_left).collect();
            if shown.is_empty() {
                break;
            }
            slots_left -= shown.len();
            shown.sort_by_key(|p| p.place.as_ref().map(|at| (&at.source.path, at.span.start)));
            blocks.extend(self.headings.get(stage).cloned());
            blocks.extend(shown.into_iter().map(Problem::render));
        }
        match self.by_stage.values().map(Vec::len).sum() {
            0 | 1 => {}
            all @ ..=MAX_SHOWN => blocks.push(format!("Found {all} problems.")),
            all => blocks.push(format!("Found {all} problems; the first {MAX_SHOWN} are shown.")),
        }
        f.write_str(&blocks.join("\n\n"))
    }
}

impl Problem {
    fn render(&self) -> String {
        let mut group = Group::with_title(Level::ERROR.primary_title(&self.message));
        if let Some(place @ Place { source, span }) = &self.place {
            // Only the first line of the span, so that a whole codon is not quoted.
            let start = source.text[..span.start].rfind('\n').map_or(0, |at| at + 1);
            let line = source.text[start..].lines().next().unwrap_or_default();
            let line = secrets::redact_json_line(line);
            let within = |offset: usize| line.floor_char_boundary(offset - start);
            let marked = within(span.start)..within(span.end);
            group = group.element(
                Snippet::source(line)
                    .line_start(place.line())
                    .path(source.path.display().to_string())
                    .annotation(AnnotationKind::Primary.span(marked)),
            );
        }
        let help = self.help.as_ref().map(|help| help.replace(char::is_control, " "));
        Renderer::plain().render(&[group.elements(help.map(|help| Level::HELP.message(help)))])
    }
}

/// The candidate that `written` is most likely a slip for.
pub fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let written = written[..written.floor_char_boundary(200)].to_lowercase();
    let likeness = |c: &str| strsim::normalized_damerau_levenshtein(&written, &c.to_lowercase());
    let scored = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let best = scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0));
    best.map(|(_, candidate)| candidate)
}
