//! `outputFiles`: checks, then copies from the workspace to the output directory.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::files::{self, at};
use super::shell::Halt;
use super::{Root, Scope, Selection, Site};
use crate::digest;
use crate::fault_point::fault_point;
use crate::plan::{Globs, OutputGroup};
use crate::protocol::{EventBody, Renamed, Time};
use crate::store::Layout;

const MAX_CONFLICTS: u32 = 100;

#[derive(Debug, Clone, Copy)]
pub struct Outputs<'a> {
    pub groups: &'a [OutputGroup],
    /// Absolute. It is made when first needed.
    pub directory: &'a Path,
    pub overwrite: bool,
    /// This delivery was begun before, so a file that is there with the same bytes, under its own
    /// or a conflict name, counts as delivered.
    pub repeat: bool,
    pub run_before_copy: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Delivery {
    Done {
        /// The files in the output directory, in full.
        paths: Vec<PathBuf>,
        /// What did not arrive as its author may expect.
        remarks: Vec<String>,
    },
    Cancelled,
    Failed(String),
}

pub async fn deliver_outputs(outputs: Outputs<'_>, site: &Site) -> Delivery {
    let mut courier = Courier {
        directory: outputs.directory.to_owned(),
        overwrite: outputs.overwrite,
        repeat: outputs.repeat,
        ..Courier::default()
    };
    for (index, group) in outputs.groups.iter().enumerate() {
        courier = match deliver_group(courier, group, outputs.run_before_copy, site).await {
            Ok(courier) => courier,
            Err(Halt::Cancelled) => return Delivery::Cancelled,
            Err(Halt::Failed { message, .. }) => {
                return Delivery::Failed(format!("Copy group {index} failed with: {message}"));
            }
        };
        let renamed = std::mem::take(&mut courier.renamed);
        if let Some(Renamed { original, resolved }) = renamed.first() {
            let count = renamed.len();
            courier.remarks.push(format!(
                "{count} output(s) got a new name, such as {resolved} for {original}, and the older \
                 file stays. --overwrite-output replaces it instead."
            ));
            let message = format!(
                "Output file conflicts: {count} file(s) were renamed to avoid overwriting."
            );
            site.emit(EventBody::Info { message, details: Some(renamed) }).await;
        }
    }
    let relative = courier.delivered.into_iter();
    let paths = relative.map(|path| outputs.directory.join(path)).collect();
    Delivery::Done { paths, remarks: courier.remarks }
}

async fn deliver_group(
    mut courier: Courier,
    group: &OutputGroup,
    run_before_copy: bool,
    site: &Site,
) -> Result<Courier, Halt> {
    for (index, command) in group.before_copy.iter().enumerate().filter(|_| run_before_copy) {
        site.run(command, index).await?;
    }
    let globs = group.copy.clone();
    site.blocking(move |site| courier.copy_matches(&globs, site).map(|()| courier)).await
}

/// Paths are relative.
#[derive(Default)]
struct Courier {
    directory: PathBuf,
    overwrite: bool,
    repeat: bool,
    /// The workspace files of earlier groups.
    taken: HashSet<PathBuf>,
    delivered: BTreeSet<PathBuf>,
    renamed: Vec<Renamed>,
    remarks: Vec<String>,
    /// The names in each output folder, read once per group.
    listed: HashMap<PathBuf, BTreeSet<OsString>>,
}

impl Courier {
    fn copy_matches(&mut self, globs: &Globs, site: &Site) -> Result<(), Halt> {
        self.listed.clear();
        fs::create_dir_all(&self.directory).map_err(at(&self.directory))?;
        let output = Root::new(self.directory.canonicalize()?);
        let real_layout = Layout::new(site.layout.root().canonicalize()?);
        let workspace = Root::new(real_layout.workspace());
        let (found, folders) = select(&workspace, globs, &output, &site.sandbox.files())?;
        if found.is_empty() && folders.is_empty() {
            self.remarks
                .push(format!("no file matches the outputs {}.", globs.patterns().join(", ")));
        }
        // Other executions may be delivering to the same directory.
        let writer = &digest::sha256(workspace.path().as_os_str().as_bytes())[..12];

        for folder in folders {
            output.make_free_folders(&folder.join("file"))?;
        }
        let mut names = BTreeSet::new();
        for path in found {
            site.check_cancelled()?;
            let place = self.deliver(&workspace.join(&path), &path, &output, writer)?;
            names.extend(place.ancestors().map(|path| output.join(path)));
            self.delivered.insert(place);
            self.taken.insert(path);
        }
        fault_point("output.copied");
        Ok(files::sync_names(&names)?)
    }

