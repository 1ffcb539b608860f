//! `Read` of a PDF, by page range.

mod parser;

use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::time::Duration;

pub use self::parser::parse_if_asked;
use self::parser::{Answer, FLAG, Pages};
use super::excerpt::add_note;
use super::{Output, Scope};
use crate::model::llm::Document;
use crate::support::blocking::blocking;
use crate::support::process::{self, Command, Environment, Exit};
use crate::support::text::start_of;
use crate::support::{clock, secrets};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_PAGES: u32 = 20;
/// The pages read when a call names none.
const FIRST_PAGES: RangeInclusive<u32> = 1..=10;
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn load(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("the PDF is over 64 MiB; split it with Bash"));
    }
    Ok(bytes)
}

/// `pages` is empty where the call names none.
pub async fn read(scope: &Scope, pdf: Vec<u8>, pages: &str) -> io::Result<Output> {
    let requested = if pages.is_empty() { FIRST_PAGES } else { range(pages)? };
    let first = *requested.start();
    let parsed = clock::timeout(TIMEOUT, parse(scope, pdf, requested)).await;
    let too_slow = |_| io::Error::other(format!("reading the PDF took over {TIMEOUT:?}"));
    let Pages { total, texts, document, other_text } = parsed.map_err(too_slow)??;

    let (text, pages) = (as_text(&texts, first, total, scope.max_bytes), texts.len() as u32);

    // A secret can be masked in text, but not inside a document.
    let has_secret =
        || texts.iter().flatten().chain([&other_text]).any(|it| secrets::is_in(it.as_bytes()));
    let Some(base64) = document.filter(|_| pages <= scope.max_document_pages && !has_secret())
    else {
        return Ok(Output::text(text));
    };
    let last = first + pages - 1;
    let mut caption = format!("[Pages {first}-{last} of {total}]");
    add_next_pages(&mut caption, last, total);
    Ok(Output { document: Some(Document { base64, pages, text }), ..Output::text(caption) })
}

/// As many whole pages as fit.
fn as_text(texts: &[Option<String>], first: u32, total: u32, max_bytes: usize) -> String {
    let (mut text, mut last) = (String::new(), first);
    for (number, page) in (first..).zip(texts) {
        let page = match page.as_deref().map(str::trim) {
            None => "[Its text cannot be extracted.]".into(),
            Some("") => "[No text. It may be a picture.]".into(),
            Some(page) => secrets::mask(page),
        };
        if number > first && text.len() + page.len() > max_bytes {
            break;
        }
        add_note(&mut text, &format!("Page {number} of {total}"));
        text += &format!("\n{}", start_of(&page, max_bytes));
        if page.len() > max_bytes {
            add_note(&mut text, "The page is too long to show whole; convert the PDF with Bash.");
        }
        last = number;
    }
    add_next_pages(&mut text, last, total);
    text
}

fn add_next_pages(text: &mut String, last: u32, total: u32) {
    if last < total {
        let next = format!("{}-{}", last + 1, total.min(last + MAX_PAGES));
        add_note(text, &format!("Continue with pages=\"{next}\"."));
    }
}

/// `3`, `1-5`, or `10-` for as many as one call may have.
fn range(written: &str) -> io::Result<RangeInclusive<u32>> {
    let number = |text: &str| text.trim().parse::<u32>().ok().filter(|number| *number > 0);
    let ends = match written.trim().split_once('-') {
        Some((first, "")) => {
            number(first).map(|first| (first, first.saturating_add(MAX_PAGES - 1)))
        }
        Some((first, last)) => number(first).zip(number(last)),
        None => number(written).map(|page| (page, page)),
    };
    match ends.filter(|(first, last)| first <= last) {
        Some((first, last)) if last - first < MAX_PAGES => Ok(first..=last),
        Some(_) => Err(io::Error::other(format!("pages may name {MAX_PAGES} at most"))),
        None => Err(io::Error::other(r#"pages must be like "3" or "1-5", counted from 1"#)),
    }
}

/// Parses in a separate process, so that a hostile file cannot exhaust or crash the runtime.
async fn parse(scope: &Scope, pdf: Vec<u8>, pages: RangeInclusive<u32>) -> io::Result<Pages> {
    // On Linux this name still leads to the program once its file has been replaced.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let command = Command::new(program, "/", &Environment::default())
        .args([FLAG.into(), pages.start().to_string(), pages.end().to_string()])
        .stdin(pdf);
    let (mut child, mut answer) = (scope.supervisor.spawn(command)?, Vec::new());
    loop {
        match child.next().await {
            process::Output::Stdout(bytes) => answer.extend(bytes),
            process::Output::Stderr(_) => {}
            process::Output::Exited(Exit::Code(0)) => break,
            process::Output::Exited(_) => {
                return Err(io::Error::other("the PDF is damaged, or too complex to read"));
            }
        }
    }
    match blocking(move || serde_json::from_slice(&answer)).await? {
        Answer::Pages(pages) => Ok(pages),
        Answer::Unreadable(why) => Err(io::Error::other(why)),
    }
}
