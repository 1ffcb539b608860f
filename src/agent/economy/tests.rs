use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::family::Family;
use super::outline::{Symbol, symbols};
use super::shorten::{diff_by_file, head_errors_tail, hits_by_file};
use super::*;
use crate::hank::config::{Context, ContextKeys, ContextLayers};
use crate::support::clock::Instant;
use crate::support::secrets::{self, Secret};

fn defaults() -> Context {
    ContextLayers::default().resolve(Some(&ContextKeys::default())).unwrap()
}

#[test]
fn the_family_is_that_of_the_commands_that_print() {
    for (family, commands) in [
        (Family::GrepFlood, &["grep -rn x .", "cd a && LC_ALL=C rg x | sort", "git grep x"][..]),
        (
            Family::FilePrint,
            &["cd x && cat a", "cat a; echo ---; sed -n 1,900p b", "cat a | grep x"],
        ),
        (
            Family::FilePrint,
            &["find . -name '*.rs' | xargs cat", "timeout 5 /usr/bin/tail -n 900 a"],
        ),
        (Family::GitShow, &["git -C repo --no-pager diff", "git log -p", "git show HEAD | cat"]),
        (
            Family::Test,
            &["npm run test", "cargo test 2>&1 | tail -n 900", "python -m pytest; cat log"],
        ),
        (Family::Build, &["make -j2", "npx tsc", "cargo build > log; cargo build"]),
        (
            Family::Unknown,
            &["./report; cat a", "cat a | ./report", "echo 'cat a'", "cat 'a", "git log"],
        ),
    ] {
        commands.iter().for_each(|command| assert_eq!(Family::of(command), family, "{command}"));
    }
}

#[test]
fn a_window_of_short_lines_has_the_first_80_and_the_last_30() {
    let text: String = (1..=5000).map(|number| format!("{number}\n")).collect();
    let short = head_errors_tail(&text, 7000);
    assert!(short.contains("\n80\n[… lines 81-4970 left out …]\n4971\n"), "{short}");
}

#[test]
fn hits_are_counted_by_file_and_a_log_is_not_taken_for_hits() {
    let hits: String = (1..=9).map(|line| format!("my dir/é.rs:{line}:x{line}\n")).collect();
    let short = hits_by_file(&format!("{hits}grep: b: Permission denied\nc.md:x\n"), 7000).unwrap();
    let listed = "[10 hits in 2 files, by file:]\nmy dir/é.rs (9)\n 1:x1\n 2:x2\n 3:x3\nc.md (1)\n x\n\
                  [1 of 1 other lines:]\ngrep: b: Permission denied\n";
    assert!(short.starts_with(listed), "{short}");
    assert_eq!(hits_by_file("2026-01-05 10:41:40 up\n2026-01-05T10:41:41Z down\n", 7000), None);
}

#[test]
fn a_diff_becomes_a_count_for_each_file() {
    let file = |name| {
        format!(
            "diff --git a/{name} b/{name}\n--- a/{name}\n+++ b/{name}\n@@ -1 +1,2 @@\n--- x\n+y\n+z\n"
        )
    };
    let text = format!("commit 1\n\n    One\n\n{}{}\ncommit 2\n", file("a b"), file("c"));
    let short = diff_by_file(&text, 7000).unwrap();
    assert!(
        short.starts_with("commit 1\n\n    One\n\na b: +2 -1 lines\nc: +2 -1 lines\n\ncommit 2\n"),
        "{short}"
    );
    assert_eq!(diff_by_file("commit 1\n", 7000), None);
}

