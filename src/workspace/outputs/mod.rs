//! `outputFiles`. They are collected as their codon left them, and delivered from that collection,
//! at once or whenever a later start names an output directory.

mod collection;
mod conflict_names;
mod directory;
mod matches;
mod receipts;
mod reconstruction;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::shell::StepError;
use super::{Archive, CommandContext, Root, Scope, Selection};
use crate::hank::plan::{Globs, OutputGroup};
use crate::protocol::Sha;
use crate::protocol::{Obstacle, Undelivered};
use crate::store::{DataDamage, DataLink, Layout};
use crate::support::digest;
use collection::{Collected, Collection, Content};
pub use directory::{Delivered, Destination};
use matches::Matches;
pub use receipts::Author;
use reconstruction::Reconstruction;
pub use reconstruction::{PathFilter, Unpack};

/// The outputs of one attempt.
pub struct Outputs<'a> {
    pub attempt: usize,
    pub groups: &'a [OutputGroup],
    pub mode: CollectMode,
    pub attempt_files: AttemptFiles,
}

/// Where the files that an attempt left are now.
#[derive(Clone, Default)]
pub struct AttemptFiles {
    /// No other codon has worked since.
    pub is_in_workspace: bool,
    /// The codon and loop whose archiving may have followed it, and the checkpoint before that.
    pub archivers: Vec<String>,
    pub checkpoint: Option<Sha>,
    pub saved: Option<Unpack>,
    /// The workspace's data, which `beforeCopy` commands must leave as it is.
    pub data: Option<Arc<DataLink>>,
}

/// What is done about a group that has not been collected.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CollectMode {
    /// The group's `beforeCopy` commands run, and it must match a file.
    Required,
    /// The commands run, and the group may match nothing.
    AllowEmpty,
    /// The commands do not run, and the group may match nothing.
    SkipCommands,
    /// There is no output directory yet, so a group that needs a command or matches nothing is left
    /// for later.
    Deferred,
    /// As `SkipCommands` if nothing at all was collected, as in format 1. Otherwise `Required`.
    AlreadyDelivered,
}

/// The files that belong in the output directory. A later attempt's outrank an earlier one's.
#[derive(Default)]
pub struct Results {
    files: BTreeMap<PathBuf, (Content, usize)>,
    folders: BTreeSet<PathBuf>,
    missing_groups: Vec<MissingGroup>,
    is_from_a_sandbox: bool,
}

/// A group that only running its codon again could provide.
struct MissingGroup {
    attempt: usize,
    globs: Globs,
    fault: Undelivered,
}

/// The files to collect a group from.
enum Origin {
    Workspace,
    Reconstruction(Reconstruction),
}

/// The words of a failed check for each of `groups` that matches no file. It blocks.
pub fn missing_outputs(
    groups: &[&OutputGroup],
    context: &CommandContext,
) -> io::Result<Vec<String>> {
    let mut missing = Vec::new();
    for group in groups {
        if !Matches::find(&group.copy, context, None, None)?.has_a_file() {
            missing.push(no_match_message(group));
        }
    }
    Ok(missing)
}

/// Each output that the execution has collected, from the workspace. It blocks.
pub fn collected_outputs(layout: &Layout) -> io::Result<Vec<PathBuf>> {
    Collection::of(layout).paths()
}

fn no_match_message(group: &OutputGroup) -> String {
    format!("No file matches the outputs {}.", quoted(&group.copy))
}

fn quoted(globs: &Globs) -> String {
    globs.patterns().iter().map(|glob| format!("`{glob}`")).collect::<Vec<_>>().join(", ")
}

fn unavailable_message(group: &OutputGroup, needs_commands: bool) -> String {
    let globs = quoted(&group.copy);
    if needs_commands {
        format!(
            "The beforeCopy commands for {globs} have not run, and the workspace is no longer as \
             the codon left it."
        )
    } else {
        format!("The workspace has changed since, and no saved copy has all that {globs} matched.")
    }
}

