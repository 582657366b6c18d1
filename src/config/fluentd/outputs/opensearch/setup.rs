//! Index templates, lifecycle policies and rollover aliases.

use super::naming::{Logstash, Names};
use super::parameters::{Parameters, lowercased};
use super::{Flavor, Form, warn_unused};
use crate::config::build::{Map, timeless_literal};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};

/// What the plugin installs where the file gives no policy.
const USUAL_POLICY: &str =
    r#"{"policy":{"phases":{"hot":{"actions":{"rollover":{"max_size":"50gb","max_age":"30d"}}}}}}"#;

/// They count only along with a template.
const TEMPLATE_KEYS: &[&str] =
    &["customize_template", "application_name", "index_date_pattern", "index_separator"];
const LIFECYCLE_KEYS: &[&str] = &[
    "enable_ilm",
    "ilm_policy_id",
    "ilm_policy",
    "ilm_policies",
    "ilm_policy_overwrite",
    "rollover_index",
    "deflector_alias",
    "index_prefix",
];

/// Gives the output's `templates`.
pub fn lower(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    context: &Context,
    names: &Names,
    flavor: Flavor,
) -> Vec<Map> {
    let is_stream = flavor.form == Form::DataStream;
    let is_legacy = section.flag("use_legacy_template").unwrap_or(!is_stream);
    let is_optional = section.flag("fail_on_putting_template_retry_exceed") == Some(false);
    let manner = section
        .map()
        .maybe("legacy", is_legacy.then_some(true))
        .maybe("optional", is_optional.then_some(true));
    let overwrite = section.is_on("template_overwrite").then_some(true);
    if flavor.form == Form::Dynamic && names.logstash.is_some() {
        warn_unused(section, &["template_name", "template_file"], "with `logstash_format` here");
    }

    let mut templates = Vec::new();
    for (name, file) in section.hash("templates").unwrap_or_default() {
        let template = section.map().with("name", name.map(|name| timeless_literal(&name)));
        templates.push(
            template
                .and(source(section, context, file))
                .and(manner.clone())
                .maybe("overwrite", overwrite),
        );
    }
    let (name, file) = (section.text("template_name"), section.text("template_file"));
    let is_used = name.is_some() || (is_stream && !flavor.is_elastic);
    let content = file.filter(|_| is_used).map(|file| {
        source(section, context, file)
            .maybe("replace", replacements(section, parameters))
            .and(manner)
    });
    if let Some((name, content)) = name.zip(content.clone()) {
        let mut name = parameters.template(section, &name);
        let rolls = flavor.is_elastic && !is_stream;
        let lifecycle = rolls.then(|| lifecycle(section, parameters, names, &mut name)).flatten();
        let template = section.map().with("name", name).and(content).maybe("overwrite", overwrite);
        templates.push(template.and(lifecycle.unwrap_or_else(|| section.map())));
    }
    if is_stream {
        templates.push(for_stream(section, parameters, names, content, flavor));
    }
    // Without a template, a reader of the file would wait in vain for indices to roll over.
    if flavor.is_elastic && section.clone().is_on("enable_ilm") {
        let when = "without `template_name` and `template_file`, or with a data stream";
        warn_unused(section, &["enable_ilm"], when);
    }
    section.ignore(TEMPLATE_KEYS);
    section.ignore(if flavor.is_elastic { LIFECYCLE_KEYS } else { &[] });
    templates
}

/// Like Fluentd's dry run, a check passes on a machine that lacks the file.
fn source(section: &Section<'_>, context: &Context, file: Text) -> Map {
    let file = context.file(file);
    let is_missing = !crate::settings::files::exists(file.value.as_ref());
    if is_missing {
        let warning =
            format!("there is no template {:?}; records will wait until there is", file.value);
        section.report.warning(&file.span, warning);
    }
    section.map().with("file", file).maybe("wait_for_file", is_missing.then_some(true))
}

fn replacements(section: &mut Section<'_>, parameters: &mut Parameters<'_>) -> Option<Map> {
    let mut pairs = section.map();
    for (old, new) in section.hash("customize_template")? {
        pairs.add(&old.value, lowercased(parameters.template(section, &new)));
    }
    pairs.filled()
}

