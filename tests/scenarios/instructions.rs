//! `AGENTS.md`, `CLAUDE.md`, their imports and skills, on both harnesses.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::provider::{Reply, Seen, reply, silence, too_long};
use crate::trial::{Trial, bash};
use crate::world::{codon, done, shell, step};

const FILES: [(&str, &str); 14] = [
    ("AGENTS.md", "agents-word. See @docs/style_guide.md. Ask @someone. Not `@docs/quoted.md`."),
    ("CLAUDE.md", "claude-word @AGENTS.md @private/key.md @../../outside/kept.txt"),
    ("docs/style_guide.md", "imported-word @deeper.md"),
    ("docs/deeper.md", "deeper-word @style_guide.md"),
    ("docs/quoted.md", "quoted-word"),
    ("private/key.md", "private-word"),
    ("app/CLAUDE.md", "nested-word @../docs/deeper.md"),
    ("app/src/a.txt", "a"),
    ("lib/AGENTS.md", "library-word"),
    ("untouched/AGENTS.md", "untouched-word"),
    (".claude/rules/all.md", "rule-word"),
    (".claude/rules/text.md", "---\npaths:\n  - \"app/**/*.{txt,rst}\"\n---\nscoped-word"),
    (
        ".claude/skills/pdf/SKILL.md",
        "---\nname: forms\ndescription: >\n  Fills in:\n  purpose-word\n---\nbody-word",
    ),
    (".claude/settings.json", r#"{"disableAllHooks": true}"#),
];

fn with_files(files: &[(&str, &str)], mut keys: Value) -> Trial {
    keys["rigSetup"] = json!([step("cp -R $P/seed/. .")]);
    let trial = Trial::of(keys);
    files.iter().for_each(|(path, text)| trial.world.write(&format!("seed/{path}"), text));
    trial
}

fn count(request: &Seen, word: &str) -> usize {
    request.body.to_string().matches(&format!("{word}-word")).count()
}

fn read(trial: &Trial, path: &str) -> Reply {
    reply().tool("Read", json!({"file_path": trial.world.path(&format!("exec/agentRoot/{path}"))}))
}

fn all_reach_the_model(harness: fn(Trial) -> Trial, flags: &[&str]) {
    let rules = json!({"permissions": {"deny": ["Read(private/**)", "Bash(rm *)"]}});
    let trial = harness(with_files(&FILES, rules));
    trial.world.write("data/CLAUDE.md", "data-word");
    trial.server.push([
        read(&trial, "app/src/a.txt"),
        shell("ls app lib read_only_data_source; false"),
        read(&trial, ".claude/skills/pdf/SKILL.md"),
        shell("rm app/src/a.txt"),
        done(),
    ]);
    (trial.world.execute(flags).exits(0))
        .reports("Instructions: AGENTS.md, docs/style_guide.md, docs/deeper.md, CLAUDE.md, .claude/rules/all.md, .claude/skills/pdf/SKILL.md")
        .reports("private/key.md (the permission rules")
        .reports("kept.txt (it is outside the workspace)")
        .reports("Instructions: app/CLAUDE.md");

    let requests = trial.server.requests();
    let arrivals = [
        (0, "agents claude imported deeper rule purpose"),
        (1, "nested scoped"),
        (2, "library"),
        (3, "body"),
        (9, "quoted private untouched data"),
    ];
    for (number, request) in requests.iter().enumerate() {
        for (from, words) in arrivals {
            for word in words.split(' ').filter(|word| *word != "purpose" || number < 3) {
                assert_eq!(count(request, word), usize::from(number >= from), "{word} in {number}");
            }
        }
    }
    assert!(requests.len() == 5 && requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
    assert!(trial.world.exists("exec/agentRoot/app/src/a.txt"), "the deny rule was turned off");
}

#[test]
fn instructions_reach_the_builtin_agent() {
    all_reach_the_model(|trial| trial, &[]);
}

#[test]
#[ignore = "needs Claude Code and bubblewrap"]
fn instructions_reach_claude_code_and_its_hooks_stay_on() {
    all_reach_the_model(Trial::on_claude_code, &[]);
    all_reach_the_model(Trial::on_claude_code, &["--sandbox"]);
}

fn nested_ones_come_once(harness: fn(Trial) -> Trial) {
    let long = format!("{} long-word {}", "A rule.\n".repeat(800), "More.\n".repeat(9000));
    let files = [("app/AGENTS.md", "nested-word"), ("app/CLAUDE.md", &*long), ("app/a.txt", "a")];
    let trial = harness(with_files(&files, json!({})));
    trial.server.push([read(&trial, "app/a.txt"), silence()]);
    let running = trial.world.start(&[]);
    trial.server.wait_for_requests(2);
    running.signal(Signal::TERM);
    running.wait();

    trial.server.push([shell("ls app"), done()]);
    trial.world.execute(&[]).exits(0);
    let last = trial.server.requests().pop().unwrap();
    assert_eq!((last.number, count(&last, "nested"), count(&last, "long")), (3, 1, 1));
    assert!(last.body.to_string().contains("Read the file for the rest"));
}

#[test]
fn a_resume_does_not_repeat_nested_instructions() {
    nested_ones_come_once(|trial| trial);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_resume_of_claude_code_does_not_repeat_nested_instructions() {
    nested_ones_come_once(Trial::on_claude_code);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_subagent_of_claude_code_gets_the_instructions() {
    let trial = with_files(&FILES, json!({})).on_claude_code();
    let task = json!({"description": "Try", "prompt": "Try it.", "subagent_type": "general-purpose", "run_in_background": false});
    let replies = [shell("ls lib"), reply().tool("Agent", task), shell("ls lib"), done().forever()];
    trial.server.push(replies);
    trial.world.execute(&[]).exits(0);
    let inner = &trial.server.requests()[3];
    assert!(!inner.mentions("Do work."));
    assert_eq!((count(inner, "agents"), count(inner, "library")), (1, 1));
}

fn nested_ones_return_after_a_compaction(harness: fn(Trial) -> Trial) {
    let files = [("app/CLAUDE.md", "nested-word")];
    let trial = harness(with_files(&files, json!({"autoCompact": true})));
    let filler = || shell("seq 3000");
    let summary = reply().text("<summary>It looked around.</summary>");
    trial.server.push([shell("ls app"), filler(), filler(), too_long(), summary]);
    trial.server.push([shell("ls app"), done()]);
    trial.world.execute(&[]).exits(0);
    let counts: Vec<_> = trial.server.requests().iter().map(|it| count(it, "nested")).collect();
    assert_eq!(counts[5..], [0, 1]);
}

#[test]
fn a_compaction_does_not_lose_nested_instructions() {
    nested_ones_return_after_a_compaction(|trial| trial);
}

#[test]
#[ignore = "needs Claude Code"]
fn a_compaction_of_claude_code_does_not_lose_nested_instructions() {
    nested_ones_return_after_a_compaction(Trial::on_claude_code);
}

#[test]
fn a_command_touches_paths_from_the_folder_that_the_shell_is_in() {
    let trial = with_files(&[("app/src/AGENTS.md", "nested-word")], json!({}));
    trial.run(&[], [bash("cd app"), bash("ls src")]);
    let counts: Vec<_> = trial.server.requests().iter().map(|it| count(it, "nested")).collect();
    assert_eq!(counts, [0, 0, 1]);
}

#[test]
fn imports_are_bounded() {
    let big = |number| (format!("big{number}.md"), format!("{number} ").repeat(50_000));
    let chain = |number| (format!("{number}.md"), format!("link{number}-word @{}.md", number + 1));
    let top = "@1.md @binary.md @out.md @big1.md @big2.md @big3.md @big4.md @big5.md";
    let files: Vec<_> = (1..=5).map(big).chain((1..=7).map(chain)).collect();
    let mut files: Vec<_> = files.iter().map(|(name, text)| (&**name, &**text)).collect();
    files.extend([("AGENTS.md", top), ("binary.md", "\0")]);
    let trial = with_files(&files, json!({}));
    let outside = trial.world.path("outside/kept.txt");
    std::os::unix::fs::symlink(outside, trial.world.path("seed/out.md")).unwrap();
    (trial.run(&[], []).0)
        .reports("6.md (imports go 5 deep")
        .reports("binary.md (it is binary or UTF-16")
        .reports("out.md (it is outside")
        .reports("the end of big1.md")
        .reports("the end of big5.md");
    let request = &trial.server.requests()[0];
    assert_eq!((count(request, "link5"), count(request, "link6")), (1, 0));
    assert!(request.system.len() < 134_000);
}

#[test]
fn a_link_may_lead_to_the_data_and_nowhere_else_outside() {
    let links = "ln -s $P/outside/key CLAUDE.md; ln -s read_only_data_source/guide.md AGENTS.md; \
                 mkdir app; ln -s $P/outside/key app/AGENTS.md";
    let trial = Trial::of(json!({"rigSetup": [step(links)]}));
    trial.world.write("outside/key", "private-word");
    trial.world.write("data/guide.md", "guide-word");
    let (output, _) = trial.run(&[], [bash("ls app"), bash("ls -d app")]);
    assert_eq!(output.stderr.matches("app/AGENTS.md (it is outside").count(), 1);
    output.reports("CLAUDE.md (it is outside");
    let last = trial.server.requests().pop().unwrap();
    assert_eq!((count(&last, "guide"), count(&last, "private")), (1, 0));
}

#[test]
fn files_are_read_as_editors_save_them() {
    let skill = "\u{feff}---  \r\nname: 'forms'\r\ndescription: Use for: \"forms\"\r\n---\r\nBody";
    let files = [
        ("AGENTS.md", "\u{feff}@a.md\r\n```\r@b.md\r```\r"),
        ("a.md", "imported-word"),
        ("b.md", "quoted-word"),
        (".agents/skills/pdf/SKILL.md", skill),
    ];
    let trial = with_files(&files, json!({}));
    std::fs::write(trial.world.path("seed/CLAUDE.md"), b"caf\xe9 latin-word").unwrap();
    trial.run(&[], []).0.reports("characters of CLAUDE.md (it is not UTF-8)");
    let request = &trial.server.requests()[0];
    assert_eq!(["imported", "quoted", "latin"].map(|word| count(request, word)), [1, 0, 1]);
    let entry = "- forms (.agents/skills/pdf/SKILL.md in the workspace): Use for: \"forms\"";
    assert!(request.system.ends_with(entry), "{}", request.system);
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_import_obeys_the_sandbox() {
    let files = [("AGENTS.md", "@private/key.md"), ("private/key.md", "private-word")];
    let trial = with_files(&files, json!({}));
    let hidden = trial.world.path("exec/agentRoot/private");
    let trial = trial.under(json!({"sandbox": {"filesystem": {"denyRead": [hidden]}}}));
    trial.run(&["--sandbox"], []).0.reports("private/key.md (the sandbox does not allow");
    assert_eq!(count(&trial.server.requests()[0], "private"), 0);
}

#[test]
fn a_workspace_without_instructions_adds_nothing() {
    let trial = with_files(&[("app/a.txt", "a")], json!({}));
    let (output, _) = trial.run(&[], [bash("ls app")]);
    let last = trial.server.requests().pop().unwrap();
    assert_eq!((last.user_texts(), last.system.split("\n\n").count()), (vec!["Do work."], 3));
    assert!(!output.stderr.contains("Instructions"));
}

#[test]
fn a_conversation_keeps_the_date_on_which_it_began() {
    // These two zones are 26 hours apart, and so never have the same date.
    let today = |zone| jiff::Timestamp::now().in_tz(zone).unwrap().date().to_string();
    let (east, west) = ("Etc/GMT-14", "Etc/GMT+12");
    let mut trial = Trial::of(json!({}));
    let continued = codon("b", json!({"continuationMode": "continue-previous"}));
    trial.world.write_hank(json!([codon("a", json!({})), continued, codon("c", json!({}))]));
    trial.server.push([shell("true"), silence(), done().forever()]);
    let before = today(east);
    let running = trial.world.set("TZ", east).start(&[]);
    let first = trial.server.wait_for_requests(2).remove(0);
    running.signal(Signal::TERM);
    running.wait();
    assert!(first.mentions(&before) || first.mentions(&today(east)));

    trial.world.set("TZ", west).execute(&[]).exits(0);
    let [resumed, continued, fresh] = &trial.server.requests()[2..] else { panic!() };
    assert!(resumed.extends(&first) && continued.extends(&first));
    assert_ne!(fresh.system, first.system);
}

#[test]
fn equal_files_in_two_folders_each_bring_their_own_imports() {
    let files = [
        ("CLAUDE.md", "@style.md"),
        ("style.md", "outer-word"),
        ("app/CLAUDE.md", "@style.md"),
        ("app/style.md", "nested-word"),
    ];
    let trial = with_files(&files, json!({}));
    trial.run(&[], [bash("ls app")]);
    let last = trial.server.requests().pop().unwrap();
    assert_eq!((count(&last, "outer"), count(&last, "nested")), (1, 1));
}

#[test]
fn a_link_gives_the_data_no_say() {
    let trial = with_files(&[("a.txt", "a")], json!({}));
    trial.world.write("data/CLAUDE.md", "data-word");
    trial.run(&[], [bash("ln -s read_only_data_source d"), bash("wc d/notes.txt")]);
    assert_eq!(count(&trial.server.requests().pop().unwrap(), "data"), 0);
}
