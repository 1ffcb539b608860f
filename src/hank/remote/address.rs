//! The URL of a remote hank: a repository, then perhaps a ref and a path.

use std::fmt;

use anyhow::{Context, ensure};
use percent_encoding::percent_decode_str;
use reqwest::Url;

const STARTS: [&str; 5] = ["https://", "http://", "ssh://", "file://", "git@"];
const MOST_SEGMENTS: usize = 64;

/// Whether `argument` is meant as a URL. No such argument can pass for an option of `git`.
pub fn is_remote(argument: &str) -> bool {
    STARTS.iter().any(|start| argument.starts_with(start))
}

/// A parsed URL. `Display` leaves out credentials.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address {
    /// As git gets it, credentials included.
    pub(super) repository: String,
    /// The ref and then the path. A ref may hold slashes, so only the repository can tell them apart.
    pub(super) rest: Vec<String>,
}

impl Address {
    pub fn parse(written: &str) -> anyhow::Result<Self> {
        ensure!(is_remote(written), "the URL must start with one of {}", STARTS.join(" "));
        let (base, fragment) = written.split_once('#').unwrap_or((written, ""));
        let mut address = Self { repository: base.trim_end_matches('/').into(), rest: Vec::new() };
        if base.starts_with("http") {
            let url = Url::parse(base).context("the URL is not valid")?;
            if let Some(browsed) = Self::of_page(url) {
                address = browsed;
            }
        }
        // On a page, a fragment only marks a line.
        if address.rest.is_empty() {
            address.rest = segments(fragment).map(Into::into).collect();
        }
        ensure!(
            !address.repository.ends_with(".hank") && !address.repository.ends_with(".tar.zst"),
            "a URL must name a git repository. Download the bundle, and give its path"
        );
        let is_plain =
            |part: &String| part != ".." && !part.contains(|c: char| c == '/' || c.is_control());
        ensure!(
            address.rest.len() <= MOST_SEGMENTS && address.rest.iter().all(is_plain),
            "the path after the ref must be a plain one inside the repository"
        );
        Ok(address)
    }

    /// What a browser shows for a folder or a file: `<owner>/<repository>[/-]/tree/<ref>/<path>`.
    fn of_page(mut url: Url) -> Option<Self> {
        let path = url.path().to_owned();
        let parts: Vec<_> = segments(&path).collect();
        let is_bitbucket = url.host_str() == Some("bitbucket.org");
        let is_view =
            |part: &str| matches!(part, "tree" | "blob") || (is_bitbucket && part == "src");
        let view = (2..parts.len().saturating_sub(1)).find(|&index| is_view(parts[index]))?;
        url.set_path(parts[..view].join("/").trim_end_matches("/-"));
        url.set_query(None);
        let decode = |part: &&str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Some(Self { repository: url.into(), rest: parts[view + 1..].iter().map(decode).collect() })
    }

    /// The repository without the user and password of an HTTP URL, either of which may be a token.
    pub fn public_repository(&self) -> String {
        match Url::parse(&self.repository) {
            Ok(mut url) if url.scheme().starts_with("http") && url.authority().contains('@') => {
                let _ = (url.set_username(""), url.set_password(None));
                url.into()
            }
            _ => self.repository.clone(),
        }
    }

    /// Each reading of `rest` as a ref and a path, the likeliest first.
    pub(super) fn ref_candidates(&self) -> Vec<(String, &[String])> {
        if self.rest.is_empty() {
            return ["main", "master", "HEAD"].map(|name| (name.into(), &[][..])).into();
        }
        (1..=self.rest.len())
            .rev()
            .map(|end| (self.rest[..end].join("/"), &self.rest[end..]))
            .collect()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if self.rest.is_empty() { "" } else { "#" };
        write!(f, "{}{mark}{}", self.public_repository(), self.rest.join("/"))
    }
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !matches!(*part, "" | "."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_gives_a_repository_and_the_rest() {
        for (written, meant) in [
            ("https://git.test/o/r.git", "https://git.test/o/r.git"),
            ("https://git.test/o/tree/", "https://git.test/o/tree"),
            ("git@git.test:o/r.git#v1/a/b.json", "git@git.test:o/r.git#v1/a/b.json"),
            ("https://git.test/o/r/tree/fix/x/my%20hank", "https://git.test/o/r#fix/x/my hank"),
            ("https://git.test/o/r/blob/main/h.json#L3", "https://git.test/o/r#main/h.json"),
            ("https://git.test/g/s/r/-/tree/dev?ref_type=heads", "https://git.test/g/s/r#dev"),
            ("https://me:secret@git.test/o/r#main", "https://git.test/o/r#main"),
            ("https://token@git.test/o/r", "https://git.test/o/r"),
        ] {
            assert_eq!(Address::parse(written).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_names_no_place_in_a_repository_is_refused() {
        for written in [
            "--upload-pack=x",
            "https://",
            "https://git.test/demo-1.0.0.hank",
            "file:///r#main/../../x.json",
            "https://git.test/o/r/tree/main/..%2F..%2Fx.json",
        ] {
            assert!(Address::parse(written).is_err(), "{written}");
        }
    }
}