#[test]
fn each_language_gives_its_symbols_with_their_lines() {
    for (file, source, expected) in [
        (
            "a.rs",
            "impl<T> A<T> {\n    pub async fn b(\n        c: u8,\n    ) {\n    }\n}\nstruct D;\n",
            "A<T> 1-6, b 2-5, D 7-7",
        ),
        ("a.py", "class A:\r\n    def b(self):\r\n        pass\r\n\r\nx = 1\r\n", "A 1-3, b 2-3"),
        ("a.go", "func (a *A) B() {\n\treturn\n}\ntype C struct {\n}\n", "B 1-3, C 4-5"),
        (
            "a.ts",
            "export class A {\n  b(c: number): void {\n    if (c) {\n    }\n  }\n}\nconst d = async (e) => {\n};\n",
            "A 1-6, b 2-5, d 7-8",
        ),
        (
            "A.java",
            "public class A\n{\n    public static List<B> c(int d) {\n    }\n}\n",
            "A 1-5, c 3-4",
        ),
        ("a.rb", "module A\n  def b?\n    1\n  end\nend\n", "A 1-5, b? 2-4"),
        ("a.php", "<?php\nfinal class A {\n  public function b() {\n  }\n}\n", "A 2-5, b 3-4"),
        ("a.txt", "def a():\n", ""),
    ] {
        let found: Vec<_> = symbols(file.as_ref(), source).iter().map(Symbol::by_name).collect();
        assert_eq!(found.join(", "), expected, "{file}");
    }
}

#[test]
fn an_outline_does_not_show_the_start_of_a_secret() {
    let secret = format!("made-up-outlined-{}", "0123456789".repeat(10));
    secrets::remember(Secret::key("OUTLINED", &secret));
    let source = format!("def connect(key='{secret}'):\n{}", "    step()\n".repeat(2000));
    let note = outline_note("a.py".as_ref(), &source).unwrap();
    assert!(note.ends_with("def connect(key='[masked secret: OUTLINED]')"), "{note}");
}

#[test]
fn a_review_comes_after_a_long_stretch_and_then_waits_out_its_cooldown() {
    let start = Instant::now();
    let mut adviser = Adviser::new(&defaults(), start);
    let mut notes_at = |minutes, failed| {
        adviser.command_ended(failed);
        adviser.round_ended(start + Duration::from_mins(minutes)).len()
    };
    let notes = [(4, false), (5, false), (6, true), (7, true), (10, true)]
        .map(|(at, failed)| notes_at(at, failed));
    assert_eq!(notes, [0, 1, 0, 0, 1]);
}

#[test]
fn rules_that_do_not_fit_one_reminder_take_turns() {
    let rules = ["a", "b", "c"].map(|letter| letter.repeat(500)).into();
    let now = Instant::now();
    let mut adviser = Adviser::new(&Context { rules, reminder_interval: 1, ..defaults() }, now);
    let mut next = || {
        let note = adviser.round_ended(now).concat();
        ["aa", "bb", "cc"].map(|rule| note.contains(rule))
    };
    assert_eq!([next(), next()], [[true, true, false], [true, false, true]]);
}

#[test]
fn output_that_cannot_be_saved_is_not_shortened_and_advice_to_log_comes_once() {
    let mut governor = OutputGovernor::new(defaults().governor, "/dev/null/folder".into());
    let long = "a line\n".repeat(3000);
    let mut rule = |command, shown| {
        governor.decide_for_command(command, CommandOutput { shown, ..CommandOutput::default() })
    };
    assert_eq!(rule("cat a", &long), OutputDecision::Keep);
    assert_eq!(rule("cargo test | tail", "ok"), OutputDecision::Keep);
    assert!(matches!(rule("cargo test", "ok"), OutputDecision::Advise(_)));
    assert_eq!(rule("cargo test --lib", "ok"), OutputDecision::Keep);
}

proptest! {
    #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_output_gives_a_bounded_short_form_that_ends_as_it_did(
        parts in prop::collection::vec(("(\n|\r\n|é🙂|a/b.c:1:|diff --git a/x b/|ERROR |@@|\\+|x){1,4}", 1..400usize), 0..12),
    ) {
        let text = parts.iter().map(|(part, times)| part.repeat(*times)).collect::<String>() + "the end\n";
        for short in [Some(head_errors_tail(&text, 3500)), hits_by_file(&text, 3500), diff_by_file(&text, 3500)].into_iter().flatten() {
            prop_assert!(short.len() < 5000 && short.ends_with("the end\n"), "{}", short);
        }
    }
}