/// With a policy, each alias has a template of its own, and `name` becomes the alias's.
fn lifecycle(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    names: &Names,
    name: &mut Text,
) -> Option<Map> {
    let (has_policy, rollover) = (section.is_on("enable_ilm"), section.verbatim("rollover_index"));
    match &rollover {
        Some(off) if off.value == "false" && !has_policy => section.report.warning(
            &off.span,
            "as in Fluentd, any value of `rollover_index` turns it on; remove the key to turn it off",
        ),
        None if !has_policy => return None,
        _ => {}
    }
    if names.settings.has("index_field") && names.logstash.is_some() {
        let advice = "build the name with placeholders in `logstash_prefix`";
        section
            .report
            .error(&name.span, format!("rollover does not go with `target_index_key`; {advice}"));
    }
    let deflector =
        section.text("deflector_alias").map(|alias| parameters.template(section, &alias));
    if let Some(alias) = deflector.as_ref().filter(|_| has_policy) {
        section.report.error(&alias.span, "`deflector_alias` does not go with `enable_ilm`");
    }
    let application = section.text_or("application_name", "default");
    let application = parameters.template(section, &application).value;
    let separator = timeless_literal(&section.text_or("index_separator", "-").value);
    let date_math = section
        .verbatim("index_date_pattern")
        .map_or("now/d".to_owned(), |it| timeless_literal(&it.value));
    // Before version 4 of the plugin, this stood for `index_name` here.
    let old_stem =
        section.text("index_prefix").map(|prefix| prefix.map(|it| timeless_literal(&it)));

    let stem = match &names.logstash {
        Some(Logstash { prefix, separator, date }) if deflector.is_none() => prefix
            .clone()
            .map(|prefix| format!("{prefix}{separator}{application}{separator}{date}")),
        _ => old_stem.unwrap_or_else(|| names.plain.clone()),
    };
    let stem = lowercased(stem);
    let application = lowercased(stem.span.text(application)).value;
    let first_index = stem.clone().map(|stem| match (&names.logstash, date_math.as_str()) {
        (Some(_), _) => format!("{stem}-000001"),
        (None, "") => format!("{stem}{separator}{application}-000001"),
        (None, date) => format!("<{stem}{separator}{application}-{{{date}}}-000001>"),
    });
    let alias = deflector.unwrap_or_else(|| names.index.clone());
    let rollover = section.map().with("alias", alias.clone()).with("first_index", first_index);
    let settings = section.map().with("rollover", rollover);
    if !has_policy {
        return Some(settings);
    }
    *name = alias;
    let pattern = stem.map(|stem| format!("{stem}{separator}*"));
    Some(settings.with("index_pattern", pattern).with("lifecycle", policy(section, parameters)))
}

fn policy(section: &mut Section<'_>, parameters: &mut Parameters<'_>) -> Map {
    let name = section.text_or("ilm_policy_id", "logstash-policy");
    // Fluentd reads any other text as a map of one key, which no server would take.
    let body =
        section.text("ilm_policy").filter(|body| body.value.starts_with('{') && body.value != "{}");
    let mut bodies = section.map();
    for (name, body) in section.hash("ilm_policies").unwrap_or_default() {
        bodies.add(&name.value, body);
    }
    // The usual policy never replaces one that is there.
    let overwrites =
        section.is_on("ilm_policy_overwrite") && (body.is_some() || bodies.has(&name.value));
    let usual = name.span.text(USUAL_POLICY);
    section
        .map()
        .with("name", parameters.template(section, &name))
        .with("body", body.unwrap_or(usual))
        .unless_empty("bodies", bodies)
        .maybe("overwrite", overwrites.then_some(true))
}

/// The template without which a data stream cannot be made. `content` is that of `template_file`.
fn for_stream(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    names: &Names,
    content: Option<Map>,
    flavor: Flavor,
) -> Map {
    let stream = lowercased(names.index.clone());
    let mut name_in = |section: &mut Section<'_>, key, end| match section.text(key) {
        Some(own) => parameters.template(section, &own),
        None => stream.clone().map(|stream| format!("{stream}{end}")),
    };
    let name = name_in(section, "data_stream_template_name", "_template");
    let template = section.map().with("name", name).with("for_new_streams", true);
    if let Some(content) = content.filter(|_| !flavor.is_elastic) {
        return template.and(content);
    }
    let is_exact = flavor.is_elastic
        && section.flag("data_stream_template_use_index_patterns_wildcard") == Some(false);
    let pattern = if is_exact { "STREAM" } else { "STREAM*" };
    let policy = flavor.is_elastic.then(|| {
        section
            .map()
            .with("name", name_in(section, "data_stream_ilm_name", "_policy"))
            .with("body", section.text_or("data_stream_ilm_policy", USUAL_POLICY))
            .maybe("overwrite", section.is_on("data_stream_ilm_policy_overwrite").then_some(true))
    });
    // It is refused where that of a stream with a shorter name covers this one too.
    template
        .with("body", format!(r#"{{"index_patterns":["{pattern}"],"data_stream":{{}}}}"#))
        .with("replace", section.map().with("STREAM", stream))
        .maybe("lifecycle", policy)
        .with("optional", true)
}
