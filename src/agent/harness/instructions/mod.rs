//! Instructions from the workspace: `AGENTS.md` and similar files, their imports, and skills. They
//! are read here for every harness, so that the same rules, sandbox and limits apply.

#[cfg(any(test, fuzzing))]
mod fuzzed;
mod markdown;
mod reader;
mod touched;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use walkdir::WalkDir;

use self::markdown::FrontMatter;
pub use self::reader::Instructions;
use self::reader::Reader;
pub use self::touched::touched;
use super::Assignment;
use crate::store::{Layout, resolve};
use crate::support::text::{single_spaced, start_of};

const FILE_NAMES: [&str; 4] = ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md"];
const RULES_FOLDER: &str = ".claude/rules";
const SKILL_FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
/// The most rule files, and the most skills in one folder.
const MAX_LISTED: usize = 200;
const DESCRIPTION_BYTES: usize = 1024;
/// Braces are compiled by recursion, so a longer glob could overflow the stack.
const LONGEST_GLOB: usize = 1024;

const SKILLS: &str = "Skills. When one fits your task, first Read its file and follow it. Paths in \
    it start at its folder.";

impl Instructions {
    /// The default limit on `text`. Hooks have a lower one.
    pub const MAX_BYTES: usize = 128 << 10;

    /// The instructions that apply from the start. Files above the workspace are ignored, or runs
    /// would differ by machine. Blocks.
    pub fn at_start(job: &Assignment, max_bytes: usize) -> Self {
        let mut reader = Reader::new(job, max_bytes, &|_| false);
        add_top_level(&mut reader);
        reader.finish()
    }

    /// The instructions that apply only to `paths`, without the files that the agent already `has`.
    /// Blocks.
    pub fn for_paths(
        job: &Assignment,
        paths: &[PathBuf],
        max_bytes: usize,
        has: &dyn Fn(&str) -> bool,
    ) -> Self {
        let workspace = job.layout.workspace();
        // Instruction files inside the input data are ignored, whatever link leads to them.
        let real_workspace = resolve(&workspace);
        let is_own = |path: &&PathBuf| {
            !path.starts_with(Layout::DATA_LINK)
                && resolve(&workspace.join(path)).starts_with(&real_workspace)
        };
        let paths = || paths.iter().filter(is_own);
        let mut folders: Vec<_> = paths().flat_map(|path| path.ancestors()).collect();
        folders.retain(|folder| !folder.as_os_str().is_empty() && workspace.join(folder).is_dir());
        folders.sort();
        folders.dedup();

        let mut reader = Reader::new(job, max_bytes, has);
        let applies = |rule: &FrontMatter| {
            let mut globs = rule.list("paths").into_iter().filter_map(|glob| compile(&glob));
            globs.any(|glob| paths().any(|path| glob.is_match(path)))
        };
        let mut files: Vec<_> = folders.iter().flat_map(|it| files_of(&workspace, it)).collect();
        files.extend(rules(&mut reader, applies));
        let skills: Vec<_> = folders.iter().flat_map(|it| skills_of(&workspace, it)).collect();
        if !files.is_empty() || !skills.is_empty() {
            // Mark the system prompt's files as seen, since a nested file may import one of them.
            add_top_level(&mut reader);
            reader.discard_text();
            files.iter().for_each(|file| reader.add(file));
            add_skills(&mut reader, &skills);
        }
        reader.finish()
    }

    /// Whether `text`, which the agent was given, holds the file with this name.
    pub fn holds(text: &str, name: &str) -> bool {
        text.contains(&reader::heading(name)) || text.contains(&skill_place(name))
    }

    /// Joins these instructions and the hank's system prompt, which comes last so that it takes
    /// precedence.
    pub fn before(&self, system_prompt: Option<&str>) -> Option<String> {
        let parts: Vec<_> = self.text.as_deref().into_iter().chain(system_prompt).collect();
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }
}

/// Drops repeated notices: a skipped file is found again whenever its folder is touched.
#[derive(Default)]
pub struct Notices(HashSet<String>);

