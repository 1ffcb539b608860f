//! The glob language of `checkpointedFiles`, `outputFiles` and `archiveOnSuccess`.
//!
//! Hanks are written for JavaScript's globs, whose extglobs (`!(a|b)`) and ranges (`{1..3}`) the
//! glob crates lack, so the matcher is our own.

mod braces;
mod name;
#[cfg(test)]
mod tests;

use std::path::{Component, Path};
use std::sync::Arc;

use name::NamePattern;

const MAX_PATTERN_BYTES: usize = 4096;

/// A compiled list of patterns, relative to the workspace.
#[derive(Debug, Clone, Default)]
pub struct Globs {
    patterns: Vec<String>,
    rules: Arc<[Rule]>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Invalid glob \"{pattern}\": {reason}")]
pub struct GlobError {
    /// The pattern's place in its list.
    pub index: usize,
    pub pattern: String,
    pub reason: &'static str,
}

impl Globs {
    pub fn new(patterns: &[String]) -> Result<Self, GlobError> {
        let compile = |(index, pattern): (usize, &String)| {
            Rule::parse(pattern).map_err(|reason| GlobError {
                index,
                pattern: pattern.clone(),
                reason,
            })
        };
        let rules = patterns.iter().enumerate().map(compile).collect::<Result<_, _>>()?;
        Ok(Self { patterns: patterns.to_vec(), rules })
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Whether a pattern selects `path` or a directory above it, and no `!pattern` does.
    pub fn is_match(&self, path: impl AsRef<Path>) -> bool {
        self.selects(path.as_ref(), |progress| progress.matched, |progress| progress.matched)
    }

    /// False only when nothing inside `dir` can match, so that a walk may skip it.
    pub fn may_match_under(&self, dir: impl AsRef<Path>) -> bool {
        self.selects(
            dir.as_ref(),
            |progress| progress.matched || progress.open,
            |progress| progress.covers_inside,
        )
    }

    /// True only when everything inside `dir` matches, so that a walk need not ask about each.
    pub fn covers(&self, dir: impl AsRef<Path>) -> bool {
        self.selects(
            dir.as_ref(),
            |progress| progress.covers_inside,
            |progress| progress.matched || progress.open,
        )
    }

    fn selects(
        &self,
        path: &Path,
        adds: fn(MatchProgress) -> bool,
        subtracts: fn(MatchProgress) -> bool,
    ) -> bool {
        let names: Vec<_> = path
            .components()
            .filter(|component| *component != Component::CurDir)
            .map(|component| component.as_os_str().to_string_lossy())
            .collect();
        let any = |negated: bool, test: fn(MatchProgress) -> bool| {
            let rules = self.rules.iter().filter(|rule| rule.negated == negated);
            rules
                .flat_map(|rule| &rule.alternatives)
                .any(|steps| test(MatchProgress::of(steps, &names)))
        };
        any(false, adds) && !any(true, subtracts)
    }
}

impl PartialEq for Globs {
    fn eq(&self, other: &Self) -> bool {
        self.patterns == other.patterns
    }
}

impl Eq for Globs {}

#[derive(Debug)]
struct Rule {
    negated: bool,
    /// One for each expansion of the braces.
    alternatives: Vec<Vec<Segment>>,
}

#[derive(Debug)]
enum Segment {
    /// `**`: any number of directories. Never last.
    AnyDepth,
    /// `*` alone.
    AnyName,
    Name(NamePattern),
}

impl Rule {
    fn parse(pattern: &str) -> Result<Self, &'static str> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err("it is longer than 4096 bytes");
        }
        let subtracted = pattern.strip_prefix('!').filter(|rest| !rest.starts_with('('));
        let expansions = braces::expand(subtracted.unwrap_or(pattern))?;
        let alternatives = expansions
            .iter()
            .filter(|expansion| !expansion.is_empty())
            .map(|expansion| steps(expansion))
            .collect::<Result<_, _>>()?;
        Ok(Self { negated: subtracted.is_some(), alternatives })
    }
}

fn steps(pattern: &str) -> Result<Vec<Segment>, &'static str> {
    // No relative path has a name that is a slash, so an absolute pattern selects nothing.
    let root = pattern.starts_with('/').then_some("/");
    let names = pattern.split('/').filter(|name| !matches!(*name, "" | "."));
    let mut steps = Vec::new();
    for name in root.into_iter().chain(names) {
        steps.push(match name {
            "**" => Segment::AnyDepth,
            "*" => Segment::AnyName,
            _ => Segment::Name(NamePattern::parse(name)?),
        });
    }
    // `dir/**`, `dir/` and `.` mean what is inside.
    if pattern.ends_with('/') || matches!(steps.last(), None | Some(Segment::AnyDepth)) {
        steps.push(Segment::AnyName);
    }
    Ok(steps)
}

/// How far a pattern gets along a path.
#[derive(Clone, Copy)]
struct MatchProgress {
    /// It matches the path or a directory above it.
    matched: bool,
    /// It may match something inside the path.
    open: bool,
    /// It matches everything inside the path.
    covers_inside: bool,
}

impl MatchProgress {
    fn of(steps: &[Segment], names: &[impl AsRef<str>]) -> Self {
        // `live[i]`: the names so far can be matched by the first `i` steps.
        let skip_any_depth = |live: &mut [bool]| {
            for (i, step) in steps.iter().enumerate() {
                live[i + 1] |= live[i] && matches!(step, Segment::AnyDepth);
            }
        };
        let mut live = vec![false; steps.len() + 1];
        live[0] = true;
        skip_any_depth(&mut live);
        for name in names {
            for (i, step) in steps.iter().enumerate().rev() {
                if live[i] {
                    match step {
                        Segment::AnyDepth => continue,
                        Segment::AnyName => live[i + 1] = true,
                        Segment::Name(pattern) => live[i + 1] |= pattern.is_match(name.as_ref()),
                    }
                    live[i] = false;
                }
            }
            skip_any_depth(&mut live);
            if live[steps.len()] {
                return Self { matched: true, open: true, covers_inside: true };
            }
        }
        let last = steps.len() - 1;
        Self {
            matched: false,
            open: live.contains(&true),
            covers_inside: live[last] && matches!(steps[last], Segment::AnyName),
        }
    }
}
