//! What a rig's `copy` step takes from the hank directory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// What is left out when the hank directory has no `.gitignore`. Names such as `build` and `*.log`
/// are not here, since source and test data have them too.
const CACHES: &str = "node_modules/\n.hankweave/\n.DS_Store\n__pycache__/\n.cache/";

/// Folders that are caches only if they hold the file with which their tool marks them.
const MARKED_CACHES: [(&str, &str); 3] =
    [("target", "CACHEDIR.TAG"), (".venv", "pyvenv.cfg"), ("venv", "pyvenv.cfg")];

/// The listing of a file or tree. Validation, fingerprints and the copy itself all use it, so they
/// cannot disagree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum CopySource {
    /// A single file, to which no ignore rule applies.
    File,
    Tree(Tree),
}

/// Paths are relative to the copied directory, and sorted, so a parent comes before its children.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Tree {
    pub directories: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    /// What the ignore rules leave out. A directory stands for all that it holds.
    pub excluded: Vec<PathBuf>,
    /// Whether the rules are the hank's `.gitignore` rather than the defaults.
    pub by_gitignore: bool,
}

/// Each message continues a sentence that starts with the source's name.
#[derive(Debug, thiserror::Error)]
pub enum CopyFault {
    #[error("does not exist")]
    Missing,
    #[error("is a directory excluded by the hank's ignore rules")]
    Ignored,
    #[error("contains a symlink at \"{0}\"")]
    Symlink(PathBuf),
    #[error("contains a non-regular file at \"{0}\"")]
    Special(PathBuf),
    #[error("contains a nested .gitignore at \"{0}\"")]
    NestedGitignore(PathBuf),
    #[error("is not readable: \"{0}\": {1}")]
    Unreadable(PathBuf, io::Error),
}

impl Tree {
    /// What is left out, in words.
    pub fn exclusions(&self) -> Option<String> {
        let count = match self.excluded.len() {
            0 => return None,
            1 => "1 entry".to_owned(),
            many => format!("{many} entries"),
        };
        let rules =
            if self.by_gitignore { "the hank .gitignore" } else { "the default ignore rules" };
        let first: Vec<_> =
            self.excluded.iter().take(3).map(|path| path.to_string_lossy()).collect();
        Some(format!("{count} excluded by {rules}: {}", first.join(", ")))
    }
}

impl CopySource {
    /// `from` is inside `hank_dir`, and both are absolute.
    pub fn list(hank_dir: &Path, from: &Path) -> Result<Self, CopyFault> {
        let shown = |path: &Path| path.strip_prefix(hank_dir).unwrap_or(path).to_owned();
        let unreadable = |path: &Path, error| CopyFault::Unreadable(shown(path), error);
        let refused = |path: &Path, kind: fs::FileType| match kind.is_symlink() {
            true => CopyFault::Symlink(shown(path)),
            false => CopyFault::Special(shown(path)),
        };
        match fs::symlink_metadata(from).map(|metadata| metadata.file_type()) {
            Ok(kind) if kind.is_file() => return Ok(Self::File),
            Ok(kind) if kind.is_dir() => {}
            Ok(kind) => return Err(refused(from, kind)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(CopyFault::Missing);
            }
            Err(error) => return Err(unreadable(from, error)),
        }

        let gitignore = hank_dir.join(".gitignore");
        let by_gitignore = gitignore.is_file();
        let rules = ignore_rules(hank_dir, by_gitignore.then_some(&gitignore))
            .map_err(|error| unreadable(&gitignore, error))?;
        let is_ignored = |path: &Path, is_dir: bool| {
            rules.matched(path, is_dir).is_ignore() || !by_gitignore && is_marked_cache(path)
        };
        let mut parents = from.ancestors().take_while(|dir| *dir != hank_dir);
        if parents.any(|dir| is_ignored(dir, true)) {
            return Err(CopyFault::Ignored);
        }

        let mut tree = Tree { by_gitignore, ..Tree::default() };
        let mut pending = vec![PathBuf::new()];
        while let Some(dir) = pending.pop() {
            let absolute = from.join(&dir);
            for entry in fs::read_dir(&absolute).map_err(|error| unreadable(&absolute, error))? {
                let entry = entry.map_err(|error| unreadable(&absolute, error))?;
                let (name, path) = (entry.file_name(), entry.path());
                let kind = entry.file_type().map_err(|error| unreadable(&path, error))?;
                if name == ".git" {
                    continue;
                } else if is_ignored(&path, kind.is_dir()) {
                    tree.excluded.push(dir.join(name));
                } else if kind.is_dir() {
                    tree.directories.push(dir.join(&name));
                    pending.push(dir.join(name));
                } else if !kind.is_file() {
                    return Err(refused(&path, kind));
                } else if name == ".gitignore" {
                    return Err(CopyFault::NestedGitignore(shown(&path)));
                } else {
                    tree.files.push(dir.join(name));
                }
            }
        }
        for paths in [&mut tree.directories, &mut tree.files, &mut tree.excluded] {
            paths.sort();
        }
        Ok(Self::Tree(tree))
    }
}

fn is_marked_cache(path: &Path) -> bool {
    MARKED_CACHES.iter().any(|(name, mark)| path.ends_with(name) && path.join(mark).is_file())
}

fn ignore_rules(hank_dir: &Path, gitignore: Option<&Path>) -> io::Result<Gitignore> {
    let bytes = gitignore.map_or_else(|| Ok(CACHES.into()), fs::read)?;
    parse_gitignore(hank_dir, &bytes).map_err(io::Error::other)
}

pub fn parse_gitignore(folder: &Path, bytes: &[u8]) -> Result<Gitignore, ignore::Error> {
    let mut rules = GitignoreBuilder::new(folder);
    for line in String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').lines() {
        // Git has no `{a,b}`, and passes over a pattern that it cannot read.
        let literal = line.replace("\\{", "{").replace("\\}", "}");
        let _ = rules.add_line(None, &literal.replace('{', "\\{").replace('}', "\\}"));
    }
    rules.build()
}
