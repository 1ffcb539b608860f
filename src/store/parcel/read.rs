//! Unpacks a parcel. It came from another machine, so nothing in it may reach outside its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::{Entry, Header, Item, inside, invalid};
use crate::store::{StoredPath, remove_tree};
use crate::support::paths::at;
use crate::support::text::file_size;

const LONGEST_LINE: u64 = 1 << 16;

pub struct Reader<R: Read> {
    pub header: Header,
    input: BufReader<zstd::Decoder<'static, BufReader<R>>>,
    most_bytes: u64,
    bytes: u64,
    /// Those that were found to be no links since a folder was last removed. Where the disk ignores
    /// case, that folder may be any of them.
    entered: BTreeSet<PathBuf>,
    /// The modes that folders are to have in the end.
    modes: BTreeMap<PathBuf, u32>,
}

impl<R: Read> Reader<R> {
    /// It fails once its files have more than `most_bytes`.
    pub fn new(input: R, most_bytes: u64) -> io::Result<Self> {
        let mut input = BufReader::new(zstd::Decoder::new(input)?);
        let header = read_line(&mut input)?;
        let (entered, modes) = Default::default();
        Ok(Self { header, input, most_bytes, bytes: 0, entered, modes })
    }

    /// Unpacks into `top` up to the first entry that `wanted` refuses, and returns their names.
    pub fn unpack(
        mut self,
        top: &Path,
        wanted: impl Fn(&Path) -> bool,
    ) -> io::Result<BTreeSet<PathBuf>> {
        let (scope, mut names) = (self.header.scope.clone(), BTreeSet::new());
        loop {
            let Entry::Item(StoredPath(name), item) = read_line(&mut self.input)? else {
                // The frame's checksum is at its end.
                self.input.fill_buf()?;
                break;
            };
            if name == Path::new("") {
                return Err(invalid("an entry has no name".into()));
            } else if !wanted(&name) {
                break;
            }
            let path = inside(top, &scope.join(&name))?;
            self.place(top, &path, item).map_err(at(&name))?;
            names.insert(name);
        }
        for (path, mode) in self.modes.iter().rev().filter(|(path, _)| self.is_folder(top, path)) {
            fs::set_permissions(path, Permissions::from_mode(mode & 0o777))?;
        }
        Ok(names)
    }

    /// Whether `path` is still a folder, with no link on the way to it.
    fn is_folder(&self, top: &Path, path: &Path) -> bool {
        let mut unknown =
            path.ancestors().take_while(|it| *it != top && !self.entered.contains(*it));
        unknown.all(|it| it.symlink_metadata().is_ok_and(|found| found.is_dir()))
    }

    fn place(&mut self, top: &Path, path: &Path, item: Item) -> io::Result<()> {
        let above: Vec<_> = path.ancestors().skip(1).take_while(|it| *it != top).collect();
        if matches!(item, Item::Removed) && path.symlink_metadata().is_err() {
            return Ok(());
        }
        above.iter().rev().try_for_each(|folder| self.enter(folder))?;
        let found = path.symlink_metadata().ok();
        let stays = found.as_ref().is_some_and(|found| match item {
            Item::Folder { .. } => found.is_dir(),
            Item::File { keeps, .. } => keeps > 0 && found.is_file(),
            Item::Link(_) | Item::Removed => false,
        });
        if let Some(found) = found.as_ref().filter(|_| !stays) {
            if found.is_dir() {
                self.entered.clear();
                self.modes.retain(|folder, _| !folder.starts_with(path));
            }
            remove_tree(path)?;
        }
        match item {
            Item::Removed => {}
            Item::Link(StoredPath(target)) => symlink(target, path)?,
            Item::Folder { mode } => {
                self.enter(path)?;
                self.modes.insert(path.into(), mode);
            }
            Item::File { mode, modified, keeps } => {
                let mut file = match found.filter(|found| stays && found.len() >= keeps) {
                    Some(_) => open_at(path, keeps)?,
                    None if keeps == 0 => File::create_new(path)?,
                    None => return Err(invalid("its earlier version is missing".into())),
                };
                self.copy_blocks(&mut file)?;
                file.set_modified(modified)?;
                file.set_permissions(Permissions::from_mode(mode & 0o777))?;
            }
        }
        Ok(())
    }

    /// Makes sure that `folder` is one, and can be written to.
    fn enter(&mut self, folder: &Path) -> io::Result<()> {
        if self.entered.contains(folder) {
            return Ok(());
        }
        let locked_mode = match folder.symlink_metadata() {
            Err(_) => fs::create_dir(folder).map(|()| None)?,
            Ok(found) if found.is_dir() => Some(found.mode()).filter(|mode| mode & 0o700 != 0o700),
            Ok(_) => return Err(invalid("it would be written through a link or a file".into())),
        };
        if let Some(mode) = locked_mode {
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
            self.modes.insert(folder.into(), mode);
        }
        self.entered.insert(folder.into());
        Ok(())
    }

    fn copy_blocks(&mut self, file: &mut File) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            self.input.read_exact(&mut length)?;
            let length = u64::from(u32::from_le_bytes(length));
            self.bytes += length;
            if length == 0 {
                return Ok(());
            } else if self.bytes > self.most_bytes {
                let limit = file_size(self.most_bytes);
                return Err(invalid(format!("the files are larger than the limit of {limit}")));
            }
            io::copy(&mut (&mut self.input).take(length), file)?;
        }
    }
}

fn open_at(path: &Path, length: u64) -> io::Result<File> {
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    let mut file = File::options().write(true).open(path)?;
    file.set_len(length)?;
    file.seek(io::SeekFrom::End(0))?;
    Ok(file)
}

fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE).read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).map_err(|error| invalid(format!("it is damaged: {error}")))
}
