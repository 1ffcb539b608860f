//! The `hank` step.

use serde_json::{Value, json};

use super::{collected, column, command, extended, for_each, index, running, world_of};
use crate::world::{World, codon, step};

pub fn calling(path: &str, extra: Value) -> Value {
    extended(json!({"type": "hank", "id": "call", "path": path}), extra)
}

/// Writes `greet/`, a hank with two parameters, a prompt file, a rig and outputs of its own.
fn write_greeter(world: &World) {
    let keys = json!({
        "promptFile": "greet.md", "outputFiles": ["greeting"],
        "rigSetup": [{"type": "copy", "copy": {"from": "kit", "to": "kit"}}],
    });
    let mut greet = codon("greet", keys);
    greet.as_object_mut().unwrap().remove("promptText");
    let params = json!({"name": {"type": "string"}, "times": {"type": "integer", "default": 1}});
    world.write_json("greet/hank.json", &json!({"params": params, "hank": [greet]}));
    world.write(
        "greet/greet.md",
        "$echo $(cat kit/word) $HANKWEAVE_PARAM_NAME <%params.times%> > greeting",
    );
    world.write("greet/kit/word", "Hello");
    world.write("greet/kit/private.env", "x");
    world.write("greet/.gitignore", "*.env");
}

#[test]
fn a_called_hank_gets_its_parameters_and_its_changes_are_merged() {
    let (world, server) = world_of(json!([]));
    write_greeter(&world);
    let call = calling("greet", json!({"params": {"name": "<%params.who%>!", "times": 2}}));
    let after = command("after", "cat greeting > seen", json!({"outputFiles": ["seen"]}));
    world.write_json("hank.json", &json!({"params": {"who": {}}, "hank": [call, after]}));
    world.run(&["--validate"]).exits(0).prints("greet/hank.json");
    world.execute(&["--param", "who=<%item%>"]).exits(0);
    assert_eq!(world.read("out/seen"), "Hello <%item%>! 2\n");
    assert!(!world.exists("out/greeting"));
    world.execute(&[]).exits(0).prints("nothing to do");
    assert_eq!(server.requests().len(), 2);

    world.write("greet/kit/word", "Hi");
    world.execute(&[]).exits(0);
    assert_eq!(world.read("out/seen"), "Hi <%item%>! 2\n");
}

#[test]
fn a_called_hanks_defaults_and_variables_outdate_its_result_and_are_not_reused() {
    let call = calling("inner", json!({"inputs": [], "outputFiles": ["said"]}));
    let (mut world, _server) = world_of(json!([call]));
    let say = "echo $HANKWEAVE_PARAM_LANG $REGION | tee said >> $PROJECT/log";
    for (lang, region) in [("en", "eu"), ("en", "eu"), ("fr", "eu"), ("fr", "us")] {
        let inner = json!({
            "params": {"lang": {"default": lang}}, "requirements": {"env": ["REGION"]},
            "hank": [command("say", say, json!({}))],
        });
        world.write_json("inner/hank.json", &inner);
        world.set("REGION", region);
        world.execute(&[]).exits(0);
        assert_eq!(world.read("out/said"), format!("{lang} {region}\n"));
    }
    assert_eq!(world.read("log"), "en eu\nfr eu\nfr us\n");
}

#[test]
fn an_item_that_does_not_fit_the_called_hank_fails_its_own_branch() {
    let call =
        calling("greet", json!({"params": {"name": "<%item.name%>", "times": "<%item.n%>"}}));
    let keys = json!({"collect": ["greeting"], "maxFailures": 1, "concurrency": 1});
    let items = json!({"csv": "read_only_data_source/people.csv"});
    let (world, _server) = world_of(json!([for_each(items, json!([call]), keys)]));
    write_greeter(&world);
    world.write("data/people.csv", "name,n\nBo,many\nZoë,3\n");
    world.execute(&[]).exits(0).reports("Parameter times");
    assert_eq!(column(&index(&world, "each"), "status"), json!(["failed", "completed"]));
    assert_eq!(world.read("exec/agentRoot/each/2-Zo/greeting"), "Hello Zoë 3\n");
}

