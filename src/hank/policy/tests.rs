use std::fs;
use std::os::unix::fs::symlink;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::path::{Case, PathPattern, Target};
use super::syntax::Polarity;
use super::*;
use crate::hank::config::{Document, Report, Stage};
use crate::store::Layout;

struct Site {
    folder: TempDir,
    layout: Layout,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let layout = Layout::new(folder.path().join("exec"));
        fs::create_dir_all(layout.workspace().join("src")).unwrap();
        Self { folder, layout }
    }

    fn read(&self, keys: Value) -> Result<(Rules, Vec<String>), String> {
        let (keys, mut report) = (serde_json::from_value(keys).unwrap(), Report::default());
        let (document, home) = (Document::default(), self.folder.path().join("home"));
        let rules = Rules::read(&keys, &document.root(), Some(&home), Stage::Shape, &mut report);
        Ok((rules, report.finish().map_err(|problems| problems.to_string())?))
    }

    fn verdict(&self, keys: Value, tool: &str, input: Value) -> Verdict {
        let (workspace, home) = (self.layout.workspace(), self.folder.path().join("home"));
        let call = Call::new(tool, &input, &self.layout, &workspace, Some(&home));
        self.read(keys).unwrap().0.judge(&call, false)
    }

    /// Which of the subjects run: those before `"|"` must, and those after it must not.
    #[track_caller]
    fn check(&self, keys: Value, tool: &str, subjects: &[&str]) {
        let split = subjects.iter().position(|it| *it == "|").unwrap();
        for (place, subject) in subjects.iter().enumerate().filter(|(place, _)| *place != split) {
            let subject = subject.replace("ROOT", self.folder.path().to_str().unwrap());
            let input = json!({"command": subject, "file_path": subject, "url": subject});
            let verdict = self.verdict(keys.clone(), tool, input);
            assert_eq!(
                verdict == Verdict::Allow,
                place < split,
                "{subject} under {keys}: {verdict:?}"
            );
        }
    }
}

fn only(rules: &[&str]) -> Value {
    json!({"defaultMode": "deny", "allow": rules})
}

fn but(rule: &str) -> Value {
    json!({"deny": [rule]})
}

#[test]
fn an_allow_rule_must_cover_every_command_of_a_line() {
    let site = Site::new();
    let check = |rules: &[&str], commands: &[&str]| site.check(only(rules), "Bash", commands);
    check(
        &["Bash(npm test)"],
        &["npm  test", "'npm' test 2>&1 | tail -5", "|", "npm test x", "npm"],
    );
    check(
        &["Bash(make *)"],
        &["make", "make -j2 a", "|", "makefoo", "./make", "make; rm a", "make $(rm a)"],
    );
    check(
        &["Bash(make:*)", "Bash(py*)"],
        &["make a && python3", "|", "makefoo", "make 'a", "make & rm a"],
    );
    check(&["Bash(git * main)"], &["git push origin main", "|", "git push origin dev"]);
    check(
        &["Bash(make *)"],
        &["timeout 5 nice make", "CI=1 make", "ls | xargs make", "|", "PATH=. make"],
    );
    check(
        &["Bash(make *)"],
        &["for f in a b; do make $f; done", "|", "PATH=.; make", "xargs -a x make"],
    );
    check(
        &["Bash(A=1 make)", "Bash(cd a && rm b)"],
        &["A=1 make", "cd a && rm b", "|", "A=2 make", "rm b"],
    );
    check(
        &["Bash(watch *)", "Bash(find *)", "Bash(flock a b)"],
        &["find .", "flock a b", "|", "watch ls", "find . -delete"],
    );
    check(&["Bash(sh -c *)"], &["sh -c 'ls'", "|", "sh -c 'rm a'"]);
    check(
        &["Bash(make)", "Edit(out/**)"],
        &["make >out/log 2>/dev/null", "|", "make >log", "make >out/$X", "cd .. && make >out/a"],
    );
    check(
        &[],
        &[
            "ls -l && git status",
            "grep -r a . | sort -u",
            "set -e; export CI=1; test -f a && command -v ls; git --no-pager log; exit 0",
            "|",
            "git push",
            "export PATH=.",
            "git diff --output=a",
            "sort -ro a",
            "./ls",
        ],
    );
}

