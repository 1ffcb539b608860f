//! Edits around a completed codon: of the order, of its loop, and of how the run is started.

use serde_json::{Value, json};

use crate::edits::{completed_by, plain, saying};
use crate::world::{World, codon, obedient, repeated};

#[test]
fn codons_that_swap_places_run_again_in_the_new_order() {
    let server = obedient();
    let world = World::serving(&server, ["x", "a", "b", "z"].map(plain));
    world.execute(&[]).exits(0);
    world.write_hank(json!(["x", "b", "a", "z"].map(plain)));
    assert_eq!(completed_by(&world, &["-y"]), "b a z");
    world.write_hank(json!(["x", "a", "b", "z"].map(plain)));
    assert_eq!(completed_by(&world, &["--keep-completed"]), "");
    assert_eq!(completed_by(&world, &[]), "");
}

#[test]
fn keeping_a_result_despite_one_edit_accepts_no_other() {
    let server = obedient();
    let capped = |prompt: &str, tokens: u32| {
        json!([codon("a", json!({"promptText": prompt, "budget": {"maxOutputTokens": tokens}}))])
    };
    let world = World::serving(&server, []);
    world.write_hank(capped("$true", 1));
    world.execute(&[]).exits(75);
    world.write_hank(capped("$true # anew", 1));
    world.execute(&["--keep-completed"]).exits(75).reports("was cut short by its limit");
    world.write_hank(capped("$true # anew", 1000));
    assert_eq!(completed_by(&world, &["-y"]), "a");
}

#[test]
fn iterations_that_never_ran_leave_the_run_incomplete() {
    let server = obedient();
    let hank = |limit| json!([repeated(limit, json!([plain("r")])), plain("z")]);
    let world = World::serving(&server, []);
    world.write_hank(hank(1));
    world.execute(&[]).exits(0);
    world.write_hank(hank(2));
    world.execute(&["--keep-completed"]).exits(75).reports("Codon r#1");
}

#[test]
fn a_new_rule_for_the_end_of_a_loop_is_applied() {
    let server = obedient();
    let hank = |lines: u32| {
        let mut round = repeated(1, json!([saying("r", "$echo >> log")]));
        let run = format!("test $(wc -l < log) -ge {lines}");
        round["terminateOn"] = json!({"type": "commandSucceeds", "run": run, "limit": 5});
        json!([round])
    };
    let world = World::serving(&server, []);
    world.write_hank(hank(2));
    world.execute(&[]).exits(0);
    world.write_hank(hank(3));
    assert_eq!(completed_by(&world, &["-y"]), "r#1 r#2");
}

#[test]
fn a_loop_that_runs_again_has_its_whole_budget() {
    let server = obedient();
    let hank = |prompt: &str| {
        let mut round = repeated(2, json!([saying("r", prompt)]));
        round["budget"] = json!({"maxDollars": 0.0005});
        json!([round])
    };
    let world = World::serving(&server, []);
    world.write_hank(hank("One."));
    world.execute(&[]).exits(0);
    world.write_hank(hank("Two."));
    assert_eq!(completed_by(&world, &["-y"]), "r#0 r#1");
}

#[test]
fn the_ceiling_is_no_failure_that_can_be_ignored() {
    let server = obedient();
    let keys =
        json!({"promptText": "$true", "onFailure": "ignore", "budget": {"onExceeded": "fail"}});
    let world = World::serving(&server, [codon("a", keys)]);
    world.execute(&["--max-cost", "0.0001"]).exits(1);
    world.execute(&["--max-cost", "1"]).exits(0).reports("Resuming inside codon a");
}

#[test]
fn another_model_reruns_a_finished_execution_and_only_goes_on_with_an_unfinished_one() {
    let server = obedient();
    let world = World::serving(&server, [plain("a"), saying("b", "Fail.")]);
    world.execute(&[]).exits(1);
    world.write_hank(json!([plain("a"), plain("b")]));
    assert_eq!(completed_by(&world, &["-y", "--model", "gpt-5-mini"]), "b");
    assert_eq!(completed_by(&world, &[]), "");
    assert_eq!(completed_by(&world, &["--model", "sonnet"]), "a b");
}