#[test]
fn a_bundle_can_be_called_and_holds_the_hanks_that_it_calls() {
    let call =
        |path: &str| calling(path, json!({"params": {"name": "you"}, "outputFiles": ["greeting"]}));
    let (world, _server) = world_of(json!([call("outer.hank")]));
    write_greeter(&world);
    world.write_json("outer/hank.json", &json!({"hank": [call("../greet")]}));
    world.run(&["pack", "outer", "-o", "outer.hank"]).exits(1).prints("outside the hank directory");

    std::fs::rename(world.path("greet"), world.path("outer/greet")).unwrap();
    let absolute = world.path("outer/greet").display().to_string();
    for path in ["../outer/greet", absolute.as_str()] {
        world.write_json("outer/hank.json", &json!({"hank": [call(path)]}));
        world.run(&["pack", "outer", "--check"]).exits(1).prints("ref-escapes").prints("call.path");
    }
    world.write_json("outer/hank.json", &json!({"hank": [call("greet")]}));
    world.run(&["pack", "outer", "-o", "outer.hank"]).exits(0);
    let lock = world.read("outer/hank.lock");
    assert!(lock.contains("greet/kit/word") && !lock.contains("private.env"), "{lock}");
    assert!(lock.contains("greet/.gitignore"), "{lock}");
    std::fs::remove_dir_all(world.path("outer")).unwrap();
    world.write_hank(json!([calling("outer.hank", json!({"outputFiles": ["greeting"]}))]));
    world.execute(&[]).exits(0);
    assert_eq!(world.read("out/greeting"), "Hello you 1\n");
}

#[test]
fn a_call_that_cannot_work_is_refused_at_load() {
    let with = |params| calling("greet", json!({ "params": params }));
    for (call, message) in [
        (calling("nowhere", json!({})), "Hank file not found"),
        (calling(".", json!({})), "a cycle of hanks"),
        (calling("back", json!({})), "a cycle of hanks"),
        (with(json!({})), "Missing parameter name"),
        (with(json!({"name": "a", "tims": 2})), "did you mean times?"),
        (with(json!({"name": "a", "times": "two"})), "does not fit"),
        (with(json!({"name": "<%item%>"})), "only the steps of a forEach"),
        (with(json!({"name": "<%AGENT_ROOT%>"})), "replaced only in prompts"),
        (calling("greet", json!({"params": {"name": "a"}, "concurrency": 2})), "concurrency"),
    ] {
        let (world, _server) = world_of(json!([call]));
        write_greeter(&world);
        world.write_json("back/hank.json", &json!({"hank": [calling("..", json!({}))]}));
        world.run(&["--validate"]).exits(1).reports(message);
    }
}

#[test]
fn a_called_hank_cannot_lift_its_callers_rules() {
    let (world, server) = world_of(json!([]));
    let own = json!({"permissions": {"allow": ["Bash(touch *)"], "deny": ["Bash(mkdir *)"]}});
    let codons = ["touch a", "mkdir b", "echo > c"].iter().zip(["a", "b", "c"]);
    let codons: Vec<_> =
        codons.map(|(run, id)| extended(running(run), json!({ "id": id }))).collect();
    let inside = for_each(json!({"values": [1]}), json!(codons), json!({"merge": true}));
    world.write_json("inner/hank.json", &json!({"overrides": own, "hank": [inside]}));
    let rules = json!({"permissions": {"deny": ["Bash(touch *)"]}});
    world.write_json(
        "hank.json",
        &json!({"overrides": rules, "hank": [calling("inner", json!({}))]}),
    );
    world.execute(&[]).exits(0);
    assert_eq!(
        ["a", "b", "c"].map(|it| world.exists(&format!("exec/agentRoot/{it}"))),
        [false, false, true]
    );
    assert_eq!(server.requests().iter().filter(|it| it.mentions("Permission denied")).count(), 2);
}

#[test]
fn a_called_hanks_own_ceiling_pauses_the_run_until_it_is_raised() {
    let call = calling("inner", json!({"collect": ["out"], "id": "each"}));
    let (world, server) = world_of(json!([call]));
    let write_inner = |dollars: f64| {
        let codons =
            [codon("first", json!({"rigSetup": [step("true")]})), running("echo done > out")];
        let overrides = json!({"budget": {"maxDollars": dollars}});
        world.write_json("inner/hank.json", &json!({"overrides": overrides, "hank": codons}));
    };
    write_inner(0.0001);
    world.execute(&[]).exits(75).reports("its own budget");
    write_inner(1.0);
    world.execute(&[]).exits(0);
    assert_eq!((collected(&world, "out"), server.requests().len()), (vec!["done\n".into()], 3));
}
