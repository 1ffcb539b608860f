//! Where items come from, and that their text stays text.

use serde_json::{Value, json};

use super::{collected, column, command, for_each, index, world_of};
use crate::world::codon;

fn echoing(items: Value, extra: Value) -> Value {
    let work = command("work", "printf %s \"$HANKWEAVE_ITEM\" > item", json!({}));
    super::extended(for_each(items, json!([work]), json!({"collect": ["item"]})), extra)
}

#[test]
fn items_come_from_lines_tables_and_what_an_earlier_step_wrote() {
    for (items, text, expected) in [
        (json!({"lines": "list"}), "\u{feff}a\r\n\r\n  \r\na\r\nb é", vec!["a", "a", "b é"]),
        (
            json!({"csv": "list"}),
            "\u{feff}id;Due date\r\n1;\"x;y\"\r\n;\r\n",
            vec![r#"{"id":"1","Due date":"x;y"}"#],
        ),
        (
            json!({"json": "list", "pointer": "/tasks"}),
            r#"{"tasks": ["a", 2, {"b": null}]}"#,
            vec!["a", "2", r#"{"b":null}"#],
        ),
    ] {
        let (world, _server) = world_of(json!([
            command("write", "cat read_only_data_source/list > list", json!({})),
            echoing(items, json!({}))
        ]));
        world.write("data/list", text);
        world.execute(&[]).exits(0);
        assert_eq!(collected(&world, "item"), expected);
    }
}

#[test]
fn an_item_is_neither_a_path_nor_a_command_nor_a_template() {
    let hostile = "../../$(touch $PROJECT/ran) <%params.x%> <!-- kept -->";
    let work =
        codon("work", json!({"promptText": "<%item.Due date%>|<%item.tags.1%>|<%item.NAME%>"}));
    let item = json!({"name": hostile, "Due date": "soon", "tags": [1, 2]});
    let (world, server) = world_of(json!([for_each(
        json!({"json": "read_only_data_source/a.json"}),
        json!([work]),
        json!({})
    )]));
    world.write_json("data/a.json", &json!([item]));
    world.execute(&[]).exits(0);
    assert_eq!(server.requests()[0].last_user_text(), format!("soon|2|{hostile}"));
    assert_eq!(
        column(&index(&world, "each"), "dir"),
        json!(["each/1-touch-PROJECT-ran-params-x-kept"])
    );
    assert!(!world.exists("ran"));
}

#[test]
fn a_list_that_cannot_be_used_fails_before_any_branch_starts() {
    let work = codon("work", json!({"promptText": "Do <%item.title%>."}));
    let many = "x\n".repeat(100_001);
    for (key, text, cause) in [
        ("csv", "Tickets\nid,title\n1,a\n", "no title above it"),
        ("csv", "id,name\n1,a\n", "a prompt reads <%item.title%>"),
        ("csv", "id,title\n", "allowEmpty"),
        ("csv", "i\0d\0", "UTF-16"),
        ("json", r#"{"tasks": []}"#, "\"pointer\": \"/tasks\""),
        ("json", "[1,", "not JSON"),
        ("lines", &many, "over 100000 items"),
    ] {
        let (world, server) = world_of(json!([for_each(
            json!({key: "read_only_data_source/list"}),
            json!([work]),
            json!({})
        )]));
        world.write("data/list", text);
        world.execute(&[]).exits(1).reports(cause);
        assert!(server.requests().is_empty());
    }
}

#[test]
fn an_empty_list_succeeds_only_where_that_is_allowed() {
    let (world, _server) =
        world_of(json!([echoing(json!({"files": ["*.md"]}), json!({"allowEmpty": true}))]));
    world.execute(&[]).exits(0);
    assert!(index(&world, "each").is_empty());
}

#[test]
fn a_file_of_the_users_is_never_taken_for_the_index() {
    let (world, _server) = world_of(json!([
        command("a", "mkdir each; echo mine > each/index.json", json!({})),
        echoing(json!({"values": [1]}), json!({}))
    ]));
    world.execute(&[]).exits(1).reports("Give the step another id");
    assert_eq!(world.read("exec/agentRoot/each/index.json"), "mine\n");
}

#[test]
fn a_bad_file_of_items_is_read_again_by_a_plain_resume() {
    let write = command("write", "echo '[1,' > list", json!({}));
    let (world, _server) = world_of(json!([write, echoing(json!({"json": "list"}), json!({}))]));
    let output = world.execute(&[]).exits(1).reports("Cannot read the items of list");
    assert!(!format!("{output:?}{}", world.status()).contains("--restart-codon"), "{output:?}");
    world.write("exec/agentRoot/list", "[1]");
    world.execute(&[]).exits(0);
    assert_eq!(collected(&world, "item"), ["1"]);
}
