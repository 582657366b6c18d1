//! Writes docs/reference.md from the plain schema, and checks that the committed page is that one.

use std::fmt::Write;

use serde_json::Value;

use crate::server::Registry;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");

const OPENING: &str = "\
# Configuration reference

<!-- Written from the settings types and their doc comments: RECORD=1 cargo test --lib reference -->

Every key of [a configuration](configuration.md). `a.b` is the key `b` in the map `a`, `a[].b` in each
item of the list `a`, and `a.*.b` in each member of the map `a`. One value can stand for a list of one.
";

struct Row {
    key: String,
    cells: [String; 3],
}

struct Reference<'s> {
    root: &'s Value,
    text: String,
    /// The settings that have no description.
    unexplained: Vec<String>,
}

fn list<'s>(schema: &'s Value, keyword: &str) -> &'s [Value] {
    schema[keyword].as_array().map_or(&[], Vec::as_slice)
}

fn members<'s>(schema: &'s Value, keyword: &str) -> impl Iterator<Item = (&'s String, &'s Value)> {
    schema[keyword].as_object().into_iter().flatten()
}

fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "anyOf").iter().chain(list(schema, "oneOf"))
}

fn code(value: &Value) -> String {
    value.as_str().map_or_else(|| format!("`{value}`"), |text| format!("`{text}`"))
}

fn link(name: &str, heading: &str) -> String {
    let anchor = heading.to_lowercase().replace(' ', "-").replace(['`', '\''], "");
    format!("[{name}](#{anchor})")
}

impl<'s> Reference<'s> {
    fn of(root: &'s Value) -> Self {
        let mut page = Self { root, text: OPENING.to_owned(), unexplained: Vec::new() };
        let families = [("input", "Input"), ("step", "Step"), ("output", "Output")];
        let kinds = |family: &str| {
            let choices = list(&root["definitions"][family], "oneOf").iter();
            choices.filter_map(|choice| choice["required"][0].as_str()).collect::<Vec<_>>()
        };
        page.line("\n| | kinds |\n|---|---|");
        for (family, name) in families {
            let links = kinds(family).into_iter();
            let links = links.map(|kind| link(&format!("`{kind}`"), &format!("{name} {kind}")));
            let (all, links) = (format!("{name}s"), links.collect::<Vec<_>>().join(", "));
            page.line(&format!("| {} | {links} |", link(&all, &all)));
        }
        page.line("\n## Top level");
        page.table("the file", root, &[]);
        for (family, name) in families {
            let (component, kinds) = (&root["definitions"][family], kinds(family));
            page.line(&format!(
                "\n## {name}s\n\nEach has one kind, and beside it any of these keys."
            ));
            page.table(family, component, &kinds);
            for kind in kinds {
                page.section(&format!("{name} `{kind}`"), &component["properties"][kind]);
            }
        }
        page.named_types();
        page
    }

    fn named_types(&mut self) {
        let titled = members(self.root, "definitions");
        let mut titled: Vec<_> =
            titled.filter_map(|(_, schema)| Some((schema["title"].as_str()?, schema))).collect();
        titled.sort_by_key(|(title, _)| title.to_lowercase());
        let (maps, values): (Vec<_>, Vec<_>) =
            titled.into_iter().partition(|(_, schema)| self.has_section(schema));
        self.line("\n## Shared maps");
        for (title, schema) in maps {
            self.section(&(title[..1].to_uppercase() + &title[1..]), schema);
        }
        self.line("\n## Values\n\n| type | meaning |\n|---|---|");
        for (title, schema) in values {
            let about = self.description(title, schema);
            self.line(&format!("| {title} | {about} |"));
        }
    }

    /// A secret is a value to its user, although it can be written as a map.
    fn has_section(&self, schema: &'s Value) -> bool {
        schema["title"] != "secret" && !self.maps(schema, "").is_empty()
    }

    fn line(&mut self, text: &str) {
        writeln!(self.text, "{}", text.replace("](reference.md#", "](#")).unwrap();
    }

    fn description(&mut self, name: &str, schema: &Value) -> String {
        let about = schema["description"].as_str().unwrap_or_default();
        if about.is_empty() {
            self.unexplained.push(name.to_owned());
        }
        about.to_owned()
    }

    fn section(&mut self, heading: &str, schema: &'s Value) {
        let about = self.description(heading, schema);
        self.line(&format!("\n### {heading}\n\n{about}"));
        // It has the table of `lines`.
        if heading != "Input `syslog`" {
            self.table(heading, schema, &[]);
        }
    }

    fn table(&mut self, name: &str, schema: &'s Value, except: &[&str]) {
        let rows = self.rows(name, schema, "", except);
        if !rows.is_empty() {
            self.line("\n| key | type | default | meaning |\n|---|---|---|---|");
        }
        for Row { key, cells } in rows {
            let cells = cells.map(|cell| cell.replace('|', "\\|")).join(" | ");
            self.line(&format!("| `{key}` | {cells} |").replace("|  |", "| |"));
        }
    }

