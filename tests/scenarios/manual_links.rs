//! Links in the README, the changelog and `docs/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
struct Page {
    anchors: BTreeSet<String>,
    /// Those with no scheme, images included.
    links: Vec<String>,
}

impl Page {
    fn read(path: &Path) -> Self {
        let (mut page, mut heading) = (Self::default(), None);
        for event in Parser::new_ext(&fs::read_to_string(path).unwrap(), Options::ENABLE_TABLES) {
            match (event, &mut heading) {
                (Event::Start(Tag::Heading { .. }), _) => heading = Some(String::new()),
                (Event::Text(text) | Event::Code(text), Some(title)) => title.push_str(&text),
                (Event::End(TagEnd::Heading(_)), _) => page.add_anchor(&heading.take().unwrap()),
                (Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }), _)
                    if !dest_url.contains("://") =>
                {
                    page.links.push(dest_url.to_string());
                }
                _ => {}
            }
        }
        page
    }

    /// As GitHub names it, with a number after a title that came before.
    fn add_anchor(&mut self, title: &str) {
        let mut name = title.to_lowercase().replace(' ', "-");
        name.retain(|character| character.is_alphanumeric() || "-_".contains(character));
        let (mut anchor, mut repeats) = (name.clone(), 0);
        while !self.anchors.insert(anchor) {
            repeats += 1;
            anchor = format!("{name}-{repeats}");
        }
    }
}

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

fn pages_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { pages_under(&path) } else { vec![path] });
    all.filter(|path| is_markdown(path)).collect()
}

fn resolves(link: &str, from: &Path) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    target.exists() && (anchor.is_empty() || Page::read(&target).anchors.contains(anchor))
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let mut pages = pages_under(&repository("docs"));
    pages.extend(["README.md", "CHANGELOG.md"].map(repository));
    let mut broken = Vec::new();
    for page in pages {
        let links = Page::read(&page).links.into_iter().filter(|link| !resolves(link, &page));
        broken.extend(links.map(|link| format!("{}: {link}", page.display())));
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn a_missing_file_or_heading_does_not_resolve() {
    let readme = repository("README.md");
    assert!(resolves("docs/README.md#guides", &readme));
    for link in ["docs/absent.md", "docs/README.md#absent", "#absent"] {
        assert!(!resolves(link, &readme), "{link}");
    }
}

#[test]
fn the_index_lists_every_page() {
    let index = repository("docs/README.md");
    let links = Page::read(&index).links;
    let listed: Vec<_> = links.iter().map(|link| index.with_file_name(link)).collect();
    let mut unlisted = pages_under(&repository("docs"));
    unlisted.retain(|page| *page != index && !listed.contains(page));
    assert!(unlisted.is_empty(), "{unlisted:#?}");
}
