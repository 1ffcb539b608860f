use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::*;
use crate::store::{Layout, remove_tree};
use crate::support::secrets::{self, Secret};

/// Each entry's mode, and its bytes with their time or its target.
fn contents(layout: &Layout) -> BTreeMap<PathBuf, (u32, Vec<u8>, Option<SystemTime>)> {
    let entries = walkdir::WalkDir::new(layout.workspace()).into_iter().map(Result::unwrap);
    let described = |entry: walkdir::DirEntry| {
        let (path, found) = (entry.path(), entry.metadata().unwrap());
        let target = path.read_link().map(|it| it.into_os_string().into_encoded_bytes());
        let bytes = target.or_else(|_| fs::read(path)).unwrap_or_default();
        let time = found.is_file().then(|| found.modified().unwrap());
        (path.strip_prefix(layout.root()).unwrap().to_owned(), (found.mode(), bytes, time))
    };
    entries.map(described).collect()
}

fn two_executions(folder: &Path) -> [Layout; 2] {
    ["from", "to"].map(|name| {
        let layout = Layout::new(folder.join(name));
        [layout.workspace(), layout.private()]
            .iter()
            .for_each(|it| fs::create_dir_all(it).unwrap());
        layout
    })
}

fn next(changes: &mut Changes) -> io::Result<Vec<u8>> {
    let mut parcel = Vec::new();
    changes.write(&mut parcel, |_| Ok(())).map(|_| parcel)
}

fn unpack(to: &Layout, parcel: &[u8]) -> anyhow::Result<()> {
    unpack_execution(to, [Ok(parcel)], || panic!("it has no seed"))
}

/// Its files are empty.
fn parcel_text(scope: &str, items: Vec<(&str, Item)>) -> String {
    let header = Header { base: Base::Previous, scope: scope.into(), ..Header::default() };
    let mut text = serde_json::to_string(&header).unwrap() + "\n";
    for (name, item) in items {
        let blocks = if matches!(item, Item::File { .. }) { "\0\0\0\0" } else { "" };
        text += &(serde_json::to_string(&Entry::Item(StoredPath(name.into()), item)).unwrap()
            + "\n"
            + blocks);
    }
    text + "\"End\"\n"
}

#[test]
fn any_series_of_changes_arrives() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(7));
    let [from, to] = two_executions(folder.path());
    fs::write(to.workspace().join("stale"), "").unwrap();
    let mut changes = Changes::since(Base::Nothing, &from, from.root()).unwrap();
    // Some file systems take only UTF-8.
    let odd: &[u8] = if cfg!(target_os = "linux") { b"\xff%41\n" } else { b"%41\n" };
    for _ in 0..40 {
        for _ in 0..6 {
            let names = (0..random.usize(1..4))
                .map(|_| OsStr::from_bytes([b"a", "é".as_bytes(), odd][random.usize(..3)]));
            let path = from.workspace().join(names.collect::<PathBuf>());
            if path
                .parent()
                .unwrap()
                .canonicalize()
                .is_ok_and(|it| it.starts_with(from.workspace()))
            {
                // Many of these fail, since something else is in the way.
                let _ = match random.usize(..7) {
                    0 => remove_tree(&path),
                    1 => fs::create_dir(&path),
                    2 => remove_tree(&path).and_then(|()| symlink("/dev/null/a", &path)),
                    3 => remove_tree(&path).and_then(|()| fs::create_dir(&path)),
                    4 => fs::write(&path, random.u8(..).to_string()),
                    5 => fs::read(&path)
                        .and_then(|old| fs::write(&path, [old, b"more".into()].concat())),
                    _ => fs::set_permissions(
                        &path,
                        Permissions::from_mode([0o700, 0o755, 0o555][random.usize(..3)]),
                    ),
                };
            }
        }
        unpack(&to, &next(&mut changes).unwrap()).unwrap();
        assert_eq!(contents(&to), contents(&from));
    }
    assert_eq!(earlier_roots(&to).unwrap(), [from.root()]);
}

