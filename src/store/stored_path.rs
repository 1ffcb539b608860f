//! Paths in stored formats. They are percent-encoded, since they need not be UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct StoredPath(pub PathBuf);

impl From<String> for StoredPath {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

impl From<StoredPath> for String {
    fn from(StoredPath(path): StoredPath) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        percent_encode(path.as_os_str().as_bytes(), ESCAPED).to_string()
    }
}
