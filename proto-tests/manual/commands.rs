//! Command lines, in blocks and in running text.

use std::path::Path;
use std::process::Command;

use regex::Regex;

use super::pages::{files, pages, read};
use super::scaffold::Scaffold;
use super::{Verdict, assert_all, require, succeeded};
use crate::support::environment::service;
use crate::support::process::run;
use crate::support::server::{logweir, repository};

/// For the placeholders that are not valid values themselves.
const SAMPLES: [(&str, &str); 3] = [("ADDRESS", "[::1]:1"), ("RATE", "100/s"), ("SHELL", "bash")];

#[test]
fn every_command_in_running_text_exists() {
    let prose = pages().into_iter().map(|page| (page.path, page.prose));
    let others = ["config/**/*", "charts/**/*"].into_iter().flat_map(files);
    let others = others.map(|path| (path.clone(), read(path)));
    let command = Regex::new(r"`((?:logweir|make|sudo|kubectl exec) [^`]+)`").unwrap();
    let mut verdicts = Vec::new();
    for (path, text) in prose.chain(others) {
        for found in command.captures_iter(&text) {
            verdicts.push((path.display().to_string(), check_line(&found[1])));
        }
    }
    assert_all(verdicts);
}

pub fn check_script(script: &str) -> Verdict {
    succeeded(run(Command::new("bash").arg("-n"), script))?;
    script.replace("\\\n", " ").lines().try_for_each(check_line)
}

pub fn check_line(line: &str) -> Verdict {
    let words = shlex::split(line).ok_or("a quote is left open")?;
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut commands = words.split(|word| ["|", "&&", "&", ">", "<"].contains(word));
    commands.try_for_each(check_command).map_err(|fault| format!("`{line}`: {fault}"))
}

fn check_command(words: &[&str]) -> Verdict {
    let is_ours = |word: &&&str| word.starts_with("config/") || word.starts_with("charts/");
    for path in words.iter().filter(is_ours) {
        require(repository().join(path).exists(), &format!("there is no {path}"))?;
    }
    match words {
        [assignment, rest @ ..] if assignment.contains('=') => check_command(rest),
        ["logweir", arguments @ ..] => check_arguments(arguments),
        ["sudo", rest @ ..] => check_command(rest),
        // The last such word is the program, or the image whose entry point it is.
        ["docker" | "kubectl", rest @ ..] if rest.contains(&"exec") || rest.contains(&"run") => {
            let start = rest.iter().rposition(|word| *word == "logweir");
            start.map_or(Ok(()), |start| check_command(&rest[start..]))
        }
        ["make", target, ..] => {
            require(read("Makefile").contains(&format!("\n{target}:")), "there is no such target")
        }
        ["helm", rest @ ..] => match rest.iter().position(|word| *word == "charts/logweir") {
            Some(chart) => helm_template(&Scaffold::new(), &rest[chart + 1..]),
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

/// With `--help` at the end, logweir parses all that comes before it, and does nothing.
pub fn check_arguments(arguments: &[&str]) -> Verdict {
    let filled = arguments.iter().map(|word| {
        SAMPLES.iter().find(|(placeholder, _)| placeholder == word).map_or(*word, |sample| sample.1)
    });
    succeeded(run(logweir().args(filled).arg("--help"), ""))
}

/// Renders the chart, which needs no cluster.
pub fn helm_template(scaffold: &Scaffold, flags: &[&str]) -> Verdict {
    let Some(bin) = service("KUBERNETES_BIN") else { return Ok(()) };
    for pair in flags.windows(2).filter(|pair| pair[0] == "--set-file") {
        scaffold.write(pair[1].rsplit('=').next().unwrap(), "# A file of the user's.\n");
    }
    let mut helm = Command::new(Path::new(&bin).join("helm"));
    helm.env("HOME", scaffold.folder()).env("KUBECONFIG", "none").current_dir(scaffold.folder());
    helm.args(["template", "logweir"]).arg(repository().join("charts/logweir")).args(flags);
    succeeded(run(&mut helm, ""))
}
