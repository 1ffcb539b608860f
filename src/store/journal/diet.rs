//! Compressing a finished journal, and getting every byte of it back. The caller holds the
//! execution's lock, and has no [`super::Journal`] open.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::files::Draft;
use super::prefix::{self, CompressedPrefix};
use super::repair::{FROM_THE_LOG, Inspection, Inspector};
use super::unpack::unpack;
use super::{EventCount, JournalFiles, event_text, lines, pointer};
use crate::protocol::Time;
use crate::store::line_sums::sums_path;
use crate::store::tree::{remove_tree, size};
use crate::store::{Layout, Repair, RepairedFile, keep_copy};
use crate::support::digest::{Sha256, sha256_of};
use crate::support::durable::{self, begin_sync, replace_file, sync_folder};
use crate::support::fault_point::fault_point;

const COMPRESSION_LEVEL: i32 = 3;
pub(super) const NEXT_RUN_REPAIRS: &str = "The next run of the execution mends it";

#[derive(Debug, thiserror::Error)]
#[error("it was written by a newer version of Hankweave")]
struct NewerFormat;

#[derive(Debug, PartialEq, Eq)]
pub enum Dieted {
    Now { bytes_before: u64, bytes_after: u64, bodies: usize },
    Already { events: u64 },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Restored {
    Now { bytes: u64, sha256: String },
    Already { sha256: String },
    NeverDieted,
}

/// `journal.meta.json`.
#[skip_serializing_none]
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    schema_version: u32,
    diet_version: u32,
    event_schema_version: Option<u32>,
    total_events: u64,
    original_sha256: String,
    original_bytes: u64,
    segments: Vec<Segment>,
    dieted_at: Time,
}