    /// Returns where the file is in the output directory.
    fn deliver(
        &mut self,
        from: &Path,
        path: &Path,
        output: &Root,
        writer: &str,
    ) -> io::Result<PathBuf> {
        let folder = output.make_free_folders(path)?;
        let own = output.join(path);
        let existing = files::stat(&own)?;
        let replaces = self.overwrite && existing.as_ref().is_some_and(|found| !found.is_dir());
        if own == from || replaces && files::same_content(from, &own)? {
            return Ok(path.to_owned());
        }
        if !replaces && existing.is_some() && (self.repeat || self.taken.contains(path)) {
            for name in self.names_for(path, &folder)? {
                if files::same_content(from, &folder.join(&name))? {
                    return Ok(path.with_file_name(name));
                }
            }
        }

        fault_point("output.copy");
        let mut staged = files::stage_copy(from, &folder, writer)?;
        fault_point("output.rename");
        if replaces {
            staged.persist(&own).map_err(|failure| at(&own)(failure.error))?;
            return Ok(path.to_owned());
        }
        let original = path.file_name().unwrap_or_default();
        let (stem, extension) = split_name(path);
        let seconds = Time::now().timestamp().as_second();
        let conflict_names = (1..=MAX_CONFLICTS).map(|number| {
            [stem, OsStr::new(&format!("_{number}_{seconds}")), &extension].join(OsStr::new(""))
        });
        for name in [original.to_owned()].into_iter().chain(conflict_names) {
            match staged.persist_noclobber(folder.join(&name)) {
                Ok(()) if name == original => return Ok(path.to_owned()),
                Ok(()) => {
                    let [original, resolved] =
                        [original, &name].map(|it| it.to_string_lossy().into());
                    self.renamed.push(Renamed { original, resolved });
                    return Ok(path.with_file_name(name));
                }
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => {
                    staged = failure.file
                }
                Err(failure) => return Err(at(&folder.join(name))(failure.error)),
            }
        }
        Err(at(&own)(io::Error::other(format!("this name and {MAX_CONFLICTS} others are taken"))))
    }

    /// The file's own name, then the conflict names that it has been given in `folder`.
    fn names_for(&mut self, path: &Path, folder: &Path) -> io::Result<Vec<OsString>> {
        if !self.listed.contains_key(folder) {
            let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
            self.listed.insert(folder.to_owned(), names.collect::<io::Result<_>>()?);
        }
        let (stem, extension) = split_name(path);
        let prefix = [stem, OsStr::new("_")].join(OsStr::new(""));
        let is_number = |part: &[u8]| !part.is_empty() && part.iter().all(u8::is_ascii_digit);
        let is_conflict_name = |name: &&OsString| {
            name.as_bytes()[prefix.len()..].strip_suffix(extension.as_bytes()).is_some_and(
                |middle| middle.split(|byte| *byte == b'_').map(is_number).eq([true, true]),
            )
        };
        let conflicts = self.listed[folder]
            .range(prefix.clone()..)
            .take_while(|name| name.as_bytes().starts_with(prefix.as_bytes()))
            .filter(is_conflict_name);
        Ok(path.file_name().map(OsStr::to_owned).into_iter().chain(conflicts.cloned()).collect())
    }
}

/// The matching files and the matching folders, which may be empty.
fn select(
    workspace: &Root,
    globs: &Globs,
    output: &Root,
    sandboxed: &crate::sandbox::Files,
) -> io::Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let own_output = output.path().strip_prefix(workspace.path()).ok();
    let wanted = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        path != Layout::DATA_LINK
            && Some(path) != own_output
            && !name.starts_with(Layout::PARTIAL.as_bytes())
    };
    let mut folders = Vec::new();
    let found =
        Selection::unfiltered(workspace, Scope::Matching(globs)).only(&wanted).walk(|folder| {
            if !folder.as_os_str().is_empty() && globs.is_match(folder) {
                folders.push(folder.to_owned());
            }
        })?;
    let mut found: Vec<PathBuf> = found.into_iter().map(|file| file.path).collect();

    let data = Path::new(Layout::DATA_LINK);
    if names_the_data(globs)
        && let Ok(real) = workspace.join(data).canonicalize()
    {
        let wanted =
            |path: &Path| globs.is_match(data.join(path)) || globs.may_match_under(data.join(path));
        let inside =
            Selection::unfiltered(&Root::new(real), Scope::Everything).only(&wanted).files()?;
        // An agent can point the link elsewhere.
        let is_open = |path: &PathBuf| sandboxed.check_read(&workspace.join(path)).is_ok();
        let inside = inside.iter().map(|file| data.join(&file.path));
        found.extend(inside.filter(|path| globs.is_match(path)).filter(is_open));
    }
    Ok((found, folders))
}

/// `**` does not mean the input data, but a pattern that names it does.
fn names_the_data(globs: &Globs) -> bool {
    let starts_there =
        |it: &String| Path::new(it.trim_start_matches("./")).starts_with(Layout::DATA_LINK);
    globs.patterns().iter().any(starts_there)
}

/// The stem, and the extension with its dot.
fn split_name(path: &Path) -> (&OsStr, OsString) {
    let dotted =
        path.extension().map(|extension| [OsStr::new(""), extension].join(OsStr::new(".")));
    (path.file_stem().unwrap_or_default(), dotted.unwrap_or_default())
}

#[cfg(test)]
mod tests;
