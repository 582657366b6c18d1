//! Each fenced block goes to the program that reads its language.

use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use super::commands::{check_script, helm_template};
use super::pages::{Block, Page, files, pages, read};
use super::scaffold::{Scaffold, yaml};
use super::{Verdict, assert_all, require, succeeded};
use crate::support::environment::service;
use crate::support::process::run;

#[test]
fn every_block_loads() {
    let pages = pages();
    let blocks = pages.iter().flat_map(|page| page.blocks.iter().map(move |block| (page, block)));
    assert_all(blocks.map(|(page, block)| (block.place.clone(), load(page, block))));
}

#[test]
fn a_wrong_block_of_each_kind_is_found() {
    for (language, text) in [
        ("", "logweir check"),
        ("yaml", "- dedott: {}"),
        ("yaml", "index: logs"),
        ("yaml", "outputs: { out: { stdout: { fromat: json } } }"),
        ("yaml", "inputs: { in: { forward: {} } }\nroutes: { main: [{ to: out }] }\noutputs: {}"),
        ("fluentd", "<match **>\n@type stdout\nnever_read 1\n</match>\n"),
        ("fluent-bit", "[FILTER]\n    Name grepp\n    Match *\n"),
        ("lua", "function fail(tag, time, record) return record.a.b end"),
        ("lua", "-- unused.lua\nfunction unused() end"),
        ("sh", "echo '{}' | logweir send app --too 127.0.0.1:1"),
        ("sh", "sudo logweir dead-letters list"),
        ("sh", "make everything"),
        ("sh", "cat config/nothing.yaml"),
        ("json", "{ 'a': 1 }"),
        ("toml", "serde = \"0.9\""),
        ("rust", "fn nowhere() {}"),
    ] {
        let block = Block { place: String::new(), language: language.into(), text: text.into() };
        let page = Page { path: "page.md".into(), prose: String::new(), blocks: vec![block] };
        assert!(load(&page, &page.blocks[0]).is_err(), "{text}");
    }
}

fn load(page: &Page, block: &Block) -> Verdict {
    let (scaffold, text) = (Scaffold::of(page), &block.text);
    match (block.language.as_str(), block.file_name()) {
        ("yaml", Some("tests.yaml")) => scaffold.test(text),
        ("yaml", Some("values.yaml")) => chart_values(scaffold, text),
        ("yaml", Some("prometheus.yml")) => prometheus_config(&scaffold),
        // A line for an editor, which stands above any configuration.
        ("yaml", _) if text.lines().all(|line| line.starts_with('#')) => Ok(()),
        ("yaml", _) => scaffold.check_yaml(text),
        ("fluentd", _) => scaffold.check_fluentd(text),
        ("fluent-bit", _) => scaffold.check_fluent_bit(text),
        ("lua", Some(name)) => {
            let loads = |other: &Block| other.text.contains(&format!("script: {name}"));
            require(page.blocks.iter().any(loads), "no example on this page loads the script")
        }
        ("lua", None) => lua_filter(scaffold, text),
        ("sh", _) => check_script(text),
        ("promql", _) => queries(&scaffold, text),
        ("json", _) => serde_json::from_str::<Value>(text).map(drop).map_err(|it| it.to_string()),
        ("toml", _) => dependencies(text),
        ("rust", _) => excerpt_of_an_example(text),
        // What a program prints, or a drawing.
        ("text", _) => Ok(()),
        (other, _) => Err(format!("no test loads the language {other:?}")),
    }
}

fn chart_values(scaffold: Scaffold, text: &str) -> Verdict {
    let values = yaml(text)?;
    let mut flags = vec!["--values", "values.yaml", "--set", "image.repository=logweir"];
    if ["config", "opensearch"].iter().all(|key| values.get(key).is_none()) {
        flags.extend(["--set", "existingConfigMap=own"]);
    }
    scaffold.write("values.yaml", text);
    helm_template(&scaffold, &flags)?;
    values["config"].as_str().map_or(Ok(()), |config| scaffold.check_yaml(config))
}

fn promtool(scaffold: &Scaffold, words: [&str; 3]) -> Verdict {
    let Some(program) = service("PROMTOOL") else { return Ok(()) };
    succeeded(run(Command::new(program).args(words).current_dir(scaffold.folder()), ""))
}

fn prometheus_config(scaffold: &Scaffold) -> Verdict {
    scaffold.write("rules.yml", &read("config/monitoring/rules.yml"));
    promtool(scaffold, ["check", "config", "prometheus.yml"])
}

/// One on each line.
fn queries(scaffold: &Scaffold, text: &str) -> Verdict {
    let rule = |(number, query)| json!({ "record": format!("query_{number}"), "expr": query });
    let rules: Vec<_> = text.lines().enumerate().map(rule).collect();
    let file = json!({ "groups": [{ "name": "manual", "rules": rules }] });
    scaffold.write("queries.yml", &file.to_string());
    promtool(scaffold, ["check", "rules", "queries.yml"])
}

/// Its first global function must take a record without failing.
fn lua_filter(scaffold: Scaffold, code: &str) -> Verdict {
    let function = Regex::new(r"(?m)^function (\w+)").unwrap().captures(code);
    let lua = json!({
        "code": code,
        "call": function.ok_or("the script has no global function")?[1],
        "env": { "key": "secret" },
    });
    let config = json!({
        "inputs": { "in": { "forward": {} } },
        "routes": { "main": [{ "lua": lua }, { "drop": true }] },
    });
    scaffold.write("logweir.yaml", &config.to_string());
    let record = json!({ "log": "hello", "level": "error", "user": "someone" });
    let send = json!([{ "tag": "app", "record": record }]);
    let test = json!({ "name": "runs", "send": send, "dead_letters": 0 });
    scaffold.test(&json!({ "config": "logweir.yaml", "tests": [test] }).to_string())
}

/// Each version must be one that logweir itself is built with.
fn dependencies(text: &str) -> Verdict {
    let versions = |text: &str| -> Vec<String> {
        let line = Regex::new(r#"(?m)^([\w-]+) = (?:\{ version = )?"([\d.]+)""#).unwrap();
        line.captures_iter(text).map(|it| format!("{} {}.", &it[1], &it[2])).collect()
    };
    let own = versions(&read("Cargo.toml"));
    let fits = |wanted: &String| own.iter().any(|version| version.starts_with(wanted));
    require(versions(text).iter().all(fits), "a version differs from that in Cargo.toml")
}

fn excerpt_of_an_example(code: &str) -> Verdict {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let has_it = |path| words(&read(path)).contains(&words(code));
    require(files("examples/*.rs").into_iter().any(has_it), "this code is not in examples/")
}
