use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::restoring::change_something;
use super::*;
use crate::protocol::Rewind;

impl Run {
    fn rewind(&mut self, image: &Sha) -> RestoreReport {
        let rewind = Rewind { image: image.clone(), edits: Vec::new(), rested: None };
        self.checkpoints.rewind(&rewind).unwrap()
    }

    /// Every path with its mode.
    fn modes(&self) -> Vec<(PathBuf, u32)> {
        let all = walkdir::WalkDir::new(self.layout.workspace()).sort_by_file_name();
        let all = all.into_iter().map(Result::unwrap);
        all.map(|entry| (entry.path().to_owned(), entry.metadata().unwrap().mode())).collect()
    }
}

#[test]
fn an_unchanged_workspace_gives_the_same_image_and_writes_nothing() {
    let mut run = Run::new();
    run.write_oddities();
    let image = run.checkpoints.take_image().unwrap();
    let stored = contents(&run.layout.checkpoints());
    assert_eq!(run.checkpoints.take_image().unwrap(), image);
    run.reopen();
    assert_eq!(run.checkpoints.take_image().unwrap(), image);
    assert_eq!(contents(&run.layout.checkpoints()), stored);

    let before = contents(&run.layout.workspace());
    run.sh("cd ..; rm -r agentRoot");
    run.rewind(&image);
    assert_eq!(contents(&run.layout.workspace()), before);
}

#[test]
fn any_image_can_be_gone_back_to_from_any_other() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut run = Run::new();
        let mut states = Vec::new();
        for _ in 0..6 {
            (0..6).for_each(|_| change_something(&run, &mut rng));
            let (path, _) = rng.choice(&run.modes()[..]).unwrap().clone();
            if !path.is_symlink() && path != run.layout.workspace() {
                fs::set_permissions(path, PermissionsExt::from_mode(0o700 | rng.u32(..0o100)))
                    .unwrap();
            }
            let image = run.checkpoints.take_image().unwrap();
            states.push((image, contents(&run.layout.workspace()), run.modes()));
        }
        rng.shuffle(&mut states);
        for (image, files, modes) in &states {
            assert_eq!(run.rewind(image).set_aside.len(), 0, "seed {seed}");
            assert_eq!((&contents(&run.layout.workspace()), &run.modes()), (files, modes));
        }
    }
}

#[test]
fn no_link_is_followed_and_what_no_image_holds_is_moved_aside() {
    let mut run = Run::new();
    run.sh("mkdir d; echo 1 | tee d/a f hard p > /dev/null");
    let (image, expected) = (run.checkpoints.take_image().unwrap(), run.files());
    write(&run.outside("other").join("a"), "theirs");
    run.sh("rm -r d f hard p; ln -s ../../other d; ln -s ../../other/a f; ln ../../other/a hard; mkfifo p");
    assert_eq!(run.rewind(&image).set_aside.len(), 1);
    assert_eq!(run.files(), expected);

    run.sh("cd ..; rm -r agentRoot; ln -s ../other agentRoot");
    run.rewind(&image);
    assert_eq!(run.files(), expected);
    assert_eq!(files_in(&run.outside("other")), ["a=theirs"]);
}

#[test]
fn of_a_python_environment_only_what_its_installer_keeps_is_a_cache() {
    let mut run = Run::new();
    let packages = "lib/python3.13/site-packages";
    let files = format!(
        "{{app,.venv}}/{{pyvenv.cfg,CACHEDIR.TAG,bin/tool,{packages}/x}} app/lib/own app/rows"
    );
    let write = |text| format!("bash -c 'echo {text} | tee {files}' > /dev/null");
    run.sh(&format!("for it in app .venv; do mkdir -p $it/bin $it/{packages}; done"));
    run.sh(&write("before"));
    let image = run.checkpoints.take_image().unwrap();
    run.sh(&write("after"));
    run.rewind(&image);
    let mut kept = run.files();
    kept.retain(|file| file.contains("=after"));
    let kept: Vec<_> = kept.iter().filter_map(|file| file.split('=').next()).collect();
    assert_eq!(
        kept,
        [".venv/bin/tool", &format!(".venv/{packages}/x"), &format!("app/{packages}/x")]
    );
}
