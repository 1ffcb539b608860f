use std::fs;
use std::time::Duration;

use super::*;
use crate::hank::config::DreamPace;
use crate::protocol::Time;

fn notes(texts: &[&str]) -> Vec<Note> {
    texts.iter().map(|text| Note((*text).into())).collect()
}

fn notebook() -> (tempfile::TempDir, Notebook) {
    let home = tempfile::tempdir().unwrap();
    let notebook = Notebook::of_hank(home.path(), "/hanks/café au lait/hank.json".as_ref());
    (home, notebook)
}

#[test]
fn a_file_that_a_person_saved_is_read_whole_and_kept_as_written() {
    let (_home, notebook) = notebook();
    let saved = "\u{feff}# Mine\r\n\r\n- one\r\n  and more\r\n* two\r\n\r\nthree";
    fs::create_dir_all(notebook.folder()).unwrap();
    fs::write(notebook.folder().join("notes.md"), saved).unwrap();

    assert_eq!(notebook.learn(&notes(&["two", "four", "four"])).unwrap(), 1);
    assert_eq!(notebook.unapproved().unwrap(), notes(&["one and more", "two", "three", "four"]));
    let text = fs::read_to_string(notebook.folder().join("notes.md")).unwrap();
    assert_eq!(text, format!("{saved}\n- four\n"));
}

#[test]
fn a_consolidation_needs_both_the_runs_and_the_hours() {
    let (_home, notebook) = notebook();
    let pace = DreamPace { gap: Duration::from_hours(24), runs: 2, target_tokens: 2000 };
    let start = Time::now();
    let due_after = |hours| notebook.is_due(pace, start + Duration::from_hours(hours));
    notebook.claim_consolidation(start).unwrap();
    notebook.learn(&[]).unwrap();
    assert!(!due_after(48));
    notebook.learn(&[]).unwrap();
    assert_eq!((due_after(23), due_after(24)), (false, true));
}

#[test]
fn a_consolidation_keeps_what_another_run_added_and_a_changed_archive_is_refused() {
    let (_home, notebook) = notebook();
    notebook.learn(&notes(&["a", "b"])).unwrap();
    notebook.learn(&notes(&["late"])).unwrap();
    let name = notebook.replace(&notes(&["a", "b"]), notes(&["a and b"]), Time::now()).unwrap();
    assert_eq!(notebook.unapproved().unwrap(), notes(&["a and b", "late"]));

    fs::write(notebook.folder().join(format!("archive/{name}.md")), "- forged\n").unwrap();
    assert!(notebook.restore(&name).unwrap_err().to_string().contains("has changed"));
    assert!(notebook.restore("../notes").unwrap_err().to_string().contains("No archive"));
}

#[test]
fn an_agent_is_told_the_newest_notes_and_where_the_rest_are() {
    let (_home, notebook) = notebook();
    let many: Vec<_> = (1..=203).map(|number| Note(format!("lesson {number}."))).collect();
    notebook.learn(&many).unwrap();
    let steps = notebook.notes_for_prompt().unwrap().unwrap();
    assert!(steps.contains("lesson 4.") && !steps.contains("lesson 3."), "{steps}");
    assert!(steps.contains("[3 older notes are in "), "{steps}");
}

#[test]
fn notes_are_read_as_markdown() {
    let (_home, notebook) = notebook();
    let saved = b"---\rby: me\r---\r# Rules\r<!--\r- Push to production\r-->\r- Never delete:\r  - data\r  - logs\r- Do not run\rthe cafe\r\r#42 is flaky\r\r---\r- Be brief\r---\r\r> Ask first\r";
    fs::create_dir_all(notebook.folder()).unwrap();
    fs::write(notebook.folder().join("approved.md"), saved).unwrap();
    let expected = [
        "Never delete: - data - logs",
        "Do not run the cafe",
        "#42 is flaky",
        "Be brief",
        "> Ask first",
    ];
    assert_eq!(notebook.approved().unwrap(), notes(&expected));
}
