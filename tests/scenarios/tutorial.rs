//! The tutorial and the README's example, taken from the Markdown and run.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use regex::Regex;
use serde_json::Value;

use crate::world::{World, fixture};

struct CodeBlock {
    language: String,
    text: String,
    /// The last code span before the block. For a file's content, that is its path.
    label: String,
}

fn code_blocks(page: &str) -> Vec<CodeBlock> {
    let markdown = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(page)).unwrap();
    let (mut blocks, mut label, mut open) = (Vec::new(), String::new(), None);
    for event in Parser::new(&markdown) {
        match (event, &mut open) {
            (Event::Code(span), _) => label = span.to_string(),
            (Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))), _) => {
                let (language, label) = (language.to_string(), label.clone());
                open = Some(CodeBlock { language, text: String::new(), label });
            }
            (Event::Text(text), Some(block)) => block.text += &text,
            (Event::End(TagEnd::CodeBlock), _) => blocks.extend(open.take()),
            _ => {}
        }
    }
    blocks
}

/// A reader's terminal, which stays in the folder that the last command left it in.
struct Shell {
    world: World,
    folder: PathBuf,
}

impl Shell {
    fn new() -> Self {
        let world = World::new();
        Self { folder: world.path(""), world }
    }

    /// Stdout and stderr together. Every command must succeed.
    fn run(&mut self, commands: &str) -> String {
        let script = format!(
            "exec 2>&1\nhankweave() {{ \"$PROGRAM\" \"$@\"; }}\n{commands}\npwd > \"$LAST_FOLDER\""
        );
        let mut shell = self.world.command("bash");
        shell.args(["-ec", &script]).current_dir(&self.folder);
        shell.env("PROGRAM", env!("CARGO_BIN_EXE_hankweave"));
        shell.env("LAST_FOLDER", self.world.path("last-folder"));
        let printed = self.world.launch(&mut shell).wait().exits(0).stdout;
        self.folder = self.world.read("last-folder").trim_end().into();
        printed
    }
}

/// Each line that a page shows was printed, with `…` for any text and any number of seconds.
/// Order is not compared, since stdout and stderr are written by separate threads.
#[track_caller]
fn assert_shows(shown: &str, printed: &str) {
    let seconds = Regex::new(r"\b[0-9][0-9.]*s\b").unwrap();
    let [shown, printed] = [shown, printed].map(|text| seconds.replace_all(text, "<seconds>"));
    for line in shown.lines() {
        let pattern = format!("(?m)^{}$", regex::escape(line).replace('…', ".*"));
        let is_printed = Regex::new(&pattern).unwrap().is_match(&printed);
        assert!(is_printed, "{line:?} is not in:\n{printed}");
    }
    let is_start = |line: &&str| line.starts_with("Codon ") && line.contains(" started: ");
    let [shown, printed] =
        [&shown, &printed].map(|text| text.lines().filter(is_start).collect::<Vec<_>>());
    assert_eq!(shown, printed, "the page shows every codon that ran");
}

/// An `sh` block is run, a `text` block is its output, and a JSON block is a file to save.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "the starter hank's sandbox is tested on Linux")]
fn the_tutorial_leads_to_a_verified_hank_of_three_codons() {
    let (mut shell, mut printed) = (Shell::new(), String::new());
    for block in code_blocks("docs/guides/tutorial.md") {
        match block.language.as_str() {
            "sh" => printed = shell.run(&block.text),
            "text" => assert_shows(&block.text, &printed),
            "json" | "jsonl" => fs::write(shell.folder.join(block.label), block.text).unwrap(),
            other => panic!("a {other:?} block would go untested"),
        }
    }
    let status = shell.run("hankweave --status --json -e exec");
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["state"], "completed");
    assert_eq!(status["completedCodons"], 3);
    let tasks: Value = serde_json::from_str(&shell.world.read("garden/out/tasks.json")).unwrap();
    assert_eq!(tasks[2]["owner"], "open", "the repaired file is the one delivered");
}

#[test]
fn the_readme_shows_the_hank_that_it_runs_and_what_that_prints() {
    let blocks = code_blocks("README.md");
    let first =
        |language: &str| &blocks.iter().find(|block| block.language == language).unwrap().text;
    let codons = |hank: &str| serde_json::from_str::<Value>(hank).unwrap()["hank"].take();
    let minimal = fs::read_to_string(fixture("minimal/hank.json")).unwrap();
    assert_eq!(codons(first("json")), codons(&minimal));

    let mut shell = Shell::new();
    std::os::unix::fs::symlink(fixture(""), shell.world.path("fixtures")).unwrap();
    let arguments = first("sh").strip_prefix("cargo run -- ").unwrap();
    assert_shows(first("text"), &shell.run(&format!("hankweave {arguments}")));
    assert!(shell.world.exists("out/summary.md"));
}
