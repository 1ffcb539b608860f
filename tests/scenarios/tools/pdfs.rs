//! `Read` of a PDF.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::provider::{Item, Seen, error, reply};
use crate::trial::Trial;
use crate::world::done;

const PATH: &str = "read_only_data_source/a.pdf";

/// With one line of text on each page.
fn pdf(lines: &[&str]) -> Vec<u8> {
    let kids: Vec<_> = (0..lines.len()).map(|page| format!("{} 0 R", 4 + 2 * page)).collect();
    let mut objects = vec![
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        format!(
            "<< /Type /Pages /Kids [{}] /Count {} /MediaBox [0 0 612 792] \
             /Resources << /Font << /F1 3 0 R >> >> >>",
            kids.join(" "),
            kids.len()
        ),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".into(),
    ];
    for line in lines {
        let (drawing, next) = (format!("BT /F1 12 Tf 72 700 Td ({line}) Tj ET"), objects.len() + 2);
        objects.push(format!("<< /Type /Page /Parent 2 0 R /Contents {next} 0 R >>"));
        objects.push(format!("<< /Length {} >>\nstream\n{drawing}\nendstream", drawing.len()));
    }
    let (mut file, mut places) = ("%PDF-1.4\n".to_owned(), "0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(&objects) {
        places += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let (size, start) = (objects.len() + 1, file.len());
    format!(
        "{file}xref\n0 {size}\n{places}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n"
    )
    .into()
}

fn with_twelve_pages(model: &str) -> Trial {
    let trial = Trial::of(json!({ "model": model }));
    let lines: Vec<_> = (1..=12).map(|page| format!("Leaf {page}.")).collect();
    trial.world.write("data/a.pdf", pdf(&lines.iter().map(String::as_str).collect::<Vec<_>>()));
    trial
}

fn read(pages: &str) -> (&'static str, Value) {
    ("Read", json!({"file_path": PATH, "pages": pages}))
}

fn documents(seen: &Seen) -> Vec<Vec<u8>> {
    let attached = seen.items.iter().filter_map(|item| match item {
        Item::Image { media_type, base64 } if media_type == "application/pdf" => Some(base64),
        _ => None,
    });
    attached.map(|base64| BASE64_STANDARD.decode(base64).unwrap()).collect()
}

#[test]
fn a_model_that_takes_documents_gets_just_the_pages_that_it_asked_for() {
    for model in ["haiku", "gpt-5.6-sol", "gemini-3.8-flash"] {
        let trial = with_twelve_pages(model);
        let [pages] = trial.calls(&[], [read("2-3")]);
        pages.gives("[Pages 2-3 of 12]\n[Continue with pages=\"4-12\".]");
        let seen = trial.server.requests().pop().unwrap();
        let [sent] = &documents(&seen)[..] else { panic!("{model}: {:?}", seen.items) };
        let texts = pdf_extract::extract_text_from_mem_by_pages(sent).unwrap();
        assert_eq!(texts.iter().map(|it| it.trim()).collect::<Vec<_>>(), ["Leaf 2.", "Leaf 3."]);
        assert!(!String::from_utf8_lossy(sent).contains("Leaf 4") && !seen.mentions("Leaf"));
    }
}

#[test]
fn any_other_model_gets_the_text_by_page_range() {
    let trial = with_twelve_pages("openai/gpt-4");
    let by_lines = ("Read", json!({"file_path": PATH, "offset": 5}));
    let [start, one, rest, past, many, backwards, by_lines] = trial.calls(
        &[],
        [read(""), read("7"), read("11-"), read("13"), read("1-21"), read("3-2"), by_lines],
    );
    start.gives("[Page 10 of 12]\nLeaf 10.\n[Continue with pages=\"11-12\".]");
    assert_eq!(one.text, "[Page 7 of 12]\nLeaf 7.\n[Continue with pages=\"8-12\".]");
    assert_eq!(rest.text, "[Page 11 of 12]\nLeaf 11.\n[Page 12 of 12]\nLeaf 12.");
    for (answer, words) in [
        (past, "ends at page 12"),
        (many, "20 at most"),
        (backwards, "must be like"),
        (by_lines, "read by pages"),
    ] {
        assert!(answer.text.starts_with("Error") && answer.text.contains(words), "{answer:?}");
    }
    assert!(trial.server.requests().iter().all(|seen| documents(seen).is_empty()));
}

#[test]
fn a_document_that_the_provider_refuses_is_replaced_by_its_text() {
    let trial = with_twelve_pages("haiku");
    let refusal = error(400, "A maximum of 100 PDF pages may be provided.");
    trial.server.push([reply().tool("Read", read("5").1), refusal, done()]);
    trial.world.execute(&[]).exits(0);
    let requests = trial.server.requests();
    assert_eq!((documents(&requests[1]).len(), documents(&requests[2]).len()), (1, 0));
    assert!(requests[2].mentions("Leaf 5."));
}

#[test]
fn a_page_with_a_secret_goes_as_masked_text() {
    let trial = Trial::of(json!({}));
    trial.world.write("data/a.pdf", pdf(&["The key is made-up-key-for-tests here"]));
    trial.calls(&[], [read("1")])[0].gives("The key is");
    let seen = trial.server.requests().pop().unwrap();
    assert!(documents(&seen).is_empty() && !seen.mentions("made-up-key-for-tests"));
}

#[test]
fn a_bad_file_is_an_answer_and_the_run_goes_on() {
    let good = String::from_utf8(pdf(&["Words."])).unwrap();
    let files = [
        ("empty", "%PDF-1.7\n".to_owned()),
        ("cut", good[..60].to_owned()),
        ("circular", good.replace("[4 0 R]", "[2 0 R]")),
        ("deep", format!("%PDF-1.4\n1 0 obj\n{}", "[".repeat(1_000_000))),
        // The extractor panics on a font that is not there.
        ("fontless", good.replace("/F1 3", "/F2 3")),
    ];
    let trial = Trial::of(json!({}));
    let calls = files.map(|(name, bytes)| {
        trial.world.write(&format!("data/{name}"), bytes);
        ("Read", json!({"file_path": format!("read_only_data_source/{name}")}))
    });
    let (output, [damaged @ .., fontless]) = trial.run(&[], calls);
    damaged.iter().for_each(|answer| answer.fails("damaged"));
    fontless.gives("of 1]");
    assert!(!output.stderr.contains("panicked"));
}
