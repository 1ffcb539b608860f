//! Claude Code's arguments for `Grep`.

use super::*;

#[tokio::test]
async fn grep_honours_each_of_claude_codes_arguments() {
    let bench = Bench::new();
    bench.put("a.py", "one\nTodo x1 x2\nthree\nfour\n");
    bench.put("lib/b.rs", "todo\r\ntodo {\r\n}\r\n");
    bench.put("app.log", "todo\nlost\0\0\ntodo\n");
    bench.put("my c.md", "todo\n");
    let paths = |more: Value| {
        let mut call = json!({"pattern": "todo", "-i": true, "output_mode": "files_with_matches"});
        call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        call
    };
    for (call, expected) in [
        (paths(json!({})), "a.py\nlib/b.rs\nmy c.md\n"),
        (paths(json!({"-i": false, "-A": 3})), "lib/b.rs\nmy c.md\n"),
        (paths(json!({"type": "rust"})), "lib/b.rs\n"),
        (paths(json!({"glob": "*.py,lib/*.{rs,c}"})), "a.py\nlib/b.rs\n"),
        (paths(json!({"glob": "*.py *.md"})), "a.py\nmy c.md\n"),
        (paths(json!({"glob": "my c.md"})), "my c.md\n"),
        (paths(json!({"glob": "!lib/"})), "a.py\nmy c.md\n"),
        (paths(json!({"output_mode": "count"})), "a.py:1\nlib/b.rs:2\nmy c.md:1\n"),
        (paths(json!({"offset": 2, "head_limit": 1})), "my c.md\n"),
        (paths(json!({"offset": 9})), "[There are only 3, all before that offset.]"),
        (
            paths(json!({"offset": 1, "head_limit": 1})),
            "lib/b.rs\n[There are more. Go on with offset=2, or narrow the search to see them.]",
        ),
        (json!({"pattern": "three", "-A": 1}), "a.py:3:three\na.py-4-four\n"),
        (json!({"pattern": "four", "-B": 1, "-n": false}), "a.py-three\na.py:four\n"),
        (json!({"pattern": "^one", "-C": 1}), "a.py:1:one\na.py-2-Todo x1 x2\n"),
        (json!({"pattern": r"x\d", "-o": true}), "a.py:2:x1\na.py:2:x2\n"),
        (json!({"pattern": r"\{.*\}", "multiline": true}), "lib/b.rs:2:todo {\nlib/b.rs:3:}\n"),
        (json!({"pattern": r"three\nfour", "multiline": true, "output_mode": "count"}), "a.py:1\n"),
        (json!({"pattern": r"\{.*\}"}), "[No matches.]"),
        (
            json!({"pattern": r"todo\ntodo", "multiline": true, "output_mode": "count"}),
            "lib/b.rs:1\n",
        ),
        (paths(json!({"path": "lib", "glob": "lib/**/*.rs"})), "lib/b.rs\n"),
        (paths(json!({"path": "app.log", "output_mode": "count"})), "app.log:2\n"),
    ] {
        assert_eq!(bench.ok("Grep", call.clone()).await, expected, "{call}");
    }
    bench.fails("Grep", json!({"pattern": r"three\nfour"}), "set multiline").await;
    bench.fails("Grep", paths(json!({"type": "klingon"})), "klingon").await;
    bench.fails("Grep", paths(json!({"output_mode": "lines"})), "output_mode").await;
    bench.fails("Grep", paths(json!({"glob": "*.py ../*"})), "cannot lead out").await;

    bench.put("many", "hit\n".repeat(1500));
    let all = bench.ok("Grep", json!({"pattern": "hit", "head_limit": 0})).await;
    assert_eq!(all.lines().count(), 1500);
}