impl Results {
    /// Adds the attempt's groups in order, up to one that fails or leaves a [missing group](Self::first_missing). The
    /// error is `None` after a stop. `directory` is left out of them, if it lies in the workspace.
    pub async fn collect(
        &mut self,
        outputs: Outputs<'_>,
        directory: Option<&Path>,
        context: &CommandContext,
    ) -> Result<(), Option<Undelivered>> {
        let Outputs { attempt, groups, mode, attempt_files } = outputs;
        let fault = |message, obstacle| Undelivered {
            codon: Some(context.codon.clone()),
            message,
            obstacle,
        };
        let halted = |index: usize, error| match error {
            StepError::Cancelled => None,
            StepError::Failed { message, .. } => {
                Some(fault(format!("Copy group {index} failed with: {message}"), Obstacle::Failure))
            }
        };
        let read =
            context.blocking(move |context| Ok(Collection::of(&context.layout).list(attempt)?));
        let mut collected = read.await.map_err(|error| halted(0, error))?;
        let is_of_format_1 = mode == CollectMode::AlreadyDelivered && collected.is_empty();
        let mode = match mode {
            _ if is_of_format_1 => CollectMode::SkipCommands,
            CollectMode::AlreadyDelivered => CollectMode::Required,
            other => other,
        };
        self.is_from_a_sandbox |= context.sandbox.policy().is_some();

        for (index, group) in groups.iter().enumerate() {
            let (key, commands) = (key_of(group), commands_key(groups, index));
            if !collected.contains_key(&key) {
                let needs_commands = !group.before_copy.is_empty()
                    && mode != CollectMode::SkipCommands
                    && !collected.values().any(|earlier| earlier.commands == commands);
                if needs_commands && mode == CollectMode::Deferred {
                    break;
                }
                let found = find(group, needs_commands, &attempt_files, directory, context).await;
                let found = found.map_err(|error| halted(index, error))?;
                let is_enough = |matches: &Matches| {
                    matches.has_a_file()
                        || group.optional
                        || matches!(mode, CollectMode::AllowEmpty | CollectMode::SkipCommands)
                };
                let (matches, origin) = match found {
                    Some(found) if is_enough(&found.0) => found,
                    lacking => {
                        let was_searched = lacking.is_some();
                        // Dropping a reconstruction removes its folder.
                        let _ = tokio::task::spawn_blocking(move || drop(lacking)).await;
                        if mode == CollectMode::Deferred
                            || !was_searched
                                && is_of_format_1
                                && has_a_match(directory, group, context).await
                        {
                            continue;
                        }
                        let fault = if was_searched {
                            fault(no_match_message(group), Obstacle::NoMatch)
                        } else {
                            fault(unavailable_message(group, needs_commands), Obstacle::MovedOn)
                        };
                        self.missing_groups.push(MissingGroup {
                            attempt,
                            globs: group.copy.clone(),
                            fault,
                        });
                        // Later commands must not run on files that are about to be repaired.
                        if attempt_files.is_in_workspace { break } else { continue }
                    }
                };
                // A format 1 attempt is recognised by having no list, so write its list only when
                // complete.
                let is_listed = !is_of_format_1 || collected.len() + 1 == groups.len();
                let key = key.clone();
                let saved = context.blocking(move |context| {
                    let collection = Collection::of(&context.layout);
                    collected.insert(key, collection.save(matches, commands, context)?);
                    drop(origin);
                    if is_listed {
                        collection.write_list(attempt, &collected)?;
                    }
                    Ok(collected)
                });
                collected = saved.await.map_err(|error| halted(index, error))?;
            }
            self.add(attempt, &collected[&key]);
        }
        Ok(())
    }

    /// In the order of [`Delivered::paths`].
    pub fn attempt_of_each_file(&self) -> impl Iterator<Item = usize> {
        self.files.values().map(|(_, attempt)| *attempt)
    }

    /// The first group that is lacking, unless later attempts replace each file that it names.
    pub fn first_missing(&self) -> Option<Undelivered> {
        let is_replaced = |missing: &MissingGroup| {
            missing.globs.patterns().iter().all(|name| {
                self.files
                    .get(Path::new(name))
                    .is_some_and(|(_, attempt)| *attempt > missing.attempt)
            })
        };
        self.missing_groups
            .iter()
            .find(|missing| !is_replaced(missing))
            .map(|missing| missing.fault.clone())
    }

    /// A file replaces an earlier folder of its name, and a folder an earlier file.
    fn add(&mut self, attempt: usize, Collected { files, folders, .. }: &Collected) {
        let parents = files.keys().filter_map(|name| name.0.parent());
        for folder in folders.iter().map(|name| &*name.0).chain(parents).flat_map(Path::ancestors) {
            self.files.remove(folder);
        }
        for (name, content) in files {
            let from = (Bound::Included(&*name.0), Bound::Unbounded);
            let is_below = |path: &&PathBuf| path.starts_with(&name.0);
            let files = self.files.range::<Path, _>(from).map(|(path, _)| path);
            let folders = self.folders.range::<Path, _>(from);
            let below = files.take_while(is_below).chain(folders.take_while(is_below));
            for path in below.cloned().collect::<Vec<_>>() {
                self.files.remove(&path);
                self.folders.remove(&path);
            }
            self.files.insert(name.0.clone(), (content.clone(), attempt));
        }
        self.folders.extend(folders.iter().map(|name| name.0.clone()));
    }

