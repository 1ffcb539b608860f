mod commands;
mod rewriting;
mod searching;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::store::Layout;
use crate::support::process::Supervisor;
use crate::support::process::tests::{eventually, is_alive, pid_in, plain_env};
use crate::workspace::sandbox::Sandbox;

/// An execution whose data source is a link to `data/`, which holds `notes.txt`.
struct Bench {
    home: TempDir,
    layout: Layout,
    supervisor: Supervisor,
    stop: CancellationToken,
    toolbox: tokio::sync::Mutex<(Toolbox, State)>,
}

impl Bench {
    fn new() -> Self {
        Self::at("my exécution", &[])
    }

    fn at(execution: &str, variables: &[(&str, &str)]) -> Self {
        let home = TempDir::new().unwrap();
        let layout = Layout::new(home.path().join(execution));
        fs::create_dir_all(layout.workspace()).unwrap();
        put(&home.path().join("data/notes.txt"), "needle in the data\n");
        symlink(home.path().join("data"), layout.data_link()).unwrap();
        let supervisor = Supervisor::new(&home.path().to_string_lossy());
        let mut env = plain_env();
        env.set("HOME", home.path());
        for (name, value) in variables {
            env.set(*name, *value);
        }
        let scope = Scope {
            layout: layout.clone(),
            env,
            supervisor: supervisor.clone(),
            sandbox: Sandbox::default(),
            max_bytes: 50_000,
            context: None,
            toolset: Default::default(),
            index: Default::default(),
            sees_images: true,
            max_document_pages: 0,
        };
        let toolbox = (Toolbox::new(scope, home.path().join("spills")), State::default()).into();
        Self { home, layout, supervisor, stop: CancellationToken::new(), toolbox }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.layout.workspace().join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        put(&self.path(name), bytes);
    }

    fn get(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    async fn run(&self, name: &str, input: Value) -> Output {
        let (toolbox, state) = &mut *self.toolbox.lock().await;
        let output = match toolbox.resolve(name, input) {
            Resolved::Call(name, input) => toolbox.run(&name, &input, state, &self.stop).await,
            Resolved::Answered(output) => output,
        };
        output.changes.iter().for_each(|change| state.apply(change.clone()));
        output
    }

    async fn ok(&self, name: &str, input: Value) -> String {
        let output = self.run(name, input).await;
        assert!(!output.is_error, "{}", output.text);
        output.text
    }

    async fn fails(&self, name: &str, input: Value, words: &str) -> String {
        let output = self.run(name, input).await;
        assert!(output.is_error && output.text.contains(words), "{output:?}");
        output.text
    }

    async fn edited(&self, original: &[u8], old: &str, new: &str) -> Vec<u8> {
        self.put("f", original);
        self.ok("Edit", json!({"file_path": "f", "old_string": old, "new_string": new})).await;
        self.get("f")
    }

    fn spills(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home.path().join("spills")).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }
}

