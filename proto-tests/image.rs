//! Keeps the Dockerfile in step with the sources, without building it.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use regex::Regex;

use crate::support::process::run;
use crate::support::server::{folder_with, repository};

fn read(file: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repository().join(file)).unwrap()
}

/// The paths that the Dockerfile takes from the repository.
fn copied() -> BTreeSet<String> {
    let sources = |line: &str| {
        let (sources, _) = line.strip_prefix("COPY ")?.rsplit_once(' ')?;
        (!sources.contains("--from"))
            .then(|| sources.split(' ').map(String::from).collect::<Vec<_>>())
    };
    read("Dockerfile").lines().filter_map(sources).flatten().collect()
}

#[test]
fn the_build_context_is_what_the_dockerfile_copies() {
    let ignore = read(".dockerignore");
    let admitted = ignore.lines().filter_map(|line| line.strip_prefix('!')).map(String::from);
    assert_eq!(admitted.collect::<BTreeSet<_>>(), copied());
    assert!(ignore.lines().any(|line| line == "*"));
}

#[test]
fn the_copied_paths_are_a_whole_workspace_for_the_compiler_that_the_dockerfile_names() {
    let context = folder_with(&[]);
    let mut copy = Command::new("cp");
    run(copy.arg("-r").args(copied()).arg(context.path()).current_dir(repository()), "")
        .expect_success();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    run(cargo.current_dir(context.path()), "").expect_success();
    // Cargo builds without these, but not the same program.
    for file in [".cargo/config.toml", "build.rs"] {
        assert_eq!(context.path().join(file).exists(), repository().join(file).exists(), "{file}");
    }
    assert!(read("Dockerfile").contains(&format!(" rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
}

#[test]
fn the_binary_embeds_only_files_that_are_copied() {
    let embeds = Regex::new(r#"include(?:_str|_bytes)?!\(\s*"([^"]+)""#).unwrap();
    let (root, copied) = (repository().canonicalize().unwrap(), copied());
    let mut found = 0;
    for source in glob::glob(&format!("{}/src/**/*.rs", root.display())).unwrap().flatten() {
        let only_tests = ["architecture.rs", "fuzz", "tests", "tests.rs"];
        let is_for_tests = |part: &std::ffi::OsStr| only_tests.iter().any(|it| part == *it);
        if source.strip_prefix(&root).unwrap().iter().any(is_for_tests) {
            continue;
        }
        let text = read(&source);
        for embed in embeds.captures_iter(text.split("#[cfg(test)]\nmod tests {").next().unwrap()) {
            let file = source.with_file_name(&embed[1]).canonicalize().unwrap();
            assert!(copied.iter().any(|it| file.starts_with(root.join(it))), "{}", file.display());
            found += 1;
        }
    }
    assert!(found > 0);
}