impl Notices {
    pub fn for_addition(&mut self, found: &Instructions) -> Option<String> {
        found.notice.clone().filter(|notice| self.0.insert(notice.clone()) || found.text.is_some())
    }
}

/// A set, because `compile_matcher` panics on a glob that is too complex.
fn compile(glob: &str) -> Option<GlobSet> {
    if glob.len() > LONGEST_GLOB {
        return None;
    }
    let glob = GlobBuilder::new(glob).literal_separator(true).build().ok()?;
    GlobSet::builder().add(glob).build().ok()
}

fn add_top_level(reader: &mut Reader) {
    let (workspace, top) = (reader.workspace().to_owned(), Path::new(""));
    let mut files = files_of(&workspace, top);
    files.extend(rules(reader, |rule| rule.list("paths").is_empty()));
    files.iter().for_each(|file| reader.add(file));
    add_skills(reader, &skills_of(&workspace, top));
}

fn files_of(workspace: &Path, folder: &Path) -> Vec<PathBuf> {
    let files = FILE_NAMES.iter().map(|name| folder.join(name));
    files.filter(|file| workspace.join(file).exists()).collect()
}

/// The rule files that `wanted` accepts. An unreadable file has no `paths`, so it is reported at
/// the start.
fn rules(reader: &mut Reader, wanted: impl Fn(&FrontMatter) -> bool) -> Vec<PathBuf> {
    let mut files = files_below(reader.workspace(), Path::new(RULES_FOLDER), 4, |path| {
        path.extension().is_some_and(|extension| extension == "md")
    });
    files.retain(|file| wanted(&FrontMatter::of(&reader.read(file).unwrap_or_default().text)));
    files
}

fn skills_of(workspace: &Path, folder: &Path) -> Vec<PathBuf> {
    let below = |name| files_below(workspace, &folder.join(name), 2, |it| it.ends_with("SKILL.md"));
    SKILL_FOLDERS.into_iter().flat_map(below).collect()
}

fn files_below(
    workspace: &Path,
    folder: &Path,
    depth: usize,
    wanted: fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let walk = WalkDir::new(workspace.join(folder)).follow_links(true).max_depth(depth);
    let entries = walk.sort_by_file_name().into_iter().take(MAX_LISTED * 50).flatten();
    let files = entries.filter_map(|it| Some(it.path().strip_prefix(workspace).ok()?.to_owned()));
    files.filter(|file| wanted(file)).take(MAX_LISTED).collect()
}

/// Lists each skill's name and purpose. The agent reads the file itself when it needs the skill.
fn add_skills(reader: &mut Reader, files: &[PathBuf]) {
    let mut introduction = Some(SKILLS);
    for file in files {
        let Some(text) = reader.read_new(file).map(|it| it.text) else { continue };
        let front = FrontMatter::of(&text);
        let folder = file.parent().and_then(Path::file_name).unwrap_or_default();
        let name = front.text("name").unwrap_or_else(|| folder.to_string_lossy().into());
        let purpose = match front.text("disable-model-invocation").as_deref() {
            Some("true") => "Use it only if your task names it.".into(),
            _ => front.text("description").unwrap_or_else(|| front.first_line().into()),
        };
        let purpose = start_of(&single_spaced(&purpose), DESCRIPTION_BYTES);
        let place = skill_place(&file.to_string_lossy());
        let entry = format!("- {} {place} {purpose}", start_of(&name, 100));
        let entry = match introduction.take() {
            Some(introduction) => format!("\n\n{introduction}\n{entry}"),
            None => format!("\n{entry}"),
        };
        reader.push(file, &entry);
    }
}

fn skill_place(name: &str) -> String {
    format!("({name} in the workspace):")
}

#[cfg(test)]
mod tests {
    use super::compile;

    #[test]
    fn a_glob_that_is_too_complex_matches_nothing() {
        let nested = |depth| compile(&format!("{}b{}", "{a,".repeat(depth), "}".repeat(depth)));
        assert!(nested(3).unwrap().is_match("b"));
        assert!(nested(200).is_none() && nested(8000).is_none());
    }
}
