//! A sentinel's log and last-value file. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use rustix::fs::OFlags;
use serde_json::json;

use super::instance::Context;
use crate::hank::plan::sentinel::{Destination, Format, Watch};
use crate::protocol::{SentinelAnswer, Time, file_name};
use crate::support::durable::replace_file;

#[derive(Clone)]
pub struct Outputs {
    sentinel_id: String,
    log: Target,
    last_value: Option<Target>,
}

/// A file that must stay below `root`, whatever links an agent makes there.
#[derive(Clone)]
struct Target {
    root: PathBuf,
    relative: PathBuf,
}

impl Outputs {
    /// Creates the files that are missing, and keeps the others as they are.
    pub fn create(id: &str, watch: &Watch, context: &Context) -> anyhow::Result<Self> {
        let target = |destination: &Destination| match destination {
            Destination::Managed(name) => Target {
                root: context.layout.private().join("sentinels/outputs").join(id),
                relative: name.into(),
            },
            Destination::Workspace(path) => {
                Target { root: context.layout.workspace(), relative: path.clone() }
            }
        };
        let ending = match watch.format {
            Format::Text { .. } => "md",
            Format::JsonLines => "jsonl",
            Format::Structured(_) => "ndjson",
        };
        let (codon, now) = (file_name(&context.codon_id), Time::now().millis());
        let unnamed = Destination::Managed(format!("{id}-{codon}-{now}.{ending}"));
        let log = target(watch.log.as_ref().unwrap_or(&unnamed));
        let last_value = watch.last_value.as_ref().map(target);
        for target in last_value.iter().chain([&log]) {
            target.change(|path| append(path, ""))?;
        }
        Ok(Self { sentinel_id: id.into(), log, last_value })
    }

    /// Tries both files, even if one fails.
    pub fn write(&self, format: &Format, answer: &SentinelAnswer) -> anyhow::Result<()> {
        let as_json = |value| (format!("{value}\n"), format!("{value:#}"));
        let (entry, whole) = match (answer, format) {
            (SentinelAnswer::Structured(value), _) => as_json(value),
            (SentinelAnswer::Text(text), Format::Text { separator }) => {
                (format!("{separator}{text}\n"), text.clone())
            }
            (SentinelAnswer::Text(text), _) => as_json(
                &json!({"text": text, "timestamp": Time::now(), "sentinelId": self.sentinel_id}),
            ),
        };
        let logged = self.log.change(|path| append(path, &entry));
        if let Some(last_value) = &self.last_value {
            last_value.change(|path| replace_file(path, whole.as_bytes()))?;
        }
        logged
    }
}

impl Target {
    fn change(&self, change: impl FnOnce(&Path) -> io::Result<()>) -> anyhow::Result<()> {
        let changed = self.resolve().and_then(|path| change(&path));
        changed
            .with_context(|| format!("Cannot write {}", self.root.join(&self.relative).display()))
    }

    /// Follows links one step at a time, so that no folder is made outside either.
    fn resolve(&self) -> io::Result<PathBuf> {
        fs::create_dir_all(&self.root)?;
        let root = self.root.canonicalize()?;
        let mut path = root.clone();
        for name in &self.relative {
            fs::create_dir_all(&path)?;
            path.push(name);
            if path.is_symlink() {
                let inside = path.canonicalize().ok().filter(|path| path.starts_with(&root));
                path = inside.ok_or_else(|| {
                    io::Error::other(format!(
                        "Output path escapes allowed directories through the link {}",
                        path.display()
                    ))
                })?;
            }
        }
        Ok(path)
    }
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    // Without NONBLOCK, opening a named pipe waits for a reader.
    let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
    let mut file = File::options().append(true).create(true).custom_flags(flags).open(path)?;
    file.write_all(text.as_bytes())
}