#[test]
fn a_deny_rule_finds_its_command_however_it_is_wrapped() {
    let hidden = [
        "rm a",
        "ls; rm a",
        "echo $(rm a)",
        "X=1 rm a",
        "/bin/rm a",
        "\\rm a",
        "env -i rm a",
        "sudo -u x rm a",
        "ls | xargs -n1 rm",
        "find . -exec rm {} +",
        "bash -lc 'ls && rm a'",
        "eval rm a",
        "$R a",
        "echo 'a",
        "time { rm a; }",
        "time if true; then rm a; fi",
        "bash <<'EOF'\nrm a\nEOF",
        "bash --norc -o pipefail -c 'rm a'",
        "bash -c -o pipefail 'rm a'",
        "trap 'rm a' EXIT",
        "ls | xargs -I {} -0 sudo rm {}",
        "\"$HOME/bin/rm\" a",
    ];
    let site = Site::new();
    site.check(
        but("Bash(rm *)"),
        "Bash",
        &[
            &[
                "rmdir a",
                "echo rm a",
                "git rm a",
                "command -v rm",
                "find . -name rm",
                "ls | xargs -0 grep -l rm",
                "$HOME/bin/tool -v",
                "bash --version",
                "|",
            ][..],
            &hidden,
        ]
        .concat(),
    );
    site.check(
        but("Bash(git push *)"),
        "Bash",
        &["git pull", "|", "git -C a push", "git >log push -f"],
    );
    site.check(but("Bash(curl * | sh)"), "Bash", &["curl a", "|", "curl a | sh"]);
    site.check(json!({"deny": ["WebFetch"]}), "Bash", &["echo 'a", "$R a", "|"]);
}

#[test]
fn paths_have_anchors_and_globs() {
    let site = Site::new();
    let check = |keys, paths: &[&str]| site.check(keys, "Write", paths);
    check(
        but("Edit(.env)"),
        &["a.env", "|", ".env", "a/b/.env", "src/../.env", "ROOT/exec/agentRoot/.env"],
    );
    check(but("Edit(/.env)"), &["a/.env", "|", ".env"]);
    check(but("Edit(src/**)"), &["srcs/a", "|", "src/a/b", "lib/src/a"]);
    check(only(&["Edit(src/**)"]), &["src/a/b", "|", "lib/src/a", "src/../a"]);
    check(
        only(&["Edit(docs/*.md)", "Edit(*.txt)"]),
        &["docs/é b.md", "a/b.txt", "|", "docs/a/b.md", "../b.txt"],
    );
    check(but("Edit(~/.ssh)"), &[".ssh/a", "|", "ROOT/home/.ssh/config"]);
    check(but("Edit(//**/*.pem)"), &["a", "|", "ROOT/a.pem"]);
    check(but("Read(secret)"), &["a", "|", "secret"]);
    check(but("Write(secret)"), &["a", "|", "secret"]);
}

#[test]
fn a_link_must_match_at_both_ends_to_be_allowed_and_at_either_to_be_denied() {
    let site = Site::new();
    let workspace = site.layout.workspace();
    symlink("../key", workspace.join("src/link")).unwrap();
    symlink(site.folder.path(), workspace.join("out")).unwrap();
    site.check(
        only(&["Edit(src/**)", "Edit(out/**)"]),
        "Edit",
        &["src/a", "|", "src/link", "out/a"],
    );
    site.check(but("Read(key)"), "Read", &["src/a", "|", "src/link"]);
    site.check(but("Read(out/a)"), "Read", &["out/b", "|", "ROOT/a"]);
    site.check(only(&[]), "Read", &["src/link", "|", "out/a", "/etc/hostname"]);
}

#[test]
fn path_rules_reach_into_commands() {
    let site = Site::new();
    fs::write(site.layout.workspace().join("src/key.pem"), "").unwrap();
    let reading = [
        "cat src/key.pem",
        "cd src && head -1 key.pem",
        "wc <src/key.pem",
        "cat s*/k*",
        "cp src/key.pem a",
    ];
    site.check(
        but("Read(src/key.pem)"),
        "Bash",
        &[&["grep src/key.pem a", "ls src", "|"][..], &reading].concat(),
    );
    site.check(
        but("Read(~/.aws/**)"),
        "Bash",
        &["cat .aws/a", "|", "cat ~/.aws/a", "cat \"$HOME/.aws/a\""],
    );
    site.check(
        but("Edit(lock)"),
        "Bash",
        &["cat lock", "cp lock a", "|", "ls 2>>lock", "tee lock", "sed -i s/a/b/ lock"],
    );
}

