//! Holds the source to docs/architecture.md.

use std::fs::read_to_string;
use std::path::Path;

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PAGE: &str = include_str!("../docs/architecture.md");

fn found<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    let regex = Regex::new(pattern).unwrap();
    regex.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// The modules in the first column of the page's first table, from the top down.
fn layers() -> Vec<&'static str> {
    let table = PAGE.split("\n\n").find(|part| part.starts_with("| module |")).unwrap();
    found(r"(?m)^\|([^|]*)", table).into_iter().flat_map(|cell| found(r"`(\w+)`", cell)).collect()
}

#[test]
fn the_page_lists_the_modules_in_their_order() {
    let mut modules = found(r"(?m)^mod (\w+);", include_str!("lib.rs"));
    modules.retain(|name| !["architecture", "testing"].contains(name));
    assert_eq!(layers(), modules);
}

/// Tests may use any module.
#[test]
fn imports_point_only_down() {
    let (layers, mut upward) = (layers(), Vec::new());
    let source = glob::Pattern::escape(&format!("{ROOT}/src"));
    for (position, module) in layers.iter().enumerate() {
        let patterns = [format!("{source}/{module}.rs"), format!("{source}/{module}/**/*.rs")];
        let files = patterns.iter().flat_map(|it| glob::glob(it).unwrap()).map(Result::unwrap);
        let files: Vec<_> = files.collect();
        assert!(!files.is_empty(), "{module}");
        for file in files {
            let name = file.strip_prefix(ROOT).unwrap().to_str().unwrap();
            let text = read_to_string(&file).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = code.lines().filter(|line| !line.trim_start().starts_with("//"));
            // What is no module below, such as the crate's own exports, counts as above.
            for used in found(r"\bcrate::(\w+|.)", &Vec::from_iter(code).join("\n")) {
                let is_test = name.contains("tests") || used == "testing";
                if !is_test && !layers[position..].contains(&used) {
                    upward.push(format!("{name} uses crate::{used}"));
                }
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn the_files_that_the_page_names_exist() {
    let mut paths = found(r"`((?:src|proto-tests|examples)/[\w/.-]*)`", PAGE);
    assert!(!paths.is_empty());
    paths.retain(|path| !Path::new(ROOT).join(path).exists());
    assert!(paths.is_empty(), "{paths:?}");
}
