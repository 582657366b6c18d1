//! Relative links, with their anchors, and the pages that comments name.

use std::path::Path;

use regex::Regex;

use super::pages::{Page, files, pages, read};
use super::{Verdict, assert_all, require};
use crate::support::server::repository;

#[test]
fn every_link_leads_somewhere() {
    let pages = pages();
    let link = Regex::new(r"\]\(([^)\s:]+)\)").unwrap();
    let code = Regex::new(r"`[^`]*`").unwrap();
    let mut verdicts = Vec::new();
    for page in &pages {
        for found in link.captures_iter(&code.replace_all(&page.prose, "")) {
            let place = format!("{}, {}", page.path.display(), &found[1]);
            verdicts.push((place, follow(&page.path, &found[1], &pages)));
        }
    }
    assert_all(verdicts);
}

#[test]
fn every_page_that_a_comment_names_exists() {
    let name = Regex::new(r"\bdocs/[\w-]+\.md").unwrap();
    let sources =
        ["src/**/*.rs", "proto-tests/**/*.rs", "config/**/*", "charts/**/*", "Dockerfile"];
    let mut verdicts = Vec::new();
    for path in sources.into_iter().flat_map(files) {
        for found in name.find_iter(&read(&path)).map(|found| found.as_str()) {
            let verdict = require(repository().join(found).exists(), found);
            verdicts.push((path.display().to_string(), verdict));
        }
    }
    assert_all(verdicts);
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    let paths = files("docs/**/*.md").into_iter().map(|path| path.display().to_string());
    assert_all(paths.map(|path| {
        let verdict =
            require(readme.contains(&format!("]({path})")), "README.md has no link to it");
        (path, verdict)
    }));
}

fn follow(from: &Path, link: &str, pages: &[Page]) -> Verdict {
    let (file, anchor) = link.split_once('#').map_or((link, None), |(file, it)| (file, Some(it)));
    let target = if file.is_empty() { from.to_owned() } else { from.with_file_name(file) };
    let whole = |path: &Path| repository().join(path).canonicalize().ok();
    let target = whole(&target).ok_or("there is no such file")?;
    let Some(anchor) = anchor else { return Ok(()) };
    let page = pages.iter().find(|page| whole(&page.path).as_ref() == Some(&target));
    let headings = page.ok_or("only a page has anchors")?.prose.lines();
    require(headings.filter_map(anchor_of).any(|it| it == anchor), "there is no such heading")
}

/// As GitHub makes it of a heading.
fn anchor_of(line: &str) -> Option<String> {
    let title = line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' ')?;
    let kept = title.replace(|it: char| !it.is_alphanumeric() && !" _-".contains(it), "");
    Some(kept.to_lowercase().replace(' ', "-"))
}
