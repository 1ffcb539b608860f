//! What the author wrote is sent, or else refused when the hank is loaded.

use serde_json::{Value, json};

use crate::provider::Server;
use crate::world::{Output, World, codon, done, shell, step};

fn from_file(server: &Server, text: &str) -> World {
    let mut codon = codon("a", json!({"promptFile": "p.md"}));
    codon.as_object_mut().unwrap().remove("promptText");
    let world = World::serving(server, [codon]);
    world.write("p.md", text);
    world
}

fn validate(keys: Value) -> Output {
    World::serving(&Server::start([]), [codon("a", keys)]).execute(&["--validate"])
}

#[test]
fn comments_in_code_are_sent() {
    let kept = "<task>\nPut `<!-- TOC -->` in README.md.\n- ```html\n  <!-- a -->\n  ```\n</task>";
    let server = Server::start([done()]);
    from_file(&server, &format!("<!-- a `note` -->\n{kept}")).execute(&[]).exits(0);
    assert_eq!(server.requests()[0].last_user_text(), kept);
}

#[test]
fn a_prompt_that_says_nothing_is_refused() {
    let server = Server::start([]);
    for text in ["", " \r\n", "\u{feff}", "<!-- to do -->\n", "---\nname: A\n---\n<!-- x -->"] {
        from_file(&server, text).execute(&[]).exits(1).reports("The prompt in promptFile is empty");
    }
    for key in ["promptText", "exhaustWithPrompt"] {
        validate(json!({key: "<!-- x -->"})).exits(1).reports(&format!("prompt in {key} is empty"));
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_prompt_in_another_encoding_is_refused() {
    let world = from_file(&Server::start([]), "");
    world.write("p.md", b"Go.\nCaf\xe9");
    world.execute(&[]).exits(1).reports("is not valid UTF-8 at line 2");
}

#[test]
fn a_prompt_file_that_is_emptied_during_the_run_fails_its_codon() {
    let server = Server::start([shell(": > ../../p.md"), done(), done()]);
    let second = codon("b", json!({"promptFile": "p.md"}));
    let world = World::serving(&server, [codon("a", json!({})), second]);
    world.write("p.md", "Work.");
    world.execute(&[]).exits(1).reports("p.md\" is empty");
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn an_unknown_variable_in_a_prompt_is_named_with_the_remedy() {
    let server = Server::start([]);
    for written in
        ["<%DATADIR%>", "<% DATA_DIR %>", "<%data_dir%>", "<%= DATA_DIR %>", "<%DATA_DRI%>"]
    {
        from_file(&server, &format!("Go.\nRead `{written}/a`."))
            .execute(&[])
            .exits(1)
            .reports(&format!("Unknown variable {written}"))
            .reports("p.md:2:7")
            .reports("did you mean <%DATA_DIR%>?");
    }
    for key in ["promptText", "appendSystemPromptText", "exhaustWithPrompt"] {
        validate(json!({key: "<%ticket%>"})).exits(1).reports("write <%%ticket%>");
    }
}

#[test]
fn template_code_and_escaped_variables_are_sent_as_text() {
    let server = Server::start([done()]);
    let text = "<% end %> <%= title %> <%= PORT %> <%%NAME%> <%%DATA_DIR%><!-- <%OLD%> -->";
    from_file(&server, text).execute(&[]).exits(0);
    let sent = "<% end %> <%= title %> <%= PORT %> <%NAME%> <%DATA_DIR%>";
    assert_eq!(server.requests()[0].last_user_text(), sent);
}

#[test]
fn a_variable_outside_a_prompt_is_named_with_the_remedy() {
    let list = "ls <%DATA_DIR%>";
    for keys in [
        json!({"rigSetup": [step(list)]}),
        json!({"verify": [{"run": list}]}),
        json!({"outputFiles": [{"beforeCopy": [step(list)], "copy": ["a"]}]}),
        json!({"env": {"INPUT": "<%DATA_DIR%>/a"}}),
    ] {
        validate(keys)
            .exits(1)
            .reports("<%DATA_DIR%> is replaced only in prompts")
            .reports("write read_only_data_source");
    }
    validate(json!({"rigSetup": [step("sed 's/<%NAME%>/x/' a")]})).exits(1).reports("'<%''NAME%>'");
    validate(json!({"rigSetup": [step("sed 's/<%''NAME%>/x/' a")], "name": "<%DATA_DIR%>"}))
        .exits(0);
}
