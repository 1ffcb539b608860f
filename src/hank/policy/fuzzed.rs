//! Fuzz targets for rules, and for the commands and hosts that they are tried on.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::hosts::{Hosts, normal_host};
use super::{Call, Rules, Verdict};
use crate::hank::config::{Document, Report, Stage};
use crate::store::Layout;
use crate::support::fuzz::fuzz_target;
use crate::support::shell::launches_only;

const HOME: &str = "/nonexistent/home";

/// Without those that are malformed.
fn rules(keys: Value) -> Rules {
    let (keys, document) = (serde_json::from_value(keys).unwrap(), Document::default());
    Rules::read(&keys, &document.root(), Some(HOME.as_ref()), Stage::Shape, &mut Report::default())
}

fn verdict(rules: &Rules, tool: &str, input: &Value) -> Verdict {
    let layout = Layout::new("/nonexistent/exec");
    rules.judge(&Call::new(tool, input, &layout, &layout.workspace(), Some(HOME.as_ref())), false)
}

fuzz_target!(fuzz_rules, rounds = 100, |rule: &str| {
    let input = json!({"command": "cat a > b", "file_path": "~/a/b.pem", "url": "http://c.a.b"});
    let [allow, ask, deny] = ["allow", "ask", "deny"].map(|list| rules(json!({list: [rule]})));
    for tool in ["Bash", "Read", "Edit", "WebFetch", "mcp__a__b"] {
        assert_eq!(verdict(&allow, tool, &input), Verdict::Allow);
        match verdict(&ask, tool, &input) {
            Verdict::Allow => {}
            Verdict::Ask(_) => assert_ne!(verdict(&deny, tool, &input), Verdict::Allow),
            other => panic!("an ask rule gave {other:?}"),
        }
    }
});

fuzz_target!(fuzz_commands, |line: &str| {
    static RULES: LazyLock<Rules> = LazyLock::new(|| {
        rules(json!({"deny": ["Bash(rm *)", "Read(key)"], "allow": ["Bash(git *)"]}))
    });
    assert!(launches_only(line).is_none_or(|pruned| pruned.contains('&')));
    // A glob is expanded on the disk, where one with slashes could list any number of folders.
    let line = if line.contains(['*', '?', '[']) { line.replace('/', "_") } else { line.into() };
    verdict(&RULES, "Bash", &json!({"command": line}));
    let command = format!("true\nrm a\n{line}");
    assert_ne!(verdict(&RULES, "Bash", &json!({"command": command})), Verdict::Allow);
});

fuzz_target!(fuzz_hosts, |text: &str| {
    for written in text.lines() {
        let (allowed, denied) = (vec!["*".parse().unwrap()], Vec::from_iter(written.parse()));
        let hosts = Hosts { allowed, denied, ..Hosts::default() };
        assert!(hosts.denied.iter().all(|pattern| pattern.covers(pattern)));
        assert!(normal_host(written).is_none_or(|host| !hosts.admit(&host, 443)));
    }
});
