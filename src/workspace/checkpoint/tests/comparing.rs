use super::*;
use crate::workspace::{Archive, Owner};

fn listed(diff: &Diff) -> Vec<(&str, FileChange, usize, usize)> {
    diff.files.iter().map(|file| (&*file.path, file.change, file.added, file.removed)).collect()
}

#[test]
fn a_diff_lists_each_change_with_its_patch() {
    let mut run = Run::new();
    run.write("same", "1\n");
    run.write("gone", "1\n");
    run.write("é dir/edited", "1\n2\n");
    let before = run.save(&["**"]);
    run.sh("rm gone");
    run.write("é dir/edited", "1\nzwei\n3\n");
    run.write("image", b"\0\x01");
    run.write("large", "line\n".repeat(300_000));
    let after = run.save(&["**"]);

    let found = diff(&run.layout, Some(&before), &after).unwrap();
    assert_eq!(
        listed(&found),
        [
            ("gone", FileChange::Deleted, 0, 1),
            ("image", FileChange::Added, 0, 0),
            ("large", FileChange::Added, 0, 0),
            ("é dir/edited", FileChange::Modified, 2, 1),
        ]
    );
    let patch = |index: usize| found.files[index].patch.as_deref().map(String::from_utf8_lossy);
    assert!(patch(1).unwrap().contains("Binary files"));
    assert_eq!(patch(2), None);
    assert!(patch(3).unwrap().ends_with("@@ -1,2 +1,3 @@\n 1\n-2\n+zwei\n+3\n"));

    assert_eq!(diff(&run.layout, None, &before).unwrap().files.len(), 3);
    let missing = diff(&run.layout, None, &"0".repeat(40).into()).unwrap_err();
    assert!(missing.to_string().ends_with("is not in the store"));
}

#[test]
fn an_archived_file_was_not_deleted_by_the_next_codon() {
    let mut run = Run::new();
    run.write("draft", "1\n");
    let before = run.save(&["**"]);
    let owner = Owner::Codon { id: "a".into(), in_loop: None };
    Archive::new(&run.layout).store(&owner, &globs(&["draft"]), &before, Time::now());
    run.write("final", "1\n");
    let after = run.save(&["**"]);
    let found = diff(&run.layout, Some(&before), &after).unwrap();
    assert_eq!(listed(&found), [("final", FileChange::Added, 1, 0)]);
}
