//! The context economy, and the report of where tokens went.

use std::fs;

use serde_json::{Value, json};

use crate::noisy::{self, Step};
use crate::provider::{Reply, Seen, Server, reply, too_long};
use crate::world::{World, codon, done, shell, step};

fn read(path: &str) -> Reply {
    reply().tool("Read", json!({"file_path": path}))
}

/// One codon with `keys`, in a workspace that holds the noisy job's files.
fn noisy_world(server: &Server, mut keys: Value) -> World {
    keys["rigSetup"] = json!([step("cp -R read_only_data_source/job/. .")]);
    let world = World::serving(server, [codon("a", keys)]);
    noisy::files().iter().for_each(|(path, text)| world.write(&format!("data/job/{path}"), text));
    world
}

fn noisy_replies() -> impl Iterator<Item = Reply> {
    let calls = noisy::STEPS.iter().map(|step| match step {
        Step::Shell(command) => shell(command),
        Step::Read(path) => read(path),
    });
    calls.chain([done()])
}

/// The tool results that the model was sent last.
fn results(server: &Server) -> Vec<String> {
    let last = server.requests().pop().unwrap();
    last.results().into_iter().map(|(text, _)| text.to_owned()).collect()
}

fn results_of(context: Value, replies: impl IntoIterator<Item = Reply>) -> Vec<String> {
    let server = Server::start(replies.into_iter().chain([done()]));
    noisy_world(&server, json!({"context": context})).execute(&[]).exits(0);
    results(&server)
}

fn pointer(result: &str) -> &str {
    let (_, rest) = result.split_once("All of it is in ").unwrap_or_else(|| panic!("{result}"));
    rest.split_once(']').unwrap().0
}

