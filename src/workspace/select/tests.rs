use super::*;
use crate::workspace::testing::{World, globs, write};

fn selected(world: &World, patterns: &[&str]) -> Vec<String> {
    let (root, globs) = (Root::new(world.layout.workspace()), globs(patterns));
    let found = Selection::tracked(&root, Scope::Matching(&globs)).files().unwrap();
    found.iter().map(|file| file.path.display().to_string()).collect()
}

#[test]
fn follows_the_gitignore_files_of_the_workspace_only() {
    let world = World::new();
    write(&world.layout.root().join(".gitignore"), "*.md\n");
    world.write(".gitignore", "\u{feff}*.log\r\n/top.txt\r\nbuild/\r\n{a,b}.txt\r\n[bad\r\n");
    world.write("sub/.gitignore", "!keep.log\n/local.txt\n");
    world.write(".git/info/exclude", "a.txt\n");
    for path in ["a.md", "a.txt", "{a,b}.txt", "x.log", "top.txt", "local.txt", "build/in.txt"] {
        world.write(path, "");
    }
    for name in ["keep.log", "x.log", "top.txt", "local.txt", "build"] {
        world.write(format!("sub/{name}"), "");
    }
    assert_eq!(
        selected(&world, &["**", "!**/.gitignore"]),
        ["a.md", "a.txt", "local.txt", "sub/build", "sub/keep.log", "sub/top.txt"]
    );
}

#[test]
fn leaves_out_reserved_names_and_keeps_nested_repositories() {
    let world = World::new();
    for path in [
        "read_only_data_source/a",
        "rigArchive/a",
        "app/.hankweave/a",
        "app/.hankweave.backup-1/a",
        "app/.git/HEAD",
        "module/.git",
        "app/main.rs",
        "app/rigArchive/a",
        "module/lib.rs",
    ] {
        world.write(path, "");
    }
    assert_eq!(selected(&world, &["**"]), ["app/main.rs", "app/rigArchive/a", "module/lib.rs"]);
}

#[test]
fn neither_follows_links_nor_waits_on_a_fifo() {
    let world = World::new();
    write(&world.outside("other").join("rules"), "*");
    world.link("other", world.outside("other"));
    world.link(".gitignore", "other/rules");
    world.sh("mkdir sub; mkfifo pipe sub/.gitignore; touch sub/a; ln -s . loop");
    assert_eq!(selected(&world, &["**"]), [".gitignore", "loop", "other", "sub/a"]);
}

#[test]
fn enters_only_folders_that_can_match_and_sorts_as_git_does() {
    let world = World::new();
    for path in ["docs/a/b.md", "docs/a.md", "docs/a0.md", "node_modules/x/y.md"] {
        world.write(path, "");
    }
    let (root, globs) = (Root::new(world.layout.workspace()), globs(&["docs/**/*.md"]));
    let mut entered = Vec::new();
    let selection = Selection::tracked(&root, Scope::Matching(&globs));
    selection.walk(|folder| entered.push(folder.display().to_string())).unwrap();
    assert_eq!(entered, ["", "docs", "docs/a"]);
    assert_eq!(selected(&world, &["docs"]), ["docs/a.md", "docs/a/b.md", "docs/a0.md"]);
}
