//! Fuzz targets for what clients send.

use axum::http::{HeaderMap, Uri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Options;
use super::access::Access;
use super::http::tokens_in;
use super::message::{Action, Incoming, Mode, read};
use super::page::Route;
use crate::protocol::Command;
use crate::support::fuzz::fuzz_target;

fuzz_target!(fuzz_frames, |bytes: &[u8]| {
    for frame in bytes.split(|byte| *byte == b'\n') {
        assert!(!matches!(read(frame, None), Ok(Incoming::Command { .. })));
        if let Ok(Incoming::Command { action, .. }) = read(frame, Some(Mode::ReadOnly)) {
            assert!(read(frame, Some(Mode::ReadAndWrite)).is_ok());
            if let Action::Engine(command) = action {
                assert!(matches!(command, Command::ListCheckpoints { .. } | Command::PlanStatus));
            }
        }
    }
});

// Each line is tried as a host, an origin, a token and a URI.
fuzz_target!(fuzz_requests, |text: &str| {
    let access = Access::new(&Options::default(), 7777);
    for line in text.lines() {
        assert!(!access.allows_origin(line, None) || access.allows_host(line));
        assert!(!access.allows_origin(line, None) || line.contains("7777"));
        assert!(line.contains([':', '[']) || !access.allows_host(&format!("{line}.example.org")));

        let with_token = format!("/?a=b&token={}", utf8_percent_encode(line, NON_ALPHANUMERIC));
        if let Ok(uri) = with_token.parse() {
            assert_eq!(tokens_in(&uri)[0], line);
        }

        let Ok(uri) = line.parse::<Uri>() else { continue };
        assert!(tokens_in(&uri).is_empty() || line.contains("token="));
        if let Some(Route::File { name, .. }) = Route::of(&uri, &HeaderMap::new()) {
            assert_eq!(uri.path(), format!("/page/{name}"));
        }
    }
});