impl Manifest {
    fn check(&self, restored: Sha256) -> Result<()> {
        let matches = restored.hex() == self.original_sha256;
        ensure!(matches, "the result does not match the original's hash");
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Segment {
    id: u32,
    events: u64,
}

enum StoredForm {
    Absent,
    Plain,
    Dieted(Manifest),
    /// Dieted, with the same journal restored beside it.
    Both(Manifest),
}

/// Replaces the journal with its compressed form, once that has been read back and verified. File
/// bodies of `threshold` bytes or more are stored apart. `prefix` is that of the run that has just
/// ended.
pub fn diet(layout: &Layout, threshold: usize, prefix: Option<CompressedPrefix>) -> Result<Dieted> {
    let files = JournalFiles::of(layout);
    if prefix.is_none() {
        prefix::merge_into_plain(&files)?;
    }
    match form(&files)? {
        StoredForm::Absent => bail!("No journal found in {}", files.folder.display()),
        StoredForm::Dieted(manifest) => Ok(Dieted::Already { events: manifest.total_events }),
        StoredForm::Plain | StoredForm::Both(_) => compress(&files, threshold, prefix)
            .with_context(|| format!("Cannot compress {}", files.journal.display())),
    }
}

/// Rebuilds `events.jsonl` and keeps the compressed form beside it.
pub fn restore(layout: &Layout) -> Result<Restored> {
    let files = JournalFiles::of(layout);
    prefix::merge_into_plain(&files)?;
    match form(&files)? {
        StoredForm::Absent => bail!("No journal found in {}", files.folder.display()),
        StoredForm::Plain => Ok(Restored::NeverDieted),
        StoredForm::Both(manifest) => Ok(Restored::Already { sha256: manifest.original_sha256 }),
        StoredForm::Dieted(manifest) => {
            rebuild(&files, &manifest)?;
            Ok(Restored::Now { bytes: manifest.original_bytes, sha256: manifest.original_sha256 })
        }
    }
}

/// Writes the plain journal to `to`, whichever form it is in, and changes nothing. Needs no lock.
pub(super) fn export(files: &JournalFiles, mut to: &File) -> Result<()> {
    match form(files)? {
        StoredForm::Absent => bail!("No journal found in {}", files.folder.display()),
        StoredForm::Dieted(manifest) => {
            decompress(files, &manifest, &mut |chunk| to.write_all(chunk))
                .map(drop)
                .with_context(|| damaged(&files.compressed))
        }
        StoredForm::Plain | StoredForm::Both(_) => File::open(&files.journal)
            .and_then(|mut journal| io::copy(&mut journal, &mut to))
            .map(drop)
            .with_context(|| format!("Cannot copy {}", files.journal.display())),
    }
}

/// What [`undo`] found.
#[derive(Default)]
pub(super) struct Undone {
    pub repaired: Vec<RepairedFile>,
    /// For a long journal, whose lines were checked as they were restored.
    pub long: Option<(CompressedPrefix, Inspection)>,
}

/// Leaves the plain journal, ready to be appended to, and no other under a public name.
pub(super) fn undo(files: &JournalFiles) -> Result<Undone> {
    let mut undone = Undone::default();
    undone.repaired.extend(prefix::merge_into_plain(files)?);
    match form(files) {
        Ok(StoredForm::Absent | StoredForm::Plain | StoredForm::Both(_)) => {}
        Ok(StoredForm::Dieted(manifest)) => {
            let rebuilt = match manifest.original_bytes >= prefix::LEAST_BYTES {
                true => rebuild_long(files, &manifest).with_context(|| cannot_restore(files)),
                false => rebuild(files, &manifest).map(|()| None),
            };
            match rebuilt {
                Ok(long) => undone.long = long,
                // The compressed form is sound, so the cause lies elsewhere, such as a full disk.
                Err(error) if is_sound(files) || files.prefix.exists() => return Err(error),
                Err(_) => undone.repaired.push(recover_damaged(files)?),
            }
        }
        Err(error) if error.is::<NewerFormat>() => return Err(error),
        Err(_) => undone.repaired.push(recover_damaged(files)?),
    }
    if files.manifest.exists() {
        forget_manifest(files)?;
    }
    remove_tree(&files.compressed)?;
    Ok(undone)
}

/// Whether the compressed journal gives back what its manifest says.
pub(super) fn is_sound(files: &JournalFiles) -> bool {
    read_manifest(files).and_then(|manifest| decompress(files, &manifest, &mut |_| Ok(()))).is_ok()
}

/// Recovers as much of the plain journal as a damaged compressed form allows. Opening it then
/// checks each line against its checksum.
fn recover_damaged(files: &JournalFiles) -> Result<RepairedFile> {
    if is_sound(files) {
        let copy = keep_copy(&files.journal)?;
        rebuild(files, &read_manifest(files)?)?;
        let how = Repair::From("its compressed form");
        return Ok(RepairedFile { path: files.journal.clone(), how, copy });
    }
    keep_copy(&files.manifest)?;
    let copy = keep_copy(&files.compressed)?;
    if !files.journal.exists() {
        let draft = Draft::beside(&files.journal)?;
        let mut to = BufWriter::new(draft.as_file());
        // With no checksums, no line of it can be trusted.
        if let Some(compressed) = files.read().ok().filter(|_| sums_path(&files.journal).exists()) {
            for mut line in compressed.split(b'\n').map_while(Result::ok) {
                line.push(b'\n');
                to.write_all(&pointer::expand(&line, &files.bodies).unwrap_or_default())?;
            }
        }
        to.into_inner().map_err(io::Error::from)?;
        draft.publish(&files.journal)?;
        sync_folder(&files.folder)?;
    }
    Ok(RepairedFile { path: files.compressed.clone(), how: FROM_THE_LOG, copy })
}

/// Synced, because a manifest that came back after a power cut would contradict a longer journal.
fn forget_manifest(files: &JournalFiles) -> io::Result<()> {
    fault_point("diet.forget");
    fs::remove_file(&files.manifest)?;
    sync_folder(&files.folder)
}

fn form(files: &JournalFiles) -> Result<StoredForm> {
    let incomplete = |missing: &Path| {
        let missing = missing.display();
        format!("The compressed journal is incomplete: {missing} is missing. {NEXT_RUN_REPAIRS}")
    };
    match (files.journal.exists(), files.compressed.exists(), files.manifest.exists()) {
        (false, false, false) => Ok(StoredForm::Absent),
        (false, true, false) => bail!(incomplete(&files.manifest)),
        (false, false, true) => bail!(incomplete(&files.compressed)),
        (false, true, true) => Ok(StoredForm::Dieted(read_manifest(files)?)),
        (true, _, false) => Ok(StoredForm::Plain),
        (true, _, true) => {
            let manifest = read_manifest(files)?;
            ensure!(
                sha256_of(File::open(&files.journal)?)?.0 == manifest.original_sha256,
                "{} differs from the compressed journal beside it. {NEXT_RUN_REPAIRS}",
                files.journal.display()
            );
            Ok(StoredForm::Both(manifest))
        }
    }
}

fn read_manifest(files: &JournalFiles) -> Result<Manifest> {
    let unreadable = || format!("Cannot read {}", files.manifest.display());
    let bytes = fs::read(&files.manifest).with_context(unreadable)?;
    let manifest: Manifest =
        serde_json::from_slice(&bytes).with_context(|| damaged(&files.manifest))?;
    if (manifest.schema_version, manifest.diet_version) > (1, 1) {
        return Err(NewerFormat).with_context(unreadable);
    }
    Ok(manifest)
}

fn damaged(path: &Path) -> String {
    format!("{} is damaged. {NEXT_RUN_REPAIRS}", path.display())
}

fn compress(
    files: &JournalFiles,
    threshold: usize,
    prefix: Option<CompressedPrefix>,
) -> Result<Dieted> {
    let draft = Draft::beside(&files.compressed)?;
    let prefix = prefix.map(|prefix| prefix.copy_to(files, draft.as_file())).transpose()?;
    let CompressedPrefix { mut events, mut bytes, hash: hash_of_prefix, .. } =
        prefix.unwrap_or_default();
    let (mut hash, mut bodies) = (hash_of_prefix.clone(), HashSet::new());
    let (mut plain, mut new_frame) = (File::open(&files.journal)?, File::open(draft.path())?);
    plain.seek(SeekFrom::Start(bytes))?;
    new_frame.seek(SeekFrom::End(0))?;

    let mut encoder = zstd::Encoder::new(draft.as_file(), COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    // zstd sizes its tables by the window, and a short journal needs small ones.
    encoder.window_log((plain.metadata()?.len().max(1).ilog2() + 1).clamp(10, 21))?;
    lines::each(BufReader::with_capacity(64 << 10, plain), |line| {
        hash.update(line);
        bytes += line.len() as u64;
        events += u64::from(line.ends_with(b"\n") && event_text(line).is_some());
        let Some(extracted) = pointer::extract(line, threshold) else {
            return encoder.write_all(line);
        };
        if bodies.insert(extracted.hash.clone()) {
            extracted.store(&files.bodies)?;
        }
        encoder.write_all(&extracted.line)
    })?;
    let compressed_bytes = encoder.finish()?.metadata()?.len();
    begin_sync(draft.as_file());

    let manifest = Manifest {
        schema_version: 1,
        diet_version: 1,
        event_schema_version: EventCount::read(files).and_then(|count| count.event_schema_version),
        total_events: events,
        original_sha256: hash.hex(),
        original_bytes: bytes,
        segments: vec![Segment { id: 0, events }],
        dieted_at: Time::now(),
    };
    manifest.check(unpack(&mut new_frame, &files.bodies, hash_of_prefix, &mut |_| Ok(()))?)?;
    ensure!(fs::metadata(&files.journal)?.len() == bytes, "it changed while it was being read");

    fault_point("diet.publish");
    draft.publish(&files.compressed)?;
    // Or a power cut could keep the manifest alone.
    sync_folder(&files.folder)?;
    fault_point("diet.manifest");
    replace_file(&files.manifest, &serde_json::to_vec(&manifest)?)?;
    fault_point("diet.remove");
    [&files.prefix, &files.journal, &files.count].into_iter().try_for_each(|it| remove_tree(it))?;
    // The plain journal was never synced, and must not come back empty.
    sync_folder(&files.folder)?;
    let bytes_after = compressed_bytes + size(&files.bodies);
    Ok(Dieted::Now { bytes_before: bytes, bytes_after, bodies: bodies.len() })
}

fn rebuild(files: &JournalFiles, manifest: &Manifest) -> Result<()> {
    let write = || {
        let draft = Draft::beside(&files.journal)?;
        decompress(files, manifest, &mut |chunk| draft.as_file().write_all(chunk))?;
        fault_point("diet.rebuild");
        draft.publish(&files.journal)?;
        sync_folder(&files.folder)?;
        anyhow::Ok(EventCount::new(manifest.total_events, manifest.original_bytes).write(files)?)
    };
    write().with_context(|| cannot_restore(files))
}

/// As [`rebuild`], but keeps the compressed form aside in place of syncing the plain one.
fn rebuild_long(
    files: &JournalFiles,
    manifest: &Manifest,
) -> Result<Option<(CompressedPrefix, Inspection)>> {
    let (draft, mut inspector) = (Draft::beside(&files.journal)?, Inspector::new(files)?);
    let mut ends_a_line = false;
    let hash = decompress(files, manifest, &mut |chunk| {
        ends_a_line = chunk.ends_with(b"\n");
        draft.as_file().write_all(chunk).and_then(|()| inspector.check(chunk))
    })?;
    let inspection = if ends_a_line { Some(inspector.finish()?) } else { None };
    // A journal that must be repaired will no longer start with its compressed form.
    let Some(inspection @ Inspection::Sound { events, .. }) = inspection else {
        draft.publish(&files.journal)?;
        return Ok(sync_folder(&files.folder).map(|()| None)?);
    };
    let (bytes, compressed_sha256) =
        (manifest.original_bytes, sha256_of(File::open(&files.compressed)?)?.0);
    draft.publish_unsynced(&files.journal)?;
    durable::rename(&files.compressed, &files.prefix)?;
    Ok(Some((CompressedPrefix { events, bytes, hash, compressed_sha256 }, inspection)))
}

fn cannot_restore(files: &JournalFiles) -> String {
    format!("Cannot restore the journal from {}", files.compressed.display())
}

/// Returns the hash of all that `visit` was given, once that has matched the manifest's.
fn decompress(
    files: &JournalFiles,
    manifest: &Manifest,
    visit: &mut dyn FnMut(&[u8]) -> io::Result<()>,
) -> Result<Sha256> {
    let mut compressed = File::open(&files.compressed)?;
    let hash = unpack(&mut compressed, &files.bodies, Sha256::default(), visit)?;
    manifest.check(hash.clone()).map(|()| hash)
}
