//! Makes a copy of a workspace stand alone. A link or a file that holds the absolute path of the
//! original, as the scripts of a Python environment do, would read and write there.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use serde_json::Value;
use walkdir::WalkDir;

use super::files::{self, at};
use super::{Root, parallel_map};
use crate::store::Layout;
use crate::support::text::is_listed;

/// The endings of binary files that name a path only as their origin.
const INERT_ENDINGS: &str = "pyc o a rlib rmeta pdf png jpg jpeg coverage ninja_deps";

/// From one workspace to another.
#[derive(Clone)]
pub struct Relocation {
    from: Finder<'static>,
    to: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum CannotRewrite {
    #[error(
        "{file} is a binary file that holds the path {from}, so it may write there, and it cannot be rewritten. Add --sandbox, or have the hank delete the file first"
    )]
    Binary { file: PathBuf, from: String },
    #[error(
        "{file} holds the workspace's path, and the space in {to} would break it. Give the step, the branch or that folder a name with no space"
    )]
    Space { file: PathBuf, to: PathBuf },
}

/// Looks for the old path in all that is written to it.
pub struct Search<'a> {
    from: &'a Finder<'static>,
    /// The end of the last part, where the path may begin.
    tail: Vec<u8>,
    is_found: bool,
    is_binary: bool,
}

impl Search<'_> {
    pub fn is_found_in_text(&self) -> bool {
        self.is_found && !self.is_binary
    }
}

impl Write for Search<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.is_binary = self.is_binary || memchr::memchr(0, bytes).is_some();
        self.tail.extend_from_slice(bytes);
        self.is_found = self.is_found || self.from.find(&self.tail).is_some();
        self.tail.drain(..self.tail.len().saturating_sub(self.from.needle().len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Relocation {
    pub fn new(from: &Path, to: PathBuf) -> Self {
        Self { from: Finder::new(from.as_os_str().as_bytes()).into_owned(), to }
    }

    pub fn search(&self) -> Search<'_> {
        Search { from: &self.from, tail: Vec::new(), is_found: false, is_binary: false }
    }

    /// A longer name that begins like the old folder's is left alone.
    pub fn in_bytes(&self, old: &[u8]) -> Vec<u8> {
        let (mut new, mut copied) = (Vec::with_capacity(old.len()), 0);
        for start in self.from.find_iter(old) {
            let end = start + self.from.needle().len();
            if !old.get(end).is_some_and(|it| it.is_ascii_alphanumeric() || b"-_".contains(it)) {
                new.extend([&old[copied..start], self.to.as_os_str().as_bytes()].concat());
                copied = end;
            }
        }
        new.extend(&old[copied..]);
        new
    }

    pub fn in_text(&self, text: &mut String) {
        *text = String::from_utf8_lossy(&self.in_bytes(text.as_bytes())).into_owned();
    }

    /// Thoughts are signed by their provider, so they stay as they are.
    pub fn in_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.in_text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.in_json(item)),
            Value::Object(fields) if fields.get("type").is_none_or(|kind| kind != "thinking") => {
                let moved = |(mut key, mut field): (String, Value)| {
                    self.in_text(&mut key);
                    self.in_json(&mut field);
                    (key, field)
                };
                *fields = std::mem::take(fields).into_iter().map(moved).collect();
            }
            _ => {}
        }
    }

    /// Rewrites the links and text files of the new workspace. It fails for a binary file that may
    /// lead to the old one, unless a sandbox keeps all commands from there. It is safe to repeat.
    pub fn in_files(&self, is_confined: bool) -> io::Result<()> {
        let walk = WalkDir::new(&self.to).sort_by_file_name().into_iter();
        let walk = walk.filter_entry(|it| it.depth() != 1 || it.file_name() != Layout::DATA_LINK);
        let entries: Vec<_> = walk.flatten().filter(|it| !it.file_type().is_dir()).collect();
        let holding = parallel_map(
            &entries,
            || (),
            |(), entry| match self.search_file(entry) {
                Err(error) if files::is_gone(&error) || files::is_out_of_reach(&error) => Ok(None),
                found => found.map_err(at(entry.path())),
            },
        )?;
        let has_a_space = |path: &[u8]| path.contains(&b' ');
        for (entry, holding) in entries.iter().zip(holding) {
            let Some(holding) = holding else { continue };
            let (path, name) = (entry.path(), entry.path().strip_prefix(&self.to));
            let name = name.map_err(io::Error::other)?;
            Root::new(self.to.clone()).unlock_folders(name)?;
            match holding {
                // A script need not quote a path that had none.
                Holding::Text
                    if has_a_space(self.to.as_os_str().as_bytes())
                        && !has_a_space(self.from.needle()) =>
                {
                    let (file, to) = (name.into(), self.to.clone());
                    return Err(io::Error::other(CannotRewrite::Space { file, to }));
                }
                Holding::Link | Holding::Text => self.rewrite(path, holding).map_err(at(path))?,
                Holding::Binary if is_confined || self.is_inert(path, name)? => {}
                // The tool that made it makes it again.
                Holding::Binary if self.is_in_marked_cache(name) => fs::remove_file(path)?,
                Holding::Binary => {
                    let from = String::from_utf8_lossy(self.from.needle()).into_owned();
                    return Err(io::Error::other(CannotRewrite::Binary {
                        file: name.into(),
                        from,
                    }));
                }
            }
        }
        Ok(())
    }

    fn search_file(&self, entry: &walkdir::DirEntry) -> io::Result<Option<Holding>> {
        let mut search = self.search();
        if entry.path_is_symlink() {
            search.write_all(entry.path().read_link()?.as_os_str().as_bytes())?;
            return Ok(search.is_found.then_some(Holding::Link));
        } else if entry.file_type().is_file() {
            io::copy(&mut File::open(entry.path())?, &mut search)?;
        }
        Ok(search.is_found.then_some(if search.is_binary {
            Holding::Binary
        } else {
            Holding::Text
        }))
    }

    /// A kill leaves either the old file or the new one.
    fn rewrite(&self, path: &Path, holding: Holding) -> io::Result<()> {
        let staged = path.with_file_name(Layout::PARTIAL);
        files::remove(&staged)?;
        if holding == Holding::Link {
            let target = self.in_bytes(path.read_link()?.as_os_str().as_bytes());
            symlink(OsStr::from_bytes(&target), &staged)?;
        } else {
            let mut file = File::create_new(&staged)?;
            file.set_permissions(path.metadata()?.permissions())?;
            file.write_all(&self.in_bytes(&fs::read(path)?))?;
        }
        fs::rename(staged, path)
    }

    /// Whether nothing will follow the path that this binary file holds.
    fn is_inert(&self, path: &Path, name: &Path) -> io::Result<bool> {
        let ending = name.as_os_str().as_bytes().rsplit(|byte| *byte == b'.').next();
        let is_below = |folder: &str| name.iter().any(|it| it == folder);
        if is_listed(INERT_ENDINGS, &String::from_utf8_lossy(ending.unwrap_or_default()))
            || is_below(".git")
        {
            return Ok(true);
        }
        let mut file = File::open(path)?;
        let Some(loaded) = loaded_parts(&file) else {
            let is_program = file.metadata()?.mode() & 0o111 != 0;
            return Ok(!is_program && (is_below("node_modules") || self.is_in_marked_cache(name)));
        };
        let mut search = self.search();
        for (start, length) in loaded {
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut (&file).take(length), &mut search)?;
        }
        Ok(!search.is_found)
    }

    /// Some tools mark a Python environment too, which none of them mends.
    fn is_in_marked_cache(&self, name: &Path) -> bool {
        let folders = name.ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        let mut folders = folders.map(|it| self.to.join(it));
        folders.any(|it| it.join("CACHEDIR.TAG").is_file() && !it.join("pyvenv.cfg").exists())
    }
}