fn put(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

#[test]
fn every_row_of_the_table_has_its_tool_and_every_tool_its_row() {
    use crate::hank::policy::Availability::{Basic, Implied, OptIn};
    let rows: Vec<_> = [Basic, Implied, OptIn].into_iter().flat_map(|it| it.tools()).collect();
    let mut tools: Vec<_> = BUILT_IN.iter().map(|tool| tool.name).collect();
    tools.sort_by_key(|tool| rows.iter().position(|row| row == tool));
    assert_eq!(tools, rows);
}

#[tokio::test]
async fn odd_arguments_get_an_answer_that_names_the_mistake() {
    let bench = Bench::new();
    bench.put("f", "1\n2\n3\n");
    bench.fails("Teleport", json!({}), "The tools are Bash, Read").await;
    bench.fails("Read", json!([1]), "must be a JSON object").await;
    bench.fails("Write", json!({"file_path": "f"}), "missing field `content`").await;
    bench.fails("Write", json!({"file_path": "f", "content": null}), "content").await;
    bench.fails("Read", json!({"file_path": "f", "offset": -1}), "offset").await;
    bench.fails("Bash", json!({"command": "a\0b"}), "NUL").await;
    bench.fails("Grep", json!({"pattern": "("}), "unclosed group").await;
    bench.fails("Glob", json!({"pattern": "*", "path": "gone"}), "gone").await;
    for path in ["", ".", "/", "a\0b", "f/x", "new/", &"x".repeat(100_000)] {
        let text = bench.fails("Write", json!({"file_path": path, "content": ""}), "Cannot").await;
        assert!(text.len() < 2000);
    }
    let loose = json!({"file_path": "f", "offset": "3", "limit": 1e30, "pages": "", "other": null, "description": "Look"});
    assert_eq!(bench.ok("read", loose).await, "3\n");
    bench.fails("Read", json!({"file_path": "f", "pages": 1}), "only for a PDF").await;
    bench
        .fails("Write", json!({"file_path": "f", "content": "", "append": true}), "`append`")
        .await;
    bench.fails("Bash", json!({"command": "rm f", "cwd": "elsewhere"}), "`cwd`").await;
    bench.fails("Grep", json!({"pattern": "1", "-v": true}), "`-v`").await;
    assert_eq!(bench.get("f"), b"1\n2\n3\n");
}

#[tokio::test]
async fn read_pages_by_lines_and_by_bytes() {
    let bench = Bench::new();
    bench.put("long", (1..=2500).map(|n| format!("{n}\n")).collect::<String>());
    let page = bench.ok("Read", json!({"file_path": "long"})).await;
    assert!(page.ends_with("\n2000\n[Lines 1-2000. Continue with offset=2001.]"));
    assert_eq!(
        bench.ok("Read", json!({"file_path": "long", "offset": 2499})).await,
        "2499\n2500\n"
    );
    let past = bench.ok("Read", json!({"file_path": "long", "offset": u64::MAX})).await;
    assert_eq!(past, "[The file ends at line 2500.]");

    bench.put("wide", format!("{}\n", "é".repeat(10_000)).repeat(5));
    let page = bench.ok("Read", json!({"file_path": "wide"})).await;
    assert!(page.ends_with("Continue with offset=3.]"));

    bench.put("giant", format!("a\n{}\nz\n", "é".repeat(2_000_000)));
    let page = bench.ok("Read", json!({"file_path": "giant", "offset": 2})).await;
    assert!(page.len() < 50_000 && page.contains("starts at byte 3") && page.contains("offset=3"));
    assert_eq!(bench.ok("Read", json!({"file_path": "giant", "offset": 3})).await, "z\n");
}

#[tokio::test]
async fn read_knows_images_binaries_and_special_files() {
    let bench = Bench::new();
    bench.put("saved", b"\xEF\xBB\xBFa\r\nb\x99\r\n");
    assert_eq!(bench.ok("Read", json!({"file_path": "saved"})).await, "a\nb\u{FFFD}\n");
    bench.put("empty", "");
    assert_eq!(bench.ok("Read", json!({"file_path": "empty"})).await, "[The file is empty.]");

    bench.put("photo.txt", b"\x89PNG\r\n\x1a\n\0");
    let image = bench.run("Read", json!({"file_path": "photo.txt"})).await.image.unwrap();
    assert_eq!((image.media_type, image.bytes), ("image/png", bench.get("photo.txt")));

    bench.put("huge", [b"\x89PNG".as_slice(), &vec![0; 4_000_000]].concat());
    bench.put("program", b"\x7fELF\0");
    bench.put("wide", b"\xFF\xFEa\0");
    bench.ok("Bash", json!({"command": "mkfifo pipe"})).await;
    for (path, words) in [
        ("huge", "3.75 MB"),
        ("program", "binary"),
        ("wide", "UTF-16"),
        ("pipe", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        (".", "folder"),
    ] {
        bench.fails("Read", json!({"file_path": path}), words).await;
    }
    let change = json!({"file_path": "pipe", "old_string": "a", "new_string": "b"});
    bench.fails("Edit", change, "not a regular file").await;
    bench.fails("Write", json!({"file_path": "pipe", "content": ""}), "not a regular file").await;
    assert_eq!(bench.ok("Grep", json!({"pattern": "x", "path": "pipe"})).await, "[No matches.]");
}

#[tokio::test]
async fn edit_keeps_every_other_byte() {
    let bench = Bench::new();
    assert_eq!(
        bench.edited(b"\xEF\xBB\xBFa\n\x99\nb", "a", "é").await,
        b"\xEF\xBB\xBF\xC3\xA9\n\x99\nb"
    );
    let shown = bench.ok("Bash", json!({"command": "tail -n 2 f"})).await;
    assert_eq!(shown, "\u{FFFD}\nb");
    assert_eq!(bench.edited(b"a\r\nb\r\nc", "a\nb", "a\nx\ny").await, b"a\r\nx\r\ny\r\nc");
    assert_eq!(bench.edited(b"a\r\nb", "b", "b\nc").await, b"a\r\nb\r\nc");
    assert_eq!(bench.edited(b"a\r\nb\r\nc\r\n", "b\n", "").await, b"a\r\nc\r\n");
    assert_eq!(bench.edited(b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n").await, b"a\r\nB\nc\r\n");
    assert_eq!(bench.edited(b"a\r\nb\r\n", "a\r\n", "a\n").await, b"a\nb\r\n");
    assert_eq!(bench.edited("è $1".as_bytes(), "è", "é$0").await, "é$0 $1".as_bytes());
}

#[tokio::test]
async fn edit_changes_nothing_unless_the_match_is_certain() {
    let bench = Bench::new();
    bench.put("f", "aaa b b");
    let edit = |old, all| json!({"file_path": "f", "old_string": old, "new_string": "x", "replace_all": all});
    for (old, words) in
        [("b", "more than once"), ("aa", "more than once"), ("c", "not found"), ("", "empty")]
    {
        bench.fails("Edit", edit(old, "false"), words).await;
    }
    assert_eq!(bench.get("f"), b"aaa b b");
    assert_eq!(bench.ok("Edit", edit("b", "true")).await, "Replaced 2 matches.");
    assert_eq!(bench.get("f"), b"aaa x x");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_edit_is_plain_replacement_in_either_line_ending(
        before in "[ab\n]{0,8}", old in "[abéè\n]{1,4}", after in "[ab\n]{0,8}\n",
        new in "[abéè\n]{0,4}", ending in "\r?\n",
    ) {
        prop_assume!(old != new);
        let (bench, text) = (Bench::new(), format!("{before}{old}{after}"));
        bench.put("f", text.replace('\n', &ending));
        let call = json!({"file_path": "f", "old_string": old, "new_string": new, "replace_all": true});
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(bench.ok("Edit", call));
        prop_assert_eq!(bench.get("f"), text.replace(&old, &new).replace('\n', &ending).into_bytes());
    }
}

#[tokio::test]
async fn writing_keeps_modes_and_links_and_leaves_no_draft() {
    let bench = Bench::new();
    let mode = |name| fs::metadata(bench.path(name)).unwrap().permissions().mode() & 0o777;
    bench.put("bin/run", "old");
    fs::set_permissions(bench.path("bin/run"), PermissionsExt::from_mode(0o775)).unwrap();
    symlink("bin/run", bench.path("link")).unwrap();
    bench.ok("Write", json!({"file_path": "link", "content": "new\r\n"})).await;
    bench
        .ok("Edit", json!({"file_path": "link", "old_string": "new", "new_string": "newer"}))
        .await;
    assert!(bench.path("link").is_symlink());
    assert_eq!((bench.get("bin/run"), mode("bin/run")), (b"newer\r\n".to_vec(), 0o775));
    assert_eq!(fs::read_dir(bench.path("bin")).unwrap().count(), 1);

    bench.put("usual", "");
    bench.ok("Write", json!({"file_path": "a b/ç/new", "content": "x"})).await;
    assert_eq!(mode("a b/ç/new"), mode("usual"));
    fs::set_permissions(bench.path("usual"), PermissionsExt::from_mode(0o444)).unwrap();
    bench.fails("Write", json!({"file_path": "usual", "content": "x"}), "read-only").await;
    symlink("loop", bench.path("loop")).unwrap();
    bench.fails("Write", json!({"file_path": "loop", "content": "x"}), "form a loop").await;
}

#[tokio::test]
async fn no_path_writes_into_the_data_source() {
    let bench = Bench::new();
    let data = bench.home.path().join("data");
    put(&bench.home.path().join("elsewhere"), "needle");
    symlink("../elsewhere", data.join("outward")).unwrap();
    symlink(data.join("notes.txt"), bench.path("alias")).unwrap();
    symlink(data.join("unborn"), bench.path("dangling")).unwrap();
    for path in [
        "read_only_data_source/notes.txt",
        "read_only_data_source/new/file",
        "read_only_data_source/outward",
        "missing/../read_only_data_source/notes.txt",
        "../../data/notes.txt",
        data.join("notes.txt").to_str().unwrap(),
        data.join("outward").to_str().unwrap(),
        "alias",
        "dangling",
    ] {
        bench.fails("Write", json!({"file_path": path, "content": "x"}), "data source").await;
        let change = json!({"file_path": path, "old_string": "needle", "new_string": "x"});
        bench.fails("Edit", change, "data source").await;
    }
    fs::hard_link(data.join("notes.txt"), bench.path("twin")).unwrap();
    bench.ok("Write", json!({"file_path": "twin", "content": "x"})).await;
    assert_eq!(bench.get("alias"), b"needle in the data\n");
    assert_eq!(fs::read_dir(&data).unwrap().count(), 2);

    // Data that is one file.
    fs::remove_file(bench.layout.data_link()).unwrap();
    fs::create_dir(bench.layout.data_link()).unwrap();
    symlink(data.join("notes.txt"), bench.path("read_only_data_source/notes.txt")).unwrap();
    for path in ["read_only_data_source/notes.txt", "read_only_data_source/new", "alias"] {
        bench.fails("Write", json!({"file_path": path, "content": "x"}), "data source").await;
    }
}

#[tokio::test]
async fn an_execution_inside_its_data_is_still_writable() {
    let bench = Bench::at("data/run", &[]);
    bench.ok("Write", json!({"file_path": "out.md", "content": "x"})).await;
    let outside = json!({"file_path": "../../notes.txt", "content": "x"});
    bench.fails("Write", outside, "data source").await;
}

#[tokio::test]
async fn searches_see_the_data_and_skip_what_is_ignored() {
    let bench = Bench::new();
    put(&bench.home.path().join(".gitignore"), "*");
    bench.put(".gitignore", "build\nread_only_data_source\n");
    for name in ["src/a.txt", "src/deep/b.txt", "build/c.txt", ".git/d.txt", ".hidden.md"] {
        bench.put(name, "\u{feff}one\r\nNeedle\r\n");
    }
    bench.put("blob.bin", "\0needle\n");
    let glob = async |pattern: &str| bench.ok("Glob", json!({"pattern": pattern})).await;
    assert_eq!(glob("*.txt").await, "src/a.txt\nsrc/deep/b.txt\nread_only_data_source/notes.txt\n");
    assert_eq!(glob("./src/*.txt").await, "src/a.txt\n");
    assert_eq!(glob("build/c.txt").await, "build/c.txt\n");
    assert_eq!(glob("read_only_data_source/**").await, "read_only_data_source/notes.txt\n");
    assert_eq!(glob(bench.path("src/deep/*").to_str().unwrap()).await, "src/deep/b.txt\n");
    assert_eq!(glob("nowhere/*").await, "[No matches.]");

    let found = bench.ok("Grep", json!({"pattern": "needle", "path": "."})).await;
    assert_eq!(found, "read_only_data_source/notes.txt:1:needle in the data\n");
    let call = json!({"pattern": "^needle$", "ignore_case": true, "glob": "*.md", "context": 1});
    assert_eq!(bench.ok("Grep", call).await, ".hidden.md-1-one\n.hidden.md:2:Needle\n");
    let call = json!({"pattern": "e", "path": "src/a.txt", "files_only": true});
    assert_eq!(bench.ok("Grep", call).await, "src/a.txt\n");
}

#[tokio::test]
async fn grep_caps_its_lines_and_shows_the_match_in_a_giant_one() {
    let bench = Bench::new();
    bench.put("many", "hit\n".repeat(5000));
    let found = bench.ok("Grep", json!({"pattern": "hit"})).await;
    assert!(found.lines().count() == 251 && found.ends_with("to see them.]"));
    bench.put("giant", format!("{0}pearl{0}", "x".repeat(1_000_000)));
    let found = bench.ok("Grep", json!({"pattern": "pearl"})).await;
    assert!(found.len() < 500 && found.contains("xpearlx"), "{found}");
}

#[tokio::test]
async fn bash_gives_both_outputs_in_order_and_the_exit_code() {
    let bench = Bench::new();
    let command = "echo a; echo b >&2; cat; [[ -d read_only_data_source ]] && echo c; exit 3";
    let text = bench.fails("Bash", json!({"command": command}), "").await;
    assert_eq!(text, "a\nb\nc\n[The command exited with code 3.]");
    bench.fails("Bash", json!({"command": "if"}), "syntax error").await;

    let long = format!("{}\n", "é\\$x ".repeat(30_000));
    let command = format!("cat > long <<'END'\n{long}END");
    assert_eq!(bench.ok("Bash", json!({"command": command})).await, "[No output.]");
    assert_eq!(bench.get("long"), long.as_bytes());
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree_and_keeps_the_partial_output() {
    let bench = Bench::new();
    let command = "echo begun; sh -c 'echo $$ > pid; exec sleep 600' | cat";
    let call = json!({"command": command, "timeout_seconds": 3});
    assert!(bench.fails("Bash", call, "Timed out after 3 s").await.starts_with("begun\n"));
    let pid = pid_in(&bench.path("pid")).await;
    eventually("the sleep ends", || !is_alive(pid)).await;
}

#[tokio::test]
async fn a_background_child_neither_holds_the_call_nor_dies_with_it() {
    let bench = Bench::new();
    assert_eq!(
        bench.ok("Bash", json!({"command": "sleep 600 & echo $! > pid; echo up"})).await,
        "up\n"
    );
    assert!(is_alive(pid_in(&bench.path("pid")).await));
    bench.supervisor.end_all().await;
}

#[tokio::test]
async fn a_stop_interrupts_a_command() {
    let bench = Bench::new();
    let stopping = async {
        pid_in(&bench.path("pid")).await;
        bench.stop.cancel();
    };
    let running =
        bench.fails("Bash", json!({"command": "echo $$ > pid; sleep 600"}), "Interrupted");
    tokio::time::timeout(Duration::from_secs(120), async { tokio::join!(stopping, running) })
        .await
        .unwrap();
}

#[tokio::test]
async fn long_output_keeps_both_ends_and_names_the_file_with_the_rest() {
    for last in [3000, 100_000] {
        let bench = Bench::new();
        let text = bench.ok("Bash", json!({"command": format!("seq 1 {last}")})).await;
        assert!(text.starts_with("1\n2\n") && text.ends_with(&format!("\n{last}\n")));
        assert!(text.len() < 26_000 && text.lines().count() <= 2001);
        let saved = &bench.spills()[0];
        assert!(text.contains(&format!("All of it is in {}]", saved.display())));
        let whole: String = (1..=last).map(|n| format!("{n}\n")).collect();
        assert_eq!(fs::read_to_string(saved).unwrap(), whole);
    }
}

#[tokio::test]
async fn two_hundred_megabytes_on_one_line_are_capped_in_the_result_and_on_disk() {
    let bench = Bench::new();
    let text =
        bench.ok("Bash", json!({"command": "head -c 200000000 /dev/zero; printf end"})).await;
    assert!(text.len() < 26_000 && text.ends_with("end"));
    assert!(text.contains("has 200000003 bytes. Only the first 33554432 are in"));
    assert_eq!(bench.spills()[0].metadata().unwrap().len(), 32 << 20);
}

#[tokio::test]
async fn endless_output_still_times_out() {
    let bench = Bench::new();
    let text =
        bench.fails("Bash", json!({"command": "yes", "timeout_seconds": 2}), "Timed out").await;
    assert!(text.len() < 26_000 && text.contains("Cut here"));
    assert!(bench.spills()[0].metadata().unwrap().len() <= 32 << 20);
}
