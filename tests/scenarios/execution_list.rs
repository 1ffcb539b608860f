//! `--view` with no `-e`, in Chromium.

use serde_json::{Value, json};

use crate::browser::Browser;
use crate::one_view::{gate, open_gate};
use crate::provider::Server;
use crate::web_page::writes;
use crate::world::{World, codon, wait_until};

#[test]
#[ignore = "needs Chromium"]
fn a_morning_starts_at_the_list_by_keyboard_alone() {
    let [write, _] = writes("half done");
    let server = Server::start([write].into_iter().chain(writes("all done")));
    let world = World::serving(&server, []);
    let fix = codon("fix", json!({"checkpointedFiles": ["*.md"], "outputFiles": ["notes.md"]}));
    let (meta, params) = (json!({"name": "Fix it", "version": "1"}), json!({"ticket": {}}));
    world.write_json(
        "hank.json",
        &json!({"meta": meta, "params": params, "hank": [gate("go"), fix]}),
    );
    let run = |flags: &[&str]| world.spawn(&[&["hank.json", "data", "--headless"], flags].concat());
    let mut list = world.spawn(&["--view", "--token", "made-up"]);
    let mut page = Browser::open(&world, list.page_port(), "/?token=made-up");
    page.sees(".executions", "There are no executions in");

    open_gate(&world, "go");
    run(&["--param", "ticket=OLD-1", "--max-cost", "0.1"]).wait().exits(75);
    std::fs::remove_file(world.path("go")).unwrap();
    let running = run(&["--param", "ticket=NEW-2", "-o", "out"]);
    page.sees(".executions a", "Running Fix it ticket=NEW-2");
    let rows = page.texts(".executions a");
    assert!(rows[1].starts_with("Paused Fix it ticket=OLD-1 Codon fix is paused"), "{rows:?}");
    assert!(rows[1].contains("1 of 2 $0.15") && rows[0].ends_with("just now"), "{rows:?}");

    page.tab_to(".executions a", "NEW-2");
    page.press("Enter");
    page.sees(".heading", "Fix it ticket=NEW-2 Running go Read-only");
    assert_eq!(page.texts(".controls, .outcome"), [""; 0]);
    open_gate(&world, "go");
    running.wait().exits(0);
    page.sees(".outcome", "notes.md Last message I wrote all done");
    page.sees(".activity .row", "fix completed after");
    let said = page.texts(".activity .agent");
    assert_eq!(said.len(), 1, "no event comes twice when the journal is compressed: {said:?}");

    page.tab_to(".heading a", "Executions");
    page.press("Enter");
    page.sees(".executions a", "Completed Fix it ticket=NEW-2");
    page.resize(390, 800);
    page.fits_a_phone();
    page.tab_to(".executions a", "OLD-1");
    page.press("Enter");
    page.sees(".outcome", "To go on hankweave --config");
    page.sees(".outcome", "Add a higher --max-cost.");
    page.tab_to("[role=tab]", "Activity");
    page.press("ArrowRight");
    page.sees(".diff .added", "half done");
    page.fits_a_phone();

    page.visit(list.page_port(), "/?execution=/etc");
    page.sees(".banner", "This server does not show that execution.");
    wait_until("nothing else to show", || page.texts("main").is_empty().then_some(()));
    assert_eq!(page.faults, [] as [Value; 0]);
}