    /// Copies the results to the output directory. `current_attempts` is given for a completed
    /// execution: the outputs of its other attempts, and of other executions with the same hank and
    /// data path, are then removed. It blocks.
    pub fn deliver(
        &self,
        destination: &Destination,
        layout: &Layout,
        author: &Author,
        current_attempts: Option<&BTreeSet<usize>>,
    ) -> io::Result<Delivered> {
        directory::deliver(self, destination, layout, author, current_attempts)
    }
}

/// `None` if the files that it would need are no longer at hand. The matches can be read for as
/// long as their origin lives.
async fn find(
    group: &OutputGroup,
    needs_commands: bool,
    attempt_files: &AttemptFiles,
    directory: Option<&Path>,
    context: &CommandContext,
) -> Result<Option<(Matches, Origin)>, StepError> {
    let data = attempt_files.data.clone().filter(|_| needs_commands);
    let (globs, attempt_files) = (group.copy.clone(), attempt_files.clone());
    let origin = context.blocking(move |context| {
        Ok(attempt_files.origin(&globs, needs_commands, &context.layout)?)
    });
    let Some(origin) = origin.await? else { return Ok(None) };
    for (index, command) in group.before_copy.iter().enumerate().filter(|_| needs_commands) {
        context.run(command, index).await?;
    }
    let (globs, directory) = (group.copy.clone(), directory.map(Path::to_owned));
    context
        .blocking(move |context| {
            // On a read-only mount the write itself would have failed.
            if let Some(data) = &data
                && let Some(undone @ DataDamage::Undone(_)) = data.restore()?
            {
                return Err(io::Error::other(undone.to_string()).into());
            }
            let reconstruction = match &origin {
                Origin::Workspace => None,
                Origin::Reconstruction(reconstruction) => Some(reconstruction.root()),
            };
            Ok(Some((
                Matches::find(&globs, context, reconstruction, directory.as_deref())?,
                origin,
            )))
        })
        .await
}

impl AttemptFiles {
    /// Commands run only in the workspace, which alone has its path, its caches and its services.
    fn origin(
        &self,
        globs: &Globs,
        needs_commands: bool,
        layout: &Layout,
    ) -> io::Result<Option<Origin>> {
        let archived = match self.archivers.as_slice() {
            [] => Vec::new(),
            owners => Archive::new(layout).moved_by(owners, self.checkpoint.as_ref())?,
        };
        Ok(match &self.saved {
            _ if self.is_in_workspace && archived.is_empty() => Some(Origin::Workspace),
            Some(unpack) if !needs_commands => {
                Reconstruction::build(globs, unpack, &archived, layout)?.map(Origin::Reconstruction)
            }
            _ => None,
        })
    }
}

/// Format 1 kept no record of what it delivered, so the directory itself has to tell.
async fn has_a_match(
    directory: Option<&Path>,
    group: &OutputGroup,
    context: &CommandContext,
) -> bool {
    let (directory, globs) = (directory.unwrap_or(Path::new("")).to_owned(), group.copy.clone());
    let found = context.blocking(move |_| {
        let root = Root::new(directory.canonicalize()?);
        Ok(Selection::unfiltered(&root, Scope::Matching(&globs)).files()?)
    });
    found.await.is_ok_and(|files| !files.is_empty())
}

fn commands_of(group: &OutputGroup) -> Vec<&String> {
    group.before_copy.iter().map(|command| &command.run).collect()
}

/// An edit of a group's globs or commands makes it one that has not been collected.
fn key_of(group: &OutputGroup) -> String {
    digest::short(serde_json::json!([commands_of(group), group.copy.patterns()]).to_string())
}

/// Identifies a group's commands. Groups with equal commands get different keys, so each runs them.
fn commands_key(groups: &[OutputGroup], index: usize) -> String {
    let commands = commands_of(&groups[index]);
    let earlier = groups[..index].iter().filter(|group| commands_of(group) == commands).count();
    digest::short(serde_json::json!([commands, earlier]).to_string())
}
