//! What `Write` keeps of a file, and what a failed `Edit` shows.

use super::*;

fn write(content: &str) -> Value {
    json!({"file_path": "f", "content": content})
}

#[tokio::test]
async fn a_file_that_is_read_and_written_back_changes_only_where_the_model_changed_it() {
    let bench = Bench::new();
    for original in [
        "a\r\nold\r\nc\r\n",
        "\u{feff}old\r\nb",
        "\u{feff}a\nold",
        "a\n\r\nb\r\nold\r\n\nc\n",
        "a\r\r\nb\r\nold\r\n",
        "a\rold\r",
    ] {
        bench.put("f", original);
        let shown = bench.ok("Read", json!({"file_path": "f"})).await;
        bench.ok("Write", write(&shown.replace("old", "new"))).await;
        assert_eq!(String::from_utf8(bench.get("f")).unwrap(), original.replace("old", "new"));
    }
    bench.put("f", "\u{feff}a\r\n");
    assert!(bench.ok("Write", write("\u{feff}x\r\ny\nz\n")).await.contains("CRLF"));
    assert_eq!(bench.get("f"), "\u{feff}x\r\ny\r\nz\r\n".as_bytes());
}

#[tokio::test]
async fn write_does_not_replace_text_in_another_encoding() {
    let bench = Bench::new();
    for original in [&b"caf\xE9 old\n"[..], b"\xFF\xFEa\0"] {
        bench.put("f", original);
        bench.fails("Write", write("caf\u{FFFD} new\n"), "not UTF-8").await;
        assert_eq!(bench.get("f"), original);
    }
    bench.put("f", b"\x7fELF\0\xE9\r\n");
    bench.ok("Write", write("text\n")).await;
    assert_eq!(bench.get("f"), b"text\n");
}

#[tokio::test]
async fn write_does_not_replace_lines_that_read_left_out() {
    let bench = Bench::new();
    let read =
        async |offset: u64| bench.ok("Read", json!({"file_path": "link", "offset": offset})).await;
    symlink("f", bench.path("link")).unwrap();
    bench.put("f", "line\n".repeat(5000));
    read(1).await;
    bench.fails("Write", write("short"), "not line 2001").await;
    read(4001).await;
    bench.fails("Write", write("short"), "not line 2001").await;
    read(2001).await;
    read(7).await;
    bench.ok("Write", write("short")).await;

    let bench = Bench::new();
    bench.put("f", format!("a\n{}\nz\n", "x".repeat(60_000)));
    for offset in 1..=3 {
        bench.ok("Read", json!({"file_path": "f", "offset": offset})).await;
    }
    bench.fails("Write", write("a\nxxx…\nz\n"), "not line 2").await;
    fs::remove_file(bench.path("f")).unwrap();
    bench.ok("Write", write("anew")).await;
    bench.ok("Write", write("again")).await;
}

#[tokio::test]
async fn a_tilde_is_the_home_folder_in_every_file_tool() {
    let bench = Bench::new();
    let (path, real) = ("~/notes/x.txt", bench.home.path().join("notes/x.txt"));
    bench.ok("Write", json!({"file_path": path, "content": "old\n"})).await;
    bench.ok("Edit", json!({"file_path": path, "old_string": "old", "new_string": "new"})).await;
    assert_eq!(bench.ok("Read", json!({"file_path": path})).await, "new\n");
    let listed = format!("{}\n", real.display());
    assert_eq!(bench.ok("Glob", json!({"pattern": "~/notes/*"})).await, listed);
    let search = json!({"pattern": "new", "path": "~/notes", "files_only": true});
    assert_eq!(bench.ok("Grep", search).await, listed);
    assert!(!bench.path("~").exists());

    bench.ok("Write", json!({"file_path": "~$draft.txt", "content": ""})).await;
    assert!(bench.path("~$draft.txt").exists());
    let by_bash = bench.ok("Bash", json!({"command": "printf %s ~root/x"})).await;
    let resolved = bench.toolbox.lock().await.0.resolve("Read", json!({"file_path": "~root/x"}));
    assert!(matches!(resolved, Resolved::Call(_, input) if input["file_path"] == by_bash));
}

#[tokio::test]
async fn a_failed_edit_shows_the_nearest_match() {
    let bench = Bench::new();
    bench.put("f", "fn a() {\r\n}\r\nfn total(items) {\r\n\tlet sum = add(items);\r\n}\r\n");
    for (old, advice) in [
        (
            "fn total(items) {\n    let sum = add(items);\n}",
            "lines 3-5:\nfn total(items) {\n\tlet sum = add(items);\n}",
        ),
        ("let summ = add(item);", "line 4:\n\tlet sum = add(items);"),
        ("nothing whatever like it\n}", "copy the text exactly"),
    ] {
        let edit = json!({"file_path": "f", "old_string": old, "new_string": "x"});
        let text = bench.fails("Edit", edit, "not found").await;
        assert!(text.ends_with(advice), "{text}");
    }
}

#[tokio::test]
async fn a_file_that_grew_is_known_only_as_far_as_it_was_read_again() {
    let bench = Bench::new();
    let write = json!({"file_path": "rows", "content": "a\nb\n"});
    bench.ok("Write", write.clone()).await;
    bench.ok("Edit", json!({"file_path": "rows", "old_string": "a", "new_string": "longer"})).await;
    bench.ok("Read", json!({"file_path": "rows", "limit": 1})).await;
    bench.ok("Write", write.clone()).await;

    bench.put("rows", "row\n".repeat(5000));
    bench.ok("Read", json!({"file_path": "rows"})).await;
    bench.fails("Write", write, "only part of it").await;
}