#[test]
fn a_file_is_followed_into_folders_and_an_options_value_is_no_file() {
    let site = Site::new();
    fs::write(site.layout.workspace().join("src/a.lock"), "").unwrap();
    let check = |rule, commands: &[&str]| site.check(but(rule), "Bash", commands);
    check(
        "Edit(*.lock)",
        &[
            "cp a.lock b",
            "sed --quiet 1p a.lock",
            "|",
            "cp /x/a.lock .",
            "cp -t src /x/b.lock",
            "cp -r src/. .",
            "sed --in-place 1d a.lock",
        ],
    );
    check(
        "Edit(src/a.lock)",
        &[
            "rm -r lib",
            "cd lib && rm -r src",
            "mv b src",
            "|",
            "rm -rf src",
            "mv src b",
            "mv /x/a.lock src/",
        ],
    );
    check(
        "Read(.env)",
        &[
            "grep -rn -A 3 .env .",
            "grep -v -e .env a",
            "grep --include=*.py .env .",
            "|",
            "grep -e a .env",
            "grep --file .env a",
            "grep -- -v .env",
            "head -n 1 .env",
        ],
    );
    check(
        "Read(~/.ssh)",
        &[
            "cd src; cat .ssh/id",
            "|",
            "cd; cat .ssh/id",
            "cd a; cd b; cd c; cd d; cd e; cd ROOT/home; cat .ssh/id",
        ],
    );
}

#[test]
fn a_rule_holds_for_the_data_wherever_it_really_lies() {
    let site = Site::new();
    fs::create_dir(site.folder.path().join("data")).unwrap();
    symlink(site.folder.path().join("data"), site.layout.data_link()).unwrap();
    site.check(but("Read(.env)"), "Read", &["ROOT/data/a", "ROOT/.env", "|", "ROOT/data/.env"]);
}

#[test]
fn claude_code_loads_tools_and_lists_tasks_with_no_rule() {
    let verdict = |tool| Site::new().verdict(only(&[]), tool, json!({}));
    assert_eq!([verdict("ToolSearch"), verdict("TaskCreate")], [Verdict::Allow, Verdict::Allow]);
    assert_ne!(verdict("WebSearch"), Verdict::Allow);
}

#[test]
fn domains_ignore_case_and_a_final_dot() {
    let site = Site::new();
    let check = |rule, urls: &[&str]| site.check(only(&[rule]), "WebFetch", urls);
    check(
        "WebFetch(domain:Example.com.)",
        &["https://EXAMPLE.com.:8/a", "|", "https://a.example.com", "https://example.com@b.org"],
    );
    check(
        "WebFetch(domain:*.example.com)",
        &["https://a.b.example.com", "|", "https://example.com", "https://aexample.com"],
    );
    check("WebFetch(domain:example.*)", &["https://example.org", "|", "https://example.b.org"]);
    check("WebFetch(domain:bücher.example)", &["https://BÜCHER.example", "|", "no url"]);
    check("WebFetch(domain:*)", &["https://a.b.c", "|"]);
}

#[test]
fn tools_are_named_by_server_glob_subagent_or_argument() {
    let site = Site::new();
    for (rule, tool, input, matches) in [
        ("mcp__docs", "mcp__docs__find", json!({}), true),
        ("mcp__docs", "mcp__docs2__find", json!({}), false),
        ("mcp__docs__*", "mcp__docs__find", json!({}), true),
        ("mcp__docs__get", "mcp__docs__get_all", json!({}), false),
        ("mcp_docs_*", "mcp__docs__find", json!({}), true),
        ("mcp_docs_*", "mcp__docs_admin__find", json!({}), false),
        ("mcp_my_docs_get_*", "mcp__my_docs__get_all", json!({}), true),
        ("mcp__*__delete*", "mcp__a__delete_all", json!({}), true),
        ("Agent(Explore)", "Agent", json!({"subagent_type": "Explore"}), true),
        ("Agent(Explore)", "Agent", json!({}), false),
        ("Agent(model:opus)", "Agent", json!({"model": "opus"}), true),
        (
            "Bash(timeout_seconds:9*)",
            "Bash",
            json!({"command": "ls", "timeout_seconds": 900}),
            true,
        ),
        ("mcp__a__b(force:true)", "mcp__a__b", json!({"force": false}), false),
    ] {
        assert_eq!(
            site.verdict(but(rule), tool, input) != Verdict::Allow,
            matches,
            "{rule} on {tool}"
        );
    }
}