fn assert_only_grows(requests: &[Seen]) {
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[test]
fn the_noisy_job_takes_under_a_quarter_of_the_bytes_and_no_request_rewrites_an_earlier_one() {
    let bytes_with = |flags: &[&str]| {
        let server = Server::start(noisy_replies());
        noisy_world(&server, json!({})).execute(flags).exits(0);
        assert_only_grows(&server.requests());
        server.requests().iter().map(|seen| seen.body.to_string().len()).sum::<usize>()
    };
    let (plain, thrifty) = (bytes_with(&[]), bytes_with(&["--economy"]));
    assert!(thrifty * 4 < plain, "{thrifty} against {plain}");
}

#[test]
fn a_fact_in_the_middle_of_an_output_is_in_its_short_form_and_in_the_saved_whole() {
    // What git prints for a new file, so that the test needs no git.
    let diff = "{ printf 'diff --git a/a b/a\\n@@ -0,0 +1 @@\\n'; sed 's/^/+/' app.log; } > a.diff; \
                printf '#!/bin/sh\\ncat a.diff\\n' > git; chmod +x git";
    let cases = [
        (shell("grep -rn TODO src"), "FACT-source"),
        (
            reply().tool("Grep", json!({"pattern": "TODO", "glob": "module{1[6-9],2[0-3]}.ts"})),
            "FACT-source",
        ),
        (shell("cd . && cat app.log"), "FACT-log"),
        (shell("head -n 2650 app.log | tail -n 300; echo end"), "FACT-log"),
        (shell("cat bundle.json"), "FACT-line"),
        (shell("for f in src/*.ts; do cat $f; done"), "FACT-source"),
        (shell("./git show"), "FACT-log"),
    ];
    let (calls, facts): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let server = Server::answering(move |seen| match seen.results()[..] {
        [] => shell(diff),
        [.., (short, _)] if seen.number % 2 == 0 => {
            shell(&format!("grep -o 'FACT-[a-z]*' {}", pointer(short)))
        }
        _ => calls.get(seen.number / 2).cloned().unwrap_or_else(done),
    });
    noisy_world(&server, json!({"context": {}})).execute(&[]).exits(0);

    let results = results(&server);
    assert_eq!(results.len(), 1 + 2 * facts.len());
    for (pair, fact) in results[1..].chunks(2).zip(facts) {
        assert!(pair[0].len() < 7500 && pair[0].contains(fact), "{}", pair[0]);
        assert_eq!(pair[1].trim(), fact);
    }
}

#[test]
fn a_file_that_changed_in_the_lines_left_out_is_not_called_unchanged() {
    let make = shell("seq -f 'the row with the number %g' 1000 1899 > rows.txt");
    let change = shell("sed -i s/1500/7500/ rows.txt");
    let results = results_of(json!({}), [make, read("rows.txt"), change, read("rows.txt")]);
    assert!(!results[1].contains("1500"), "{}", results[1]);
    assert!(!results[3].contains("unchanged"), "{}", results[3]);
}

#[test]
fn a_short_form_keeps_the_status_the_errors_and_the_last_lines() {
    let command = "cat app.log; echo odd remark >&2; cat app.log; exit 3";
    let short = results_of(json!({}), [shell(command)]).remove(0);
    for kept in ["handled request 1\n", "ERROR worker-1", "odd remark", "request 5000\n", "code 3"]
    {
        assert!(short.contains(kept), "{kept:?} is not in {short}");
    }
    assert!(short.contains("Shortened from 10001 line(s)"), "{short}");
}

#[test]
fn each_mode_of_the_governor_does_what_it_says() {
    let of = |governor: Value, command: &str| {
        results_of(json!({"bash": {"governor": governor}}), [shell(command)]).remove(0)
    };
    let (print, count) = ("head -n 300 app.log", "seq 100000 101900");
    let advised = of(json!({"mode": "suggest"}), print);
    assert!(advised.contains("request 150\n") && advised.contains("Next time filter it"));
    assert!(!of(json!({"mode": "off"}), print).contains("[hankweave"));
    assert!(!of(json!({"threshold_tokens": 9000}), print).contains("[hankweave"));
    assert!(of(json!({}), count).contains("\n101000\n"));
    assert!(!of(json!({"families": {"unknown": "replace"}}), count).contains("\n101000\n"));
}

#[test]
fn a_repeated_read_gets_a_note_but_a_retry_a_range_and_a_changed_file_get_the_text() {
    let range = reply().tool("Read", json!({"file_path": "service.py", "offset": 1}));
    let change = shell("echo '# end' >> service.py");
    let again = || read("./service.py");
    let results = results_of(json!({}), [again(), again(), again(), range, change, again()]);
    let has_text: Vec<_> = results.iter().map(|text| text.contains("part_16 =")).collect();
    assert_eq!(has_text, [true, false, true, true, false, true]);
    assert!(results[0].contains("\n21-39 def handle_1(request)"), "{}", results[0]);
    assert!(results[1].contains("unchanged since you read it"));

    let reads = json!({"reads": {"duplicate_mode": "warn", "skeleton_hints": false}});
    let results = results_of(reads, [again(), again()]);
    assert!(!results[0].contains("[hankweave"));
    assert!(results[1].contains("part_16 =") && results[1].contains("unchanged since"));
}

#[test]
fn a_read_leaves_out_only_repeats_and_a_write_cannot_lose_them() {
    let plant = shell("sed -i '300s/^/FACT-read/' service.py");
    let range = reply().tool("Read", json!({"file_path": "service.py", "offset": 1}));
    let write = || reply().tool("Write", json!({"file_path": "service.py", "content": ""}));
    let results = results_of(json!({}), [plant, read("service.py"), write(), range, write()]);
    assert!(results[1].contains("[… lines 31-299 left out …]\nFACT-read\n"), "{}", results[1]);
    assert!(results[2].contains("not line 31"), "{}", results[2]);
    assert!(results[3].lines().count() == 600 && results[4].starts_with("Wrote 0 bytes"));
}

#[test]
fn a_read_is_never_withheld_after_a_compaction() {
    let summary = reply().text("I read service.py.");
    let server =
        Server::start([read("service.py"), too_long(), summary, read("service.py"), done()]);
    noisy_world(&server, json!({"context": {}, "autoCompact": true})).execute(&[]).exits(0);
    assert!(results(&server).pop().unwrap().contains("part_16 ="));
}

#[test]
fn the_index_follows_the_files_and_says_what_it_lacks() {
    let index = |input: Value| reply().tool("Index", input);
    let change = "printf '//! Parses dates.\\nfn parse_day() {\\n}\\n' > dates.rs; echo app.log > .gitignore; \
                  echo A=hidden > .env; mkdir node_modules; echo x > node_modules/x.js";
    let calls = [
        index(json!({"query": "dates"})),
        shell(change),
        index(json!({"query": "parse_day"})),
        index(json!({})),
    ];
    let results = results_of(json!({}), calls);
    assert!(results[0].starts_with("[0 of 87 indexed files match"), "{}", results[0]);
    assert!(
        results[2].starts_with("dates.rs (~11 tokens) Parses dates.\n  2-3 fn parse_day()\n[1 of"),
        "{}",
        results[2]
    );
    for left_out in ["\napp.log", ".env", "node_modules"] {
        assert!(!format!("\n{}", results[3]).contains(left_out), "{left_out}");
    }

    let calls = [index(json!({})), index(json!({"path": "read_only_data_source/notes.txt"}))];
    let results = results_of(json!({"anatomy": {"max_files": 5}}), calls);
    assert!(
        results[0].contains("The index is incomplete: it stopped at 5 files"),
        "{}",
        results[0]
    );
    assert!(results[1].starts_with("read_only_data_source/notes.txt (~3 tokens) alpha\n"));
}

#[test]
fn without_the_block_nothing_is_added_and_a_codon_can_opt_out() {
    let server = Server::start([done(), done(), done()]);
    let out = json!({"context": {"enabled": false}});
    let world = World::serving(&server, [codon("a", json!({})), codon("b", out)]);
    world
        .write_json("hankweave.json", &json!({"context": {"enabled": true, "language": "German"}}));
    world.execute(&[]).exits(0);
    let requests = server.requests();
    assert!(requests[0].system.ends_with("Reply in German.") && requests[0].tools.len() == 8);
    assert!(!requests[1].system.contains("German") && requests[1].tools.len() == 7);
    assert_eq!(requests[1].last_user_text(), "Do b.");
}

#[test]
fn a_fresh_codon_is_told_what_earlier_ones_changed_and_said_within_the_budget() {
    let write = reply().tool("Write", json!({"file_path": "untracked.txt", "content": "x"}));
    let server = Server::start([shell("echo 1 > a.md"), write, reply().text("Wrote the plan.")]);
    server.push([shell("rm a.md"), reply().text("word ".repeat(1000)), done(), done(), done()]);
    let tracked = json!({"checkpointedFiles": ["*.md"]});
    let world = World::serving(
        &server,
        [
            codon("a", tracked.clone()),
            codon("b", tracked),
            codon("c", json!({"context": {"session_digest_budget_tokens": 130}})),
            codon("d", json!({"continuationMode": "continue-previous"})),
            codon("e", json!({"context": {"budgets": {"builtin": 0}}})),
        ],
    );
    world.execute(&["--economy"]).exits(0);

    let prompts: Vec<_> =
        server.requests().iter().map(|it| it.last_user_text().to_owned()).collect();
    assert_eq!([&prompts[0], &prompts[6], &prompts[7]], ["Do a.", "Do d.", "Do e."]);
    let told = "a (completed). Changed: a.md, untracked.txt. Said: Wrote the plan.\n</earlier-steps>\n\nDo b.";
    assert!(prompts[3].ends_with(told), "{}", prompts[3]);
    assert!(
        prompts[5].contains("b (completed). Changed: a.md (deleted). Said: word"),
        "{}",
        prompts[5]
    );
    assert!(prompts[5].len() - "\n\nDo c.".len() <= 455, "{}", prompts[5]);
}

#[test]
fn rules_and_a_task_review_ride_on_tool_results() {
    let commands = ["exit 1", "true", "exit 2", "exit 3", "exit 4", "exit 5"];
    let server = Server::start(commands.map(shell).into_iter().chain([done()]));
    let context = json!({"rules": ["Never push."], "reinjection_interval": 3, "enabled": true});
    World::serving(&server, [codon("a", json!({"context": context}))]).execute(&[]).exits(0);

    let has = |text| results(&server).iter().map(|it| it.contains(text)).collect::<Vec<_>>();
    assert_eq!(has("still hold:\n- Never push."), [false, false, true, false, false, true]);
    assert_eq!(has("2 commands in a row have failed"), [false, false, false, true, false, false]);
    assert!(server.requests()[0].system.ends_with("- Never push."));
    assert_only_grows(&server.requests());
}

#[test]
fn the_report_keeps_the_providers_counts_apart_from_estimates() {
    let server = Server::start(noisy_replies().map(|reply| reply.usage(1000, 100).cached(3000, 0)));
    let world = noisy_world(&server, json!({"context": {}}));
    world.execute(&[]).exits(0);

    let report = world.run(&["--report", "-e", "exec", "--json"]).exits(0).stdout;
    let report: Value = serde_json::from_str(&report).unwrap();
    let (counted, estimated) = (&report["counted"], &report["estimated"]);
    let cost = server.ledger().cost(1.0, 5.0, 0.1, 1.25);
    for (row, name) in [
        (&counted["total"], "total"),
        (&counted["byCodon"][0], "a"),
        (&counted["byModel"][0], "claude-haiku-4-5"),
    ] {
        assert!(row["name"].as_str().unwrap().starts_with(name), "{row}");
        assert!((row["cost"].as_f64().unwrap() - cost).abs() < 1e-9, "{row}");
        assert_eq!(
            (&row["tokens"]["inputTokens"], &row["cacheHitRate"]),
            (&json!(7000), &json!(0.75))
        );
    }
    let tokens = |text: &str| (text.len() as f64 / 3.5).ceil() as u64;
    let sent: u64 =
        server.requests().iter().flat_map(Seen::results).map(|(text, _)| tokens(text)).sum();
    let by_tool = estimated["byTool"].as_array().unwrap();
    assert_eq!(by_tool.iter().map(|row| row["tokensSent"].as_u64().unwrap()).sum::<u64>(), sent);
    assert_eq!(estimated["largestOutputs"][0]["subject"], "cat app.log");
    assert_eq!(estimated["repeatedReads"][0]["reads"], 2);
    assert_eq!(estimated["economy"]["shortenedResults"], 6);

    let text =
        world.run(&["--report", "-e", "exec"]).exits(0).prints("75%").prints("a: service.py");
    text.prints("The context economy shortened 6 result(s)");
    fs::remove_dir_all(world.path("exec/.hankweave/runs")).unwrap();
    world.run(&["--report", "-e", "exec"]).exits(0).prints("75%").prints("shortened nothing");
}

#[test]
fn keys_that_are_not_taken_over_or_are_misplaced_are_refused_by_name() {
    let refused = |context: Value, message: &str| {
        let world = World::serving(&Server::start([]), [codon("a", json!({"context": context}))]);
        world.run(&["hank.json", "data", "--validate"]).exits(1).reports(message);
    };
    refused(json!({"dashboard": {"enabled": true}}), "dashboard");
    refused(json!({"autoMemory": {"enabled": true}}), "move it to overrides.context");

    let mut world = World::serving(&Server::start([]), [codon("a", json!({}))]);
    world.set("HANKWEAVE_RUNTIME_CONTEXT_AUTO_DREAM_ENABLED", "true");
    world.execute(&[]).exits(1).reports("context.autoDream needs context.autoMemory");
}

#[test]
fn what_the_index_and_a_search_leave_out_is_said_and_can_be_found() {
    let index = |input: Value| reply().tool("Index", input);
    let many = shell("for n in $(seq 100); do echo \"def step_$n(): pass\"; done > many.py");
    let grep = reply().tool("Grep", json!({"pattern": "."}));
    let results = results_of(json!({}), [many, index(json!({"query": "step_77"})), grep]);
    assert!(
        results[1].contains("77-77 def step_77") && results[1].contains("[and 70 more"),
        "{}",
        results[1]
    );
    assert!(
        results[2].ends_with("only the first hits. Narrow the pattern or the path for more.]"),
        "{}",
        results[2]
    );
}

#[test]
fn the_index_does_not_show_the_start_of_a_secret() {
    let write = shell(r#"echo "def connect(key='$DEPLOY_TOKEN'): pass" > keyed.py"#);
    let server = Server::start([write, reply().tool("Index", json!({"query": "keyed"})), done()]);
    let mut world = World::serving(&server, [codon("a", json!({"context": {}}))]);
    world.set("DEPLOY_TOKEN", format!("made-up-{}", "0123456789".repeat(120)));
    world.execute(&[]).exits(0);
    let index = &results(&server)[1];
    assert!(index.contains("[masked secret: DEPLOY_TOKEN]"), "{index}");
    assert!(!index.contains("made-up-0"), "{index}");
}
