//! Makes a whole configuration of an example that shows a part, and supplies what it names.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::pages::{Page, files, read};
use super::{Verdict, require, succeeded};
use crate::examples::example;
use crate::support::process::run;
use crate::support::server::{folder_with, logweir};
use crate::support::tls::Pki;

pub fn yaml(text: &str) -> Result<Value, String> {
    serde_saphyr::from_str(text).map_err(|error| error.to_string())
}

pub struct Scaffold {
    folder: TempDir,
    program: Command,
}

impl Scaffold {
    /// A folder with the scripts of config/.
    pub fn new() -> Self {
        let scaffold = Self { folder: folder_with(&[]), program: logweir() };
        for script in files("config/*.lua") {
            scaffold.write(script.file_name().unwrap(), &read(&script));
        }
        scaffold
    }

    /// The same, and with the page's blocks that name their file.
    pub fn of(page: &Page) -> Self {
        let mut scaffold = Self::new();
        for block in &page.blocks {
            block.file_name().inspect(|name| scaffold.write(name, &block.text));
        }
        if page.path.ends_with("extending.md") {
            scaffold.program = Command::new(example("pipe_output"));
        }
        scaffold
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, text: &str) {
        let path = self.folder().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Runs `logweir test` on this text.
    pub fn test(self, tests: &str) -> Verdict {
        self.run("test", tests)
    }

    /// A list is the steps of a route, and a map has some of the top-level keys.
    pub fn check_yaml(mut self, text: &str) -> Verdict {
        let mut config = match yaml(text)? {
            Value::Array(mut steps) => {
                steps.push(json!({ "drop": true }));
                json!({ "routes": { "main": steps } })
            }
            config => config,
        };
        require(config.is_object(), "neither a configuration nor a list of steps")?;
        let mut routes = vec!["main".to_owned()];
        self.supply("", &mut config, &mut routes);
        add_missing_parts(&mut config, routes);
        self.run("check", &config.to_string())
    }

    pub fn check_fluentd(self, text: &str) -> Verdict {
        let source = "<source>\n@type forward\n</source>\n";
        let output = "<match **>\n@type stdout\n</match>\n";
        self.check_sections(text, [("<source>", source), ("<match", output)])
    }

    pub fn check_fluent_bit(self, text: &str) -> Verdict {
        let input = "[INPUT]\n    Name forward\n";
        let output = "[OUTPUT]\n    Name stdout\n    Match *\n";
        self.check_sections(text, [("[INPUT]", input), ("[OUTPUT]", output)])
    }

    /// `needed` pairs the start of a section with what stands in for a missing one.
    fn check_sections(mut self, text: &str, needed: [(&str, &str); 2]) -> Verdict {
        let missing = needed.iter().filter(|(start, _)| !text.contains(start));
        let whole = missing.fold(text.to_owned(), |whole, (_, section)| whole + section);
        self.program.env("LOGWEIR_HOST", "logweir.invalid");
        self.run("check", &whole)
    }

    /// An example should earn no warning either.
    fn run(mut self, command: &str, text: &str) -> Verdict {
        self.write("example", text);
        self.program.current_dir(self.folder.path()).args([command, "example"]);
        let finished = run(&mut self.program, "");
        require(!finished.stderr.contains("WARN"), &finished.stderr)?;
        succeeded(finished)
    }

    /// Sets the variables and writes the files that `value` names, and collects its routes.
    fn supply(&mut self, key: &str, value: &mut Value, routes: &mut Vec<String>) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.supply(key, it, routes)),
            Value::Object(map) => map.iter_mut().for_each(|(key, it)| self.supply(key, it, routes)),
            Value::String(name) if key == "route" => routes.push(name.clone()),
            Value::String(name) if key == "env" => _ = self.program.env(name, "secret"),
            Value::String(name) => {
                let content = match Path::new(name).extension().and_then(|it| it.to_str()) {
                    Some("crt") => pem("server.pem"),
                    Some("key") => pem("server.key"),
                    Some("json") if key == "file" => r#"{ "index_patterns": ["logs-*"] }"#.into(),
                    _ if key == "file" => "secret".into(),
                    _ => return,
                };
                *name = name.trim_start_matches('/').to_owned();
                self.write(name, &content);
            }
            _ => {}
        }
    }
}

fn pem(file: &str) -> String {
    thread_local!(static PKI: Pki = Pki::new());
    PKI.with(|pki| std::fs::read_to_string(pki.path(file)).unwrap())
}

/// Adds only sections that the example leaves out, so that a whole one is checked as it stands.
fn add_missing_parts(config: &mut Value, routes: Vec<String>) {
    let is_whole = ["inputs", "routes", "outputs"].iter().all(|key| config.get(key).is_some());
    if is_whole {
        return;
    }
    if config.get("inputs").is_none() {
        config["inputs"] = json!({ "in": { "forward": {} } });
    }
    let outputs = config.get("outputs").and_then(Value::as_object);
    let last_step = match outputs {
        Some(outputs) => json!({ "to": outputs.keys().collect::<Vec<_>>() }),
        None => json!({ "drop": true }),
    };
    for route in routes {
        if config["routes"][&route].is_null() {
            config["routes"][route] = json!([last_step]);
        }
    }
    for name in named_outputs(config) {
        if config["outputs"][&name].is_null() && config["routes"].get(&name).is_none() {
            config["outputs"][name] = json!({ "stdout": {} });
        }
    }
}

/// What the steps send to.
fn named_outputs(config: &Value) -> Vec<String> {
    let routes = config["routes"].as_object().into_iter().flat_map(|routes| routes.values());
    let targets = routes.flat_map(items).flat_map(|step| [&step["to"], &step["copy_to"]]);
    targets.flat_map(items).filter_map(Value::as_str).map(String::from).collect()
}

/// One value stands for a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}
