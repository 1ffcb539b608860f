use std::path::Path;

use super::{Prompt, front_matter};

fn rendered(text: &str) -> String {
    Prompt::text(text).render(Path::new("/w $& $1"), &Default::default()).unwrap().text
}

#[test]
fn variables_expand_to_the_workspace_whatever_its_name() {
    assert_eq!(
        rendered("<%AGENT_ROOT%>|<%PROJECT_DIR%>|<%EXECUTION_DIR%>|<%DATA_DIR%>|<% DATA_DIR %>"),
        "/w $& $1|/w $& $1|/w $& $1|/w $& $1/read_only_data_source|<% DATA_DIR %>"
    );
}

#[test]
fn comments_go_except_in_code() {
    for (text, expected) in [
        ("a<!-- x -->b<!-- y\nz -->\n\nc <d>", "ab\nc <d>"),
        ("a <!-- never closed\nb", "a <!-- never closed\nb"),
        ("```html\n<!-- kept -->\n```\n<!-- gone -->\n", "```html\n<!-- kept -->\n```\n"),
        ("````\n```\n<!-- kept -->\n````", "````\n```\n<!-- kept -->\n````"),
        ("<!--\n```\n-->\na\n```\n<!-- gone -->", "a\n```\n"),
        ("`<!-- a -->` ``x ` <!-- b -->``<!-- c -->", "`<!-- a -->` ``x ` <!-- b -->``"),
        ("`<!--` opens, `-->` closes", "`<!--` opens, `-->` closes"),
        ("`a\nb <!-- kept -->`", "`a\nb <!-- kept -->`"),
        ("don`t <!-- gone -->\n\n`a`", "don`t \n`a`"),
        ("don`t\n<!-- gone -->\n`a`", "don`t\n`a`"),
        ("\\`<!-- gone -->` é\\", "\\`` é\\"),
        ("> ~~~\n> <!-- kept -->\n> ~~~\n<!-- gone -->", "> ~~~\n> <!-- kept -->\n> ~~~\n"),
        ("1. ```\n\n   <!-- kept -->\n   ```", "1. ```\n\n   <!-- kept -->\n   ```"),
    ] {
        assert_eq!(rendered(text), expected);
    }
}

#[test]
fn front_matter_takes_quotes_lists_and_dashes_in_values() {
    for tags in ["tags: [a, 'b']", "tags:\n  - a\n  - \"b\""] {
        let text = format!("---\n# note\nname: 'One --- 1: go'\nother:\n{tags}\n---\n\n Body \n");
        let (metadata, body) = front_matter::split(&text).unwrap();
        let metadata = metadata.unwrap();
        assert_eq!((metadata.name.as_deref(), body), (Some("One --- 1: go"), "Body"));
        assert_eq!(metadata.tags.unwrap(), ["a", "b"]);
    }
}

#[test]
fn prose_between_rules_is_not_front_matter() {
    for text in
        ["---\nRead this first: all of it.\n---\nBody", "---\n# Task\n---\n", "---\nname: x"]
    {
        assert_eq!(front_matter::split(text).unwrap(), (None, text));
    }
}

#[test]
fn each_bad_field_is_placed() {
    let text = "---\nmodel: opus\ntags: a\nname: [a]\n---\n";
    let faults = front_matter::split(text).unwrap_err();
    let lines: Vec<_> = faults.into_iter().map(|fault| &text[fault.span]).collect();
    assert_eq!(lines, ["model: opus", "tags: a", "name: [a]"]);
}
