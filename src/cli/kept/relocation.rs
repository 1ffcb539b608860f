//! Detects a project that was moved or copied with its execution. Kept paths inside the project are
//! moved along, so that a copy never delivers into the original.

use std::path::{Path, PathBuf};

use super::names::{OUTPUT, SCRIPT};
use super::record::Record;
use crate::store::{Meta, resolve};

pub struct Relocation {
    from: PathBuf,
    to: PathBuf,
}

/// Where a command finds things now.
pub struct CurrentPaths<'a> {
    pub hank: &'a Path,
    pub data: &'a Path,
    pub execution: &'a Path,
    pub cwd: &'a Path,
}

impl Relocation {
    /// `None` if the hank has not moved, or has moved without its project.
    pub fn of(meta: &Meta, record: &Record, now: &CurrentPaths) -> Option<Self> {
        let (hank, data) = (meta.hank_argument()?, meta.data_path.as_deref()?);
        let (moved, folder) = (Self::between(&hank, now.hank), Path::new(&record.folder));
        let started_inside = hank.starts_with(folder) && folder.starts_with(&moved.from);
        let project = if hank == now.hank {
            return None;
        } else if data != now.data && moved.follow(data) == now.data {
            let with_both = data.ancestors().find(|it| hank.starts_with(it))?;
            if started_inside && with_both.starts_with(folder) { folder } else { with_both }
        } else if started_inside
            && moved.follow(folder) == now.cwd
            && now.execution.starts_with(resolve(now.cwd))
        {
            folder
        } else {
            return None;
        };
        Some(Self { from: project.into(), to: moved.follow(project) })
    }

    /// The move from one path to the other, without their common suffix.
    fn between(from: &Path, to: &Path) -> Self {
        let (mut from, mut to) = (from.to_owned(), to.to_owned());
        while from.file_name().is_some() && from.file_name() == to.file_name() {
            from.pop();
            to.pop();
        }
        Self { from, to }
    }

    pub fn apply(&self, record: &mut Record) {
        let paths = record.values.iter_mut().filter_map(|(name, value)| {
            value.as_mut().filter(|_| name == SCRIPT || OUTPUT.contains(&name.as_str()))
        });
        let follow = |path: &String| self.follow(path.as_ref()).to_string_lossy().into_owned();
        paths.chain([&mut record.folder]).for_each(|path| *path = follow(path));
        record.own_files = record.own_files.iter().map(follow).collect();
    }

    fn follow(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.from) {
            Ok(rest) => self.to.iter().chain(rest).collect(),
            Err(_) => path.into(),
        }
    }
}