#[test]
fn a_variable_that_may_be_an_input_is_asked_about() {
    let prompt = "$echo $TICKET$S3_KEY > seen";
    let requiring = json!({"hank": [saying("a", prompt)], "requirements": {"env": ["S3_KEY"]}});
    let cases: [(&str, Value); 2] =
        [("HANKWEAVE_TICKET", json!({"hank": [saying("a", prompt)]})), ("S3_KEY", requiring)];
    for (variable, hank) in cases {
        let server = obedient();
        let mut world = World::serving(&server, []);
        world.write_json("hank.json", &hank);
        world.set(variable, "reports/2031/january-4471.csv").execute(&[]).exits(0);
        world.set(variable, "reports/2031/february-9182.csv");
        world.execute(&[]).exits(75).reports("Codon a").reports("has changed");
        assert_eq!(completed_by(&world, &["--rerun-changed"]), "a");
        assert_eq!(world.read("exec/agentRoot/seen"), "reports/2031/february-9182.csv\n");
    }
}

#[test]
fn a_resume_from_another_shell_keeps_the_variables_and_the_providers_address() {
    let server = obedient();
    let mut world = World::serving(&server, [saying("a", "Fail.")]);
    world.set("HANKWEAVE_TICKET", "T-1").set("HANKWEAVE_SESSION", "not-for-the-disk");
    world.execute(&[]).exits(1);
    assert!(!world.read("exec/.hankweave/settings.json").contains("not-for-the-disk"));
    ["HANKWEAVE_TICKET", "HANKWEAVE_SESSION"].into_iter().for_each(|name| world.unset(name));
    world.write_hank(json!([saying("a", "$echo $TICKET > seen")]));
    world.execute(&["-y"]).exits(1).reports("started with HANKWEAVE_SESSION");
    let record = world.read("exec/.hankweave/settings.json");
    assert!(record.contains(&format!(r#""ANTHROPIC_BASE_URL": "{}""#, server.url())), "{record}");
    world.unset("ANTHROPIC_BASE_URL");
    world.execute(&["-y", "--forget", "HANKWEAVE_SESSION"]).exits(0);
    assert_eq!(world.read("exec/agentRoot/seen"), "T-1\n");
}

#[test]
fn a_codon_that_edited_the_data_in_place_is_not_run_again_unasked() {
    let server = obedient();
    let appending =
        |word| json!([saying("a", &format!("$echo {word} >> read_only_data_source/notes.txt"))]);
    let world = World::serving(&server, []);
    world.write_hank(appending("one"));
    world.execute(&["--writable-data"]).exits(0);
    world.write_hank(appending("two"));
    world.execute(&["-y"]).exits(75).reports("--writable-data keeps no copy");
    assert_eq!(world.read("data/notes.txt"), "alpha\nbeta\none\n");
}

#[test]
fn a_sentinels_files_count_as_its_codons() {
    let server = obedient();
    let watched = codon("a", json!({"sentinels": [{"sentinelConfig": "watch.json"}]}));
    let world = World::serving(&server, [watched]);
    let sentinel = json!({
        "id": "watch", "name": "Watch", "model": "anthropic/claude-haiku-4-5", "userPromptFile": "watch.md",
        "trigger": {"type": "event", "on": ["codon.completed"]}, "execution": {"strategy": "immediate"},
    });
    world.write_json("watch.json", &sentinel);
    world.write("watch.md", "Sum up.");
    world.execute(&[]).exits(0);
    world.write("watch.json", sentinel.to_string());
    assert_eq!(completed_by(&world, &[]), "");
    world.write("watch.md", "Sum up, briefly.");
    assert_eq!(completed_by(&world, &[]), "a");
}
