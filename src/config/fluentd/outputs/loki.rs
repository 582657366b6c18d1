//! The output `loki` of fluent-plugin-grafana-loki.

use super::{Buffering, Lowered};
use crate::config::build::{self, IntoNode, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, field};
use crate::config::http_output::without_user;
use crate::output::loki::PUSH_PATH;

pub fn lower(
    section: &mut Section<'_>,
    buffering: &mut Buffering,
    context: &mut Context,
) -> Option<Lowered> {
    // An empty one, as from a variable that is not set, must not send logs to the default.
    section.default_to("url", "https://logs-prod-us-central1.grafana.net");
    let url = section.verbatim("url")?.map(|base| {
        format!("{}{PUSH_PATH}", base.trim_end_matches('/').trim_end_matches(PUSH_PATH))
    });
    let tls = tls(section, context).filled().filter(|_| url.value.starts_with("https"));
    let tenant = section.text("tenant").map(|tenant| buffering.template(section, &tenant));
    let place = without_user(&url.value);
    let destination = format!("{place} {}", tenant.as_ref().map_or("", |it| it.value.as_str()));
    let url = match url.value.contains(['@', '?']) {
        true => section.secret_from("url", url),
        false => url.into_node(&section.span),
    };
    let removed: Vec<_> = section.list("remove_keys").iter().flatten().map(field).collect();
    let is_json = section.choice("line_format", &["json", "key_value"]) == Some("json");
    let format = section
        .map()
        .with("record", if is_json { "json" } else { "logfmt" })
        .maybe("single_field", section.is_on("drop_single_key").then_some("text"));
    section.ignore(&["include_thread_label"]);
    section.refuse_if_on("time_as_integer", "times keep their fractions; remove the key");
    let settings = section
        .map()
        .with("url", url)
        .maybe("tenant", tenant)
        .and(labels(section))
        .unless_empty("remove", removed)
        .with("format", format)
        .and(credentials(section, context))
        .maybe("tls", tls)
        .maybe("compression", section.choice("compress", &["gzip"]));
    Some(Lowered { component: settings.under("loki"), destination, steps: Vec::new() })
}

fn labels(section: &mut Section<'_>) -> Map {
    let mut moved = section.map();
    for Child { mut section, .. } in section.children("label") {
        for (name, key) in section.pairs() {
            moved.set(&name.value, field(if key.value.is_empty() { &name } else { &key }));
        }
        section.finish_with_warnings();
    }
    let mut fixed = section.map();
    for (name, value) in section.hash("extra_labels").unwrap_or_default() {
        fixed.set(&name.value, build::literal(&value));
    }
    let pod = section.is_on("extract_kubernetes_labels").then(|| vec!["$.kubernetes.labels"]);
    section
        .map()
        .maybe("fallback_job", fixed.is_empty().then_some("fluentd"))
        .maybe("move_to_labels", moved.filled())
        .maybe("labels_from", pod)
        .maybe("labels", fixed.filled())
}

/// A user's name wins over a token, as in the plugin.
fn credentials(section: &mut Section<'_>, context: &Context) -> Map {
    let (user, password) =
        (section.optional_secret("username"), section.optional_secret("password"));
    let token = section.text("bearer_token_file").filter(|_| user.is_none());
    let mut headers = section.map();
    for (name, value) in section.hash("custom_headers").unwrap_or_default() {
        if !value.value.is_empty() {
            headers.set(&name.value, section.secret_from(&name.value, value));
        }
    }
    section
        .map()
        .maybe("password", password.filter(|_| user.is_some()))
        .maybe("username", user)
        .maybe("bearer_token", token.map(|path| section.map().with("file", context.file(path))))
        .maybe("headers", headers.filled())
}

fn tls(section: &mut Section<'_>, context: &Context) -> Map {
    section.refuse(&["ciphers"], "logweir offers only modern ciphers; remove the key");
    let is_insecure = section.is_on("insecure_tls");
    let needs_13 =
        section.text("min_version").is_some_and(|version| version.value.ends_with("1_3"));
    let [ca, cert, key] =
        ["ca_cert", "cert", "key"].map(|key| section.text(key).map(|path| context.file(path)));
    let (cert, key) = cert.zip(key).unzip();
    section
        .map()
        .maybe("verify", is_insecure.then_some(false))
        .maybe("ca", ca.filter(|_| !is_insecure))
        .maybe("cert", cert)
        .maybe("key", key)
        .maybe("min_version", needs_13.then_some("1.3"))
}
