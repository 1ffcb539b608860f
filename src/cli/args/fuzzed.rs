//! A fuzz target for the command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::Args;
use crate::support::fuzz::fuzz_target;

// An argument on each line.
fuzz_target!(fuzz_command_lines, rounds = 100, |bytes: &[u8]| {
    let program = [OsStr::new("hankweave")].into_iter();
    let given = bytes.trim_ascii_end().split(|byte| *byte == b'\n').map(OsStr::from_bytes);
    let Ok(Args { words, .. }) = Args::parse_from(program.clone().chain(given)) else { return };
    // The sorted form, which an execution keeps, means the same when it is given again.
    let sorted = words.positionals.iter().chain(&words.flags).map(|word| word.as_os_str());
    let again = Args::parse_from(program.chain(sorted)).unwrap().words;
    assert_eq!((again.positionals, again.flags), (words.positionals, words.flags));
});