#[test]
fn deny_comes_before_ask_and_ask_before_allow() {
    let site = Site::new();
    let keys = json!({"allow": ["Bash"], "ask": ["Bash(git *)"], "deny": ["Bash(git push *)"],
        "defaultMode": "allow", "disableBypassPermissionsMode": "disable"});
    let bash = |command| site.verdict(keys.clone(), "Bash", json!({"command": command}));
    assert!(
        matches!(bash("git status; git push"), Verdict::Deny(why) if why.text.contains("Bash(git push *)"))
    );
    assert!(matches!(bash("git status"), Verdict::Ask(_)));
    assert_eq!(bash("make"), Verdict::Allow);
    assert_eq!(site.verdict(keys.clone(), "Write", json!({"file_path": "a"})), Verdict::Unmatched);
}

#[test]
fn a_rule_that_cannot_work_is_refused_and_a_doubtful_one_is_named() {
    let site = Site::new();
    for rule in [
        "",
        "Bash(",
        "Bash()",
        "Bash (ls)",
        "Bash(git\u{a0}push)",
        "bash",
        "Bash(command:rm)",
        "Read(a[)",
        "Grep(src)",
        "WebFetch(example.com)",
        "WebFetch(https://a.b)",
        "WebFetch(domain:https://a.b)",
    ] {
        assert!(
            site.read(but(rule)).is_err_and(|error| error.contains(&format!("{rule:?}"))),
            "{rule}"
        );
    }
    for rule in ["*", "mcp__*", "mcp__a*", "mcp__a__b(force:true)"] {
        assert!(site.read(only(&[rule])).is_err() && site.read(but(rule)).is_ok(), "{rule}");
    }
    for (rule, warning) in [("Read(/etc/passwd)", "//"), ("WebFecth", "WebFetch")] {
        assert!(site.read(but(rule)).unwrap().1.concat().contains(warning), "{rule}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_line_with_a_denied_part_runs(
        before in prop::collection::vec("(ls|echo 'a;b'|cd é|X=1)( >a)?(;| &&| \\|\\|| \\|| &|\n) ", 0..4),
        frame in prop::sample::select(vec!["@", "(@)", "{ @; }", "echo \"$(@)\"", "if @; then ls; fi", "sh -c '@'"]),
        wrapper in "(|timeout 1 |A=b |nohup |env |command )",
    ) {
        let command = before.concat() + &frame.replace('@', &format!("{wrapper}rm -r a"));
        let verdict = Site::new().verdict(but("Bash(rm *)"), "Bash", json!({"command": command}));
        prop_assert_ne!(verdict, Verdict::Allow, "{}", command);
    }
}

#[test]
fn where_case_folds_a_restricting_rule_holds_in_any_case_and_an_allow_rule_in_its_own() {
    let workspace = Site::new().layout.workspace();
    let target = |path: &str| Target::of(&workspace.join(path));
    for (rule, path) in [(".env", "a/.ENV"), ("/Keys/*.PEM", "keys/É.pem"), ("/É/**", "é/a")] {
        let pattern = |polarity, case| PathPattern::new(rule, polarity, None, case).unwrap();
        let touches = |case| pattern(Polarity::Restricts, case).touches(&target(path), &workspace);
        assert_eq!([Case::Folds, Case::Matters].map(touches), [true, false], "{rule}");
        assert!(!pattern(Polarity::Allows, Case::Folds).covers(&target(path), &workspace));
    }
    let changes = |case| target("HANKWEAVE.JSON").changes(&target("hankweave.json"), case);
    assert_eq!([Case::Folds, Case::Matters].map(changes), [true, false]);
}

#[test]
fn a_glob_too_deep_to_compile_is_refused_in_a_rule_and_hides_nothing_in_a_command() {
    let site = Site::new();
    fs::write(site.layout.workspace().join(".env"), "").unwrap();
    for depth in [90, 200] {
        let glob = format!("{}e*{}", "{a,.".repeat(depth), "}".repeat(depth));
        assert!(site.read(but(&format!("Read({glob})"))).unwrap_err().contains("too intricate"));
        site.check(but("Read(.env)"), "Bash", &["|", &format!("cat {glob}")]);
    }
}
