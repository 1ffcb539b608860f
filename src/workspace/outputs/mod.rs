//! `outputFiles`. They are collected from the workspace when their codon completes, and delivered
//! from that collection, at once or whenever a later start names an output directory.

mod collection;
mod directory;
mod matches;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use super::Site;
use super::shell::Halt;
use crate::digest;
use crate::plan::OutputGroup;
use crate::protocol::{CodonId, RunId};
use crate::store::Layout;
use collection::{Collected, Collection, Content};
pub use directory::{Delivered, Destination};
use matches::Matches;

/// The outputs of one attempt.
#[derive(Debug, Clone, Copy)]
pub struct Outputs<'a> {
    pub attempt: usize,
    pub groups: &'a [OutputGroup],
    pub demand: Demand,
}

/// What is done about a group that has not been collected.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Demand {
    /// Its `beforeCopy` commands run, and it must match a file.
    Whole,
    /// They run, and it may match nothing.
    WhatThereIs,
    /// They do not run, and it may match nothing.
    WithoutCommands,
    /// There is no output directory yet, so whatever needs a command or matches nothing waits.
    ForLater,
    /// As `WithoutCommands` if nothing at all was collected, as in format 1. Otherwise `Whole`.
    DeliveredBefore,
    /// The workspace now holds a later iteration's files.
    Nothing,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Undelivered {
    pub codon: Option<CodonId>,
    pub message: String,
    /// The files are not there, so trying again cannot help.
    pub is_missing: bool,
}

/// The files that belong in the output directory. A later attempt's outrank an earlier one's.
#[derive(Default)]
pub struct Results {
    files: BTreeMap<PathBuf, (Content, usize)>,
    folders: BTreeSet<PathBuf>,
    attempts: BTreeSet<usize>,
}

/// The words of a failed check for each of `groups` that matches no file. It blocks.
pub fn missing_outputs(groups: &[&OutputGroup], site: &Site) -> io::Result<Vec<String>> {
    let mut missing = Vec::new();
    for group in groups {
        if !Matches::find(&group.copy, site, None)?.has_a_file() {
            missing.push(none_matches(group));
        }
    }
    Ok(missing)
}

fn none_matches(group: &OutputGroup) -> String {
    let globs: Vec<_> = group.copy.patterns().iter().map(|glob| format!("`{glob}`")).collect();
    format!("No file matches the outputs {}.", globs.join(", "))
}

impl Results {
    /// Adds the attempt's groups in order, up to one that fails. The error is `None` after a stop.
    /// `directory` is left out of them, if it lies in the workspace.
    pub async fn collect(
        &mut self,
        outputs: Outputs<'_>,
        directory: Option<&Path>,
        site: &Site,
    ) -> Result<(), Option<Undelivered>> {
        let Outputs { attempt, groups, demand } = outputs;
        let failed = |message, is_missing| {
            Some(Undelivered { codon: Some(site.codon.clone()), message, is_missing })
        };
        let halted = |index: usize, halt| match halt {
            Halt::Cancelled => None,
            Halt::Failed { message, .. } => {
                failed(format!("Copy group {index} failed with: {message}"), false)
            }
        };
        let read = site.blocking(move |site| Ok(Collection::of(&site.layout).list(attempt)?));
        let mut collected = read.await.map_err(|halt| halted(0, halt))?;
        let demand = match demand {
            Demand::DeliveredBefore if collected.is_empty() => Demand::WithoutCommands,
            Demand::DeliveredBefore => Demand::Whole,
            other => other,
        };
        self.attempts.insert(attempt);

        for (index, group) in groups.iter().enumerate() {
            let key = key_of(group);
            if !collected.contains_key(&key) {
                let waits = demand == Demand::ForLater && !group.before_copy.is_empty();
                if waits || demand == Demand::Nothing {
                    break;
                }
                let matches = find(group, demand, directory, site).await;
                let matches = matches.map_err(|halt| halted(index, halt))?;
                match demand {
                    _ if matches.has_a_file() || group.optional => {}
                    Demand::Whole => return Err(failed(none_matches(group), true)),
                    Demand::ForLater => continue,
                    _ => {}
                }
                let key = key.clone();
                let saved = site.blocking(move |site| {
                    let collection = Collection::of(&site.layout);
                    collected.insert(key, collection.save(matches, site)?);
                    collection.write_list(attempt, &collected)?;
                    Ok(collected)
                });
                collected = saved.await.map_err(|halt| halted(index, halt))?;
            }
            self.add(attempt, &collected[&key]);
        }
        Ok(())
    }

    fn add(&mut self, attempt: usize, Collected { files, folders }: &Collected) {
        let files =
            files.iter().map(|(name, content)| (name.0.clone(), (content.clone(), attempt)));
        self.files.extend(files);
        self.folders.extend(folders.iter().map(|name| name.0.clone()));
    }

    /// With `is_whole`, these are all that the execution has, and what its other attempts delivered
    /// is taken back. It blocks.
    pub fn deliver(
        &self,
        destination: &Destination,
        layout: &Layout,
        execution: &RunId,
        is_whole: bool,
    ) -> io::Result<Delivered> {
        directory::deliver(self, destination, layout, execution, is_whole)
    }
}

async fn find(
    group: &OutputGroup,
    demand: Demand,
    directory: Option<&Path>,
    site: &Site,
) -> Result<Matches, Halt> {
    if demand != Demand::WithoutCommands {
        for (index, command) in group.before_copy.iter().enumerate() {
            site.run(command, index).await?;
        }
    }
    let (globs, directory) = (group.copy.clone(), directory.map(Path::to_owned));
    site.blocking(move |site| Ok(Matches::find(&globs, site, directory.as_deref())?)).await
}

/// An edit of a group's globs or commands makes it one that has not been collected.
fn key_of(group: &OutputGroup) -> String {
    let commands: Vec<_> = group.before_copy.iter().map(|command| &command.run).collect();
    digest::short(serde_json::json!([commands, group.copy.patterns()]).to_string())
}
