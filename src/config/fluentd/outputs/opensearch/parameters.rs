//! Parameters with placeholders, as templates.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::config::build::{self, Map};
use crate::config::fluentd::outputs::Buffering;
use crate::config::fluentd::section::{Section, Text};
use crate::event::FieldPath;
use crate::expression::quote;

pub const USUAL_DATE: &str = "%Y.%m.%d";

/// The dynamic form evaluates these too, but here they must be the same for every record.
const FIXED: &[&str] = &[
    "port",
    "logstash_dateformat",
    "time_key",
    "tag_key",
    "id_key",
    "routing_key",
    "write_operation",
];

pub struct Parameters<'b> {
    buffering: &'b Buffering,
    /// Between the `tag_parts` of the dynamic form.
    delimiter: Option<String>,
    /// The plugin's manual has Ruby that reads it.
    date_format: String,
    /// That of `flatten_hashes`, which is done before the output looks at a record.
    flattening: Option<Text>,
    /// Ruby that a step evaluates, each with the field in which it leaves the result.
    computed: Vec<(String, Text)>,
}

impl<'b> Parameters<'b> {
    pub fn new(section: &mut Section<'_>, buffering: &'b Buffering, is_dynamic: bool) -> Self {
        for key in FIXED.iter().filter(|_| is_dynamic) {
            if section.peek(key).is_some_and(|text| text.value.contains("${")) {
                let message = format!(
                    "`{key}` cannot depend on the record; give each value a <match> of its own"
                );
                let taken = section.nodes(&[key]);
                taken.iter().for_each(|(key, _)| section.report.error(&key.span, &message));
            }
        }
        let usual = section.span.text("_");
        let separator = section.verbatim("flatten_hashes_separator").unwrap_or(usual);
        Self {
            buffering,
            delimiter: is_dynamic.then(|| section.text_or("delimiter", ".").value),
            date_format: section
                .peek("logstash_dateformat")
                .map_or(USUAL_DATE.to_owned(), |format| format.value),
            flattening: section.is_on("flatten_hashes").then_some(separator),
            computed: Vec::new(),
        }
    }

    /// Whether the chunk's time is filled in.
    pub fn has_time(&self) -> bool {
        self.delimiter.is_none() && self.buffering.has_key("time")
    }

    /// For a setting in which `%` starts a time.
    pub fn template(&mut self, section: &Section<'_>, written: &Text) -> Text {
        if self.delimiter.is_some() {
            return self.of_ruby(written);
        }
        let template = self.buffering.template(section, written);
        let Some(separator) = &self.flattening else { return template };
        // Chunk keys are read before the record is flattened.
        let flat = |path: &str| {
            let path: FieldPath = path.parse().ok()?;
            let keys = path.parts().iter().map(|part| str::from_utf8(part.key()?).ok());
            let key = keys.collect::<Option<Vec<_>>>()?.join(&separator.value);
            Some(format!("${{{}:-}}", build::key_under("$", &written.span.text(key)).value))
        };
        template.map(|text| {
            map_parts(&text, str::to_owned, |whole| {
                let path = whole.strip_prefix("${").and_then(|inner| inner.strip_suffix(":-}"));
                let path = path.filter(|path| path.starts_with('$'));
                path.and_then(flat).unwrap_or_else(|| whole.to_owned())
            })
        })
    }

    /// For a setting that takes no time, and is a template only if it has a `${`.
    pub fn timeless(&mut self, section: &Section<'_>, written: &Text) -> Text {
        if !written.value.contains("${") {
            return written.clone();
        }
        self.template(section, written).map(|text| text.replace("%%", "%"))
    }

    fn of_ruby(&mut self, written: &Text) -> Text {
        static CODE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"\$\{(.+?)\}|[$%]").expect("a regex"));
        static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
            let field = r#"record((?:\['[^'\\:@]+'\]|\["[^"\\:@#]+"\])+)"#;
            Regex::new(&format!(r"^(?:tag|tag_parts(\[-?[0-9]+\])|{field})$")).expect("a regex")
        });
        let replace = |found: &Captures<'_>| {
            let Some(code) = found.get(1).map(|code| code.as_str().trim()) else {
                return found[0].repeat(2);
            };
            let delimiter = self.delimiter.as_deref().unwrap_or(".");
            let plain = PLAIN.captures(code).map(|plain| (plain.get(1), plain.get(2)));
            match plain {
                Some((None, None)) => return "${tag}".to_owned(),
                Some((Some(part), _)) if delimiter == "." => {
                    return format!("${{tag{}}}", part.as_str());
                }
                Some((_, Some(path))) => return format!("${{${}}}", path.as_str()),
                _ => {}
            }
            let code = match delimiter {
                "." => code.to_owned(),
                other => {
                    let quoted = other.replace('\\', r"\\").replace('\'', r"\'");
                    code.replace("tag_parts[", &format!("tag.split('{quoted}')["))
                }
            };
            let code = code.replace("@logstash_dateformat", &quote(&self.date_format));
            let key = format!("logweir_part_{}", self.computed.len() + 1);
            self.computed.push((key.clone(), written.span.text(format!("${{{code}}}"))));
            format!("${{$.{key}:-}}")
        };
        written.clone().map(|text| CODE.replace_all(&text, replace).into_owned())
    }

    /// The steps that the templates rely on, and the fields that these add.
    pub fn finish(self, section: &Section<'_>) -> (Vec<Map>, Vec<String>) {
        let flatten = |separator| {
            section.map().with("separator", separator).with("overwrite", true).under("flatten")
        };
        let mut steps = Vec::from_iter(self.flattening.map(flatten));
        let (mut set, mut keys) = (section.map(), Vec::new());
        for (key, code) in self.computed {
            set.add(&key, code);
            keys.push(key);
        }
        steps.extend(
            (!set.is_empty())
                .then(|| set.under("set").with("time_is_number", true).under("transform")),
        );
        (steps, keys)
    }
}

/// Changes a template's plain text with `text`, and its placeholders with `placeholder`.
pub fn map_parts(
    template: &str,
    text: impl Fn(&str) -> String,
    placeholder: impl Fn(&str) -> String,
) -> String {
    static PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\$\$|\$\{[^}]*\}|%[-_0^]*.)|[^$%]+").expect("a regex"));
    let change = |found: &Captures<'_>| match found.get(1) {
        Some(whole) => placeholder(whole.as_str()),
        None => text(&found[0]),
    };
    PART.replace_all(template, change).into_owned()
}

pub fn lowercased(template: Text) -> Text {
    template.map(|text| map_parts(&text, str::to_lowercase, str::to_owned))
}
