//! Reads instruction files and their imports: each once, within bounds, and only where the agent
//! itself could read without anyone being asked.

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::markdown;
use super::touched::within;
use crate::agent::harness::Assignment;
use crate::agent::tools::open_regular;
use crate::hank::policy::{Call, Verdict};
use crate::store::resolve;
use crate::support::secrets;
use crate::support::text::start_of;

const MAX_FILE_BYTES: usize = 32 << 10;
const MAX_DEPTH: usize = 5;
const MAX_IMPORTS: usize = 100;
const NOTICE_BYTES: usize = 2000;

#[derive(Debug, Default)]
pub struct Instructions {
    /// For the model. `None` where there is nothing to say.
    pub text: Option<String>,
    /// For people: what was read, and what was left out.
    pub notice: Option<String>,
}

pub struct Reader<'a> {
    job: &'a Assignment,
    workspace: PathBuf,
    max_bytes: usize,
    has: &'a dyn Fn(&str) -> bool,
    /// By content, since `CLAUDE.md` is often a link to `AGENTS.md` or a copy of it.
    seen: HashSet<String>,
    imported: HashSet<PathBuf>,
    text: String,
    names: Vec<String>,
    left_out: Vec<String>,
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    is_cut: bool,
    is_garbled: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SkipReason {
    #[error("the permission rules do not allow reading it")]
    Rules,
    #[error("it is outside the workspace")]
    Outside,
    #[error("it is binary or UTF-16; save it as UTF-8 text")]
    Binary,
    #[error("imports go {MAX_DEPTH} deep and number {MAX_IMPORTS} at most")]
    Imports,
    #[error("no room is left")]
    Full,
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub fn heading(name: &str) -> String {
    format!("Instructions from {name} in the workspace:")
}

/// Where the data is one file, the link to it lies alone in a real folder.
fn only_entry(folder: &Path) -> Option<PathBuf> {
    let mut entries = folder.read_dir().ok().filter(|_| !folder.is_symlink())?.flatten();
    entries.next().filter(|_| entries.next().is_none()).map(|entry| entry.path())
}

impl<'a> Reader<'a> {
    pub fn new(job: &'a Assignment, max_bytes: usize, has: &'a dyn Fn(&str) -> bool) -> Self {
        let workspace = job.layout.workspace();
        // At about four bytes a token, they take a quarter of a small window at most.
        let max_bytes = job.model.context_limit.min(max_bytes as u64) as usize;
        let (seen, imported, text, names, left_out) = Default::default();
        Self { job, workspace, max_bytes, has, seen, imported, text, names, left_out }
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// Adds a file, and then what it imports. Paths here are relative to the workspace.
    pub fn add(&mut self, file: &Path) {
        self.add_at(file, 0);
    }

    fn add_at(&mut self, file: &Path, depth: usize) {
        let Some(content) = self.read_or_leave_out(file) else { return };
        if self.note_if_new(file, &content) {
            self.add_text(file, &content);
        }
        // The same text in another folder imports other files.
        for written in markdown::imports(&content.text) {
            self.import(file, written, depth + 1);
        }
    }

    fn add_text(&mut self, file: &Path, Content { text, is_cut, .. }: &Content) {
        // Reserve space to name later files and skills, which the agent can then read itself.
        let bytes_left = self.bytes_left().saturating_sub(self.max_bytes / 5);
        let shown = &text[..text.floor_char_boundary(bytes_left)];
        let is_cut = *is_cut || shown.len() < text.len();
        let rest = if is_cut { "\n[Cut here. Read the file for the rest.]" } else { "" };
        self.push(file, &format!("\n\n{}\n\n{shown}{rest}", heading(&file.to_string_lossy())));
        if is_cut {
            self.left_out.push(format!("the end of {} (too long)", file.display()));
        }
    }

    fn import(&mut self, from: &Path, written: &str, depth: usize) {
        let home = self.job.env.get("HOME").map(Path::new);
        let path = match written.strip_prefix("~/").zip(home) {
            Some((rest, home)) => home.join(rest),
            None => self.workspace.join(from).with_file_name(written),
        };
        // `@someone` and `@scope/package` name no file.
        if !path.is_file() || !self.imported.insert(resolve(&path)) {
            return;
        }
        match within(&self.workspace, &path) {
            None => self.leave_out(Path::new(written), &SkipReason::Outside),
            Some(file) if depth > MAX_DEPTH || self.imported.len() > MAX_IMPORTS => {
                self.leave_out(&file, &SkipReason::Imports);
            }
            Some(file) => self.add_at(&file, depth),
        }
    }

    /// `None` if it is empty, was given before, or is left out.
    pub fn read_new(&mut self, file: &Path) -> Option<Content> {
        self.read_or_leave_out(file).filter(|content| self.note_if_new(file, content))
    }

    fn read_or_leave_out(&mut self, file: &Path) -> Option<Content> {
        self.read(file).inspect_err(|why| self.leave_out(file, why)).ok()
    }

    /// Whether the agent has yet to get this text, which from now on counts as seen.
    fn note_if_new(&mut self, file: &Path, content: &Content) -> bool {
        let is_new = !content.text.is_empty() && self.seen.insert(content.text.clone());
        if !is_new || (self.has)(&file.to_string_lossy()) {
            return false;
        }
        if content.is_garbled {
            self.left_out.push(format!("characters of {} (it is not UTF-8)", file.display()));
        }
        true
    }

    pub fn read(&self, file: &Path) -> Result<Content, SkipReason> {
        let (job, path) = (self.job, self.workspace.join(file));
        if !self.stays_inside(file) {
            return Err(SkipReason::Outside);
        }
        let input = json!({"file_path": path.to_string_lossy()});
        let call = Call::new("Read", &input, &job.layout, &self.workspace, None);
        let permissions = &job.toolset.permissions;
        // A rule that hides the whole `Read` tool limits the agent, and says nothing about this
        // file.
        let is_allowed = match permissions.hides_tool("Read") {
            true => !permissions.hides_file(&path, &self.workspace),
            false => permissions.decide(&call, false).verdict == Verdict::Allow,
        };
        if !is_allowed {
            return Err(SkipReason::Rules);
        }
        let mut bytes = Vec::new();
        // More than is kept, so that a secret that lies across the cut is still masked.
        let limit = 2 * MAX_FILE_BYTES as u64;
        open_regular(&job.sandbox.files(), &path)?.take(limit).read_to_end(&mut bytes)?;
        if bytes.contains(&0) {
            return Err(SkipReason::Binary);
        }
        let text = secrets::mask(&String::from_utf8_lossy(&bytes))
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let text = text.trim_start_matches('\u{feff}').trim();
        let kept = &text[..text.floor_char_boundary(MAX_FILE_BYTES)];
        // An incomplete character at the very end comes from our size limit, not from the file.
        let is_garbled = str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_some());
        Ok(Content { text: kept.into(), is_cut: kept.len() < text.len(), is_garbled })
    }

    /// A cloned repository's `CLAUDE.md` may be a link to any file of the machine.
    fn stays_inside(&self, file: &Path) -> bool {
        let real = resolve(&self.workspace.join(file));
        let data = self.job.layout.data_link();
        let holds = |root: &Path| real.starts_with(resolve(root));
        holds(&self.workspace) || holds(&data) || only_entry(&data).is_some_and(|it| holds(&it))
    }

    pub fn push(&mut self, file: &Path, entry: &str) {
        if entry.len() > self.bytes_left() {
            return self.leave_out(file, &SkipReason::Full);
        }
        self.text.push_str(entry);
        self.names.push(file.to_string_lossy().into());
    }

    fn bytes_left(&self) -> usize {
        self.max_bytes.saturating_sub(self.text.len())
    }

    fn leave_out(&mut self, file: &Path, why: &SkipReason) {
        self.left_out.push(format!("{} ({why})", file.display()));
    }

    /// Drops the text added so far, but still remembers those files as seen.
    pub fn discard_text(&mut self) {
        (self.text, self.names, self.left_out) = Default::default();
    }

    pub fn finish(self) -> Instructions {
        let list = |label: &str, items: &[String]| {
            let listed = start_of(&items.join(", "), NOTICE_BYTES);
            (!items.is_empty()).then(|| format!("{label}: {listed}"))
        };
        let lists =
            [list("Instructions", &self.names), list("Instructions left out", &self.left_out)];
        let notice = lists.into_iter().flatten().reduce(|read, not| format!("{read}. {not}"));
        let text = Some(self.text.trim_start().to_owned()).filter(|text| !text.is_empty());
        Instructions { text, notice }
    }
}
