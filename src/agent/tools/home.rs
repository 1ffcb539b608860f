//! `~` in the paths of a call, as a shell reads it.

use std::ffi::{CStr, CString};

use serde_json::Value;

use crate::hank::policy::{SearchPatterns, Touches};
use crate::support::process::Environment;

/// Done before the gate, so that rules, a judge and a person see the path that is used.
pub fn expand_paths(tool: &str, input: &mut Value, env: &Environment) {
    let pattern =
        if Touches::of(tool) == Touches::Folder(SearchPatterns::One) { "pattern" } else { "glob" };
    for key in ["file_path", "path", pattern] {
        if let Some(expanded) = input[key].as_str().and_then(|path| expand(path, env)) {
            input[key] = expanded.into();
        }
    }
}

/// `None` unless the path starts with `~` or with `~` and a user's name.
fn expand(path: &str, env: &Environment) -> Option<String> {
    let path = path.strip_prefix('~')?;
    let (user, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let own = env.get("HOME").filter(|_| user.is_empty()).map(String::from);
    Some(own.or_else(|| home_of(user))? + rest)
}

/// From the user database. The empty name means ourselves.
fn home_of(user: &str) -> Option<String> {
    let name = CString::new(user).ok()?;
    let (mut strings, mut found) = (vec![0; 16 << 10], std::ptr::null_mut());
    let (capacity, buffer) = (strings.len(), strings.as_mut_ptr());
    // SAFETY: a `passwd` is plain data, the calls write only to what they are given, and `pw_dir`
    // then points into `strings`.
    unsafe {
        let mut entry: libc::passwd = std::mem::zeroed();
        match user {
            "" => libc::getpwuid_r(libc::getuid(), &mut entry, buffer, capacity, &mut found),
            _ => libc::getpwnam_r(name.as_ptr(), &mut entry, buffer, capacity, &mut found),
        };
        let is_known = !found.is_null() && !entry.pw_dir.is_null();
        is_known.then(|| CStr::from_ptr(entry.pw_dir).to_str().ok().map(String::from))?
    }
}