/// The kind of file that holds the old path.
#[derive(Clone, Copy, PartialEq)]
enum Holding {
    Link,
    Text,
    Binary,
}

/// The start and length of each part that a 64-bit little-endian ELF program has in memory, which its
/// debug information is not. `None` for any other file.
pub(super) fn loaded_parts(file: &File) -> Option<Vec<(u64, u64)>> {
    const MAGIC: u64 = u64::from_le_bytes(*b"\x7fELF\x02\x01\0\0");
    const PT_LOAD: u64 = 1;
    let number = |at: u64, length: usize| {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes[..length], at).ok().map(|()| u64::from_le_bytes(bytes))
    };
    number(0, 6).filter(|it| *it == MAGIC)?;
    let (table, entry_bytes, entries) = (number(0x20, 8)?, number(0x36, 2)?, number(0x38, 2)?);
    let mut parts = Vec::new();
    for index in 0..entries {
        let entry = table.checked_add(index * entry_bytes)?;
        if number(entry, 4)? == PT_LOAD {
            parts.push((number(entry + 8, 8)?, number(entry + 32, 8)?));
        }
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_across_parts_and_replaced_only_as_a_whole_name() {
        let relocation = Relocation::new("/a/root".as_ref(), "/b".into());
        let moved = relocation.in_bytes(b"-I/a/root/x:/a/root2 '/a/root' /a/root");
        assert_eq!(moved, b"-I/b/x:/a/root2 '/b' /b");
        let mut search = relocation.search();
        b"cd /a/root".chunks(3).for_each(|part| search.write_all(part).unwrap());
        assert!(search.is_found_in_text());
        search.write_all(b"\0").unwrap();
        assert!(!search.is_found_in_text());
    }
}
