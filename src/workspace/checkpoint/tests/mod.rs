mod comparing;
mod images;
mod opening;
mod restoring;
mod saving;
mod with_git;

use std::fs;

use super::*;
use crate::workspace::testing::{World, contents, files_in, globs, write};

const BRANCH: &str = "refs/heads/run-1";

/// One run's line of checkpoints.
struct Run {
    world: World,
    checkpoints: Checkpoints,
    saved: Vec<Sha>,
}

impl std::ops::Deref for Run {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Run {
    fn new() -> Self {
        Self::of(World::new())
    }

    fn of(world: World) -> Self {
        let checkpoints = Checkpoints::open(&world.layout).unwrap();
        Self { saved: vec![checkpoints.initial()], checkpoints, world }
    }

    fn reopen(&mut self) {
        self.checkpoints = Checkpoints::open(&self.layout).unwrap();
    }

    fn save(&mut self, patterns: &[&str]) -> Sha {
        let (parent, globs) = (self.saved.last().unwrap(), &globs(patterns));
        let save = Save {
            reference: BRANCH,
            parent,
            globs,
            unignored: &[],
            message: "completed:a\n\nCodon: A",
        };
        self.saved.push(self.checkpoints.save(save).unwrap());
        self.saved.last().unwrap().clone()
    }

    fn snapshot(&mut self) -> Snapshot {
        self.checkpoints.snapshot(Time::now(), &self.saved, "Recovery").unwrap()
    }

    fn roll_back(&mut self, target: &Sha) -> Snapshot {
        let snapshot = self.snapshot();
        self.checkpoints.restore(target, Scope::Everything, &snapshot).unwrap();
        snapshot
    }

    /// `path=text` for each file of a commit.
    fn files_of(&self, commit: &Sha) -> Vec<String> {
        let store = &self.checkpoints.store;
        let describe = |file: &Recorded| {
            let mut bytes = Vec::new();
            store.copy_blob(file.blob, &mut bytes).unwrap();
            format!("{}={}", file.path.display(), String::from_utf8_lossy(&bytes).trim_end())
        };
        Listing::read(store, store.find(commit).unwrap())
            .unwrap()
            .files
            .iter()
            .map(describe)
            .collect()
    }

    fn count_in_store(&self, ending: &str) -> usize {
        let objects = contents(&self.layout.checkpoints().join("objects"));
        objects.keys().filter(|path| path.to_string_lossy().ends_with(ending)).count()
    }

    /// All that an agent may leave behind.
    fn write_oddities(&self) {
        self.write(".gitattributes", "* text eol=lf ident filter=lfs\n");
        self.write("crlf.txt", b"\xef\xbb\xbf$Id$\r\n\x99\0");
        for name in [
            "a",
            "a.b",
            "a0",
            "a-dir/x",
            "é \"q\"\n*",
            "-rf",
            "back\\slash",
            "git~1",
            ".gitmodules",
        ] {
            self.write(name, format!("[submodule \"../{name}\"]\n"));
        }
        #[cfg(target_os = "linux")]
        self.write(
            <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"caf\xe9/\xff"),
            "1",
        );
        self.write("large", (0..3 << 20).map(|at: u32| (at >> 9) as u8).collect::<Vec<_>>());
        self.sh(
            "touch empty; echo 1 > tool; chmod +x tool; ln -s nowhere dangling; ln -s a-dir/ near",
        );
    }
}