#[test]
fn of_a_file_that_grows_only_the_end_is_sent_and_no_secret_ever() {
    let folder = tempfile::tempdir().unwrap();
    let [from, _] = two_executions(folder.path());
    let mut changes = Changes::since(Base::Nothing, &from, from.root()).unwrap();
    let mut log = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(100_000));
    secrets::remember(Secret::key("PARCEL_KEY", "made-up-key-for-parcels"));
    let mut grow = |more: &str| {
        log.extend(more.bytes());
        fs::write(from.workspace().join("log"), &log).unwrap();
        next(&mut changes).map(|parcel| parcel.len()).map_err(|error| error.to_string())
    };
    assert!(grow("").unwrap() > 100_000 && grow("made-up-key").unwrap() < 1000);
    assert!(
        grow("-for-parcels")
            .unwrap_err()
            .starts_with("agentRoot/log: it holds the secret PARCEL_KEY")
    );
}

#[test]
fn nothing_is_written_outside_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let [outside, to] = two_executions(folder.path());
    fs::write(outside.workspace().join("kept"), "").unwrap();
    let before = contents(&outside);
    let link = || ("link", Item::Link(StoredPath(outside.workspace())));
    let file = |keeps| Item::File { mode: 0o644, modified: SystemTime::now(), keeps };
    let absolute = outside.workspace().join("new");
    let cases = [
        ("", vec![("../from/agentRoot/new", file(0))]),
        ("", vec![(absolute.to_str().unwrap(), file(0))]),
        ("../from/agentRoot", vec![("new", file(0))]),
        ("", vec![link(), ("link/new", file(0))]),
        ("", vec![link(), ("link/kept", Item::Removed)]),
        ("", vec![("link", Item::Folder { mode: 0o755 }), link(), ("link/new", file(0))]),
        (
            "",
            vec![
                ("link", Item::Link(StoredPath(outside.workspace().join("kept")))),
                ("link", file(1)),
            ],
        ),
        ("", vec![("", Item::Removed)]),
    ];
    for (scope, items) in cases {
        let text = parcel_text(scope, items);
        assert!(unpack(&to, &zstd::encode_all(text.as_bytes(), 1).unwrap()).is_err(), "{text}");
        assert_eq!(contents(&outside), before, "{text}");
    }
}

#[test]
fn a_folder_that_is_replaced_under_another_spelling_is_not_written_through() {
    for (last, is_refused) in [("a/new", true), ("new", false)] {
        let folder = tempfile::tempdir().unwrap();
        let [outside, to] = two_executions(folder.path());
        let before = contents(&outside);
        let items = vec![
            ("a", Item::Folder { mode: 0o711 }),
            ("A", Item::Folder { mode: 0o711 }),
            ("A", Item::Link(StoredPath(outside.workspace()))),
            (last, Item::File { mode: 0o644, modified: SystemTime::now(), keeps: 0 }),
        ];
        let parcel = zstd::encode_all(parcel_text("", items).as_bytes(), 1).unwrap();
        // Does to `a` what a disk that ignores case has done by then.
        let wanted = |name: &Path| {
            if name == Path::new(last) {
                remove_tree(&to.root().join("a")).unwrap();
                symlink(outside.workspace(), to.root().join("a")).unwrap();
            }
            true
        };
        let unpacked = Reader::new(&parcel[..], u64::MAX).unwrap().unpack(to.root(), wanted);
        assert_eq!((unpacked.is_err(), contents(&outside)), (is_refused, before));
    }
}

#[test]
fn no_damaged_parcel_passes_for_a_whole_one() {
    let folder = tempfile::tempdir().unwrap();
    let [from, to] = two_executions(folder.path());
    fs::write(from.workspace().join("file"), "text").unwrap();
    let sound = next(&mut Changes::since(Base::Nothing, &from, from.root()).unwrap()).unwrap();
    for place in 0..sound.len() {
        assert!(unpack(&to, &sound[..place]).is_err());
        let mut changed = sound.clone();
        changed[place] ^= 1;
        assert!(unpack(&to, &changed).is_err() || contents(&to) == contents(&from));
    }
}
