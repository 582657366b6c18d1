//! The files in config/.

use std::path::Path;

use regex::Regex;
use serde_json::Value;

use super::commands::{check_arguments, check_line};
use super::pages::{files, read};
use super::scaffold::{Scaffold, yaml};
use super::{Verdict, assert_all, require, succeeded};
use crate::support::process::run;
use crate::support::server::{logweir, repository};

#[test]
fn every_file_loads() {
    assert_all(files("config/**/*").iter().map(|path| (path.display().to_string(), load(path))));
}

fn load(path: &Path) -> Verdict {
    let text = read(path);
    let has_key = |key| text.lines().any(|line| line.starts_with(key));
    let tool = |command| succeeded(run(logweir().arg(command).arg(repository().join(path)), ""));
    match path.extension().and_then(|end| end.to_str()).unwrap_or_default() {
        "yaml" if has_key("routes:") => tool("check"),
        "yaml" if has_key("tests:") => tool("test"),
        "yaml" if has_key("services:") => compose_file(path.parent().unwrap(), &yaml(&text)?),
        "conf" if has_key("[") => Scaffold::new().check_fluent_bit(&text),
        "conf" => Scaffold::new().check_fluentd(&text),
        "service" => unit(&text),
        "jsonl" => text.lines().try_for_each(|line| {
            let record = serde_json::from_str::<Value>(line);
            require(record.is_ok_and(|it| it.is_object()), "a line is not a record")
        }),
        "lua" => is_named_in(&format!("{}/*.yaml", path.parent().unwrap().display()), path),
        // These are for other programs, which tests of their own run.
        _ => is_named_in("proto-tests/**/*.rs", path),
    }
}

fn is_named_in(pattern: &str, path: &Path) -> Verdict {
    let name = path.file_name().unwrap().to_str().unwrap();
    let is_named = files(pattern).iter().any(|other| read(other).contains(name));
    require(is_named, &format!("nothing in {pattern} loads it"))
}

/// Its commands must exist, and its mount must hold the configuration that they name.
fn compose_file(folder: &Path, file: &Value) -> Verdict {
    fn words(list: &Value) -> Vec<&str> {
        list.as_array().into_iter().flatten().filter_map(Value::as_str).collect()
    }
    let service = &file["services"]["logweir"];
    let command = words(&service["command"]);
    check_arguments(&command)?;
    let health = words(&service["healthcheck"]["test"]);
    check_arguments(health.strip_prefix(&["CMD", "logweir"]).ok_or("no health check")?)?;
    let config = Path::new(command.last().ok_or("no command")?);
    let is_mounted = words(&service["volumes"]).iter().any(|volume| {
        let parts: Vec<_> = volume.split(':').collect();
        let outside = repository().join(folder).join(parts[0]);
        config.strip_prefix(parts[1]).is_ok_and(|rest| outside.join(rest).is_file())
    });
    require(is_mounted, "no volume holds the configuration")
}

fn unit(text: &str) -> Verdict {
    let command = Regex::new(r"(?m)^Exec\w+=\S*/(logweir .*)").unwrap();
    require(command.is_match(text), "it does not run logweir")?;
    command.captures_iter(text).try_for_each(|found| check_line(&found[1]))
}