    fn rows(&mut self, name: &str, schema: &'s Value, path: &str, except: &[&str]) -> Vec<Row> {
        let mut rows = Vec::new();
        for (path, map) in self.maps(schema, path) {
            for (key, setting) in members(map, "properties") {
                if except.contains(&key.as_str()) {
                    continue;
                }
                let is_required = list(map, "required").iter().any(|required| required == key);
                let key = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                // A choice with a value is a map of one key, and it is the map that is described.
                let is_choice = setting["description"].is_null()
                    && members(map, "properties").count() == 1
                    && is_required;
                let about = self
                    .description(&format!("{name}: {key}"), if is_choice { map } else { setting });
                let (about, default) = match about.rsplit_once(" Default: ") {
                    Some((about, default)) => (about, default.trim_end_matches('.').to_owned()),
                    None if is_required && !is_choice => (&*about, "required".to_owned()),
                    None => (&*about, setting.get("default").map(code).unwrap_or_default()),
                };
                let cells = [self.type_name(setting), default, about.to_owned()];
                rows.push(Row { key: key.clone(), cells });
                rows.extend(self.rows(name, setting, &key, &[]));
            }
        }
        rows
    }

    fn target(&self, schema: &Value) -> Option<&'s Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// Whether it is one of the three that have a chapter.
    fn is_component(schema: &Value) -> bool {
        schema["properties"].is_object() && schema["oneOf"].is_array()
    }

    /// The maps with known keys that a setting leads to, apart from those described elsewhere.
    fn maps(&self, schema: &'s Value, path: &str) -> Vec<(String, &'s Value)> {
        if schema["properties"].is_object() {
            return vec![(path.to_owned(), schema)];
        }
        let target = self.target(schema);
        let target = target.filter(|it| it["title"].is_null());
        let target = target.filter(|it| !Self::is_component(it));
        // A list that stands for a map has its keys there.
        let forms = alternatives(schema).filter(|form| form["type"][0] != "array");
        let same = target.into_iter().chain(forms).map(|form| (form, path.to_owned()));
        let inner = [("items", "[]"), ("additionalProperties", ".*")].into_iter();
        let inner =
            inner.filter_map(|(key, mark)| Some((schema.get(key)?, format!("{path}{mark}"))));
        same.chain(inner).flat_map(|(schema, path)| self.maps(schema, &path)).collect()
    }

    fn type_name(&self, schema: &'s Value) -> String {
        let mut names = Vec::new();
        for name in self.type_names(schema) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        match names.split_last() {
            Some((last, [])) => last.clone(),
            Some((last, others)) => format!("{} or {last}", others.join(", ")),
            None => "anything".to_owned(),
        }
    }

    /// That of a list's items or a map's members.
    fn inner_name(&self, schema: &'s Value) -> String {
        let name = self.type_name(schema);
        if name.contains(" or ") { format!("({name})") } else { name }
    }

    fn type_names(&self, schema: &'s Value) -> Vec<String> {
        if let Some(title) = schema["title"].as_str() {
            return vec![if self.has_section(schema) { link(title, title) } else { title.into() }];
        }
        if let Some(target) = self.target(schema) {
            return self.type_names(target);
        }
        let choices = list(schema, "enum").iter().chain(schema.get("const"));
        let name = match schema["type"].as_str() {
            None => return alternatives(schema).flat_map(|form| self.type_names(form)).collect(),
            Some(_) if choices.clone().next().is_some() => return choices.map(code).collect(),
            Some("string") => "text".to_owned(),
            Some("array") => format!("list of {}", self.inner_name(&schema["items"])),
            Some("object") => match self.inner_name(&schema["additionalProperties"]).as_str() {
                "anything" | "map" => "map".to_owned(),
                member => format!("map of {member}"),
            },
            Some(other) => other.to_owned(),
        };
        vec![name]
    }
}

#[test]
fn the_committed_page_is_current() {
    let schema = Registry::built_in().plain_schema();
    let page = Reference::of(schema.as_value()).text;
    if std::env::var_os("RECORD").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(PAGE).unwrap() == page,
        "docs/reference.md is stale; rewrite it with: RECORD=1 cargo test --lib reference"
    );
}

#[test]
fn every_setting_has_a_description() {
    let schema = Registry::built_in().plain_schema();
    let unexplained = Reference::of(schema.as_value()).unexplained;
    assert!(unexplained.is_empty(), "these need a doc comment, in users' words: {unexplained:#?}");
}

#[test]
fn a_kind_from_another_binary_is_described_and_checked_too() {
    /// Goes nowhere.
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    #[allow(dead_code)]
    struct Settings {
        /// The longest wait. Default: `5s`.
        patience: Option<crate::settings::Period>,
        forgotten: bool,
    }
    let registry = Registry::built_in().output("void", |_: Settings, context| {
        crate::output::stdout::build(Default::default(), context)
    });
    let schema = registry.plain_schema();
    let page = Reference::of(schema.as_value());
    assert!(page.text.contains("| `patience` | duration | `5s` | The longest wait. |"));
    assert_eq!(page.unexplained, ["Output `void`: forgotten"]);
    let printed = &registry.schema()["definitions"]["output"]["properties"]["void"];
    assert_eq!(printed["properties"]["patience"]["default"], "5s");
}
