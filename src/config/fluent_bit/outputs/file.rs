//! The output `file`.

use super::Lowered;
use crate::config::build::Map;
use crate::config::fluent_bit::section::{Section, Text};
use crate::config::fluent_bit::{Context, accessor};

/// Folders are always made, and no number of files is too many.
const TUNING: &[&str] = &[
    "mkdir",
    "max_dynamic_files",
    "on_limit_reached",
    "fallback_path",
    "fallback_file",
    "rotate_*",
];

pub fn lower(section: &mut Section<'_>, _: &mut Context<'_>) -> Option<Lowered> {
    let has_times = section.is_on("enable_strftime");
    let (folder, name) = (section.text_or("path", "."), section.text_or("file", "$TAG"));
    let format = format(section);
    section.refuse_if_on("rotate", "let logrotate do it, or put the date into `file`");
    section.refuse_if_on("csv_column_names", "add the first line where the file is read");
    section.choice("on_missing_field", &["error"]);
    section.ignore(TUNING);

    let template = |text: Text| {
        let text = text.map(|text| if has_times { text } else { text.replace('%', "%%") });
        accessor::template(section, &text, 0, "_")
    };
    let (folder, name) = (template(folder)?, template(name)?.value);
    let path = folder.map(|folder| format!("{}/{name}", folder.trim_end_matches('/')));
    let path = crate::config::build::from_working_directory(path);
    let settings = section
        .map()
        .with("path", path.clone())
        .with("format", format)
        .with("permissions", section.map().with("files", "666").with("folders", "755"));
    Some(Lowered {
        component: Some(settings.under("file")),
        destination: path.value,
        steps: Vec::new(),
    })
}

fn format(section: &mut Section<'_>) -> Map {
    let [delimiter, label_delimiter] = ["delimiter", "label_delimiter"].map(|key| {
        match section.text(key)?.value.to_lowercase().as_str() {
            "\\t" | "tab" => Some("\t"),
            "space" => Some(" "),
            "comma" => Some(","),
            _ => None,
        }
    });
    let template = section.text_or("template", "{time} {message}");
    let kind =
        section.choice("format", &["out_file", "plain", "csv", "ltsv", "template", "msgpack"]);
    let line =
        |line: String, time: &str| section.map().with("line", line).with("time_format", time);
    let columns = |name: &str, delimiter: &str| {
        section.map().with("record", name).with("values", "json").with("delimiter", delimiter)
    };
    match kind {
        Some("plain") => section.map().with("record", "json"),
        Some("msgpack") => section.map().with("record", "forward"),
        Some("template") => {
            line(line_template(&template.value), "%s.%6N").with("keep_line_breaks", true)
        }
        Some("csv") => {
            let delimiter = delimiter.unwrap_or(",");
            line(format!("${{time}}{delimiter}${{record}}"), "%s.%N")
                .and(columns("text", delimiter))
        }
        Some("ltsv") => {
            let (delimiter, colon) = (delimiter.unwrap_or("\t"), label_delimiter.unwrap_or(":"));
            line(format!("\"time\"{colon}${{time}}{delimiter}${{record}}"), "%s.%6N")
                .and(columns("ltsv", delimiter))
                .with("label_delimiter", colon)
        }
        _ => line("${tag}: [${time}, ${record}]".to_owned(), "%s.%N"),
    }
}

/// For text with `{time}` and `{key}` in it.
fn line_template(text: &str) -> String {
    let placeholder = regex::Regex::new(r"\{([^{}']+)\}|\$").expect("a regex");
    let replace = |found: &regex::Captures<'_>| match found.get(1).map(|key| key.as_str()) {
        Some("time") => "${time}".to_owned(),
        Some(key) => format!("${{$['{key}']}}"),
        None => "$$".to_owned(),
    };
    placeholder.replace_all(text, replace).into_owned()
}
