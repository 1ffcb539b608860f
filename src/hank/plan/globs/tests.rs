use super::Globs;

fn globs(patterns: &[&str]) -> Globs {
    Globs::new(&patterns.iter().map(|pattern| pattern.to_string()).collect::<Vec<_>>()).unwrap()
}

/// Patterns, paths that they select, and paths that they do not.
const CASES: &[(&[&str], &[&str], &[&str])] = &[
    (&["*.md"], &["a.md", ".md", ".hidden.md", "é ü.md"], &["docs/a.md", "a.MD", "a.mdx"]),
    (&["**/*.md"], &["a.md", "x/.y/a.md"], &["x/a.txt"]),
    (&["**"], &["a", "x/.y/z"], &[]),
    (&["."], &["a", "x/y"], &[]),
    (&["src/**"], &["src/a", "src/x/y"], &["src", "srcs/a"]),
    (&["src/"], &["src/a"], &["src"]),
    (&["./out"], &["out", "out/a/b", "./out/a"], &["x/out", "outer"]),
    (&["a/**/b"], &["a/b", "a/x/y/b", "a/b/c"], &["a/x", "b"]),
    (&["!**/*.log", "**/*"], &["a.txt"], &["a.log", "x/a.log"]),
    (&["**/*", "!./node_modules"], &["x/node_modules/a"], &["node_modules/a/b"]),
    (&["!a"], &[], &["a", "b"]),
    (&["{a,b/{c,d}}.txt"], &["a.txt", "b/d.txt"], &["b.txt", "c.txt"]),
    (&["v{08..10}", "{a..c}", "{x}"], &["v09", "v10", "b", "{x}"], &["v9", "v11", "d", "x"]),
    (&["[a-c]?[!0-9]"], &["béx"], &["d1x", "a11", "a1"]),
    (&["[[:digit:]_-]"], &["7", "_", "-"], &["a"]),
    (&["app/[id]/*", "a (1)*", "[x"], &["app/[id]/p", "a (1).md", "[x"], &["app/id/p"]),
    (&[r"\*.md"], &["*.md"], &["a.md"]),
    (&["*.@(js|ts)", "*.(c|h)"], &["a.js", "a.ts", "a.h"], &["a.jsts", "a.o"]),
    (&["a?(b)", "x*(yz)", "+(1|2)"], &["a", "ab", "x", "xyzyz", "121"], &["abb", "xy", "13"]),
    (&["!(draft|old).md"], &["final.md", "drafts.md"], &["draft.md", "old.md", "final.txt"]),
    (&["src/!(*.test).ts"], &["src/a.ts"], &["src/a.test.ts"]),
    (&["/etc/*", "../*", ""], &[], &["etc/passwd", "a"]),
];

#[test]
fn patterns_select_what_they_should() {
    for (patterns, selected, others) in CASES {
        let globs = globs(patterns);
        for path in *selected {
            assert!(globs.is_match(path), "{patterns:?} should select {path}");
            for dir in std::path::Path::new(path).ancestors().skip(1) {
                assert!(globs.may_match_under(dir), "{patterns:?} would prune {dir:?}");
            }
        }
        for path in *others {
            assert!(!globs.is_match(path), "{patterns:?} should not select {path}");
            for dir in std::path::Path::new(path).ancestors().skip(1) {
                assert!(!globs.covers(dir), "{patterns:?} would take all of {dir:?}");
            }
        }
    }
}

#[test]
fn walks_can_skip_directories_with_nothing_to_match() {
    assert!(!globs(&["*.md", "src/*.rs"]).may_match_under("docs"));
    assert!(!globs(&["src/*.rs"]).may_match_under("src/deep"));
    assert!(!globs(&["**", "!**/node_modules/**"]).may_match_under("a/node_modules"));
    assert!(!globs(&["**", "!target"]).may_match_under("target"));
    assert!(globs(&["**", "!target/*.o"]).may_match_under("target"));
    assert!(globs(&["**", "!target/*.o"]).covers("src"));
}

#[test]
fn patterns_past_the_limits_are_refused() {
    for pattern in ["{1..99999999999}", &"{a,b}".repeat(40), "+(+(+(+(a))))", "[z-a]"] {
        assert_eq!(Globs::new(&["ok".into(), pattern.into()]).unwrap_err().index, 1);
    }
}
