//! Why a run failed outside any codon, which only the journal records.

use std::fs::File;
use std::io::{self, BufReader, Read};

use memchr::memmem;
use serde_json::Value;

use super::{Files, lines};
use crate::store::Layout;

/// The message of the error with which the newest run ended. Reads a dieted journal as it is.
pub fn closing_error(layout: &Layout) -> io::Result<Option<String>> {
    let files = Files::of(layout);
    let journal: Box<dyn Read> = match File::open(&files.journal) {
        Ok(plain) => Box::new(plain),
        Err(_) => Box::new(zstd::Decoder::new(File::open(&files.compressed)?)?),
    };
    let (error, transition) =
        (memmem::Finder::new(r#""type":"error""#), memmem::Finder::new(r#""transitionType":"#));
    let mut message = None;
    lines::each(BufReader::new(journal), |line| {
        if error.find(line).or_else(|| transition.find(line)).is_some() {
            let event: Value = serde_json::from_slice(line).unwrap_or_default();
            let data = &event["data"];
            if event["type"] == "error" && data["severity"] != "warning" {
                message = data["message"].as_str().map(str::to_owned);
            } else if event["type"] == "state.transition" && data["transitionType"] != "RunFailed" {
                message = None;
            }
        }
        io::Result::Ok(())
    })?;
    Ok(message)
}
