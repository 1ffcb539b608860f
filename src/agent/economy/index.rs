//! The project index: what each file is, how large, and what it defines.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ignore::WalkBuilder;

use super::outline::{self, MOST_SHOWN, Symbol};
use crate::hank::config::IndexLimits;
use crate::store::Layout;
use crate::support::{secrets, tokens};
use crate::workspace::Stamp;

const LARGEST_FILE: u64 = 1 << 20;
const ANSWER_BYTES: usize = 7000;
/// An answer with so few files gives each one's whole outline.
const DETAILED_FILES: usize = 3;
/// Generated files, agents' own folders, and files that hold secrets.
const NEVER_INDEXED: &str = ".git .hankweave .claude .codex .cursor .ssh .aws .env .env.* .npmrc \
    .netrc id_rsa id_ed25519 id_ecdsa *.pem *.key *.p12 *.lock *-lock.json *-lock.yaml go.sum \
    *.min.js *.min.css *.map";

/// Lives as long as the process, and reads a file again only when the file has changed.
#[derive(Default)]
pub struct Index {
    known: HashMap<PathBuf, Entry>,
}

struct Entry {
    /// `None` if the file was modified too recently for its stamp to reveal a further change.
    stamp: Option<Stamp>,
    description: String,
    tokens: usize,
    symbols: Vec<Symbol>,
}

pub struct IndexQuery<'a> {
    pub layout: &'a Layout,
    pub limits: &'a IndexLimits,
    /// Relative to the workspace; empty for all of it.
    pub path: &'a str,
    /// Words that must each be in a file's path, description or symbols.
    pub words: &'a str,
    /// Opens a file if the agent may read it.
    pub open: &'a dyn Fn(&Path) -> Option<fs::File>,
}

impl Index {
    pub fn answer(&mut self, query: &IndexQuery) -> String {
        let workspace = query.layout.workspace();
        let limit = query.limits.max_files;
        let mut paths: Vec<_> = files(query).take(limit + 1).collect();
        let is_complete = paths.len() <= limit;
        paths.truncate(limit);
        paths.retain(|path| self.refresh(path, query).is_some());

        let words: Vec<_> = query.words.split_whitespace().map(str::to_lowercase).collect();
        let named = paths.iter().map(|path| {
            (path.strip_prefix(&workspace).unwrap_or(path).to_string_lossy(), &self.known[path])
        });
        let found: Vec<_> = named.filter(|(name, entry)| entry.mentions(name, &words)).collect();
        let mut answer = String::new();
        let mut shown = 0;
        for (name, entry) in &found {
            let line = entry.line(name, &words, found.len() <= DETAILED_FILES, query.limits);
            if shown > 0 && answer.len() + line.len() > ANSWER_BYTES {
                break;
            }
            answer += &line;
            shown += 1;
        }

        let _ = write!(answer, "[{} of {} indexed files match", found.len(), paths.len());
        if shown < found.len() {
            let _ = write!(answer, ", and only the first {shown} are shown");
        }
        if !is_complete {
            let _ = write!(
                answer,
                ". The index is incomplete: it stopped at {limit} files. Name a folder in path"
            );
        }
        answer + ". Ignored, generated and secret files are never indexed.]"
    }

    fn refresh(&mut self, path: &Path, query: &IndexQuery) -> Option<()> {
        // Opened every time, because what may be read differs between codons.
        let mut file = (query.open)(path)?;
        let (now, stamp) = (SystemTime::now(), Stamp::of(&file.metadata().ok()?)?);
        if self.known.get(path).is_some_and(|entry| entry.stamp == Some(stamp)) {
            return Some(());
        }
        let mut entry = Entry {
            stamp: stamp.is_reliable_at(now).then_some(stamp),
            description: "(over 1 MiB; not read)".into(),
            tokens: tokens::of_file(path, stamp.size as usize),
            symbols: Vec::new(),
        };
        if stamp.size <= LARGEST_FILE {
            let mut bytes = Vec::new();
            file.by_ref().take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            // Before any of it is cut.
            let text = secrets::mask(&text);
            let text = text.trim_start_matches('\u{feff}');
            (entry.description, entry.symbols) = match text.contains('\0') {
                true => ("(binary)".into(), Vec::new()),
                false => (description(text), outline::symbols(path, text)),
            };
        }
        self.known.insert(path.to_owned(), entry);
        Some(())
    }
}

impl Entry {
    fn mentions(&self, name: &str, words: &[String]) -> bool {
        let names = self.symbols.iter().map(|symbol| symbol.name.as_str());
        let all = names.chain([name, &self.description]).collect::<Vec<_>>().join("\n");
        let all = all.to_lowercase();
        words.iter().all(|word| all.contains(word))
    }

    fn line(&self, name: &str, words: &[String], in_detail: bool, limits: &IndexLimits) -> String {
        let description: String =
            self.description.chars().take(limits.description_length).collect();
        let is_asked_for =
            |symbol: &Symbol| words.iter().any(|word| symbol.name.to_lowercase().contains(word));
        let (named, others): (Vec<_>, Vec<_>) =
            self.symbols.iter().cloned().partition(is_asked_for);
        let count = named.len() + if in_detail { others.len() } else { 0 };
        let mut shown = outline::largest(named, MOST_SHOWN);
        shown.extend(outline::largest(others, count.min(MOST_SHOWN) - shown.len()));
        shown.sort_by_key(|symbol| symbol.first);
        let mut symbols: String =
            shown.iter().map(|it| format!("  {}\n", it.by_signature())).collect();
        if shown.len() < count {
            let _ = writeln!(symbols, "  [and {} more; a query finds them]", count - shown.len());
        }
        format!("{name} (~{} tokens) {description}\n{symbols}", self.tokens)
    }
}

/// The first line that says something: most often a title, a comment or a table's header.
fn description(text: &str) -> String {
    const PREAMBLE: [&str; 9] =
        ["#!", "<?", "import ", "from ", "use ", "package ", "require", "#include", "\"use "];
    let lines = text.lines().take(40).map(str::trim);
    let mut lines = lines.filter(|line| !PREAMBLE.iter().any(|start| line.starts_with(start)));
    let line = lines.find(|line| line.contains(char::is_alphabetic)).unwrap_or_default();
    let line = line.trim_matches(['/', '*', '#', '!', '-', '"', ' ']);
    line.chars().filter(|character| !character.is_control()).take(1000).collect()
}

/// The files to index, sorted by name, with the data source last.
fn files(query: &IndexQuery) -> impl Iterator<Item = PathBuf> + use<> {
    let (workspace, data) = (query.layout.workspace(), query.layout.data_link());
    let root: PathBuf = workspace.join(query.path).components().collect();
    let mut excludes = query.limits.excludes.clone();
    excludes.extend(NEVER_INDEXED.split(' ').map(String::from));

    let mut walk = WalkBuilder::new(&root);
    if root == workspace {
        walk.add(&data);
    }
    let never: Vec<_> = NEVER_INDEXED.split(' ').collect();
    walk.standard_filters(false)
        .git_ignore(query.limits.respects_gitignore)
        .ignore(query.limits.respects_gitignore)
        .require_git(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| {
            entry.depth() == 0 || !(entry.path() == data || is_named(entry.path(), &excludes))
        });
    let paths = walk.build().flatten().map(ignore::DirEntry::into_path);
    paths.filter(move |path| path.is_file() && !is_named(path, &never))
}

fn is_named(path: &Path, patterns: &[impl AsRef<str>]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    patterns.iter().any(|pattern| match pattern.as_ref().split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern.as_ref().trim_end_matches('/'),
    })
}
