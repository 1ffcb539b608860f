use super::*;
use crate::support::digest::sha256;
use crate::workspace::testing::{World, globs};

fn told(changes: Vec<Change>) -> Vec<String> {
    let tell = |change: &Change| format!("{:?} {}", change.action, change.path.display());
    let mut told: Vec<String> = changes.iter().map(tell).collect();
    told.sort();
    told
}

/// One that has begun to take the system's events.
async fn listening(world: &World, globs: &Globs) -> Watcher {
    let (mut watcher, _) = Watcher::start(&world.layout, globs).await;
    watcher.scanner.as_ref().unwrap().lock().listens_from = Some(Instant::now());
    watcher.flush().await;
    assert!(!watcher.needs_polling);
    watcher
}

async fn next(watcher: &mut Watcher) -> Vec<String> {
    told(tokio::time::timeout(Duration::from_secs(60), watcher.changes()).await.unwrap())
}

#[tokio::test]
async fn reports_results_and_not_attempts() {
    let world = World::new();
    world.write("a.md", "one");
    world.write("b.md", "two");
    let (mut watcher, existing) = Watcher::start(&world.layout, &globs(&["**/*.md"])).await;
    assert_eq!((existing[0].sha256.clone(), existing[0].bytes), (sha256("one"), 3));
    assert_eq!(told(existing), ["Created a.md", "Created b.md"]);

    world.sh("printf one > a.md; touch b.md other.txt; echo x > brief.md; rm brief.md");
    assert_eq!(watcher.flush().await, []);

    world.sh(
        "printf two > a.md; rm b.md; mkdir -p x/y; for i in 1 2 3; do echo $i >> x/y/c.md; done",
    );
    let changes = watcher.flush().await;
    assert!(changes.iter().any(|change| change.sha256 == sha256("1\n2\n3\n")));
    assert_eq!(told(changes), ["Created x/y/c.md", "Deleted b.md", "Modified a.md"]);
    assert_eq!(watcher.rescan().await, []);
}

#[tokio::test]
async fn settling_sees_each_write_however_quickly_they_come() {
    let world = World::new();
    world.write("a", "start");
    let mut watcher = listening(&world, &globs(&["a"])).await;
    for round in 100..200 {
        world.write("a", round.to_string());
        let hashes: Vec<_> = watcher.flush().await.into_iter().map(|it| it.sha256).collect();
        assert_eq!(hashes, [sha256(round.to_string())]);
    }
}

#[tokio::test]
async fn follows_folders_that_are_moved_or_made_again() {
    let world = World::new();
    world.write("a/in/f", "1");
    let mut watcher = listening(&world, &globs(&["**"])).await;
    for (script, expected) in [
        ("mv a b", &["Created b/in/f", "Deleted a/in/f"][..]),
        ("echo 2 > b/in/f", &["Modified b/in/f"]),
        ("rm -r b; mkdir -p b/in; echo 2 > b/in/f", &[]),
        ("echo 3 > b/in/f", &["Modified b/in/f"]),
        ("rm -r b; echo 4 > b", &["Created b", "Deleted b/in/f"]),
        ("cd ..; mv agentRoot old; mkdir agentRoot; touch old/x", &["Deleted b"]),
        ("touch new", &["Created new"]),
        ("cd ..; rm -r agentRoot", &["Deleted new"]),
    ] {
        world.sh(script);
        assert_eq!(told(watcher.flush().await), expected, "{script}");
    }
    world.write("back", "");
    assert_eq!(next(&mut watcher).await, ["Created back"]);
}

#[tokio::test]
async fn a_wait_that_is_dropped_again_and_again_loses_nothing() {
    let world = World::new();
    let mut watcher = listening(&world, &globs(&["*"])).await;
    world.write("a", "1");
    let impatient = async {
        loop {
            if let Ok(changes) = tokio::time::timeout(Duration::ZERO, watcher.changes()).await {
                return changes;
            }
        }
    };
    let changes = tokio::time::timeout(Duration::from_secs(60), impatient).await.unwrap();
    assert_eq!(told(changes), ["Created a"]);
}

#[tokio::test]
async fn ignore_rules_are_live_and_ignored_trees_are_not_watched() {
    let world = World::new();
    world.sh("echo cache > .gitignore; mkdir cache tmp read_only_data_source; touch tmp/a");
    let mut watcher = listening(&world, &globs(&["*/*"])).await;
    world.sh("touch cache/a read_only_data_source/a");
    if watcher.signals.catch_up().await {
        assert!(!watcher.signals.is_touched());
    }
    world.write(".gitignore", "tmp");
    assert_eq!(told(watcher.flush().await), ["Created cache/a"]);
    assert_eq!(watcher.tree().iter().map(|node| &node.path).collect::<Vec<_>>(), ["cache"]);
}

#[tokio::test]
async fn polls_when_the_system_gives_no_events() {
    let world = World::new();
    let (mut watcher, _) = Watcher::start(&world.layout, &globs(&["*"])).await;
    watcher.scanner.as_ref().unwrap().lock().listens_from = None;
    watcher.rescan().await;
    world.write("a", "");
    assert_eq!(told(watcher.flush().await), ["Created a"]);
    world.write("b", "");
    assert_eq!(next(&mut watcher).await, ["Created b"]);
}

#[tokio::test]
async fn the_tree_nests_the_matches() {
    let world = World::new();
    world.sh("mkdir -p d/e; touch z.md d/e/b.md d/a.md d/no.txt");
    let (watcher, _) = Watcher::start(&world.layout, &globs(&["**/*.md"])).await;
    fn show(nodes: &[FileNode]) -> String {
        let one = |node: &FileNode| {
            assert_eq!(node.last_modified.is_none(), node.is_directory);
            assert!(node.path.ends_with(&node.name));
            format!("{}[{}]", node.path, show(&node.children))
        };
        nodes.iter().map(one).collect()
    }
    assert_eq!(show(&watcher.tree()), "d[d/a.md[]d/e[d/e/b.md[]]]z.md[]");
}
