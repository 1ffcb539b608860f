//! From a hank directory to a bundle.

use std::collections::BTreeMap;
use std::fs::{File, Permissions, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use semver::Version;
use serde_json::Value;

use super::archive::{self, Header, LimitCounter};
use super::contents::Contents;
use super::findings::{Findings, Severity};
use super::lock::{Lock, Mode};
use super::{LOCK_FILE, inputs, lint, names};
use crate::hank::config::hank::Meta;
use crate::hank::config::{self, Flags, Machine, ProblemKind, Problems, SettingsFiles, Stage};
use crate::hank::plan::{self, Access, Inputs, Loaded};
use crate::support::digest::copy_hashing;
use crate::support::process::Environment;

const ZSTD_LEVEL: i32 = 19;
const LONGEST_FILE_NAME: usize = 255;

/// A hank that is fit to pack.
pub struct Source {
    contents: Contents,
    codon_inputs: BTreeMap<String, String>,
    meta: Option<Meta>,
}

pub struct Packed {
    pub hash: String,
    /// The name and size of each member, in the order of the archive.
    pub members: Vec<(String, u64)>,
    pub compressed_size: u64,
    pub lock_path: Option<PathBuf>,
}

impl Source {
    /// Reads and checks the hank file at the absolute path `hank`. On failure, at least one finding
    /// is an error.
    pub fn inspect(hank: &Path, cwd: &Path, env: &Environment) -> Result<Self, Findings> {
        let mut json = read_json(hank)?;
        config::shorthand::write_out(&mut json);
        let mut contents = Contents::of(hank);
        let codon_inputs = inputs::codon_inputs(&json, &mut contents);
        let flags = &Flags::default();
        let mut meta = None;
        let machine = Machine { cwd, env, settings_files: &SettingsFiles::default() };
        match plan::load(Inputs { hank, machine, flags, access: Access::Packing }) {
            Ok(loaded) => {
                add_the_rest(&loaded, &mut contents);
                meta = loaded.summary.meta;
            }
            Err(problems) => add_problems(&problems, &mut contents),
        }
        contents.check_names();
        lint::warn(&json, &mut contents);
        match contents.findings.count(Severity::Error) {
            0 => Ok(Self { contents, codon_inputs, meta }),
            _ => Err(contents.findings),
        }
    }

    pub fn findings(&self) -> &Findings {
        &self.contents.findings
    }

    /// `<slug>-<version>.hank`.
    pub fn default_name(&self) -> anyhow::Result<String> {
        let folder = self.contents.dir.path.file_name().unwrap_or_default().to_string_lossy();
        let (name, version) = self
            .meta
            .as_ref()
            .map_or((&*folder, "unversioned"), |meta| (&meta.name, &meta.version));
        let lower = name.to_lowercase();
        let words = lower.split(|c| !matches!(c, 'a'..='z' | '0'..='9' | '.' | '_'));
        let slug = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
        let file = format!("{slug}-{version}.hank");
        let is_usable = !slug.is_empty()
            && !version.contains('/')
            && file.len() <= LONGEST_FILE_NAME
            && names::unportable([&*file]).is_empty();
        ensure!(is_usable, "{name:?} {version:?} makes no file name. Name the bundle with -o");
        Ok(file)
    }

    /// Replaces the bundle at the absolute path `output`, and then the lock beside the hank.
    pub fn pack(&self, output: &Path, min: Version, with_lock: bool) -> anyhow::Result<Packed> {
        self.check_output(output)?;
        let Contents { dir, members, .. } = &self.contents;
        // Otherwise two packers could leave the bundle of one and the lock of the other.
        let guard = File::open(&dir.path)?;
        if let Err(TryLockError::WouldBlock) = guard.try_lock() {
            bail!("Another `hankweave pack` is at work on {}. Wait for it", dir.path.display());
        }
        let locked_files =
            members.iter().map(|(name, member)| (name.clone(), member.locked_file.clone()));
        let lock =
            Lock::new(self.meta.as_ref(), locked_files.collect(), self.codon_inputs.clone(), min);
        let text = lock.text();
        let mut headers =
            vec![Header { path: LOCK_FILE.into(), mode: Mode::Plain, size: text.len() as u64 }];
        headers.extend(members.iter().map(|(name, member)| Header {
            path: name.clone(),
            mode: member.locked_file.mode,
            size: member.size,
        }));
        let mut limits = LimitCounter::default();
        headers.iter().try_for_each(|header| limits.add(header.size))?;

        replace(output, |file| self.write_archive(file, &headers, &text))?;
        let lock_path = with_lock.then(|| dir.path.join(LOCK_FILE));
        if let Some(path) = &lock_path {
            replace(path, |mut file| Ok(file.write_all(text.as_bytes())?))
                .context("The bundle is written, but not its lock (--no-lock leaves it out)")?;
        }
        Ok(Packed {
            hash: lock.bundle_hash,
            members: headers.into_iter().map(|header| (header.path, header.size)).collect(),
            compressed_size: output.metadata()?.len(),
            lock_path,
        })
    }

    fn check_output(&self, output: &Path) -> anyhow::Result<()> {
        let (shown, Contents { members, trees, .. }) = (output.display(), &self.contents);
        let folder = output.parent().and_then(|parent| parent.canonicalize().ok());
        let folder = folder.with_context(|| format!("The folder of {shown} does not exist"))?;
        let target = folder.join(output.file_name().unwrap_or_default());
        let is_input = (members.values().map(|member| &member.source).chain(trees))
            .any(|input| input.canonicalize().is_ok_and(|input| target.starts_with(input)));
        ensure!(!is_input, "{shown} is among the files to pack. Name another place with -o");
        Ok(())
    }

    fn write_archive(&self, file: &File, headers: &[Header], lock: &str) -> anyhow::Result<()> {
        let length = |(index, header): (usize, &Header)| {
            (header.encode(index).len() + archive::padding(header.size).len()) as u64 + header.size
        };
        let total = headers.iter().enumerate().map(length).sum::<u64>() + archive::END.len() as u64;
        let mut tar = zstd::Encoder::new(file, ZSTD_LEVEL)?;
        // A known size lets zstd size its tables, and lets readers allocate their buffer at once.
        tar.set_pledged_src_size(Some(total))?;
        for (index, header) in headers.iter().enumerate() {
            tar.write_all(&header.encode(index))?;
            if let Some(member) = self.contents.members.get(&header.path) {
                let input = File::open(&member.source).with_context(|| header.path.clone())?;
                let (sha256, size) = copy_hashing(input.take(member.size), &mut tar)?;
                let is_unchanged = sha256 == member.locked_file.sha256 && size == member.size;
                ensure!(is_unchanged, "{} changed while it was packed. Try again", header.path);
            } else {
                tar.write_all(lock.as_bytes())?;
            }
            tar.write_all(archive::padding(header.size))?;
        }
        tar.write_all(&archive::END)?;
        Ok(tar.finish().map(drop)?)
    }
}

/// Packs whatever else a run would read, so that no key can be forgotten, and the called hanks.
fn add_the_rest(loaded: &Loaded, contents: &mut Contents) {
    let calls = || {
        let bodies = loaded.plan.codons().flat_map(|step| step.bodies().map(move |it| (step, it)));
        bodies.filter_map(|(step, body)| Some((step, body.call.as_ref()?)))
    };
    // A called bundle is packed as the one file that it is.
    let files = calls().map(|(_, call)| &call.file).filter(|it| loaded.own_files.contains(it));
    let mut called: Vec<_> = files.filter_map(|file| file.parent()).collect();
    called.retain(|folder| folder.starts_with(&contents.dir.path));
    for path in &loaded.own_files {
        let is_known = contents.dir.referenced.contains(path);
        if !is_known && *path != loaded.hank_path && !loaded.live_settings.is_read_from(path) {
            contents.add_other(path, &called);
        }
    }
    called.iter().for_each(|folder| contents.add_ignore_rules(folder));
    calls().for_each(|(step, call)| contents.check_call(call, &format!("{}.path", step.id)));
}

fn read_json(hank: &Path) -> Result<Value, Findings> {
    let (category, detail) = match config::Source::read(hank) {
        Err(fault) => ("not-a-hank", format!("it {fault}; name a hank file or its directory")),
        Ok(source) => match serde_json::from_str::<Value>(&source.text) {
            Ok(json) if json.get("hank").is_some() => return Ok(json),
            Ok(_) => ("not-a-hank", "it has no \"hank\" key".into()),
            Err(error) => ("invalid-json", error.to_string()),
        },
    };
    let mut findings = Findings::default();
    findings.error(category, &hank.display().to_string(), detail);
    Err(findings)
}

fn add_problems(problems: &Problems, contents: &mut Contents) {
    // The loader would report each bad reference a second time.
    let has_bad_files = contents.findings.count(Severity::Error) > 0;
    for (stage, problem) in problems.each() {
        let category = match (problem.kind, stage) {
            (Some(ProblemKind::DuplicateSentinelId), _) => "duplicate-sentinel-id",
            (Some(ProblemKind::DuplicateStepId), _) => "duplicate-codon-id",
            (None, Stage::Shape) => "schema-error",
            (None, Stage::Files) if has_bad_files => continue,
            _ => "load-error",
        };
        let location = problem.place.as_ref().map_or_else(
            || "hank.json".into(),
            |place| format!("{}:{}", contents.dir.relative(&place.source.path), place.line()),
        );
        let help = problem.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
        contents.findings.error(category, &location, format!("{}{help}", problem.message));
    }
}

/// Leaves either the old file or the whole new one.
fn replace(path: &Path, write: impl FnOnce(&File) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let replace = || {
        let temporary = tempfile::Builder::new()
            .prefix(".hankweave-pack-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(path.parent().unwrap_or(path))?;
        write(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        temporary.persist(path)?;
        anyhow::Ok(())
    };
    replace().with_context(|| format!("Cannot write {}", path.display()))
}
