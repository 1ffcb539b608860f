//! The PDF parser: the Hankweave binary, started again with a PDF on its standard input.

use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use pdf_extract::{Dictionary, Document, Object, ObjectId, PlainTextOutput};
use rustix::process::{Resource, Rlimit, setrlimit};
use serde::{Deserialize, Serialize};

pub const FLAG: &str = "--parse-pdf";
const MAX_MEMORY_BYTES: u64 = 1 << 30;
const MAX_PAGE_TEXT_BYTES: usize = 1 << 20;
/// The same limit as for an image, since every later request carries the document again.
const MAX_DOCUMENT_BYTES: usize = 3_750_000;
const MAX_OTHER_TEXT_BYTES: usize = 16 << 20;
/// What a page takes from its parents if it lacks them.
const INHERITED_KEYS: [&str; 4] = ["Resources", "MediaBox", "CropBox", "Rotate"];

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Pages(Pages),
    Unreadable(String),
}

#[derive(Serialize, Deserialize)]
pub struct Pages {
    /// In the whole file.
    pub total: u32,
    /// Of each page that was asked for, where extraction worked.
    pub texts: Vec<Option<String>>,
    /// Those pages as a PDF of their own, in base64, unless that is too large to send.
    pub document: Option<String>,
    /// The other strings in `document`, such as form values, to be checked for secrets.
    pub other_text: String,
}

/// `None` unless this process was started as the parser.
pub fn parse_if_asked() -> Option<ExitCode> {
    let mut arguments = std::env::args_os().skip(1);
    arguments.next().filter(|first| first == FLAG)?;
    let mut number = || arguments.next()?.to_str()?.parse().ok();
    let requested = number()?..=number()?;
    for (resource, limit) in [(Resource::As, MAX_MEMORY_BYTES), (Resource::Core, 0)] {
        // macOS has no limit on memory, so there only the caller's deadline holds.
        let _ = setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) });
    }
    let answer = parse(requested)
        .map_or_else(|error| Answer::Unreadable(format!("{error:#}")), Answer::Pages);
    let sent = serde_json::to_vec(&answer).is_ok_and(|json| io::stdout().write_all(&json).is_ok());
    Some(if sent { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn parse(requested: RangeInclusive<u32>) -> anyhow::Result<Pages> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    let mut pdf = Document::load_mem(&bytes).context("the PDF is damaged")?;
    ensure!(!pdf.is_encrypted() || pdf.decrypt("").is_ok(), "the PDF needs a password");
    let all = pdf.get_pages();
    let total = all.len() as u32;
    ensure!(total > 0, "the PDF is damaged, or has no pages");
    ensure!(*requested.start() <= total, "the PDF ends at page {total}");

    let texts = all.range(requested.clone()).map(|(number, _)| text_of(&pdf, *number)).collect();
    let (kept, dropped): (Vec<_>, _) =
        all.iter().partition(|(number, _)| requested.contains(number));
    let ids = |pages: Vec<(_, &ObjectId)>| pages.into_iter().map(|(_, id)| *id).collect::<Vec<_>>();
    let (document, other_text) = excerpt(pdf, &ids(kept), &ids(dropped)).unzip();
    Ok(Pages { total, texts, document, other_text: other_text.unwrap_or_default() })
}

/// The layout-aware extractor panics on many unusual fonts, so the plain one is the fallback.
fn text_of(pdf: &Document, page: u32) -> Option<String> {
    let laid_out = || {
        let mut text = String::new();
        pdf_extract::output_doc_page(pdf, &mut PlainTextOutput::new(&mut text), page).ok()?;
        Some(text)
    };
    let plain = || pdf.extract_text(&[page]).ok();
    let tried = |way: &dyn Fn() -> Option<String>| catch_unwind(AssertUnwindSafe(way)).ok()?;
    let mut text = tried(&laid_out).or_else(|| tried(&plain))?;
    text.truncate(text.floor_char_boundary(MAX_PAGE_TEXT_BYTES));
    Some(text)
}

/// A PDF of only the `kept` pages, without outline, attachments or properties, and all the strings
/// in it.
fn excerpt(mut pdf: Document, kept: &[ObjectId], dropped: &[ObjectId]) -> Option<(String, String)> {
    let tree = pdf.new_object_id();
    for &id in kept {
        let inherited = INHERITED_KEYS.map(|key| Some((key, inherited(&pdf, id, key)?.clone())));
        let page = pdf.get_dictionary_mut(id).ok()?;
        inherited.into_iter().flatten().for_each(|(key, value)| page.set(key, value));
        page.set("Parent", tree);
    }
    // A link to another page would keep that one in the file.
    dropped.iter().for_each(|id| _ = pdf.objects.insert(*id, Object::Null));
    let kids = Object::Array(kept.iter().copied().map(Object::from).collect());
    let count = Object::Integer(kept.len() as i64);
    let pages = Dictionary::from_iter([("Type", "Pages".into()), ("Kids", kids), ("Count", count)]);
    pdf.objects.insert(tree, pages.into());
    let catalog = Dictionary::from_iter([("Type", "Catalog".into()), ("Pages", tree.into())]);
    let catalog = pdf.add_object(catalog);

    let mut excerpt = Document::with_version(pdf.version);
    (excerpt.objects, excerpt.max_id) = (pdf.objects, pdf.max_id);
    excerpt.trailer.set("Root", catalog);
    excerpt.prune_objects();
    excerpt.renumber_objects();
    let (mut bytes, mut strings) = (Vec::new(), String::new());
    excerpt.save_to(&mut bytes).ok().filter(|()| bytes.len() <= MAX_DOCUMENT_BYTES)?;
    for object in excerpt.objects.values() {
        collect_strings(object, &mut strings);
        if strings.len() > MAX_OTHER_TEXT_BYTES {
            return None;
        }
    }
    Some((BASE64_STANDARD.encode(bytes), strings))
}

fn inherited<'a>(pdf: &'a Document, page: ObjectId, key: &str) -> Option<&'a Object> {
    let parent = |node: &&'a Dictionary| node.get_deref(b"Parent", pdf).ok()?.as_dict().ok();
    let line = std::iter::successors(pdf.get_dictionary(page).ok(), parent);
    // A damaged tree may hold a loop.
    line.take(100).find_map(|node| node.get(key.as_bytes()).ok())
}

fn collect_strings(object: &Object, text: &mut String) {
    match object {
        Object::String(bytes, _) => {
            let decoded = pdf_extract::decode_text_string(object);
            text.extend([&*String::from_utf8_lossy(bytes), &decoded.unwrap_or_default(), "\n"]);
        }
        Object::Array(items) => items.iter().for_each(|item| collect_strings(item, text)),
        Object::Dictionary(keys) => keys.iter().for_each(|(_, value)| collect_strings(value, text)),
        Object::Stream(stream) => {
            let kind = stream.dict.get(b"Subtype").and_then(Object::as_name);
            if !matches!(kind, Ok(b"Image")) {
                let content = stream.get_plain_content().unwrap_or_default();
                *text += &String::from_utf8_lossy(&content);
            }
        }
        _ => {}
    }
}
