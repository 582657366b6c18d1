//! The output `loki`.

use super::Lowered;
use crate::config::addresses::address;
use crate::config::build::{self, Map};
use crate::config::fluent_bit::section::{Section, Text, words};
use crate::config::fluent_bit::{Context, accessor, tls};
use crate::output::loki::PUSH_PATH;
use crate::settings::read_text;

pub fn lower(section: &mut Section<'_>, context: &mut Context<'_>) -> Option<Lowered> {
    let tls = tls::connector(section, context);
    let (scheme, path) =
        (if tls.is_some() { "https" } else { "http" }, section.text_or("uri", PUSH_PATH).value);
    let url = address(section, ["host", "port"], "127.0.0.1", "3100")
        .map(|address| format!("{scheme}://{address}{path}"));
    let tenant = tenant(section);
    let destination =
        format!("{} {}", url.value, tenant.as_ref().map_or("", |it| it.value.as_str()));

    let mut label_items = [list(section, "labels"), list(section, "label_keys")].concat();
    label_items.extend(label_map(section, context));
    let [metadata_items, metadata_maps, removed] =
        ["structured_metadata", "structured_metadata_map_keys", "remove_keys"]
            .map(|key| list(section, key));
    let fields =
        |items: &[Text]| items.iter().filter_map(|it| accessor::field(section, it)).collect();
    let metadata_maps: Vec<_> = fields(&metadata_maps);
    // A field that is read for a label or for metadata leaves the line.
    let mut removed: Vec<_> = [fields(&removed), metadata_maps.clone()].concat();
    let labels = labels(section, &label_items, &mut removed);
    let metadata = self::labels(section, &metadata_items, &mut removed);

    let (user, password) =
        (section.optional_secret("http_user"), section.optional_secret("http_passwd"));
    let token = section.optional_secret("bearer_token").filter(|_| user.is_none());
    let pod = section.is_on("auto_kubernetes_labels").then(|| vec!["$.kubernetes.labels"]);

    let settings = section
        .map()
        .with("url", url)
        .maybe("tenant", tenant)
        .maybe("labels", labels)
        .maybe("labels_from", pod)
        .with("fallback_job", "fluent-bit")
        .maybe("structured_metadata", metadata)
        .unless_empty("structured_metadata_from", metadata_maps)
        .unless_empty("remove", removed)
        .with("format", format(section))
        .maybe("password", password.filter(|_| user.is_some()))
        .maybe("username", user)
        .maybe("bearer_token", token)
        .maybe("headers", headers(section))
        .maybe("tls", tls.and_then(Map::filled))
        .maybe("compression", section.choice("compress", &["gzip", "none"]));
    section.ignore(&["buffer_size", "tenant_id_key_error_handling"]);
    Some(Lowered { component: Some(settings.under("loki")), destination, steps: Vec::new() })
}

fn list(section: &mut Section<'_>, key: &str) -> Vec<Text> {
    section.all(key).iter().flat_map(|line| line.items(",")).collect()
}

fn tenant(section: &mut Section<'_>) -> Option<Text> {
    let fixed = section.text("tenant_id");
    let Some(key) = section.text("tenant_id_key") else { return fixed };
    let usual = fixed.map(|fixed| fixed.value).unwrap_or_default();
    let key = key.map(|key| format!("${}", key.trim_start_matches('$')));
    accessor::template(section, &key, 0, &usual)
}

/// Each item is `name=value`, `name=$accessor`, or an accessor that gives the name too.
fn labels(section: &Section<'_>, items: &[Text], removed: &mut Vec<Text>) -> Option<Map> {
    let mut labels = section.map();
    for item in items {
        let (name, value) = match item.value.split_once('=') {
            _ if item.value.starts_with('$') => {
                (item.value[1..].replace('[', "_").replace([']', '\''], ""), item.clone())
            }
            Some((name, value)) => (name.to_owned(), item.span.text(value)),
            None => {
                section.report.error(&item.span, "expected NAME=VALUE or a record accessor");
                continue;
            }
        };
        if !value.value.starts_with('$') {
            labels.set(&name, build::literal(&value));
        } else if let Some(template) = accessor::template(section, &value, 0, "") {
            let field = template.value.strip_prefix("${").and_then(|inner| inner.strip_suffix('}'));
            let field = field.filter(|field| field.starts_with('$') && !field.contains('}'));
            removed.extend(field.map(|field| value.map(|_| field.to_owned())));
            labels.set(&name, template);
        }
    }
    labels.filled()
}

/// The items for a JSON file that nests as records do, and has the labels' names as values.
fn label_map(section: &mut Section<'_>, context: &Context<'_>) -> Vec<Text> {
    fn walk(value: &serde_json::Value, accessor: &str, items: &mut Vec<String>) {
        items.extend(value.as_str().map(|name| format!("{name}={accessor}")));
        for (key, inner) in value.as_object().into_iter().flatten() {
            let step = if accessor.is_empty() { format!("${key}") } else { format!("['{key}']") };
            walk(inner, &format!("{accessor}{step}"), items);
        }
    }
    let Some(path) = section.text("label_map_path").map(|it| context.file(it)) else {
        return Vec::new();
    };
    let map = read_text(path.value.as_ref()).and_then(|text| {
        serde_json::from_str(&text).map_err(|error| path.span.error(format!("not JSON: {error}")))
    });
    let mut items = Vec::new();
    section.checked(map).iter().for_each(|map| walk(map, "", &mut items));
    items.into_iter().map(|value| path.span.text(value)).collect()
}

fn format(section: &mut Section<'_>) -> Map {
    let is_json = section.choice("line_format", &["json", "key_value"]) != Some("key_value");
    let switches = ["raw", "on", "true", "yes", "off", "false", "no"];
    let single_field = match section.choice("drop_single_key", &switches) {
        Some("on" | "true" | "yes") if is_json => Some("json"),
        Some("raw" | "on" | "true" | "yes") => Some("text"),
        _ => None,
    };
    let format = section.map().with("record", if is_json { "json" } else { "logfmt" });
    format.maybe("values", (!is_json).then_some("json")).maybe("single_field", single_field)
}

fn headers(section: &mut Section<'_>) -> Option<Map> {
    let mut headers = section.map();
    for (_, line) in section.nodes(&["header"]) {
        match &words(line.text().unwrap_or_default(), 2)[..] {
            [name, value] => {
                let value = line.span.text(value.clone());
                headers.set(name, section.secret_from(name, value));
            }
            _ => section.report.error(&line.span, "expected a header's name and its value"),
        }
    }
    headers.filled()
}
