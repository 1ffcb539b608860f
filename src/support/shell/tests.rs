use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn commands(source: &str) -> Vec<String> {
    let script = Script::parse(source);
    assert_eq!(script.doubt, None, "{source}");
    let line = |command: &Command| {
        command.unwrapped().iter().map(|word| &*word.text).collect::<Vec<_>>().join("·")
    };
    script.commands.iter().map(line).filter(|line| !line.is_empty()).collect()
}

#[test]
fn every_command_is_found_with_its_words_as_the_shell_reads_them() {
    for (source, expected) in [
        ("a && b || c; d | e |& f & g\nh", &["a", "b", "c", "d", "e", "f", "g", "h"][..]),
        (r#"'r'"m" \-rf "a \"b\"" é\ x"#, &[r#"rm·-rf·a "b"·é x"#]),
        (
            "echo \"$(rm a)\" `rm b` <(rm c)",
            &["echo·$(rm a)·`rm b`·<(rm c)", "rm·a", "rm·b", "rm·c"],
        ),
        ("for x in $(a); do if b; then (c); fi; done; f() { d; }", &["a", "b", "c", "d"]),
        ("X=$(a) b; Y=1", &["b", "a"]),
        ("cd a && git >log push -f", &["cd·a", "git·push·-f"]),
        ("r\\\nm \\\n  -rf x", &["rm·-rf·x"]),
        ("cat <<EOF | sh\n$(a)\nEOF", &["cat", "sh", "a"]),
        ("cat > f <<'EOF'\n`a` $(b)\nEOF", &["cat"]),
        ("echo 'a; $(b)' # ; c", &["echo·a; $(b)"]),
        ("timeout -k 1 5 nice -n 3 nohup stdbuf -oL xargs rm a", &["rm·a"]),
        ("xargs -I{} rm {}; command -v rm", &["xargs·-I{}·rm·{}", "command·-v·rm"]),
        ("export A=1", &["export·A=1"]),
    ] {
        assert_eq!(commands(source), expected, "{source}");
    }
}

#[test]
fn redirects_name_files_and_not_descriptors() {
    let script = Script::parse("a >x 2>&1 <y; { b; } 2>>'z z' >&-; c >&w");
    let found: Vec<_> = script.redirects.iter().map(|it| (&*it.target.text, it.writes)).collect();
    assert_eq!(found, [("x", true), ("y", false), ("z z", true), ("w", true)]);
}

#[test]
fn a_script_that_may_hide_a_command_shows_it_or_is_doubted() {
    for source in [
        "echo 'a",
        "$X -rf a",
        "timeout 5 \"$X\"",
        "/bin/r? a",
        "{rm,a}",
        "$'\\x72m' a",
        "cat <<EOF\n`rm a`\nEOF",
        "cat <<EOF\n  $(rm a)\nEOF",
        "cat <<-EOF\n\t$(rm a)\n\tEOF",
        "echo ${x:-`rm a`}",
        "echo ${x#$(rm a)}",
        "echo `echo \\`rm a\\``",
        "ls\n\\rm a",
        "ls a\r#; rm a",
        &"a ".repeat(5001),
        &format!("{}rm a{}", "( ".repeat(2000), " )".repeat(2000)),
    ] {
        let script = Script::parse(source);
        let is_rm = |command: &Command| command.words.first().is_some_and(|it| it.text == "rm");
        assert!(script.doubt.is_some() || script.commands.iter().any(is_rm), "{source}");
    }
}

#[test]
fn a_line_that_may_start_very_many_commands_is_doubted_after_bounded_work() {
    let spellings = |script: &Script| -> Vec<_> {
        script.commands.iter().flat_map(Command::spellings).collect()
    };
    for (runner, times) in [("env eval ", 100), ("env eval ", 1100), ("env ", 2400)] {
        let script = Script::parse_deeply(&format!("{}rm a", runner.repeat(times)));
        assert!(script.doubt.is_some() && script.commands.len() < 1000, "{times}");
        assert!(spellings(&script).iter().map(String::len).sum::<usize>() < 20_000_000, "{times}");
    }
    let script = Script::parse_deeply(&format!("timeout 5 {}sh -c 'ls; rm a'", "env ".repeat(300)));
    assert!(script.doubt.is_none() && spellings(&script).contains(&"rm a".into()));
}

proptest! {
    #![proptest_config(Config { cases: 256, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_is_read_without_a_panic(source in r#"([a-cé"'`$(){}<>&|;#=\\ \n]|<<E|timeout |for |do )*"#) {
        let script = Script::parse(&source);
        prop_assert!(script.commands.iter().all(|it| it.unwrapped().len() <= it.words.len()));
    }
}
