//! References to files. They stay inside the hank directory, so that a hank can be moved or shared
//! whole, and cannot send the files around it to a model.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::hank::config::{ReadFault, nearest};

pub struct HankDir {
    pub path: PathBuf,
    pub referenced: BTreeSet<PathBuf>,
}

pub enum RefFault {
    Malformed,
    Escapes,
    Symlink,
    Git,
}

pub struct BadRef {
    pub fault: RefFault,
    /// Continues a sentence that starts with the key's name.
    pub message: String,
    pub help: &'static str,
}

impl HankDir {
    pub fn of(hank_file: &Path) -> Self {
        let path = hank_file.parent().unwrap_or(hank_file).to_owned();
        Self { path, referenced: BTreeSet::new() }
    }

    pub fn resolve(&mut self, written: &str) -> Result<PathBuf, BadRef> {
        self.resolve_from(&self.path.clone(), written)
    }

    /// `base` is the hank directory, or one inside it.
    pub fn resolve_from(&mut self, base: &Path, written: &str) -> Result<PathBuf, BadRef> {
        const MOVE_IT_IN: &str =
            "put the file inside the hank directory, and give its relative path";
        let refuse = |fault, why: &str, help| {
            Err(BadRef { fault, message: format!("\"{written}\" {why}"), help })
        };
        match written.as_bytes() {
            [] => {
                let message = "cannot be an empty string; omit the field instead".into();
                let help = "give a path, or remove the key";
                return Err(BadRef { fault: RefFault::Malformed, message, help });
            }
            [b'/', ..] | [b'a'..=b'z' | b'A'..=b'Z', b':', ..] => {
                return refuse(
                    RefFault::Escapes,
                    "is an absolute or drive-qualified path",
                    MOVE_IT_IN,
                );
            }
            bytes if bytes.contains(&b'\\') => {
                return refuse(
                    RefFault::Escapes,
                    "contains a backslash",
                    "separate directories with / on every system",
                );
            }
            bytes if bytes.contains(&0) => {
                return refuse(
                    RefFault::Malformed,
                    "contains an invalid character (NUL)",
                    "remove that character",
                );
            }
            _ => {}
        }
        let mut path = base.to_owned();
        for name in written.split('/') {
            match name {
                "" | "." => continue,
                ".." if path == self.path => {
                    return refuse(
                        RefFault::Escapes,
                        "resolves outside the hank directory",
                        MOVE_IT_IN,
                    );
                }
                ".." => _ = path.pop(),
                _ if name.eq_ignore_ascii_case(".git") => {
                    return refuse(
                        RefFault::Git,
                        "names git metadata (.git)",
                        "refer to a file outside .git",
                    );
                }
                _ => path.push(name),
            }
            if path != self.path && path.is_symlink() {
                let why = format!("passes through a symlink at \"{}\"", self.relative(&path));
                return refuse(
                    RefFault::Symlink,
                    &why,
                    "replace the link with a copy of what it points to",
                );
            }
        }
        self.referenced.insert(path.clone());
        Ok(path)
    }

    pub fn relative<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(&self.path).unwrap_or(path).display()
    }

    /// What to do about a file that could not be read.
    pub fn help(&self, path: &Path, fault: &ReadFault) -> String {
        match fault {
            ReadFault::Missing => self.help_for_missing(path),
            ReadFault::NotRegular => "name a file, not a directory or a device".into(),
            ReadFault::Unreadable(_) => "check the file's permissions".into(),
            ReadFault::TooLarge => {
                "pass large inputs as data, which the agent reads in parts".into()
            }
            ReadFault::NotText | ReadFault::NotUtf8 { .. } => {
                "choose UTF-8 in the editor's encoding menu".into()
            }
        }
    }

    pub fn help_for_missing(&self, path: &Path) -> String {
        let similar = || {
            let entries = fs::read_dir(path.parent()?).ok()?.flatten().take(1000);
            let names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
            let name = nearest(path.file_name()?.to_str()?, names.iter().map(String::as_str))?;
            Some(format!("did you mean \"{}\"?", self.relative(&path.with_file_name(name))))
        };
        similar().unwrap_or("create it, or correct the path, which starts at the hank file".into())
    }
}
